"""`attach`, `run` and `doctor`: how each refuses, how it ends, and what it follows."""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import pytest
from harness import Npusan
from service import HERE, ask, children, copy_libraries, launches, patched, rest, until

NO_PID = 2**22 + 1
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


@pytest.fixture
def public(npusan):
    """A folder that any user can use, with npusan in it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        shutil.copy(npusan.path, f"{folder}/npusan")
        yield Path(folder)


def refusal(npusan, folder, command, *words, before=()):
    """The one line with which it refuses, having left an old output and made no new one."""
    old, new = folder / "old.json", folder / "new.html"
    old.write_text("an earlier report")
    old.chmod(0o666)
    done = npusan.call(*before, command, "--json", old, "--html", new, *words)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert old.read_text() == "an earlier report" and not new.exists()
    [line] = done.stderr.splitlines()
    assert line.startswith("npusan: error: ")
    return line


@pytest.mark.parametrize("command", ["attach", "top"])
def test_no_such_process(npusan, tmp_path, command):
    assert f"no process {NO_PID}" in refusal(npusan, tmp_path, command, "--pid", NO_PID)


def test_no_such_cgroup(npusan, tmp_path):
    words = ["--listen", "127.0.0.1:0", "--cgroup", tmp_path]
    assert "is not a cgroup" in refusal(npusan, tmp_path, "watch", *words)


def test_no_root(public, start_worker):
    setpriv, before = Npusan("setpriv", public), [*AS_NOBODY[1:], public / "npusan"]
    for words in ["attach", "--pid", start_worker().pid], ["run", "--", "touch", public / "ran"]:
        assert "sudo" in refusal(setpriv, public, *words, before=before)
    assert not (public / "ran").exists()
    doctor = setpriv.call(*before, "doctor")
    assert doctor.returncode == 1 and "sudo" in doctor.stdout


def test_a_kernel_without_uprobes(npusan, tmp_path, start_worker):
    """Its list of event sources is hidden, in a mount namespace."""
    script = 'mount -t tmpfs none /sys/bus/event_source/devices && exec "$@"'
    unshare, before = Npusan("unshare", tmp_path), ["--mount", "sh", "-c", script, "-", npusan.path]
    for words in ["attach", "--pid", start_worker().pid], ["run", "--", "touch", tmp_path / "ran"]:
        assert "CONFIG_UPROBE_EVENTS" in refusal(unshare, tmp_path, *words, before=before)
    assert not (tmp_path / "ran").exists()
    doctor = unshare.call(*before, "doctor")
    assert doctor.returncode == 1 and "CONFIG_UPROBE_EVENTS" in doctor.stdout


def test_a_process_without_cann(npusan, tmp_path, start):
    line = refusal(npusan, tmp_path, "attach", "--pid", start(["cat"]).pid)
    assert "has not loaded CANN" in line and "--children" not in line


def test_a_parent_of_workers_is_told_the_flag(npusan, tmp_path, start, worker_program):
    parent = start(["sh", "-c", '"$0"; true', worker_program])
    parent.expect()
    line = refusal(npusan, tmp_path, "attach", "--pid", parent.pid)
    assert "--children" in line and str(*children(parent.pid)) in line
    doctor = npusan.call("doctor", "--pid", parent.pid)
    assert doctor.returncode == 1 and "--children" in doctor.stdout


def test_an_unwritable_output_stops_all_work(npusan, tmp_path, start_worker):
    nowhere, ran = tmp_path / "missing" / "run.npusan", tmp_path / "ran"
    for command, *words in ["attach", "--pid", start_worker().pid], ["run", "--", "touch", ran]:
        line = refusal(npusan, tmp_path, command, "--record", nowhere, *words)
        assert f"cannot write {nowhere}" in line
    assert not ran.exists()


def test_a_wrong_operators_file_stops_all_work(npusan, tmp_path):
    missing, ran = tmp_path / "missing.toml", tmp_path / "ran"
    assert str(missing) in refusal(npusan, tmp_path, "run", "--operators", missing, "touch", ran)
    assert not ran.exists()


def test_a_command_that_cannot_start(npusan, tmp_path):
    assert "nonesuch: command not found" in refusal(npusan, tmp_path, "run", "--", "nonesuch")
    assert "Permission denied" in refusal(npusan, tmp_path, "run", "--", tmp_path / "old.json")


@pytest.mark.parametrize(
    "words",
    [
        "attach",
        "attach --pid 0",
        "attach --pid me",
        "run",
        "run --duration soon true",
        "run --max-overhead 2 true",
        "run --buffer-size 2T true",
        "detach",
    ],
)
def test_wrong_usage(npusan, words):
    done = npusan.call(*words.split())
    assert done.returncode == 2 and done.stderr.startswith("error: ") and not done.stdout


def test_doctor_passes_this_machine_and_a_worker(npusan, start_worker):
    assert npusan.call("doctor").returncode == 0
    done = npusan.call("doctor", "--pid", start_worker().pid, "--json", "-")
    report = json.loads(done.stdout)
    assert done.returncode == 0 and report["ready"]
    assert {"privileges", "kernel", "probes", "process"} <= {c["check"] for c in report["checks"]}
    assert any("libascendcl.so" in check["detail"] for check in report["checks"])
    missing = npusan.call("doctor", "--pid", NO_PID)
    assert missing.returncode == 1 and f"no process {NO_PID}" in missing.stdout


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "exit"])
def test_attach_ends_with_its_outputs(npusan, tmp_path, start_worker, ending):
    worker, page, timeline = start_worker(), tmp_path / "page.html", tmp_path / "timeline.json"
    tracer = npusan.tracer("--pid", worker.pid, "--html", page, "--timeline", timeline)
    ask(worker, "racy steps=16")
    if ending == "exit":
        worker.finish()
        result = tracer.wait()
    else:
        result = tracer.stop(signal.Signals[ending])
        assert patched(worker.pid) == 0
    assert (result.status, result.kinds) == (66, ["data_race"]), result.text
    assert result.report["coverage"]["launches"] == launches(16)
    assert page.read_text().rstrip().endswith("</html>") and json.loads(timeline.read_text())


def test_attach_ends_at_its_duration(npusan, start_worker):
    worker = start_worker()
    worker.tell("busy=5000")
    start = time.monotonic()
    result = npusan.tracer("--pid", worker.pid, "--duration", "500ms").wait()
    assert time.monotonic() - start >= 0.5
    assert result.status == 0 and result.report["coverage"]["checked"] > 0, result.text
    assert rest(worker)[1] == 0


def test_attach_outlives_a_hang_up_under_nohup(npusan, start, start_worker):
    worker = start_worker()
    tracer = start(["nohup", npusan.path, "attach", "--pid", worker.pid], stderr_too=True)
    tracer.expect("npusan: attached")
    tracer.kill(signal.SIGHUP)
    time.sleep(0.3)
    ask(worker, "racy steps=8")
    worker.finish()
    tracer.finish()
    assert tracer.status == 66


def test_an_idle_process_is_not_called_clean(npusan, start_worker):
    assert npusan.tracer("--pid", start_worker().pid).stop().status == 67


@pytest.mark.parametrize(
    ("words", "status"),
    [("steps=8", 0), ("steps=8 exit=3", 3), ("racy steps=8 exit=3", 66), ("", 67)],
)
def test_run_passes_on_the_exit_code(npusan, worker_program, words, status):
    result = npusan.run([worker_program, *words.split()])
    assert result.status == status, result.text


@pytest.mark.parametrize(("script", "status"), [("echo hi", 67), ("exit 5", 5), ("kill $$", 143)])
def test_run_of_a_command_without_cann(npusan, script, status):
    result = npusan.run(["sh", "-c", script])
    assert result.status == status and "not seen to load CANN" in result.text
    assert result.output == ("hi\n" if status == 67 else "")


def test_run_follows_a_shell_and_its_children(npusan, worker_program):
    script = '"$0" racy steps=8 & ( "$0" racy steps=8 ) | cat; wait; exec "$0" racy steps=8'
    result = npusan.run(["sh", "-c", script, worker_program])
    [finding] = result.report["findings"]
    assert len(finding["pids"]) == 3
    assert result.report["coverage"]["launches"] == 3 * launches(8)


def test_a_call_counts_once_after_exec(npusan, worker_program):
    """The last image's probes are on their way out as the next image loads the same files."""
    again = f"{worker_program} steps=8 exec"
    result = npusan.run(["sh", "-c", f"echo steps=800 | {again}"])
    assert result.status == 0, result.text
    assert result.report["coverage"]["launches"] == launches(808)


