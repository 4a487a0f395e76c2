"""A hang is named while it lasts, whether it began before or after the attach."""

import time
from pathlib import Path

import pytest
from observe import PROGRAMS, line_of
from service import thread_states, until
from verdicts import line_of as line_in

HANGS = PROGRAMS / "hangs.py"
SOON = ("--stall-after", "2s")


def hang(*targets):
    for target in targets:
        target.tell()
    for target in targets:
        target.expect("hanging")


def ready(start_torch, kind, **env):
    target = start_torch(HANGS, kind, env=env or None)
    target.expect()
    return target


def at(mark):
    return line_of("hangs.py", mark)


def test_a_sync_behind_a_wait_that_is_never_recorded(npusan, start_torch):
    target = ready(start_torch, "unrecorded_wait")
    tracer = npusan.tracer("--pid", target.pid)
    hang(target)
    assert f"pid {target.pid} " in tracer.process.expect("stall: ")
    result = tracer.stop()
    [stall] = result.report["stalls"]
    assert (stall["call"], line_in(stall)) == ("aclrtSynchronizeStream", at("sync"))
    assert stall["ongoing"] and not stall["began_unseen"] and stall["waited_ns"] >= 10e9
    assert [line_in(wait) for wait in stall["unmet_waits"]] == [at("wait")]
    assert ("aclnnInplaceAdds", at("pending")) in [
        (it["op"], line_in(it)) for it in stall["pending"]
    ]
    assert "waits here for a record that has not come" in result.text and "1 stall" in result.text


@pytest.mark.parametrize(
    ("kind", "mark", "call"),
    [
        ("unrecorded_wait", "sync", "aclrtSynchronizeStream"),
        ("collective", "step's sync", "aclrtSynchronizeStream"),
        ("full_queue", "enqueue", "task queue"),
    ],
)
def test_a_process_that_is_hung_already(npusan, start_torch, kind, mark, call):
    target = ready(start_torch, kind)
    hang(target)
    [switches] = until(lambda: switches_once_asleep(target.pid))
    result = npusan.tracer("--pid", target.pid, "--duration", "5s").wait()
    [stall] = [it for it in result.report["stalls"] if it["thread"] == target.pid]
    assert call in stall["call"] and line_in(stall) == at(mark) and stall["began_unseen"]
    [thread] = [it for it in stall["threads"] if it["thread"] == target.pid]
    assert kind in [frame["function"] for frame in thread["python_stack"]]
    assert any("libtorch_npu" in frame["file"] for frame in thread["native_stack"])
    assert voluntary_switches(target.pid) == [switches], "the thread was woken"


def switches_once_asleep(pid):
    """Gives nothing if the main thread has run in the last half second."""
    before, states = voluntary_switches(pid), set()
    for _ in range(10):
        time.sleep(0.05)
        states.add(next(iter(thread_states(pid).values())))
    return before if states == {"S"} and voluntary_switches(pid) == before else None


def voluntary_switches(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return [line for line in lines if line.startswith("voluntary")]


@pytest.mark.parametrize("late", [False, True])
def test_a_rank_that_skips_a_collective(npusan, start_torch, late):
    kinds = ["collective", "skipping_rank", "collective"]
    ranks = [ready(start_torch, kind, RANK=str(rank)) for rank, kind in enumerate(kinds)]
    if late:
        hang(*ranks)
    tracer = npusan.tracer("--pid", ",".join(str(rank.pid) for rank in ranks), *SOON)
    if not late:
        hang(*ranks)
    tracer.process.expect("stall: ")
    tracer.process.expect("stall: ")
    stalls = tracer.stop().report["stalls"]
    assert sorted(stall["pid"] for stall in stalls) == sorted([ranks[0].pid, ranks[2].pid])
    positions = stalls[-1]["ranks"]
    assert [(it["rank"], it["state"], it["differs"]) for it in positions] == [
        (0, "waiting", False),
        (1, "idle", True),
        (2, "waiting", False),
    ]
    assert positions[1]["line"]["line"] == at("elsewhere")
    if not late:
        assert [it["collectives"] for it in positions] == [4, 3, 4]
        assert positions[0]["last_collective"]["line"]["line"] == at("collective")


@pytest.mark.parametrize("late", [False, True])
def test_an_idle_process_is_not_hung(npusan, start_torch, late):
    target = ready(start_torch, "idle")
    if late:
        hang(target)
    tracer = npusan.tracer("--pid", target.pid, "--stall-after", "1s", "--duration", "4s")
    if not late:
        hang(target)
    assert tracer.wait().report["stalls"] == []
