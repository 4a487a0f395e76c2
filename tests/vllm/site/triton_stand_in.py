"""A kernel that reaches the runtime as one of Triton's does, and computes nothing."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

#: Triton's launcher puts three addresses of its own before the kernel's arguments.
LAUNCHER_WORDS = [0, 0, 0]


class Kernel:
    """`kernel[grid](*arguments)` calls `rtKernelLaunch` with bare pointers and numbers."""

    def __init__(self, name: str) -> None:
        self._name = name.encode()
        self._runtime = ctypes.CDLL("libruntime.so")
        self._binary = ctypes.create_string_buffer(32)

    def __getitem__(self, grid: object) -> Callable[..., None]:
        return self._launch

    @cached_property
    def _stub(self) -> Any:
        """The address that names the kernel. As in Triton, the first launch registers it."""
        stub, binary = ctypes.pointer(ctypes.c_char()), ctypes.c_void_p()
        self._call("rtDevBinaryRegister", self._binary, ctypes.byref(binary))
        self._call("rtFunctionRegister", binary, stub, self._name, self._name, 0)
        return stub

    def _launch(self, *arguments: Any, **compile_time_constants: object) -> None:
        words = LAUNCHER_WORDS + [
            argument.data_ptr() if torch.is_tensor(argument) else argument for argument in arguments
        ]
        block = (ctypes.c_uint64 * len(words))(*words)
        stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
        self._call("rtKernelLaunch", self._stub, 1, block, ctypes.sizeof(block), None, stream)

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._runtime, function)(*arguments):
            raise RuntimeError(f"{function} failed with {status}")
