"""npusan, through real probes, must agree with a naive oracle on random programs.

NPUSAN_RANDOM_PROGRAMS says how many, and NPUSAN_RANDOM_SEED the seed of the first.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import pytest
import random_programs
from harness import conflicts
from random_programs.generator import generate
from random_programs.oracle import Oracle
from verdicts import line_of

COUNT = int(os.environ.get("NPUSAN_RANDOM_PROGRAMS", 200))
FIRST = int(os.environ.get("NPUSAN_RANDOM_SEED", 0))
SEEDS = range(FIRST, FIRST + COUNT)
# A report holds 1,000 findings, and a program has about two.
MOST_TO_A_PROCESS = 300
PRELUDE = Path(random_programs.__file__).with_name("prelude.py").read_text()


def write(programs, path):
    """Gives the seed and the step at each line."""
    lines, places = PRELUDE.splitlines(), {}
    for seed, steps in programs.items():
        lines.append(f"def program_{seed}(s0, s1, s2, s3, e0, e1, e2):")
        for index, step in enumerate(steps):
            lines.append(f"    {step.source}")
            places[len(lines)] = seed, index
    lines.append(f"main([{', '.join(f'program_{seed}' for seed in programs)}])")
    path.write_text("\n".join(lines) + "\n")
    return places


def findings_by_seed(report, places):
    found = {seed: set() for seed, _ in places.values()}
    for finding in conflicts(report["findings"]):
        at_fault = 1 if finding["kind"] == "missing_record_stream" else 2
        sites = [places[line_of(access)] for access in finding["accesses"][:at_fault]]
        seeds, steps = zip(*sites, strict=True)
        assert len(set(seeds)) == 1, finding["headline"]
        found[seeds[0]].add((finding["kind"], *steps))
    return found


def judge(programs, places, result):
    """Fails on any disagreement, and counts the programs by the kinds of their bugs."""
    coverage = result.report["coverage"]
    assert coverage["checked"] == coverage["launches"], coverage
    assert not (coverage["incomplete"] or coverage["dropped"] or result.warnings), coverage
    lines = [line for line in result.output.splitlines() if line.startswith("placed ")]
    found, tally = findings_by_seed(result.report, places), Counter()
    for (seed, steps), line in zip(programs.items(), lines, strict=True):
        placements = json.loads(line.removeprefix("placed "))
        wrong = Oracle(steps, placements).disagreements(found[seed])
        listing = "\n".join(f"{index:3} {step.source}" for index, step in enumerate(steps))
        assert not wrong, f"seed {seed}: {wrong}, given {found[seed]} and {placements}\n{listing}"
        tally.update({kind for kind, *_ in found[seed]} or ["clean"])
    return tally


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_attached(npusan, start_torch, tmp_path, mode):
    seeds, tally = SEEDS[mode::3], Counter()
    for start in range(0, len(seeds), MOST_TO_A_PROCESS):
        programs = {seed: generate(seed) for seed in seeds[start : start + MOST_TO_A_PROCESS]}
        path = tmp_path / f"from_{seeds[start]}.py"
        places = write(programs, path)
        tally += judge(programs, places, npusan.attach(start_torch(path, mode)))
    print(f"mode {mode}: {len(seeds)} programs, {dict(tally)}")


def test_from_the_start(npusan, tmp_path):
    programs = {seed: generate(seed) for seed in range(200)}
    places = write(programs, tmp_path / "programs.py")
    tally = judge(programs, places, npusan.run([sys.executable, tmp_path / "programs.py", 1]))
    kinds = ["clean", "data_race", "missing_record_stream", "use_after_free"]
    assert min(tally[kind] for kind in kinds) >= 5, f"the programs are too much alike: {tally}"
