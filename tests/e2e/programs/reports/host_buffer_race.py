"""A pinned buffer is refilled before its last upload has finished."""

import torch
import torch_npu  # noqa: F401


def step(main, side):
    staging = torch.zeros(16, dtype=torch.int32).pin_memory()
    positions = torch.empty(16, dtype=torch.int32, device="npu")
    for position in range(3):
        staging.fill_(position)
        positions.copy_(staging, non_blocking=True)
    torch.npu.synchronize()


main, side = torch.npu.current_stream(), torch.npu.Stream()
torch.ones(1, device="npu").item()
input("ready\n")
torch.npu.synchronize()
step(main, side)
