"""The allocator's private pools tell what a graph from before the attach writes."""

import os
import signal
import sysconfig
from pathlib import Path

import pytest
from service import patched, thread_states, until
from twins import COMMANDS, GRAPHS, assert_verdicts_by_function, trace_cases

CASES = GRAPHS / "pool_cases.py"


def is_reading_an_allocator(pid):
    """A thread that has yet to run still has its parent's name."""
    return any(name == "inspect" or state == "R" for (_, name), state in thread_states(pid).items())


@pytest.mark.parametrize("twin", ["bugs", "fixed"])
@pytest.mark.parametrize("command", COMMANDS)
def test_accesses_beside_a_replay(npusan, start_torch, command, twin):
    result = trace_cases(npusan, start_torch, command, CASES, twin)
    assert_verdicts_by_function(result)
    assert ("opaque_graph" in result.doubts) == (command == "attach")
    assert result.report["coverage"]["blind"] == []


def test_expandable_segments(npusan, start_torch):
    env = {"PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True"}
    assert_verdicts_by_function(trace_cases(npusan, start_torch, "attach", CASES, "bugs", env=env))


@pytest.mark.parametrize("twin", ["bugs", "fixed"])
def test_the_pool_of_graph_trees_gives_only_warnings(npusan, start_torch, twin):
    assert_verdicts_by_function(trace_cases(npusan, start_torch, "attach", "tree_cases.py", twin))


def test_a_target_that_has_exited_before_its_replay_is_decoded(npusan, start_torch):
    target = start_torch(CASES, "exit")
    target.expect()
    tracer = npusan.tracer("--pid", target.pid)
    until(lambda: not is_reading_an_allocator(tracer.process.pid))
    os.kill(tracer.process.pid, signal.SIGSTOP)
    target.tell()
    target.finish()
    os.kill(tracer.process.pid, signal.SIGCONT)
    assert tracer.wait().kinds == ["data_race"]


def test_a_busy_allocator_is_read_again_in_a_later_window(npusan, start_torch):
    target = start_torch(CASES, "serve")
    target.expect()
    tracer = npusan.tracer("--pid", target.pid, "--max-overhead", "0.5%")
    until(lambda: patched(target.pid, ["libnnopbase.so"]) == 0)
    target.tell()
    tracer.process.expect("error")
    assert tracer.stop().kinds == ["data_race"]


def test_a_layout_that_cannot_be_confirmed_leaves_only_the_doubt(npusan, start, tmp_path):
    """The target has the real library, less one string, in a mount namespace of its own."""
    library = Path(sysconfig.get_path("platlib"), "torch_npu/lib/libtorch_npu.so")
    changed, clue = tmp_path / library.name, b"npuMalloc_count > 0"
    changed.write_bytes(library.read_bytes().replace(clue, clue.upper()))
    script = 'mount --bind "$0" "$1" && shift && exec python "$@"'
    cases = [CASES, "bugs", "--attach", "output_is_read_early"]
    result = npusan.attach(
        start(["unshare", "--mount", "sh", "-c", script, changed, library, *cases])
    )
    [blind] = result.report["coverage"]["blind"]
    assert "could not be confirmed" in blind["why"] and not blind["off"]
    assert (result.kinds, result.status) == ([], 67) and "opaque_graph" in result.doubts
