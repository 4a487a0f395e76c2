"""A cache is read while an indexed write may be changing the same rows."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    cache, key = torch.zeros(8, 64, device="npu"), torch.ones(2, 64, device="npu")
    slots = torch.arange(2, device="npu")
    torch.npu.synchronize()
    cache[slots] = key
    with torch.npu.stream(side):
        cache[4:].neg()
    torch.npu.synchronize()


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
