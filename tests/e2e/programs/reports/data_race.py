"""A side stream reads logits that the main stream is still scaling."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    logits = torch.ones(4, 64, device="npu")
    logits.div_(0.7)
    with torch.npu.stream(side):
        best = logits[2:].argmax(dim=1)
    torch.npu.synchronize()
    return best


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
