"""A command that fails, and a process below the target that is not watched, are doubts."""

import os
import signal

import pytest
from hostile import do, doubts, start_python
from service import ask, children, until


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [("exit=3", 3, "status 3"), ("crash steps=100000000", 128 + signal.SIGSEGV, "signal 11")],
)
def test_a_command_that_fails(npusan, worker_program, words, status, cause):
    result = npusan.run([worker_program, "steps=8", *words.split()], "--no-stacks")
    assert (result.status, result.report["verdict"]) == (status, "incomplete"), result.text
    assert cause in doubts(result.report)["command_failed"]


@pytest.fixture
def launch(npusan, tmp_path, worker_program):
    """launch(words) runs a launcher that leaves them in the background, and gives their PID too."""
    left = tmp_path / "left"
    os.mkfifo(tmp_path / "input")
    keeps_open = os.open(tmp_path / "input", os.O_RDWR)

    def launch(background):
        script = f'"$0" steps=8; {background} <"$1" >/dev/null 2>&1 & echo $! >"$2"'
        result = npusan.run(["sh", "-c", script, worker_program, tmp_path / "input", left])
        return result, left.read_text().strip()

    yield launch
    # Whatever was left ends with its input.
    os.close(keeps_open)


@pytest.mark.parametrize("background", ['"$0" steps=8', '(read line; "$0"; true)'])
def test_a_launcher_that_leaves_its_workers_running(launch, background):
    result, pid = launch(background)
    assert result.status == 67 and list(doubts(result.report)) == ["unwatched_process"], result.text
    assert f"pid {pid} " in doubts(result.report)["unwatched_process"]


@pytest.mark.parametrize("background", ["cat", "sleep 0.2"])
def test_a_helper_that_sleeps_or_soon_ends_is_no_doubt(launch, background):
    result, _ = launch(background)
    assert result.status == 0, result.text


def test_a_run_that_is_told_to_leave(npusan, start, worker_program):
    script = 'trap "" TERM HUP; exec "$0" steps=8'
    run = start([npusan.path, "run", "--", "sh", "-c", script, worker_program])
    run.expect()
    run.kill(signal.SIGTERM)
    run.kill(signal.SIGHUP)
    until(lambda: "unwatched_process" in run.errors(), 30)
    assert ask(run, "steps=8") == (16, 0)
    run.finish()
    assert run.status == 67


def start_worker_below(server, program):
    server.tell(f"import subprocess as s; w = s.Popen(['{program}'], stdin=s.PIPE)")
    assert {server.stdout.readline() for _ in range(2)} == {"ready\n", "done\n"}
    [worker] = children(server.pid)
    return worker


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_server_without_children(npusan, start, worker_program, when):
    server = start_python(start, "set_up()")
    if when == "before":
        worker = start_worker_below(server, worker_program)
    tracer = npusan.tracer("--pid", server.pid)
    if when == "after":
        worker = start_worker_below(server, worker_program)
    do(server, "work()")
    result = tracer.stop()
    assert result.status == 67 and "--children" in result.text, result.text
    assert f"pid {worker} " in doubts(result.report)["unwatched_process"]

    doctor = npusan.call("doctor", "--pid", server.pid)
    assert doctor.returncode == 0 and f"({worker}): add --children" in doctor.stdout
    for selection in ["--children"], ["--pid", worker]:
        tracer = npusan.tracer("--pid", server.pid, *selection)
        do(server, "work()")
        assert tracer.stop().status == 0


@pytest.mark.parametrize("works", [False, True])
def test_a_fork_counts_once_it_uses_cann(npusan, start, works):
    server = start_python(start, "fork(set_up, work)", "set_up()")
    [child] = children(server.pid)
    tracer = npusan.tracer("--pid", server.pid)
    do(server, "work()")
    if works:
        os.kill(child, signal.SIGUSR1)
        server.expect("child has worked")
    result = tracer.stop()
    assert list(doubts(result.report)) == ["unwatched_process"] * works, result.text


@pytest.mark.parametrize("steps", ["work(); fork()", "fork(); time.sleep(0.3); work()"])
def test_a_data_loader_that_is_forked_meanwhile_is_no_doubt(npusan, start, steps):
    trainer = start_python(start, "set_up()")
    tracer = npusan.tracer("--pid", trainer.pid)
    # A process's age is known only to a clock tick.
    do(trainer, f"import time; time.sleep(0.02); {steps}")
    assert tracer.stop().status == 0


def test_a_fork_that_is_made_before_its_parent_sets_up_counts(npusan, start):
    server = start_python(start)
    tracer = npusan.tracer("--pid", server.pid)
    do(server, "fork(set_up, work); set_up(); work()")
    os.kill(*children(server.pid), signal.SIGUSR1)
    server.expect("child has worked")
    assert list(doubts(tracer.stop().report)) == ["unwatched_process"]
