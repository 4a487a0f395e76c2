"""Takes steps with known delays, and prints each one's name and time by its own clock.

The arguments are where the delay lies (`kernels` or `python`), its milliseconds, and options.
"""

import contextlib
import ctypes
import json
import sys
import tempfile
import time

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from torch.profiler import record_function

PLACE, DELAY_S = sys.argv[1], int(sys.argv[2]) / 1000
named = record_function if "annotated" in sys.argv else lambda _: contextlib.nullcontext()
x, weight = torch.ones(4, 16, device="npu"), torch.eye(16, device="npu")
HAS_GROUP = "group" in sys.argv
if HAS_GROUP:
    dist.init_process_group("hccl", f"file://{tempfile.mktemp()}", rank=0, world_size=1)


def finish(state):
    if PLACE == "python":
        time.sleep(DELAY_S)
    state = state.exp()
    if HAS_GROUP:
        dist.all_reduce(state)
    return state.sum().item()  # line: blocks


def prefill():
    state = x
    for _ in range(12):
        state = (state @ weight).tanh()
    return finish(state)


def decode():
    state = x
    for _ in range(3):
        state = state.sin() + state
    return finish(state)


prefill(), decode()
if PLACE == "kernels":
    ctypes.CDLL("libruntime.so").sim_set_delay(b"aclnnExp", int(DELAY_S * 1e6))
print("ready", flush=True)
sys.stdin.readline()

times, last = {"prefill": [], "decode": []}, time.perf_counter_ns()
for number, step in enumerate(13 * [prefill, *3 * [decode]]):
    with named(f"{step.__name__} batch {number}"):
        step()
    now = time.perf_counter_ns()
    times[step.__name__].append(now - last)
    last = now
print(json.dumps(times))
if HAS_GROUP:
    dist.destroy_process_group()
