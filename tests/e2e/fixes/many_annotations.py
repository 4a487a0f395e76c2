"""A race that follows more distinct annotations than npusan keeps the names of."""

import sys

import torch
import torch_npu  # noqa: F401

x, side = torch.ones(64, device="npu"), torch.npu.Stream()
torch.npu.synchronize()
print("ready", flush=True)
sys.stdin.readline()
for request in range(66_000):
    with torch.profiler.record_function(f"request {request}"):
        pass
with torch.profiler.record_function("request 66000"):
    x.add_(1)
with torch.npu.stream(side), torch.profiler.record_function("decode"):
    x.neg_()
torch.npu.synchronize()
