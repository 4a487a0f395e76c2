"""Throughput under `--max-overhead 2%`, and how soon the demo's bug is found under it."""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rig import Tracer, Worker, engine, read_until, table

BUDGET = ["--max-overhead", "2%"]


def run(seconds: float) -> None:
    rows = [
        ["the add loop", *measure(Worker, "add", seconds)],
        ["vLLM in graph mode", *measure(lambda: engine("full"), "work", seconds)],
    ]
    head = ["", "CPU time added", "its noise", "wall time added", "its noise", "launches checked"]
    table(f"--max-overhead 2%, over {seconds:.0f} s of work", head, rows)
    print(f"\nThe demo's bug was found after {time_to_find():.2f} s.", flush=True)


def measure(start: Callable[[], Worker], workload: str, seconds: float) -> list[str]:
    """Three processes take short turns, so that each meets the same changes of the machine's
    speed. Two are untraced, and their difference is the noise.

    The budget is earned by the clock, and the traced process works a third of the time. So it is
    given a third of 2%.
    """
    with start() as first, start() as second, start() as traced:
        workers = [first, traced, second]
        steps = max(4, min(worker.steps_for(workload, 0.02) for worker in workers))

        def totals(seconds: float) -> list[list[float]]:
            """The CPU times of the three programs' threads, and their wall times."""
            cpu, wall = [0.0] * len(workers), [0.0] * len(workers)
            while wall[0] < seconds:
                # Whichever follows the traced one shares the machine with npusan's reading.
                for index in random.sample(range(len(workers)), len(workers)):
                    times = workers[index].time(workload, steps)
                    cpu[index] += times.program
                    wall[index] += times.wall
            return [cpu, wall]

        # One process can be steadily quicker than another, so each is compared with itself.
        before = totals(seconds / 2)
        tracer = Tracer(traced.pid, "--max-overhead", f"{2 / len(workers)}%")
        during = totals(seconds)
        coverage = tracer.stop().report["coverage"]
    cells = []
    for early, late in zip(before, during, strict=True):
        drift = [second / first for first, second in zip(early, late, strict=True)]
        untraced = statistics.mean([drift[0], drift[2]])
        cells += [f"{drift[1] / untraced - 1:.2%}", f"{abs(drift[0] - drift[2]) / untraced:.2%}"]
    return [*cells, coverage["checked"]]


def time_to_find() -> float:
    command = [sys.executable, str(Path(__file__).parents[2] / "demo/service.py")]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as service:
        read_until(service.stdout, "batch")
        start = time.perf_counter()
        tracer = Tracer(service.pid, *BUDGET, "--duration", "60s")
        read_until(tracer.process.stderr, "error[missing_record_stream]")
        found = time.perf_counter() - start
        tracer.stop()
        service.kill()
    return found
