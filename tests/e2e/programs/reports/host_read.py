"""The host reads a loss that a side stream is still computing."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    with torch.npu.stream(side):
        loss = torch.ones(64, device="npu").mean()
    loss.item()
    torch.npu.synchronize()


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
