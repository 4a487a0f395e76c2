"""A kernel faults, and the error surfaces at a later sync."""

import ctypes

import pytest
import torch
import torch_npu  # noqa: F401

x, side = torch.ones(4, device="npu"), torch.npu.Stream()
torch.npu.synchronize()
input("ready\n")

x.sin_()
torch.npu.synchronize()
ctypes.CDLL("libruntime.so").sim_set_fault(b"aclnnInplaceMuls")
with torch.npu.stream(side):
    x.mul_(2)  # line: guilty
    x.cos_()  # line: behind
with pytest.raises(RuntimeError, match="507015"):
    side.synchronize()  # line: surfaces
