"""The program that `npusan doctor --self-test` runs: small stream bugs, each with its fix.

`program.py bugs` and `program.py fixes` run one round of the cases. `program.py` alone warms up,
and then runs a round for each such word on its standard input. A round runs in one worker process
for each mode of torch_npu's task queue.

A comment `planted: KIND` marks each line that npusan must name. Lines that start with PREFIX tell
npusan how the program is doing.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import platform
import sys
import traceback
from multiprocessing.connection import Connection

import torch
import torch_npu

PREFIX = "self-test: "
QUEUE_MODES = (0, 1, 2)
ITEMS = 1024
npu = torch.npu


def ones() -> torch.Tensor:
    """Gives a tensor on which no work is pending."""
    tensor = torch.ones(ITEMS, device="npu")
    npu.synchronize()
    return tensor


def read_on_another_stream(side: torch.npu.Stream, fixed: bool) -> torch.Tensor:
    x = ones()
    x.add_(1)  # planted: data_race
    if fixed:
        side.wait_stream(npu.current_stream())
    with npu.stream(side):
        y = x * 1.0  # planted: data_race
    npu.synchronize()
    return y


def event_recorded_too_early(side: torch.npu.Stream, fixed: bool) -> torch.Tensor:
    x, written = ones(), npu.Event()
    written.record()
    x.mul_(2)  # planted: data_race
    if fixed:
        written.record()
    side.wait_event(written)
    with npu.stream(side):
        y = x.abs()  # planted: data_race
    npu.synchronize()
    return y


def download_without_a_sync(side: torch.npu.Stream, fixed: bool) -> torch.Tensor:
    x = ones()
    with npu.stream(side):
        x.add_(1)  # planted: data_race
    if fixed:
        side.synchronize()
    y = x.cpu()  # planted: data_race
    npu.synchronize()
    return y


def free_without_record_stream(side: torch.npu.Stream, fixed: bool) -> torch.Tensor:
    x = ones()
    with npu.stream(side):
        y = x + 1  # planted: missing_record_stream
    if fixed:
        x.record_stream(side)
    del x
    ones()
    return y


def pinned_buffer_refilled(side: torch.npu.Stream, fixed: bool) -> torch.Tensor:
    x, staging = ones(), torch.zeros(ITEMS).pin_memory()
    for value in (1, 2):
        staging.fill_(value)
        x.copy_(staging, non_blocking=True)  # planted: host_buffer_race
        if fixed:
            npu.current_stream().synchronize()
    npu.synchronize()
    return x


def graph_replay_not_awaited(side: torch.npu.Stream, fixed: bool) -> torch.Tensor:
    x, graph = ones(), npu.NPUGraph()
    with npu.graph(graph):
        x.mul_(2)  # planted: data_race
    graph.replay()
    if fixed:
        side.wait_stream(npu.current_stream())
    with npu.stream(side):
        y = x.abs()  # planted: data_race
    npu.synchronize()
    return y


def run_cases(mode: int, side: torch.npu.Stream, fixed: bool) -> dict[str, str | None]:
    """Gives each case's error, or None. Once it is fixed, every case computes a tensor of twos."""
    cases = [
        read_on_another_stream,
        event_recorded_too_early,
        download_without_a_sync,
        free_without_record_stream,
        pinned_buffer_refilled,
    ]
    # torch_npu refuses to capture in mode 2, and its older releases have no graphs.
    if mode != 2 and hasattr(npu, "NPUGraph"):
        cases.append(graph_replay_not_awaited)
    errors: dict[str, str | None] = {}
    for case in cases:
        errors[case.__name__] = None
        try:
            values = set(case(side, fixed).cpu().tolist())
            if fixed and values != {2}:
                errors[case.__name__] = f"it computed {sorted(values)[:4]} instead of 2"
        except Exception:
            errors[case.__name__] = traceback.format_exc()
    return errors


def work(mode: int, rounds: Connection) -> None:
    # torch_npu reads this when the device is first used.
    os.environ["TASK_QUEUE_ENABLE"] = str(mode)
    os.environ.pop("ASCEND_LAUNCH_BLOCKING", None)
    side, device = npu.Stream(), npu.get_device_name()
    while (word := rounds.recv()) is not None:
        errors = run_cases(mode, side, word == "fixes")
        rounds.send({"pid": os.getpid(), "queue_mode": mode, "device": device, "errors": errors})


def run_round(workers: list[Connection], word: str) -> None:
    results = []
    for worker in workers:
        worker.send(word)
        results.append(worker.recv())
    versions = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torch_npu": str(torch_npu.__version__),
    }
    message = json.dumps({"versions": versions, "workers": results})
    print(f"\n{PREFIX}{message}", file=sys.stderr, flush=True)


def main(words: list[str]) -> None:
    torch.set_num_threads(1)
    forks = multiprocessing.get_context("fork")
    workers, processes = [], []
    for mode in QUEUE_MODES:
        ours, theirs = forks.Pipe()
        processes.append(forks.Process(target=work, args=(mode, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
        workers.append(ours)
    run_round(workers, words[0] if words else "fixes")
    for line in [] if words else sys.stdin:
        run_round(workers, line.strip())
    for worker, process in zip(workers, processes):  # noqa: B905, since Python 3.9 has no `strict`
        worker.send(None)
        process.join()


if __name__ == "__main__":
    main(sys.argv[1:])
