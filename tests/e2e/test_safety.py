"""Whatever befalls npusan, its target goes on with the right results and its own code."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from service import LIBRARIES, ask, children, copy_libraries, launches, patched, rest, until

#: docs/internals/developing.md gives the command for 200.
ROUNDS = int(os.environ.get("NPUSAN_ROUNDS", 12))


def test_rounds_of_detach_and_sigkill_leave_nothing_behind(npusan, start, start_worker):
    worker, chance = start_worker(), random.Random(1)
    worker.tell("busy=2000")
    longest = 0
    for index in range(ROUNDS):
        began = time.monotonic()
        tracer = start([npusan.path, "attach", "--pid", worker.pid], stderr_too=True)
        if index % 4 == 3:
            # At any moment of its start, which may be half-way through attaching.
            time.sleep(chance.uniform(0, longest))
        else:
            tracer.expect("npusan: attached")
            longest = time.monotonic() - began
            assert patched(worker.pid) > 0
            time.sleep(chance.uniform(0.05, 0.1))
        tracer.kill(signal.SIGKILL if index % 2 else signal.SIGINT)
        text = tracer.finish()
        assert tracer.status == (-signal.SIGKILL if index % 2 else 0), text
        assert patched(worker.pid) == 0
    steps, wrong = rest(worker)
    assert steps > 0 and wrong == 0


def test_a_stopped_npusan_blocks_nothing_and_invents_nothing(npusan, start_worker):
    worker = start_worker()
    tracer = npusan.tracer("--pid", worker.pid, "--buffer-size", "64K")
    for round_ in range(1, 6):
        tracer.process.kill(signal.SIGSTOP)
        assert ask(worker, "steps=200") == (round_ * 200, 0)
        tracer.process.kill(signal.SIGCONT)
        time.sleep(0.05)
    result = tracer.stop()
    assert (result.status, result.kinds, result.warnings) == (67, [], []), result.text
    assert result.report["coverage"]["lost_records"] > 0


def test_an_overflowing_ring_gives_67_and_no_finding(npusan, worker_program):
    """With no kernel to wait for, the worker fills it between two of npusan's reads."""
    options, noop = ["--buffer-size", "64K"], {"NPUSAN_SIM_MODE": "noop"}
    result = npusan.run([worker_program, "steps=4000"], *options, env=noop)
    coverage = result.report["coverage"]
    assert (result.status, result.kinds, result.warnings) == (67, [], []), result.text
    assert coverage["lost_records"] > 0 and 0 < coverage["checked"] < launches(4000)


@pytest.mark.parametrize("blow", ["SIGKILL", "SIGSTOP"])
def test_a_command_outlives_its_npusan(npusan, start, worker_program, blow):
    """It goes on to fork, exec and load CANN, at each of which `run` would hold it."""
    script = '"$0" && echo steps=80 | "$0"'
    command = f"head -n 2 | {script}"
    run = start([npusan.path, "run", "--", "sh", "-c", command, worker_program])
    run.expect()
    run.kill(signal.Signals[blow])
    run.tell("steps=8\nsteps=8")
    assert [run.expect("done") for _ in range(3)] == ["8 0", "16 0", "80 0"]
    run.kill(signal.SIGCONT)
    run.finish()
    if blow == "SIGSTOP":
        assert run.status == 67 and "npusan was stalled" in run.errors(), run.errors()


def test_a_killed_run_leaves_no_probe(npusan, start, worker_program):
    run = start([npusan.path, "run", "--", "sh", "-c", 'echo pid $$; exec "$0"', worker_program])
    pid = int(run.expect("pid"))
    run.expect()
    run.tell("busy=500")
    assert patched(pid) > 0
    run.kill()
    until(lambda: patched(pid) == 0)
    assert rest(run)[1] == 0


def test_a_closed_pipe_ends_it(npusan, start, start_worker):
    worker = start_worker()
    tracer = start([npusan.path, "attach", "--pid", worker.pid], stderr_too=True)
    tracer.expect("npusan: attached")
    tracer.stdout.close()
    tracer.stdout = open(os.devnull)
    ask(worker, "racy steps=8")
    tracer.finish()
    assert tracer.status == 66 and patched(worker.pid) == 0