def test_a_child_of_vfork_is_left_alone(npusan, worker_program):
    """Without multi-attach, its probes would fire in its parent's other threads as well."""
    result = npusan.run([worker_program, "spawn"], env={"NPUSAN_LOG": "npusan=info"})
    assert result.status == 0 and result.text.count("the probes of process") == 1, result.text
    assert result.report["coverage"]["launches"] == launches(400)


@pytest.mark.parametrize("how", ["load", "inherit"])
def test_run_misses_nothing_of_a_forked_child(npusan, how):
    result = npusan.run([sys.executable, "-S", HERE / "late.py", how])
    assert (result.status, result.kinds) == (66, ["data_race"]), result.text
    assert result.report["findings"][0]["accesses"][0]["stack"][0]["function"] == "race"


def test_run_hands_sigterm_to_the_command(npusan, start, worker_program):
    run = start([npusan.path, "run", "--json", "-", "--", worker_program, "steps=8"])
    until(lambda: "ready" in run.errors())
    run.kill(signal.SIGTERM)
    report = json.loads(run.stdout.read())
    run.finish()
    assert (run.status, report["coverage"]["launches"]) == (143, launches(8))


def test_run_waits_for_a_command_that_outlasts_the_duration(npusan, worker_program):
    script = '"$0" steps=8; sleep 2; "$0" racy steps=8 exit=4'
    result = npusan.run(["sh", "-c", script, worker_program], "--duration", "1.5s")
    assert (result.status, result.kinds) == (4, [])


def test_under_sudo_the_command_has_its_user_and_environment(public, start, worker_program):
    """sudo is the real one. Its rules are the test's own, in a mount namespace."""
    rules, report = public / "sudoers", public / "report.json"
    rules.write_text(f"Defaults env_reset, secure_path=/usr/bin\n#{NOBODY} ALL=NOPASSWD: ALL\n")
    rules.chmod(0o440)
    shutil.copy(worker_program, public / "worker")
    own = {**copy_libraries(public / "cann"), "PATH": f"{public}:/usr/bin:/bin", "MINE": "yes"}
    script = 'mount --bind "$0" /etc/sudoers && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, rules, *AS_NOBODY, "sudo", "-n"]
    command += [public / "npusan", "run", "--json", report, "--"]
    run = start([*command, "sh", "-c", "echo $(id -u) $MINE; worker racy steps=8"], own, cwd=public)
    assert run.finish() == f"{NOBODY} yes\nready\n", run.errors()
    assert run.status == 66 and report.stat().st_uid == NOBODY
