"""A correct torch_npu pipeline of two streams, which runs until it is given a line."""

import select
import sys

import torch
import torch_npu  # noqa: F401

main, side = torch.npu.current_stream(), torch.npu.Stream()
ones = torch.ones(8, device="npu")
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.002)[0]:
    for _ in range(4):
        side.wait_stream(main)
        with torch.npu.stream(side):
            made = ones + ones
        main.wait_stream(side)
        made.record_stream(main)
        used = made * ones
    assert used.cpu().tolist() == [2] * 8
