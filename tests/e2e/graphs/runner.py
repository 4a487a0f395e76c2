"""Runs a file's cases in one process: `python FILE bugs|fixed [--attach] [NAME…]`.

A case is a function of `fixed`. With --attach every case runs once before `ready`, and again after
a line of input. Each prints `case NAME VERDICT`. M is the default stream, and S and S2 are others.
"""

import ctypes
import gc
import sys

import torch
import torch_npu  # noqa: F401

npu = torch.npu
on = npu.stream
M, S, S2 = npu.current_stream(), npu.Stream(), npu.Stream()
sim = ctypes.CDLL("libruntime.so")

RACE, MISSING, FREED = "data_race", "missing_record_stream", "use_after_free"
REFILL, DOUBT = "host_buffer_race", "warning:data_race"

cases = {}
#: Whether npusan has attached to this process in mid-run.
late = False


def case(verdict, attached=None):
    """The bug's verdict, and the one under `attach` where that differs."""

    def register(body):
        cases[body.__name__] = (body, verdict, verdict if attached is None else attached)
        return body

    return register


def settled(*shape):
    """A tensor of the current stream with no work pending on it."""
    tensor = torch.ones(shape or (16,), device="npu")
    npu.synchronize()
    return tensor


def captured(work, **options):
    graph = npu.NPUGraph()
    with npu.graph(graph, **options):
        result = work()
    npu.synchronize()
    return graph, result


def main():
    global late
    twin, *words = sys.argv[1:]
    fixed, attached = twin == "fixed", "--attach" in words
    names = [word for word in words if word != "--attach"] or list(cases)

    def run_all():
        for name in names:
            cases[name][0](fixed)
            npu.synchronize()
            gc.collect(0)

    if attached:
        run_all()
        print("ready", flush=True)
        sys.stdin.readline()
        late = True
        npu.synchronize()
    run_all()
    for name in names:
        print("case", name, "" if fixed else cases[name][1 + attached], flush=True)
