"""A kernel is registered before npusan attaches, and is launched as Triton's are."""

import ctypes
import sys

import torch
import torch_npu  # noqa: F401

runtime = ctypes.CDLL("libruntime.so")


class Kernel:
    def __init__(self, name):
        self.code, self.stub = ctypes.create_string_buffer(32), ctypes.pointer(ctypes.c_char())
        binary = ctypes.c_void_p()
        assert runtime.rtDevBinaryRegister(self.code, ctypes.byref(binary)) == 0
        assert runtime.rtFunctionRegister(binary, self.stub, name, name, 0) == 0

    def __getitem__(self, blocks):
        def launch(tensor):
            block = ctypes.pointer(ctypes.c_uint64(tensor.data_ptr()))
            stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
            assert runtime.rtKernelLaunch(self.stub, blocks, block, 8, None, stream) == 0

        return launch


x = torch.ones(64, device="npu")
scale_kernel = Kernel(b"scale_kernel")
print("ready", flush=True)
sys.stdin.readline()
scale_kernel[8](x)
torch.npu.synchronize()
