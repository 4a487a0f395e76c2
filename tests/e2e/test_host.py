"""The host racing the device: watchpoints, digests, the pinned pool and transfer engines."""

import sys
from pathlib import Path

import pytest
from harness import conflicts
from twins import ACL, COMMANDS, assert_verdicts, assert_verdicts_by_function, trace

HOST = Path(__file__).parent / "host"
BUGS = [
    "reads_early",
    "reads_early_on_a_thread",
    "reads_a_flag_early",
    "reads_early_in_numpy",
    "writes_late",
    "writes_late_in_slow_steps",
    "writes_late_after_a_download",
]
CORRECT = [
    "waits_and_reads",
    "polls_and_reads",
    "polls_a_counter",
    "reads_an_upload_and_rewrites_the_same",
    "appends_beside_its_uploads",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_changed_sources_and_early_transfers(npusan, start, compile_acl, command):
    result = trace(npusan, start, command, [compile_acl(ACL / "host.c", "-lcann_hixl")])
    assert_verdicts(result)
    assert "a transfer engine waits for no stream" in result.text


@pytest.mark.parametrize("command", COMMANDS)
def test_the_pinned_pool(npusan, start_torch, command):
    if command == "run":
        result = npusan.run([sys.executable, HOST / "pool.py"])
    else:
        result = npusan.attach(start_torch(HOST / "pool.py", "--attach"))
    assert_verdicts_by_function(result)
    assert "a pinned block is reused while aclrtMemcpyAsync" in result.text
    (reuse,) = [one for one in result.report["findings"] if len(one["accesses"]) == 2]
    assert reuse["allocations"][0]["freed"]["stack"][0]["source"].strip() == "del host"


@pytest.mark.parametrize("bug", BUGS)
def test_a_watchpoint_names_the_line(npusan, start_torch, bug):
    service = start_torch(HOST / "service.py", bug)
    service.expect()
    tracer = npusan.tracer("--pid", service.pid)
    tracer.process.expect("error[host_buffer_race]: the host")
    result = tracer.stop()
    service.finish()
    assert (service.status, result.status, result.kinds) == (0, 66, ["host_buffer_race"])
    for conflict in conflicts(result.report["findings"]):
        copy, access = conflict["accesses"]
        assert copy["op"] == "aclrtMemcpyAsync"
        assert access["stack"][access["culprit"]]["source"].endswith(f"# {bug}")


def test_correct_steps_take_turns_and_give_nothing(npusan, start_torch):
    service = start_torch(HOST / "service.py", *CORRECT)
    service.expect()
    result = npusan.tracer("--pid", service.pid, "--duration", "5s").wait()
    service.finish()
    buffers = result.report["coverage"]["host_buffers"]
    assert (buffers["recurring"], buffers["watched"], buffers["unavailable"]) == (5, 5, None)
    assert buffers["watched_ns"] > 0 and "5 of 5 recurring pinned buffers" in result.text
    assert (service.status, result.status, result.kinds) == (0, 0, []), result.text
