"""`run` leaves its command as it would be, and says when a debugger is in the way."""

import ctypes
import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from hostile import HERE
from service import ask, launches, until


def unusual_state():
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 4000))
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (1 << 16, 1 << 20))
    for number in signal.SIGPIPE, signal.SIGINT, signal.SIGCHLD:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    os.umask(0o027)
    os.close(0)


@pytest.mark.parametrize("prepare", [None, unusual_state])
@pytest.mark.parametrize(
    "show",
    [
        ["cat", "/proc/self/limits"],
        ["grep", "-E", "^(SigBlk|SigIgn|Umask)", "/proc/self/status"],
        ["ls", "/proc/self/fd"],
    ],
    ids=["limits", "signals", "descriptors"],
)
def test_the_command_inherits_what_npusan_did(npusan, tmp_path, prepare, show):
    alone = subprocess.run(show, preexec_fn=prepare, capture_output=True, text=True, check=True)
    done = npusan.call("run", "--json", tmp_path / "report.json", "--", *show, preexec_fn=prepare)
    assert (done.stdout, done.returncode) == (alone.stdout, 67), done.stderr


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_the_commands_output_stays_out_of_the_json(npusan, worker_program, name):
    done = npusan.call("run", "--json", name, "--", worker_program, input="steps=8\n")
    assert json.loads(done.stdout)["coverage"]["launches"] == launches(8)
    assert "ready\n" in done.stderr and "done 8 0\n" in done.stderr


@pytest.fixture(scope="module")
def sanitized(compile_acl):
    return compile_acl(HERE / "leaky.c", "-fsanitize=address")


@pytest.mark.parametrize("script", ['exec "$0" steps=8', '"$0" steps=8; exit $?'])
@pytest.mark.parametrize("leaks", [False, True])
def test_leak_sanitizer_works_as_it_does_alone(npusan, tmp_path, sanitized, script, leaks):
    rules = tmp_path / "rules"
    rules.write_text("leak:set_up\n")
    env = {"LSAN_OPTIONS": f"suppressions={rules}", **({"LEAK": "1"} if leaks else {})}
    result = npusan.run(["sh", "-c", script, sanitized], env=env)
    assert "ptrace" not in result.text and ("detected memory leaks" in result.text) == leaks
    assert result.status == int(leaks), result.text
    assert result.report["coverage"]["launches"] == launches(8)


def test_after_the_duration_the_command_is_no_longer_traced(npusan, start, worker_program):
    script = 'echo pid $$; exec "$0"'
    run = start([npusan.path, "run", "--duration", "0.5", "sh", "-c", script, worker_program])
    tasks = Path(f"/proc/{run.expect('pid')}/task")
    run.expect()
    until(lambda: all("TracerPid:\t0\n" in it.read_text() for it in tasks.glob("*/status")), 30)
    run.tell("steps=8 exit=3")
    run.finish()
    assert run.status == 3


def test_the_summary_warns_of_a_debugger(npusan, start_worker):
    debugged, other, seize = start_worker(), start_worker(), 0x4206
    assert ctypes.CDLL(None).ptrace(seize, debugged.pid, 0, 0) == 0
    tracer = npusan.tracer("--pid", debugged.pid, "--pid", other.pid)
    ask(debugged, "steps=8")
    result = tracer.stop()
    assert f"process {debugged.pid} is traced by process {os.getpid()}" in result.text
    assert result.status == 0 and result.text.count("breakpoint") == 1, result.text
