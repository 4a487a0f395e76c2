"""npusan's stacks against Python's own tracebacks, and native frames.

The interpreters are the one that runs the tests, and those in NPUSAN_PYTHONS.
"""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from harness import conflicts

PROGRAMS = Path(__file__).parent / "stacks"
PYTHONS = [sys.executable, *filter(None, os.environ.get("NPUSAN_PYTHONS", "").split(os.pathsep))]
MAX_FRAMES = 64
OPTIMISED = ("-O2", "-fomit-frame-pointer")


def stacks(result):
    found = conflicts(result.report["findings"])
    return [access["stack"] for conflict in found for access in conflict["accesses"]]


def python_frames(stack):
    return [[frame["file"], frame["line"], frame["function"]] for frame in stack]


def functions(stack):
    return [frame["function"] for frame in stack]


def check_python_frames(npusan, command, folder):
    log = folder / "log"
    result = npusan.run([*command, PROGRAMS / "python_frames.py", log, folder])
    assert result.status == 66, result.text
    expected = [json.loads(line)[:MAX_FRAMES] for line in log.read_text().splitlines()]
    assert len(expected) == 26, result.text
    found = [python_frames(stack) for stack in stacks(result)]
    assert [stack[0] for stack in expected if stack not in found] == []
    assert len(conflicts(result.report["findings"])) == len(expected)


@pytest.mark.parametrize("python", PYTHONS)
def test_stacks_equal_pythons_tracebacks(npusan, python, tmp_path):
    check_python_frames(npusan, [python], tmp_path)


def test_stacks_in_a_pid_namespace(npusan, tmp_path):
    check_python_frames(npusan, ["unshare", "--pid", "--fork", sys.executable], tmp_path)


def turns(result):
    """Checks that each race of gaps.py names one turn, and gives the turns."""
    found = stacks(result)
    for first, second in zip(found[::2], found[1::2], strict=True):
        assert functions(first) == ["kept", "race", "<module>"]
        assert functions(second) == ["passing", "race", "<module>"]
        assert first[0]["file"] == second[0]["file"]
    return sorted(int(stack[0]["file"].strip("<turn >")) for stack in found[::2])


def test_code_first_seen_while_records_are_lost(npusan, start):
    target = start([sys.executable, PROGRAMS / "gaps.py", 20_000])
    target.expect()
    tracer = npusan.tracer("--pid", target.pid, "--buffer-size", "1M")
    tracer.process.kill(signal.SIGSTOP)
    target.tell()
    target.expect("raced")
    tracer.process.kill(signal.SIGCONT)
    for _ in range(3):
        tracer.process.expect("error")
    target.finish()
    result = tracer.wait()
    assert result.report["coverage"]["lost_records"] > 0
    assert turns(result)[0] > 0


@pytest.mark.parametrize("rounds", [1, 2], ids=["from a copy", "in the probe"])
def test_a_native_program(npusan, compile_acl, rounds):
    program = compile_acl(PROGRAMS / "native_frames.cpp", *OPTIMISED)
    first, second = stacks(npusan.run([program, rounds]))
    assert functions(first)[:4] == [
        "aclrtMemsetAsync",
        "model::fill<float>",
        "model::serve",
        "main",
    ]
    assert functions(second)[1:5] == ["model::attend", "model::forward", "model::serve", "main"]
    assert functions(second)[-1] == "_start"
    assert second[1]["file"] == str(program)


def test_a_native_thread_inside_python(npusan, compile_acl):
    library = compile_acl(PROGRAMS / "native_frames.cpp", *OPTIMISED, "-shared", "-fPIC")
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).serve_on_a_thread()"
    _, second = stacks(npusan.run([sys.executable, "-c", script, library]))
    assert functions(second)[1:4] == ["model::attend", "model::forward", "model::serve"]


def test_autograd_has_native_frames_and_its_hooks_python_ones(npusan, start_torch):
    program = PROGRAMS / "backward.py"
    numbered = enumerate(program.read_text().splitlines(), 1)
    line = {text.rpartition("  # ")[2]: number for number, text in numbered}
    found = stacks(npusan.attach(start_torch(program)))
    later = {
        first[0]["line"]: second for first, second in zip(found[::2], found[1::2], strict=True)
    }
    assert later.keys() == {line["batch"], line["scale"]}
    assert "torch::autograd::generated::MulBackward0::apply" in functions(later[line["batch"]])
    assert python_frames(later[line["scale"]]) == [[str(program), line["hook"], "rescale"]]


def test_no_stacks(npusan, compile_acl):
    program = compile_acl(PROGRAMS / "native_frames.cpp", *OPTIMISED)
    assert stacks(npusan.run([program, 1], "--no-stacks")) == [[], []]
