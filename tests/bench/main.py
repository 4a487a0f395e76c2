"""Measures what npusan costs, each figure beside its baseline. Run it with `cargo xtask bench`."""

import argparse
import os
import platform
import shutil
from collections.abc import Callable

import budget
import latency
import node
import overhead
import replay


def main() -> None:
    benchmarks: dict[str, Callable[[], None]] = {
        "overhead": lambda: overhead.run(args.rounds, args.modes, args.workloads),
        "vllm": lambda: overhead.run_vllm(args.rounds),
        "node": lambda: node.run(args.rounds),
        "latency": lambda: latency.run(args.rounds),
        "replay": lambda: replay.run(args.rounds),
        "budget": lambda: budget.run(args.seconds),
    }
    parser = argparse.ArgumentParser(prog="cargo xtask bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--modes", nargs="+", choices="012", default=["1", "2"])
    workloads = overhead.WORKLOADS
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads)
    parser.add_argument("--seconds", type=float, default=60, help="of work under the budget")
    args = parser.parse_args()

    if "latency" in args.only and not shutil.which("bpftrace"):
        parser.error("the latency benchmark needs bpftrace: install it, or choose others by --only")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Linux {platform.release()}.")
    print("CANN is simulated. Figures are medians. Brackets hold the least and the most.")
    for name in args.only:
        benchmarks[name]()


main()
