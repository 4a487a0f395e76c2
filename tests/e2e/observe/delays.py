"""Each kind of timed call, a known number of times, with delays planted in the simulator."""

import ctypes
import sys
import tempfile

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from torch.profiler import record_function

DELAY_US = int(sys.argv[1])
sim = ctypes.CDLL("libruntime.so")
main, side = torch.npu.current_stream(), torch.npu.Stream()
x, y = torch.ones(256, device="npu"), torch.ones(256, device="npu")
dist.init_process_group("hccl", store=dist.FileStore(tempfile.mktemp(), 1), rank=0, world_size=1)
dist.all_reduce(x)
graph = torch.npu.NPUGraph()
with torch.npu.graph(graph):
    x.add_(1)
torch.npu.synchronize()
print("ready", flush=True)
sys.stdin.readline()

for name in (b"aclnnSin", b"aclrtMemcpy", b"aclmdlRIExecuteAsync", b"HcclAllReduce"):
    sim.sim_set_host_delay(name, DELAY_US)
sim.sim_set_delay(b"aclnnExp", 2 * DELAY_US)

for _ in range(5):
    # The queue thread is held up in the first, so the second waits in the queue.
    x.sin()
    x.cos()
    main.synchronize()  # line: quick sync
for _ in range(6):
    with torch.npu.stream(side), record_function("on the side"):
        y.exp()
    side.synchronize()  # line: slow sync
for _ in range(7):
    x.tanh()
    torch.npu.synchronize()
for _ in range(2):
    y.cpu()
for _ in range(3):
    graph.replay()
for _ in range(4):
    dist.all_reduce(x)
torch.npu.synchronize()
dist.destroy_process_group()
