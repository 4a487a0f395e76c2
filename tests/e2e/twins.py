"""Judges programs whose cases are bugs with fixed twins: acl/twins.h and graphs/runner.py."""

import sys
from collections import defaultdict
from pathlib import Path

from harness import conflicts

ACL = Path(__file__).parent / "acl"
GRAPHS = Path(__file__).parent / "graphs"
COMMANDS = ["run", "attach"]


def labelled(result):
    """Each finding and warning, with its kind as a case states it."""
    for prefix, key in [("", "findings"), ("warning:", "warnings")]:
        yield from ((prefix + one["kind"], one) for one in conflicts(result.report[key]))


def trace(npusan, start, command, program, *options, words=()):
    if command == "run":
        return npusan.run([*program, *words], *options)
    return npusan.attach(start([*program, "--attach", *words]), "--children", *options)


def assert_verdicts(result):
    """Each line `case NAME PID VERDICT` of the output must hold for that process."""
    found = defaultdict(set)
    for kind, finding in labelled(result):
        for pid in finding["pids"]:
            found[pid].add(kind)
    lines = [line.split() for line in result.output.splitlines() if line.startswith("case ")]
    cases = {name: (found[int(pid)], set(verdict)) for _, name, pid, *verdict in lines}
    # A case that fails prints its error, and no verdict.
    assert cases and " gave " not in result.text, result.text
    assert_agree(cases, result)


def trace_cases(npusan, start_torch, command, script, twin, *options, env=None):
    """Traces the cases of a torch_npu script, which all run in one process."""
    if command == "run":
        return npusan.run([sys.executable, GRAPHS / script, twin], *options, env=env)
    return npusan.attach(start_torch(GRAPHS / script, twin, "--attach", env=env), *options)


def assert_verdicts_by_function(result):
    """Each line `case NAME VERDICT` of the output must hold for the findings in that function."""
    lines = [line.split() for line in result.output.splitlines() if line.startswith("case ")]
    cases = {name: (set(), set(verdict)) for _, name, *verdict in lines}
    assert cases, result.text
    for kind, finding in labelled(result):
        stacks = (access["stack"] for access in finding["accesses"])
        names = {frame["function"] for stack in stacks for frame in stack} & cases.keys()
        assert len(names) == 1, f"{finding['headline']} is in {names}\n{result.text}"
        cases[names.pop()][0].add(kind)
    assert_agree(cases, result)


def assert_agree(cases, result):
    wrong = [
        f"{name}: {got}, not {wanted}" for name, (got, wanted) in cases.items() if got != wanted
    ]
    assert not wrong, "\n".join([*wrong, result.text])
    assert not result.doubts & {"lost_records", "limit"}, result.report["doubts"]
    assert all(not spot["off"] for spot in result.report["coverage"]["blind"])
    assert result.status == (66 if result.report["findings"] else 67 if result.doubts else 0)


def unchecked(result):
    rows = result.report["coverage"]["unchecked"]
    return {(row["kind"], row["name"], row["gap"]): row["count"] for row in rows}
