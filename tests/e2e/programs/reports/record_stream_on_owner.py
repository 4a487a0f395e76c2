"""record_stream names the stream that made the tensor, not the one that uses it."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    hidden = torch.ones(64, device="npu")
    with torch.npu.stream(side):
        weight = torch.ones(64, device="npu")
        weight.record_stream(side)
    main.wait_stream(side)
    hidden.mul_(weight)
    del weight


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
