"""Forks, and only then loads CANN, on a thread, and races at once."""

import ctypes
import os
import sys
import threading


def race():
    acl = ctypes.CDLL("libascendcl.so")
    memory, size = ctypes.c_void_p(), ctypes.c_size_t(64)
    assert acl.aclrtSetDevice(0) == acl.aclrtMalloc(ctypes.byref(memory), size, 0) == 0
    for stream in ctypes.c_void_p(), ctypes.c_void_p():
        assert acl.aclrtCreateStream(ctypes.byref(stream)) == 0
        assert acl.aclrtMemsetAsync(memory, size, 0, size, stream) == 0
    assert acl.aclrtSynchronizeDevice() == 0


def load_and_fork():
    """The child of a process that has CANN already is told of no new library."""
    ctypes.CDLL("libascendcl.so")
    if os.fork() == 0:
        race()
        os._exit(0)
    os.wait()


if os.fork() == 0:
    thread = threading.Thread(target={"load": race, "inherit": load_and_fork}[sys.argv[1]])
    thread.start()
    thread.join()
    os._exit(0)
os.wait()
