"""After the switch, the current stream is the side stream."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    counts = torch.ones(64, device="npu")
    with torch.npu.stream(side):
        side.wait_stream(torch.npu.current_stream())
        counts.cumsum(0)
    torch.npu.synchronize()


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
