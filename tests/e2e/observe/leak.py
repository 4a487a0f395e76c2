"""Keeps a mebibyte at each step. With `to_the_end` it goes on until the device has no more."""

import ctypes
import sys

import torch
import torch_npu  # noqa: F401

MIB = 1 << 18
sim = ctypes.CDLL("libruntime.so")
sim.sim_set_memory(128)
weights, side, kept = torch.empty(16 * MIB, device="npu"), torch.npu.Stream(), []
x = torch.ones(16, device="npu")


def step():
    scratch = torch.empty(8 * MIB, device="npu")  # line: scratch
    scratch[:16].copy_(x)
    kept.append(torch.empty(MIB, device="npu"))  # line: leak
    return x.sum().item()


def delay_a_block():
    # The next allocation finds that this one's stream is done, so it is delayed no longer.
    torch.empty(1024, device="npu").record_stream(side)
    torch.npu.synchronize()
    sim.sim_set_stream_delay(ctypes.c_void_p(side.npu_stream), 2_000_000)
    block = torch.empty(12 * MIB, device="npu")  # line: delayed
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        block[:16].zero_()
    block.record_stream(side)


print("ready", flush=True)
sys.stdin.readline()
for _ in range(40):
    step()
npu = torch.npu
print(npu.memory_allocated(), npu.max_memory_allocated(), npu.memory_reserved())
if "to_the_end" in sys.argv:
    delay_a_block()
    try:
        torch.empty(100 * MIB, device="npu")  # line: too much
    except RuntimeError as error:
        assert "out of memory" in str(error), error
    else:
        raise AssertionError("the device had room")
