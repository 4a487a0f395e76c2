"""Noise from a side stream is freed, and its block refilled, while the main stream reads it."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    probs = torch.ones(4, 64, device="npu")
    for _ in range(3):
        with torch.npu.stream(side):
            noise = torch.rand_like(probs)
        main.wait_stream(side)
        probs.div_(noise)
        del noise


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
