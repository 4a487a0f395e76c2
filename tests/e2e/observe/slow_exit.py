"""Lingers in the state in which torch_npu 2.13 exits: its allocator has lost its vtable."""

import ctypes
import os
import time

import torch
import torch_npu  # noqa: F401

torch.ones(4, device="npu").cpu()
time.sleep(1)
library = ctypes.CDLL("libtorch_npu.so")
allocator = ctypes.c_uint64.in_dll(library, "_ZN7c10_npu19NPUCachingAllocator9allocatorE")
ctypes.c_uint64.from_address(allocator.value).value += 8
time.sleep(1)
os._exit(0)
