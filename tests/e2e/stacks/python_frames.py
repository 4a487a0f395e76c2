"""Makes a race from each kind of Python frame, and logs the stack that Python itself sees there.

It needs no torch, so it runs on any CPython from 3.9 on. Usage: python_frames.py LOG DIRECTORY
"""

import asyncio
import ctypes
import importlib
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from ctypes import byref, c_size_t, c_void_p
from typing import Any

SIZE = c_size_t(64)
acl = ctypes.CDLL("libascendcl.so")
libc = ctypes.CDLL(None)
memset = acl.aclrtMemsetAsync
memset_holding_gil = ctypes.PyDLL("libascendcl.so").aclrtMemsetAsync
log = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
streams = (c_void_p(), c_void_p())


def start() -> None:
    acl.aclInit(None)
    assert acl.aclrtSetDevice(0) == 0
    for stream in streams:
        assert acl.aclrtCreateStream(byref(stream)) == 0


def racing() -> tuple[Any, ...]:
    """Writes to new memory, and gives the arguments of a write that races with that."""
    memory = c_void_p()
    assert acl.aclrtSetDevice(0) == 0
    assert acl.aclrtMalloc(byref(memory), SIZE, 0) == 0
    assert memset(memory, SIZE, 0, SIZE, streams[0]) == 0
    stack = [(it.filename, it.lineno, it.name) for it in traceback.extract_stack()[-2::-1]]
    os.write(log, json.dumps(stack).encode() + b"\n")
    return memory, SIZE, 1, SIZE, streams[1]


class Layer:
    def __init__(self, last: bool) -> None:
        if last:
            memset(*racing())

    def __call__(self, depth: int) -> None:
        if depth:
            self(depth - 1)
        else:
            memset(*racing())


def generator() -> Iterator[None]:
    memset(*racing())
    yield
    memset(*racing())


def delegating() -> Iterator[None]:
    yield from generator()


async def coroutine() -> None:
    await asyncio.sleep(0)
    memset(*racing())


def recursive(depth: int) -> None:
    if depth:
        recursive(depth - 1)
    else:
        memset(*racing())


def 流水线() -> None:
    memset(*racing())


def plain_frames() -> None:
    memset_holding_gil(*racing())
    [memset(*racing()) for _ in range(1)]
    (lambda: memset(*racing()))()
    # From 3.13 on, a warm call of a class goes through a frame that tracebacks leave out.
    for turn in range(100):
        layer = Layer(turn == 99)
    layer(20)
    list(delegating())
    asyncio.run(coroutine())
    recursive(500)
    流水线()


def imported() -> None:
    """Its callers are frozen modules, whose code may be static data that nothing has touched."""
    with open(os.path.join(sys.argv[2], "módulo.py"), "w") as file:
        file.write("from __main__ import memset, racing\nmemset(*racing())\n")
    sys.path.insert(0, sys.argv[2])
    importlib.import_module("módulo")


def long_code() -> None:
    for lines in (2_000, 40_000):
        source = "x = SIZE.value\n" * lines + "memset(*racing())\n"
        exec(compile(source, f"<{lines} lines>", "exec"), dict(globals()))


def reused_addresses() -> None:
    """The same instructions at the same address, under other names and on other lines."""
    addresses = []
    template = compile("memset(*racing())", "", "exec")
    for turn in range(8):
        code = template.replace(co_filename=f"<turn {turn}>", co_firstlineno=10 * turn + 1)
        addresses.append(id(code))
        exec(code)
        del code
    assert len(set(addresses)) < len(addresses), "no address was used again"


def threads() -> None:
    """The thread that races is the oldest of many, so its state is far down the list."""
    go, done = threading.Event(), threading.Event()

    def oldest() -> None:
        go.wait()
        memset(*racing())
        done.set()

    crowd = [threading.Thread(target=work) for work in [oldest] + [done.wait] * 250]
    for thread in crowd:
        thread.start()
    go.set()
    for thread in crowd:
        thread.join()


def foreign_thread() -> None:
    """A thread of C's own gets a new thread state for each callback, as autograd's does."""
    callback = ctypes.CFUNCTYPE(c_void_p, c_void_p)
    key, thread = ctypes.c_uint(), c_void_p()

    def at_start(_: int) -> None:
        libc.pthread_setspecific(key, c_void_p(1))
        memset(*racing())

    def at_exit(_: int) -> None:
        memset(*racing())

    first, second = callback(at_start), callback(at_exit)
    assert libc.pthread_key_create(byref(key), second) == 0
    assert libc.pthread_create(byref(thread), None, first, None) == 0
    assert libc.pthread_join(thread, None) == 0


def in_child(work: Callable[[], None]) -> None:
    if os.fork() == 0:
        start()
        work()
        os._exit(0)
    assert os.wait()[1] == 0


def forked() -> None:
    memset(*racing())


# CANN cannot be used in a child once the parent has started it.
in_child(forked)
start()
plain_frames()
imported()
long_code()
reused_addresses()
threads()
foreign_thread()
memset(*racing())
os._exit(0)
