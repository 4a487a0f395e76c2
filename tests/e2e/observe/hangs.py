"""Takes a few steps when it is given a line, and then hangs in the way that its argument names.

The simulator's ranks share nothing. So for `collective`, the device's all-reduce is replaced by one
that never ends in the last step, as it would not if a peer had skipped that step's call.
"""

import ctypes
import sys
import tempfile
import threading

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401

sim, libc = ctypes.CDLL("libruntime.so"), ctypes.CDLL(None)
x, gate = torch.ones(16, device="npu"), torch.npu.ExternalEvent()
main = torch.npu.current_stream()
if sys.argv[1] in ("collective", "skipping_rank"):
    dist.init_process_group("hccl", f"file://{tempfile.mktemp()}", rank=0, world_size=1)


def step():
    x.mul_(1)
    if dist.is_initialized():
        dist.all_reduce(x)  # line: collective
    main.synchronize()  # line: step's sync


def unrecorded_wait():
    gate.wait(main)  # line: wait
    x.add_(1)  # line: pending
    main.synchronize()  # line: sync


def full_queue():
    sim.sim_set_host_delay(b"aclnnSin", 600_000_000)
    x.sin()
    while True:
        x.add_(1)  # line: enqueue


def collective():
    sim.sim_set_kernel(b"HcclAllReduce", libc.pause)
    step()


def skipping_rank():
    threading.Event().wait()  # line: elsewhere


idle = skipping_rank
step()
print("ready", flush=True)
sys.stdin.readline()
for _ in range(3):
    step()
print("hanging", flush=True)
globals()[sys.argv[1]]()
