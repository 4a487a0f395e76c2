"""The target of the benchmarks: runs one workload a number of times for each line it is given."""

import sys
from collections.abc import Callable

import torch
import torch_npu  # noqa: F401

Step = Callable[[], object]
npu = torch.npu
torch.set_num_threads(1)


def ones(*shape: int) -> torch.Tensor:
    return torch.ones(shape, device="npu")


def add() -> Step:
    x = ones(16)

    def step() -> None:
        for _ in range(100):
            y = x + x  # noqa: F841

    return step


def gpt2() -> Step:
    """One decode step, after a prompt of 32 tokens."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_embd=96, vocab_size=1024)).eval().to("npu")
    prompt = torch.zeros((1, 32), dtype=torch.long, device="npu")
    with torch.no_grad():
        cache = model(prompt).past_key_values

    def step() -> None:
        with torch.no_grad():
            model(prompt[:, :1], past_key_values=cache)
        cache.crop(-1)

    return step


def pipeline() -> Step:
    """An upload, a computation and a download, each on its own stream."""
    up, work, down = npu.Stream(), npu.current_stream(), npu.Stream()
    source, sink = (torch.ones(256).pin_memory() for _ in range(2))

    def step() -> None:
        with npu.stream(up):
            x = source.to("npu", non_blocking=True)
        work.wait_stream(up)
        x.record_stream(work)
        y = x
        for _ in range(8):
            y = y * x
        down.wait_stream(work)
        y.record_stream(down)
        with npu.stream(down):
            sink.copy_(y, non_blocking=True)

    return step


def graph() -> Step:
    """Captures anew for each batch, so that an npusan attached for that batch sees inside."""
    x = ones(16)

    def step() -> None:
        captured = npu.NPUGraph()
        npu.synchronize()
        with npu.stream(side):
            captured.capture_begin()
            for _ in range(200):
                x.add_(1)
            captured.capture_end()
        for _ in range(2000):
            captured.replay()
        npu.synchronize()

    side = npu.Stream()
    return step


def crowd(tensors: int, streams: int) -> Step:
    """Many live tensors, used in turn on several streams, all in good order."""
    live = [ones(16) for _ in range(tensors)]
    # Each priority has a pool of 32.
    lanes = [npu.Stream(priority=-(index // 32)) for index in range(streams)]
    npu.synchronize()
    turn = 0

    def step() -> None:
        nonlocal turn
        lane = lanes[turn % streams]
        lane.wait_stream(lanes[(turn - 1) % streams])
        with npu.stream(lane):
            for index in range(turn * 20, turn * 20 + 20):
                live[index * 7919 % tensors].add_(live[index * 104729 % tensors])
        turn += 1

    return step


WORKLOADS: dict[str, Callable[..., Step]] = {
    make.__name__: make for make in (add, gpt2, pipeline, graph, crowd)
}


def serve() -> None:
    """A line is a workload, such as `add` or `crowd:1000:4`, and a number of steps."""
    steps: dict[str, Step] = {}
    print("ready", flush=True)
    for line in sys.stdin:
        name, count = line.split()
        if name not in steps:
            kind, *sizes = name.split(":")
            steps[name] = WORKLOADS[kind](*map(int, sizes))
            steps[name]()
        step = steps[name]
        for _ in range(int(count)):
            step()
        npu.synchronize()
        print("done", flush=True)


serve()
