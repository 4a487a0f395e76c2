"""A block comes back from the main stream's pool, and a side stream fills it at once."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    scratch = torch.ones(256, device="npu")
    del scratch
    inbox = torch.empty(256, device="npu")
    with torch.npu.stream(side):
        inbox.zero_()
    torch.npu.synchronize()


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
