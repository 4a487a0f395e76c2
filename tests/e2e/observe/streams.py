"""Two streams, a graph that forks and joins, annotations, and one race."""

import sys

import torch
import torch_npu  # noqa: F401
from torch.profiler import record_function

main, side = torch.npu.current_stream(), torch.npu.Stream()
x = torch.ones(4, 8, device="npu")
torch.npu.synchronize()
print(f"ready {main.npu_stream:#x} {side.npu_stream:#x}", flush=True)
sys.stdin.readline()

with record_function("step"):
    with record_function("prefill"):
        y = x.sin()  # line: sin
    side.wait_stream(main)
    with torch.npu.stream(side):
        y.cos_()
    y.exp_()
torch.npu.synchronize()  # line: sync

graph = torch.npu.NPUGraph()
with torch.npu.graph(graph):
    capturing = torch.npu.current_stream()
    x.tanh_()
    side.wait_stream(capturing)
    with torch.npu.stream(side):
        y.sigmoid_()
    with record_function("attention"):
        x.relu_()
    capturing.wait_stream(side)
    x.mul_(y)
for _ in range(2):
    graph.replay()
torch.npu.synchronize()
