"""The speed of `npusan replay`, beside PyTorch's own checker fed the same launches."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from rig import NPUSAN, Tracer, Worker, spread, table

LAUNCHES = 300_000
#: Each with its launches per step.
RECORDINGS = {
    "the add loop": ("add", 100),
    "1,000 live tensors, 3 streams": ("crowd:1000:3", 20),
    "10,000 live tensors, 3 streams": ("crowd:10000:3", 20),
    "1,000 live tensors, 30 streams": ("crowd:1000:30", 20),
}


def replay(recording: Path, cores: int = 1) -> tuple[int, float]:
    """Gives the activities in it, and the seconds from start to exit."""
    start = time.perf_counter()
    done = subprocess.run(
        [NPUSAN, "replay", recording],
        env={**os.environ, "NPUSAN_LOG": "npusan=info"},
        capture_output=True,
        text=True,
        check=True,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
    )
    return int(re.findall(r"(\d+) activities", done.stderr)[0]), time.perf_counter() - start


def peer_launches_per_second() -> float:
    """The add loop's allocation, launch and free, as torch.cuda's sanitizer is told of them."""
    from torch.cuda._sanitizer import EventHandler

    handler, count, x = EventHandler(), 5000, 1 << 20
    handler._handle_stream_creation(1)
    for address in (x, x + 512):
        handler._handle_memory_allocation(address)
    start = time.perf_counter()
    for index in range(count):
        new, old = x + 1024 - index % 2 * 512, x + 512 + index % 2 * 512
        handler._handle_memory_allocation(new)
        handler._handle_kernel_launch(1, {x}, {new}, {new}, "add", {x: ["self", "other"], new: []})
        handler._handle_memory_deallocation(old)
    return count / (time.perf_counter() - start)


def run(rounds: int) -> None:
    rows, seconds, on_two, each = [], {}, {}, {}
    with Worker() as worker, tempfile.TemporaryDirectory() as folder:
        for name, (workload, per_step) in RECORDINGS.items():
            recording = Path(folder, workload)
            worker.time(workload, 1)
            tracer = Tracer(worker.process.pid, "--record", str(recording))
            worker.time(workload, LAUNCHES // per_step)
            lost = tracer.stop().report["coverage"]["lost_records"]
            runs = [replay(recording) for _ in range(rounds)]
            seconds[workload] = statistics.median(took for _, took in runs)
            both = [replay(recording, 2) for _ in range(rounds)]
            on_two[workload] = statistics.median(took for _, took in both)
            each[workload] = seconds[workload] / runs[0][0]
            speeds = [spread((count / took / 1e6 for count, took in it), 2) for it in (runs, both)]
            size = f"{recording.stat().st_size / runs[0][0]:.1f}"
            rows.append([name, *speeds, size, lost])
    head = [
        "recording",
        "million activities a second",
        "on two cores",
        "bytes each",
        "records lost",
    ]
    table(f"npusan replay of {LAUNCHES:,} launches", head, rows)
    ours = LAUNCHES / seconds["add"]
    theirs = statistics.median(peer_launches_per_second() for _ in range(rounds))
    print(f"\nThe add loop: {ours:,.0f} launches a second, {ours / theirs:.0f} times as many as")
    print(f"torch.cuda._sanitizer.EventHandler's {theirs:,.0f}.")
    print(f"On two cores it is {LAUNCHES / on_two['add'] / theirs:.0f} times.")
    for what, workload in ("live tensors", "crowd:10000:3"), ("streams", "crowd:1000:30"):
        growth = each[workload] / each["crowd:1000:3"]
        print(f"At ten times the {what}, an activity takes {growth:.2f} times as long.")
