"""pyACL's runtime calls. Each passes its arguments to libascendcl and returns the status."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p

_ascendcl = ctypes.CDLL("libascendcl.so")
_ascendcl.aclrtMemcpy.argtypes = [c_void_p, c_size_t, c_void_p, c_size_t, c_int]


def memcpy(destination: int, capacity: int, source: int, count: int, kind: int) -> int:
    return int(_ascendcl.aclrtMemcpy(destination, capacity, source, count, kind))
