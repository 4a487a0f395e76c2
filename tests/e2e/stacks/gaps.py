"""Races between code at a reused address and code at a new one, until its input ends.

Both are named after the turn, so a stack that outlived its code shows as two different names.
It first makes as many calls as its argument says, to fill the ring.
"""

import ctypes
import select
import sys
from ctypes import byref, c_size_t, c_void_p
from types import CodeType

SIZE = c_size_t(64)
WRITE = compile("acl.aclrtMemsetAsync(memory, SIZE, 0, SIZE, stream)", "", "exec")
acl = ctypes.CDLL("libascendcl.so")
streams = (c_void_p(), c_void_p())
kept: list[CodeType] = []


def race(turn: int) -> None:
    memory = c_void_p()
    assert acl.aclrtMalloc(byref(memory), SIZE, 0) == 0
    kept.append(WRITE.replace(co_filename=f"<turn {turn}>", co_name="kept"))
    exec(kept[-1], globals(), {"memory": memory, "stream": streams[0]})
    passing = WRITE.replace(co_filename=f"<turn {turn}>", co_name="passing")
    exec(passing, globals(), {"memory": memory, "stream": streams[1]})
    acl.aclrtSynchronizeDevice()


acl.aclInit(None)
assert acl.aclrtSetDevice(0) == 0
for stream in streams:
    assert acl.aclrtCreateStream(byref(stream)) == 0
print("ready", flush=True)
input()

for _ in range(int(sys.argv[1])):
    acl.aclrtSynchronizeStream(streams[0])
while not select.select([sys.stdin], [], [], 0.02)[0]:
    race(len(kept))
    print("raced", flush=True)
