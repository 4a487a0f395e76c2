"""The event is recorded before the work that it should cover."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    counts = torch.ones(64, device="npu")
    counted = main.record_event()
    counts.add_(1)
    side.wait_event(counted)
    with torch.npu.stream(side):
        counts.cumsum(0)
    torch.npu.synchronize()


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
