"""A small Python program on CANN, which runs each line of its input and then prints `done`."""

import ctypes
import mmap
import os
import signal
import struct
import sys
import threading

libc = ctypes.CDLL(None, use_errno=True)
acl = ctypes.CDLL("libascendcl.so")
memory, size = ctypes.c_void_p(), ctypes.c_size_t(64)
streams = ctypes.c_void_p(), ctypes.c_void_p()


def set_up():
    assert acl.aclrtSetDevice(0) == acl.aclrtMalloc(ctypes.byref(memory), size, 0) == 0
    assert [acl.aclrtCreateStream(ctypes.byref(stream)) for stream in streams] == [0, 0]


def work():
    assert acl.aclrtMemsetAsync(memory, size, 0, size, streams[0]) == 0
    assert acl.aclrtSynchronizeDevice() == 0


def race(file, comment=b"", head=b""):
    """Races on lines that carry `comment`, as code of `file`. The file is saved first."""
    line = b"acl.aclrtMemsetAsync(memory, size, 0, size, streams[%d])  # %s\n"
    source = head + line % (0, comment) + line % (1, comment) + b"acl.aclrtSynchronizeDevice()\n"
    with open(file, "wb") as saved:
        saved.write(source)
    exec(compile(source, file, "exec"))


def race_in_hung_file(folder):
    source = "for stream in streams: acl.aclrtMemsetAsync(memory, size, 0, size, stream)"
    exec(compile(source, f"{folder}/hung.py", "exec"))
    acl.aclrtSynchronizeDevice()


def fork(*functions):
    """The child calls the functions at SIGUSR1, and lives as long as this process."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    if pid := os.fork():
        return print("child", pid)
    libc.prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    while signal.sigwait([signal.SIGUSR1]):
        for function in functions:
            function()
        print("child has worked")


def mount(kind, folder, options=""):
    assert libc.mount(b"test", folder.encode(), kind.encode(), 0, options.encode()) == 0


def mount_hanging(folder):
    """Mounts a FUSE file system that never answers, and gives its device."""
    device = os.open("/dev/fuse", os.O_RDWR)
    mount("fuse", folder, f"fd={device},rootmode=40000,user_id=0,group_id=0")
    return device


def map_hanging_code(folder):
    """Maps a file as code, from a FUSE file system that answers only until the file is closed."""
    device = mount_hanging(folder)
    lookup, get_attributes, open_file, flush, init = 1, 3, 14, 25, 26
    attributes = struct.pack("6Q10I", 2, 4096, 8, 0, 0, 0, 0, 0, 0, 0o100755, 1, 0, 0, 0, 0, 0)
    answers = {
        init: struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096),
        lookup: struct.pack("4Q2I", 2, 0, 600, 600, 0, 0) + attributes,
        get_attributes: struct.pack("Q2I", 600, 0, 0) + attributes,
        open_file: bytes(16),
        flush: b"",
    }

    def serve():
        operation = None
        while operation != flush:
            _, operation, unique = struct.unpack_from("IIQ", os.read(device, 1 << 17))
            answer, error = answers.get(operation, b""), 0 if operation in answers else -38
            os.write(device, struct.pack("IiQ", 16 + len(answer), error, unique) + answer)

    threading.Thread(target=serve, daemon=True).start()
    file = os.open(f"{folder}/libhung.so", os.O_RDONLY)
    assert libc.mmap(None, 4096, mmap.PROT_EXEC, mmap.MAP_PRIVATE, file, 0) != -1
    os.close(file)


sys.stdout.reconfigure(line_buffering=True)
print("ready")
for statement in sys.stdin:
    exec(statement)
    print("done")