def test_a_closed_pipe_spares_the_other_outputs(npusan, tmp_path, start, start_worker):
    worker, report = start_worker(), tmp_path / "report.json"
    words = ["attach", "--pid", worker.pid, "--json", report, "--record", "-"]
    tracer = start([npusan.path, *words])
    until(lambda: "npusan: attached" in tracer.errors())
    tracer.stdout.close()
    tracer.stdout = open(os.devnull)
    ask(worker, "racy steps=80")
    worker.finish()
    tracer.finish()
    assert tracer.status == 66, tracer.errors()
    assert json.loads(report.read_text())["coverage"]["launches"] == launches(80)


def test_a_full_disk_keeps_the_findings(npusan, tmp_path, worker_program):
    disk, report = tmp_path / "disk", tmp_path / "report.json"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=8k none "$0" && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, disk, npusan.path, "run", "--json", report]
    command += [
        "--record",
        disk / "run.npusan",
        "--no-stacks",
        worker_program,
        "racy",
        "steps=1000",
    ]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr, done.stderr
    assert done.stdout == "ready\n"
    kept = json.loads(report.read_text())
    assert len(kept["findings"]) == 1 and kept["coverage"]["launches"] == launches(1000)


def test_two_npusans_each_see_everything_once(npusan, start_worker):
    worker = start_worker()
    first, second = (npusan.tracer("--pid", worker.pid) for _ in range(2))
    assert ask(worker, "steps=80") == (80, 0)
    early = first.stop()
    ask(worker, "racy steps=80")
    late = second.stop()
    assert (early.status, early.report["coverage"]["launches"]) == (0, launches(80))
    assert (late.status, late.report["coverage"]["launches"]) == (66, launches(160))
    assert patched(worker.pid) == 0


def test_a_command_under_run_can_be_attached_to(npusan, tmp_path, start, worker_program):
    report = tmp_path / "report.json"
    run = start([npusan.path, "run", "--json", report, "--", worker_program])
    run.expect()
    [command] = children(*children(run.pid))
    tracer = npusan.tracer("--pid", command)
    ask(run, "steps=80")
    run.finish()
    assert json.loads(report.read_text())["coverage"]["launches"] == launches(80)
    assert tracer.wait().report["coverage"]["launches"] == launches(80)


@pytest.mark.parametrize(("mode", "kinds"), [("racy", ["data_race"]), ("fixed", [])])
def test_a_target_that_crashes_mid_call(npusan, start_worker, mode, kinds):
    worker = start_worker(mode)
    tracer = npusan.tracer("--pid", worker.pid, "--no-stacks")
    worker.tell("steps=8 crash steps=100000000")
    worker.finish()
    result = tracer.wait()
    assert worker.status == -signal.SIGSEGV
    assert (result.status, result.kinds) == (66 if kinds else 0, kinds), result.text


def test_a_target_under_seccomp(npusan, start_worker):
    before, after = start_worker("confine"), start_worker()
    tracer = npusan.tracer("--pid", before.pid, "--pid", after.pid, "--no-stacks")
    assert ask(before, "steps=80") == ask(after, "confine steps=80") == (80, 0)
    ask(before, "racy steps=8")
    result = tracer.stop()
    [finding] = result.report["findings"]
    assert finding["pids"] == [before.pid]
    assert result.report["coverage"]["checked"] == launches(168), result.text
    # A sync's time is known only from its return.
    assert sum(row["count"] for row in result.report["latency"] if row["metric"] == "sync") >= 21


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_libraries_that_are_no_longer_there(npusan, tmp_path, start_worker, fate):
    folder = tmp_path / "cann"
    worker = start_worker(env=copy_libraries(folder))
    for name in LIBRARIES:
        (folder / name).unlink()
        if fate == "replaced":
            shutil.copy(f"{os.environ['NPUSAN_SIM_LIB']}/libhccl.so", folder / name)
    tracer = npusan.tracer("--pid", worker.pid)
    ask(worker, "racy steps=8")
    result = tracer.stop()
    assert result.kinds == ["data_race"] and result.report["coverage"]["checked"] == launches(8)
