"""The time that each way of watching adds to an operator, interleaved in one run."""

import statistics
from collections import defaultdict

from rig import Cost, Tracer, Worker, spread, table

FLOOR, FULL, SANITIZER = "empty probes (the floor)", "npusan", "TORCH_NPU_SANITIZER=1"
TRACERS = {
    FLOOR: ["--empty-probes"],
    FULL: [],
    "npusan --no-stacks": ["--no-stacks"],
    "npusan --latency-only": ["--latency-only"],
}
WORKLOADS = ["add", "gpt2", "pipeline", "graph"]
BATCH_S = 0.25


def run(rounds: int, modes: list[str], workloads: list[str]) -> None:
    for mode in modes:
        plain = Worker(TASK_QUEUE_ENABLE=mode)
        # In mode 2 the sanitizer can deadlock: the queue thread waits for the GIL, whose holder
        # waits for the queue.
        sanitized = Worker(TASK_QUEUE_ENABLE=min(mode, "1"), TORCH_NPU_SANITIZER="1")
        with plain, sanitized:
            for workload in workloads:
                # That mode cannot capture graphs.
                if (workload, mode) != ("graph", "2"):
                    compare(plain, sanitized, workload, rounds, f"{workload}, queue mode {mode}")


def compare(plain: Worker, sanitized: Worker, workload: str, rounds: int, title: str) -> None:
    steps = plain.steps_for(workload, BATCH_S)
    # The sanitizer cannot see into a replay, so there is nothing of it to compare.
    sanitized_steps = 0 if workload == "graph" else sanitized.steps_for(workload, BATCH_S)
    untraced: list[float] = []
    added: dict[str, list[float]] = defaultdict(list)
    costs: dict[str, list[Cost]] = defaultdict(list)
    attach_s = []
    for _ in range(rounds):
        for name, options in TRACERS.items():
            untraced.append(plain.time(workload, steps) / steps)
            tracer = Tracer(plain.process.pid, *options)
            # The first hit of each probe, and of each stack, is dearer than the rest.
            plain.time(workload, 1)
            added[name].append(plain.time(workload, steps) / steps - untraced[-1])
            costs[name].append(tracer.stop())
            attach_s += [tracer.attach_s] if name == FULL else []
        if sanitized_steps:
            step = sanitized.time(workload, sanitized_steps) / sanitized_steps
            added[SANITIZER].append(step - untraced[-1])

    launches = statistics.median(cost.report["coverage"]["launches"] for cost in costs[FULL])
    micros = 1e6 * (steps + 1) / launches
    rows = []
    for name, times in added.items():
        row = [name, spread((time * micros for time in times), 2), "", "", "", ""]
        if name not in (FLOOR, SANITIZER):
            row[2] = f"{statistics.median(cost.hits for cost in costs[name]) / launches:.2f}"
            row[3] = spread((cost.cpu_s * 1e6 / launches for cost in costs[name]), 2)
            row[4] = f"{max(cost.peak_mb for cost in costs[name]):.0f}"
            row[5] = str(sum(cost.report["coverage"]["lost_records"] for cost in costs[name]))
        rows.append(row)
    head = ["", "µs added to a launch", "hits", "npusan's CPU, µs", "its peak MB", "records lost"]
    table(f"{title}: {spread((time * micros for time in untraced), 2)} µs untraced", head, rows)

    median = {name: statistics.median(times) for name, times in added.items()}
    print(f"\nnpusan adds {median[FULL] / median[FLOOR]:.2f} times the floor", end="")
    if sanitized_steps:
        print(f", and 1/{median[SANITIZER] / median[FULL]:.1f} of what the sanitizer adds", end="")
    print(f". Attaching took {spread(attach_s, 2)} s.", flush=True)
