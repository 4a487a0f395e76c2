"""Runs the programs under `programs/`, and holds npusan's findings against their comments.

A program is a public function. One without such comments is correct. In one with a bug, each line
at fault says which finding it belongs to and what npusan must say of it:

    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    x.neg()  # missing_record_stream 2: aclnnNeg reads
    del x  # missing_record_stream: freed; missing_record_stream 2: freed

A number tells conflicts of one kind apart, `?` after the kind makes it a warning, and `natively` is
for an access that has no Python frame. The comments are model-labelled, from the source alone.
What comes before a `yield` runs before npusan attaches.
"""

import ast
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from harness import steady_conflicts

PROGRAMS = Path(__file__).parent / "programs"
RUNNER = PROGRAMS / "runner.py"
MARK = re.compile(r"[#;] ([a-z_]+\??)( \d)?: ([\w ]+)")


@dataclass(frozen=True)
class Program:
    name: str
    file: str
    lines: range
    #: Each is a kind, and sorted pairs of a line and what happens there.
    expected: frozenset


@cache
def programs_of(module):
    path = PROGRAMS / f"{module}.py"
    source = path.read_text()
    text, programs = source.splitlines(), []
    for node in ast.parse(source).body:
        if not isinstance(node, ast.FunctionDef) or node.name.startswith("_"):
            continue
        lines, marks = range(node.lineno, node.end_lineno + 1), defaultdict(set)
        for line in lines:
            for kind, number, what in MARK.findall(text[line - 1]):
                plain = what.removesuffix(" natively")
                marks[kind, number].add((line if plain == what else 0, plain))
        expected = frozenset((kind, *sorted(parts)) for (kind, _), parts in marks.items())
        programs.append(Program(f"{module}.{node.name}", str(path), lines, expected))
    return programs


def program(name):
    return next(one for one in programs_of(name.split(".")[0]) if one.name == name)


@dataclass
class Job:
    """Programs that share a process."""

    programs: list
    env: dict = field(default_factory=dict)

    def without_bugs(self):
        return Job([replace(one, expected=frozenset()) for one in self.programs], self.env)

    def as_warnings(self):
        def warnings(one):
            return frozenset((f"{kind}?", *parts) for kind, *parts in one.expected)

        return Job([replace(one, expected=warnings(one)) for one in self.programs], self.env)

    def __str__(self):
        return json.dumps({"programs": [one.name for one in self.programs], "env": self.env})


def line_of(site):
    frame = site["stack"][site["culprit"]] if site and site["stack"] else None
    return 0 if frame is None or frame["native"] else frame["line"]


def as_marked(finding):
    """The finding in the form of `Program.expected`."""
    kind, accesses, parts = finding["kind"], finding["accesses"], set()
    if kind == "missing_record_stream":
        # A second access is the victim, and not at fault.
        accesses = accesses[:1]
        if freed := finding["allocations"][0]["freed"]:
            parts.add((line_of(freed), "freed"))
    parts |= {(line_of(access), f"{access['op']} {access['mode']}s") for access in accesses}
    return (kind + "?" * (finding["severity"] == "warning"), *sorted(parts))


def author(finding, programs):
    """The name of the program that made the finding's accesses."""
    frames = [frame for access in finding["accesses"] for frame in access["stack"]]
    for frame in frames:
        for one in programs:
            if frame["file"] == one.file and frame["line"] in one.lines:
                return one.name
    return None


def mistakes(jobs, result):
    """Every way in which the report differs from the comments, one to a line."""
    ran = [json.loads(line[4:]) for line in result.output.splitlines() if line.startswith("ran ")]
    assert len(ran) == len(jobs), result.text[result.text.find("Traceback") :][:4000]
    wrong = []
    for job, process in zip(jobs, ran, strict=True):
        found = defaultdict(set)
        for finding in steady_conflicts(result.report["findings"] + result.report["warnings"]):
            if process["pid"] in finding["pids"]:
                found[author(finding, job.programs)].add(as_marked(finding))
        wrong += [f"{job.env} outside every program: {one}" for one in found[None]]
        for one in job.programs:
            where = f"{job.env} {one.name}"
            wrong += [f"{where} failed: {error}" for error in process["errors"][one.name][:1]]
            wrong += [f"{where} lacks {it}" for it in one.expected - found[one.name]]
            wrong += [f"{where} must not have {it}" for it in found[one.name] - one.expected]
    return wrong


def job(*names, **env):
    """A name is a program's, or a module's."""
    programs = [[program(name)] if "." in name else programs_of(name) for name in names]
    return Job(sum(programs, []), env)


def unchecked(result):
    rows = result.report["coverage"]["unchecked"]
    return {row["name"] for row in rows if row["gap"] != "indexed"}


def run(npusan, jobs, *options, env=None):
    return npusan.run(["python", RUNNER, "run", *jobs], *options, env=env)


def attach(npusan, start_torch, jobs, *options, env=None):
    targets = [start_torch(RUNNER, "attach", job, env=env) for job in jobs]
    for target in targets:
        target.expect()
    tracer = npusan.tracer("--pid", ",".join(str(target.pid) for target in targets), *options)
    output = ""
    for target in targets:
        target.tell()
        output += target.finish()
        assert target.status == 0, target.errors()
    return tracer.wait(output)


def watch(command, npusan, start_torch, jobs, *options, env=None):
    """Gives the result of `run` or `attach`, once its findings are seen to be right."""
    if command == "run":
        result = run(npusan, jobs, *options, env=env)
    else:
        result = attach(npusan, start_torch, jobs, *options, env=env)
    assert not (wrong := mistakes(jobs, result)), "\n".join(wrong)
    return result
