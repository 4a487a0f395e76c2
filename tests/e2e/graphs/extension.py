"""Calls extension.cpp, which the tests build and name in EXTENSION."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_int, c_void_p
from pathlib import Path

import torch
import torch_npu

ctypes.CDLL(Path(torch_npu.__file__).parent / "lib/libtorch_npu.so", ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(os.environ["EXTENSION"])
library.load_kernel.argtypes, library.load_kernel.restype = [c_char_p], c_void_p
library.launch.argtypes = [c_void_p, c_int, c_int, c_void_p, c_void_p, c_void_p, c_bool]
library.acl_save.argtypes = [c_void_p, c_void_p]


def current_stream(drained):
    """Its handle. A launch that goes around the task queue must let that drain first."""
    if drained:
        return torch.npu.current_stream().npu_stream
    return torch_npu._C._npu_getCurrentRawStreamNoWait(torch.npu.current_device())


class Kernel:
    def __init__(self, name):
        self._handle = library.load_kernel(name.encode())

    def __call__(self, source, target, way=2, hidden=3, queued=True):
        pointers = source.data_ptr(), target.data_ptr()
        library.launch(self._handle, way, hidden, *pointers, current_stream(not queued), queued)


def acl_save(tensor):
    library.acl_save(tensor.data_ptr(), current_stream(drained=True))
