"""The producer waits for the consumer."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    counts = torch.ones(64, device="npu")
    main.wait_stream(side)
    with torch.npu.stream(side):
        counts.cumsum(0)
    torch.npu.synchronize()


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
