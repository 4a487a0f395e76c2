"""What every benchmark needs: a target, a tracer on it, and a table of results."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

NPUSAN = os.environ["NPUSAN"]


def read_until(stream: IO[str] | None, start: str) -> str:
    before = ""
    for line in stream or ():
        if line.startswith(start):
            return line
        before += line
    raise RuntimeError(f"a process ended before `{start}`:\n{before}")


class Worker:
    """A torch_npu process on the simulator, whose kernels do nothing.

    It is stopped between its turns, since torch_npu's release thread polls even when idle.
    """

    def __init__(self, **env: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("workloads.py")],
            env={**os.environ, "NPUSAN_SIM_MODE": "noop", **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def time(self, workload: str, steps: int) -> float:
        print(workload, steps, file=self.process.stdin, flush=True)
        self.process.send_signal(signal.SIGCONT)
        took = read_until(self.process.stdout, "took")
        self.process.send_signal(signal.SIGSTOP)
        return float(took.split()[1])

    def steps_for(self, workload: str, seconds: float) -> int:
        self.time(workload, 3)
        return max(1, round(seconds * 5 / self.time(workload, 5)))

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


@dataclass
class Cost:
    report: dict[str, Any]
    hits: int
    #: After attaching.
    cpu_s: float
    peak_mb: float


class Tracer:
    """`npusan attach`, from the moment that its probes are live."""

    def __init__(self, pid: int, *options: str) -> None:
        self.report = tempfile.NamedTemporaryFile("r")
        start = time.perf_counter()
        self.process = subprocess.Popen(
            [NPUSAN, "attach", "--pid", str(pid), "--json", self.report.name, *options],
            env={**os.environ, "NPUSAN_LOG": "npusan=info"},
            stderr=subprocess.PIPE,
            text=True,
        )
        read_until(self.process.stderr, "npusan: attached")
        self.attach_s = time.perf_counter() - start
        self.cpu_at_start = self.cpu_s()

    def cpu_s(self) -> float:
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    def stop(self) -> Cost:
        time.sleep(0.15)
        cpu_s = self.cpu_s() - self.cpu_at_start
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        peak_mb = int(status.split("VmHWM:")[1].split()[0]) / 1024
        self.process.send_signal(signal.SIGINT)
        text = self.process.communicate()[1]
        hits = sum(map(int, re.findall(r"fired (\d+) times", text)))
        return Cost(json.load(self.report), hits, cpu_s, peak_mb)


def spread(values: Iterable[float], digits: int = 1) -> str:
    """The median, with the least and the most."""
    low, *_, high = ordered = sorted([*values] * 2)
    return f"{statistics.median(ordered):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
