"""Throughput under `--max-overhead 2%`, and how soon the demo's bug is found under it."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from rig import Tracer, Worker, read_until, table

BUDGET = ["--max-overhead", "2%"]


def run(seconds: float) -> None:
    """Three processes take short turns, so that each meets the same changes of the machine's
    speed. Two are untraced, and their difference is the noise.

    The budget is earned by the clock, and the traced process works a third of the time. So it is
    given a third of 2%.
    """
    with Worker() as first, Worker() as second, Worker() as traced:
        workers = [first, traced, second]
        steps = min(worker.steps_for("add", 0.05) for worker in workers)

        def totals(seconds: float) -> list[float]:
            spent = [0.0] * len(workers)
            while spent[0] < seconds:
                for index, worker in enumerate(workers):
                    spent[index] += worker.time("add", steps)
            return spent

        # One process can be steadily quicker than another, so each is compared with itself.
        before = totals(seconds / 3)
        tracer = Tracer(traced.process.pid, "--max-overhead", f"{2 / len(workers)}%")
        during = totals(seconds)
        coverage = tracer.stop().report["coverage"]
    drift = [late / early for early, late in zip(before, during, strict=True)]
    untraced = statistics.mean([drift[0], drift[2]])
    rows = [
        ["throughput lost", f"{1 - untraced / drift[1]:.2%}"],
        ["noise: between two untraced processes", f"{abs(drift[0] - drift[2]) / untraced:.2%}"],
        ["launches checked", coverage["checked"]],
        ["the demo's bug was found after", f"{time_to_find():.2f} s"],
    ]
    table(f"--max-overhead 2%, over {seconds:.0f} s of the add loop", ["", ""], rows)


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
