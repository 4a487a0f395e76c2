"""Runs its first operator, which loads CANN's operator libraries, only after the attach."""

import time
from pathlib import Path

import torch

assert "libnnopbase" not in Path("/proc/self/maps").read_text()
print("ready", flush=True)
input()
x = torch.ones(8, device="npu")
torch.npu.synchronize()
print("loaded", flush=True)
input()
# torch_npu does not cache this operator's executor, so only libnnopbase shows its tensors.
for _ in range(100):
    x.nonzero()
    time.sleep(0.02)
