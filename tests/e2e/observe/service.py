"""A decode loop with a race in its sampler, which runs until its input ends.

Given a number, it becomes that user once it has loaded all that it needs.
"""

import os
import select
import sys

import torch
import torch_npu  # noqa: F401
from torch.profiler import record_function

main, sampler = torch.npu.current_stream(), torch.npu.Stream()
hidden, weight = torch.ones(4, 16, device="npu"), torch.eye(16, device="npu")
noise = torch.ones(4, 16, device="npu")


def step():
    with record_function("model"):
        state = hidden
        for _ in range(4):
            state = torch.relu(state @ weight) + state
        logits = torch.softmax(state, -1)
    with torch.npu.stream(sampler):
        noise.fill_(2.0)  # line: write
    tokens = (logits / noise).argmax(-1)  # line: read
    torch.npu.synchronize()  # line: sync
    return tokens.cpu()


step()
for user in map(int, sys.argv[1:]):
    os.setgid(user)
    os.setuid(user)
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.02)[0]:
    step()
