"""What a node with many workers costs: a launch, the reading, the graphs' memory, and the exit.

The workers are C programs, on a copy of the simulated CANN that no other process maps.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rig import HERE, Tracer, Worker, read_until, spread, table

LAUNCHES = 20_000
GRAPH_WORKERS, GRAPHS = 16, 250


class Node:
    def __init__(self, folder: Path) -> None:
        self.program, self.libraries = folder / "worker", folder / "cann"
        shutil.copytree(os.environ["NPUSAN_SIM_LIB"], self.libraries)
        command = ["cc", str(HERE.parent / "e2e/service/worker.c"), "-o", str(self.program)]
        command += ["-I", os.environ["NPUSAN_SIM_INCLUDE"], "-L", str(self.libraries), "-pthread"]
        subprocess.run([*command, "-lopapi", "-lnnopbase", "-lascendcl", "-lruntime"], check=True)

    @contextlib.contextmanager
    def workers(self, count: int) -> Iterator[list[Worker]]:
        with contextlib.ExitStack() as stack:
            env = {"LD_LIBRARY_PATH": str(self.libraries)}
            yield [stack.enter_context(Worker(self.program, **env)) for _ in range(count)]


def attach(workers: list[Worker], *options: str) -> Tracer:
    return Tracer(",".join(str(worker.pid) for worker in workers), *options)


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        node = Node(Path(folder))
        launches(node, rounds)
        reading(node, rounds)
        graphs(node)
        exit_one_by_one(node)


def launches(node: Node, rounds: int) -> None:
    """One worker launches while the others are idle. The counts take turns."""
    counts = [1, 16, 48, 160]
    costs: dict[int, list[float]] = {count: [] for count in counts}
    attaches: dict[int, list[float]] = {count: [] for count in counts}
    exits: dict[int, list[float]] = {count: [] for count in counts}
    for _ in range(rounds):
        for count in counts:
            with node.workers(count) as workers:
                tracer = attach(workers)
                for _ in range(5):
                    costs[count].append(
                        workers[0].obey(f"flood={LAUNCHES}").program * 1e6 / LAUNCHES
                    )
                    tracer.catch_up()
                attaches[count].append(tracer.attach_s)
                exits[count].append(tracer.stop().exit_s)
    rows = [[count, *(spread(it[count], 2) for it in (costs, attaches, exits))] for count in counts]
    table("Workers attached", ["", "CPU µs for a launch", "attach, s", "exit, s"], rows)


def reading(node: Node, rounds: int) -> None:
    """Four workers fill a large ring while npusan is stopped. Then it has the cores to itself."""
    cores = sorted(os.sched_getaffinity(0))
    speeds: dict[int, list[float]] = {count: [] for count in sorted({1, len(cores)})}
    with node.workers(4) as workers:
        for _ in range(rounds):
            for count, measured in speeds.items():
                tracer = attach(workers, "--buffer-size", "1G")
                for task in Path(f"/proc/{tracer.process.pid}/task").iterdir():
                    os.sched_setaffinity(int(task.name), cores[:count])
                tracer.process.send_signal(signal.SIGSTOP)
                for worker in workers:
                    worker.obey(f"flood={10 * LAUNCHES}")
                start = time.perf_counter()
                tracer.process.send_signal(signal.SIGCONT)
                tracer.process.send_signal(signal.SIGUSR1)
                read_until(tracer.process.stderr, "npusan: the report so far")
                took = time.perf_counter() - start
                coverage = tracer.stop().report["coverage"]
                if coverage["lost_records"]:
                    raise RuntimeError("the ring was too small")
                measured.append(coverage["launches"] / took / 1e3)
    rows = [[count, spread(measured, 0)] for count, measured in speeds.items()]
    table("Reading a full ring", ["cores", "thousand launches a second"], rows)


def graphs(node: Node) -> None:
    with node.workers(GRAPH_WORKERS) as workers:
        tracer = attach(workers)
        for _ in range(GRAPHS // 10):
            for worker in workers:
                worker.obey("large_graphs=10")
        for worker in workers:
            worker.obey("replay_large")
        cost = tracer.stop()
    coverage = cost.report["coverage"]
    rows = [
        ["npusan's peak size, MB", f"{cost.peak_mb:.0f}"],
        ["replays seen inside", f"{coverage['seen_replays']} of {GRAPH_WORKERS * GRAPHS}"],
        ["records lost", coverage["lost_records"]],
    ]
    table(f"{GRAPH_WORKERS} workers with {GRAPHS} graphs of 2,000 nodes each", ["", ""], rows)


def exit_one_by_one(node: Node) -> None:
    """Kernels before 6.6 remove probes one at a time, and so does any kernel with this option."""
    rows = []
    for count in 1, GRAPH_WORKERS:
        with node.workers(count) as workers:
            tracer = attach(workers, "--no-multi-attach")
            rows.append([count, f"{tracer.attach_s:.2f}", f"{tracer.stop().exit_s:.2f}"])
    table("Workers attached with --no-multi-attach", ["", "attach, s", "exit, s"], rows)
