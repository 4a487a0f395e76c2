"""The time that each way of watching adds to an operator, from short interleaved rounds."""

import statistics
import time
from collections import defaultdict

from rig import Cost, Times, Tracer, Worker, engine, spread, table

FLOOR, FULL, SANITIZER = "empty probes (the floor)", "npusan", "TORCH_NPU_SANITIZER=1"
TRACERS = {
    FLOOR: ["--empty-probes"],
    FULL: [],
    "npusan --no-stacks": ["--no-stacks"],
    "npusan --latency-only": ["--latency-only"],
}
WORKLOADS = ["add", "gpt2", "pipeline", "graph"]
BATCH_S = 0.1
#: Each attach is given this many batches. Each follows one of a process that is never traced.
BATCHES = 4
#: The engine's requests cannot be longer.
DECODE_STEPS = 100
SETTLE_S, HOST_BATCHES = 4, 24


def run(rounds: int, modes: list[str], workloads: list[str]) -> None:
    for mode in modes:
        # In mode 2 the sanitizer can deadlock: the queue thread waits for the GIL, whose holder
        # waits for the queue.
        sanitized = Worker(TASK_QUEUE_ENABLE=min(mode, "1"), TORCH_NPU_SANITIZER="1")
        plain, traced = Worker(TASK_QUEUE_ENABLE=mode), Worker(TASK_QUEUE_ENABLE=mode)
        with plain, traced, sanitized:
            # Mode 2 cannot capture graphs, and the sanitizer cannot see into a replay.
            for workload in (it for it in workloads if (it, mode) != ("graph", "2")):
                peer = None if workload == "graph" else sanitized
                steps = plain.steps_for(workload, BATCH_S)
                Comparison(workload, steps, plain).run(traced, peer, rounds).show(
                    f"{workload}, queue mode {mode}", "launch"
                )


def run_vllm(rounds: int) -> None:
    for mode in ("eager", "full"):
        with engine(mode) as plain, engine(mode) as traced:
            steps = min(plain.steps_for("work", 3 * BATCH_S), DECODE_STEPS)
            Comparison("work", steps, plain).run(traced, None, rounds).show(f"vLLM, {mode}", "step")
            if mode == "full":
                host_checks(plain, traced, rounds)


def host_checks(plain: Worker, traced: Worker, rounds: int) -> None:
    """Each attach first works until the watchpoints have spent what they may save up."""

    def ratio(*options: str) -> float:
        """The CPU time of a traced step, in steps of the plain engine just before."""
        tracer, start = Tracer(traced.pid, *options), time.perf_counter()
        while time.perf_counter() - start < SETTLE_S:
            traced.time("work", DECODE_STEPS)
        pairs = [(plain.time("work", 20), traced.time("work", 60)) for _ in range(HOST_BATCHES)]
        tracer.stop()
        return sum(it.program for _, it in pairs) / sum(3 * it.program for it, _ in pairs)

    added = [100 * (ratio() / ratio("--no-host-checks") - 1) for _ in range(rounds)]
    print(f"The checks of host memory add {spread(added)}% to a traced step.", flush=True)


class Comparison:
    """The machine's speed changes from second to second, so each batch is compared with the batch
    of the `plain` process just before it. All times are those of one step."""

    def __init__(self, workload: str, steps: int, plain: Worker) -> None:
        self.workload, self.steps, self.plain = workload, steps, plain
        self.untraced: list[Times] = []
        self.added: dict[str, list[Times]] = defaultdict(list)
        self.costs: dict[str, list[Cost]] = defaultdict(list)

    def run(self, traced: Worker, sanitized: Worker | None, rounds: int) -> "Comparison":
        traced.time(self.workload, self.steps)
        slow_steps = sanitized.steps_for(self.workload, BATCH_S) if sanitized else 0
        for _ in range(rounds):
            self.measure("nothing (the noise)", traced, self.steps)
            for name, options in TRACERS.items():
                tracer = Tracer(traced.pid, *options)
                # The first hit of each probe, and of each stack, is dearer than the rest.
                traced.time(self.workload, self.steps)
                self.measure(name, traced, self.steps)
                self.costs[name].append(tracer.stop())
            if sanitized:
                self.measure(SANITIZER, sanitized, slow_steps)
        return self

    def measure(self, name: str, worker: Worker, steps: int) -> None:
        for _ in range(BATCHES):
            self.untraced.append(self.plain.time(self.workload, self.steps).scaled(1 / self.steps))
            times = worker.time(self.workload, steps).scaled(1 / steps)
            self.added[name].append(times.minus(self.untraced[-1]))

    def show(self, title: str, unit: str) -> None:
        steps = self.steps * (BATCHES + 1)
        launches = statistics.median(it.report["coverage"]["launches"] for it in self.costs[FULL])
        units = launches if unit == "launch" else steps

        def micros(all: list[Times]) -> list[str]:
            columns = zip(*(times.scaled(1e6 * steps / units) for times in all), strict=True)
            return [quartiles(list(column)) for column in columns]

        rows = [["untraced, in all", *micros(self.untraced), "", "", "", ""]]
        for name, times in self.added.items():
            row = [f"{name} adds", *micros(times), "", "", "", ""]
            if name != FLOOR and (costs := self.costs[name]):
                row[4] = f"{statistics.median(cost.hits for cost in costs) / units:.2f}"
                row[5] = spread(cost.cpu_s * 1e6 / units for cost in costs)
                row[6] = f"{max(cost.peak_mb for cost in costs):.0f}"
                row[7] = str(sum(cost.report["coverage"]["lost_records"] for cost in costs))
            rows.append(row)
        head = ["", "program's CPU", "queue's CPU", "wall", "hits", "npusan's CPU", "MB", "lost"]
        table(f"{title}: µs for each {unit}, with quartiles", head, rows)

        own, untraced = middle(self.added[FULL]), middle(self.untraced)
        print(
            f"\nnpusan adds {own.program / untraced.program:.1%} to the program's CPU time", end=""
        )
        print(f" and {own.wall / untraced.wall:.1%} to the wall time.", end="")
        if SANITIZER in self.added:
            ratio = middle(self.added[SANITIZER]).program / own.program
            print(f" That CPU time is 1/{ratio:.1f} of the sanitizer's.", end="")
        print(flush=True)


def middle(all: list[Times]) -> Times:
    return Times(*map(statistics.median, zip(*all, strict=True)))


def quartiles(values: list[float]) -> str:
    low, median, high = statistics.quantiles(values)
    digits = 2 if abs(median) < 1 else 1 if abs(median) < 100 else 0
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
