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
from typing import IO, Any, NamedTuple

NPUSAN = os.environ["NPUSAN"]
HERE = Path(__file__).parent


def read_until(stream: IO[str] | None, start: str) -> str:
    before = ""
    for line in stream or ():
        if line.startswith(start):
            return line
        before += line
    raise RuntimeError(f"a process ended before `{start}`:\n{before}")


class Times(NamedTuple):
    """The CPU time of the program's thread and of torch_npu's queue thread, and the wall time."""

    program: float
    queue: float
    wall: float

    def minus(self, other: "Times") -> "Times":
        return Times(*(own - theirs for own, theirs in zip(self, other, strict=True)))

    def scaled(self, factor: float) -> "Times":
        return Times(*(own * factor for own in self))


def cpu_s(task: Path) -> float:
    """A thread that has just exited counts as nothing."""
    try:
        return int((task / "schedstat").read_text().split()[0]) / 1e9
    except (FileNotFoundError, ProcessLookupError):
        return 0


class Worker:
    """A process on the simulator, whose kernels do nothing. By default it runs workloads.py.

    It is stopped between its turns, since torch_npu's release thread polls even when idle.
    """

    def __init__(self, *command: object, **env: str) -> None:
        self.process = subprocess.Popen(
            list(map(str, command or [sys.executable, HERE / "workloads.py"])),
            env={**os.environ, "NPUSAN_SIM_MODE": "noop", **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        read_until(self.process.stdout, "ready")
        self.pid = self.process.pid

    def tell(self, line: str) -> None:
        print(line, file=self.process.stdin, flush=True)
        self.process.send_signal(signal.SIGCONT)

    def wait(self) -> None:
        read_until(self.process.stdout, "done")
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def clocks(self) -> Times:
        tasks = Path(f"/proc/{self.pid}/task")
        queues = [it for it in tasks.iterdir() if (it / "comm").read_text() == "acl_thread\n"]
        return Times(cpu_s(tasks / str(self.pid)), sum(map(cpu_s, queues)), time.perf_counter())

    def obey(self, line: str) -> Times:
        before = self.clocks()
        self.tell(line)
        self.wait()
        return self.clocks().minus(before)

    def time(self, workload: str, steps: int) -> Times:
        return self.obey(f"{workload} {steps}")

    def steps_for(self, workload: str, seconds: float) -> int:
        self.time(workload, 3)
        return max(1, round(seconds * 5 / self.time(workload, 5).wall))

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


def engine(mode: str) -> Worker:
    """vLLM's engine with a small dense model. Its workload `work` is steps of one batch."""
    folder = HERE.parent / "vllm"
    return Worker(folder / "enter", "python", folder / "engine.py", "dense", mode)


@dataclass
class Cost:
    report: dict[str, Any]
    hits: int
    #: After attaching.
    cpu_s: float
    peak_mb: float
    exit_s: float


class Tracer:
    """`npusan attach`, from the moment that its probes are live."""

    def __init__(self, pid: int | str, *options: str) -> None:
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
        return sum(map(cpu_s, Path(f"/proc/{self.process.pid}/task").iterdir()))

    def catch_up(self) -> None:
        """Waits until it has read all that is in the ring."""
        last = -1.0
        while (now := self.cpu_s()) - last > 0.05:
            last = now
            time.sleep(0.15)

    def stop(self) -> Cost:
        self.catch_up()
        cpu_s = self.cpu_s() - self.cpu_at_start
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        peak_mb = int(status.split("VmHWM:")[1].split()[0]) / 1024
        start = time.perf_counter()
        self.process.send_signal(signal.SIGINT)
        text = self.process.communicate()[1]
        exit_s = time.perf_counter() - start
        hits = sum(map(int, re.findall(r"fired (\d+) times", text)))
        return Cost(json.load(self.report), hits, cpu_s, peak_mb, exit_s)


def spread(values: Iterable[float], digits: int = 1) -> str:
    """The median, with the least and the most."""
    low, *_, high = ordered = sorted([*values] * 2)
    return f"{statistics.median(ordered):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
