"""No output keeps the probes on or costs another its records, and no signal loses the report."""

import ctypes
import json
import os
import re
import resource
import signal
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TIMEOUT_S
from hostile import BlockedPipe
from service import ask, is_whole, launches, own_cgroup, patched, thread_states, until

NO_PROXY = urllib.request.ProxyHandler({})
#: `__WALL`, which Python has no name for.
ANY_THREAD = 0x40000000


@pytest.fixture
def blocked(npusan, tmp_path):
    """blocked(*words) starts npusan with its standard streams blocked, and the FIFO `fifo`."""
    pipes = {
        "stdout": BlockedPipe(),
        "stderr": BlockedPipe(),
        "fifo": BlockedPipe(tmp_path / "fifo"),
    }
    started = []

    def start(*words):
        streams = {name: pipes[name].writer for name in ["stdout", "stderr"]}
        command = list(map(str, [npusan.path, *words]))
        started.append(subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL, **streams))
        return started[-1], pipes

    yield start
    for process in started:
        process.kill()
        process.wait()
    for pipe in pipes.values():
        pipe.close()


def race_until_seen(worker, lines):
    until(lambda: ask(worker, "racy steps=8") and is_whole(lines, "}\n"), 30)


def test_sigterm_detaches_and_ends_with_everything_blocked(blocked, tmp_path, start_worker):
    worker, report = start_worker(), tmp_path / "report.json"
    outputs = ["--record", "-", "--timeline", "fifo", "--json", report, "--json-lines", "lines"]
    tracer, _ = blocked("attach", "--pid", worker.pid, *outputs)
    race_until_seen(worker, tmp_path / "lines")
    ask(worker, "steps=800")
    tracer.terminate()
    until(lambda: patched(worker.pid) == 0 and is_whole(report), 30)
    coverage = json.loads(report.read_text())["coverage"]
    assert coverage["lost_records"] == 0 and coverage["launches"] > launches(800)
    # Two outputs were abandoned, which is a failure.
    assert tracer.wait(TIMEOUT_S) == 1


@pytest.mark.parametrize(
    "words", ["attach --json - --html fifo", "top --batch --json fifo", "trace --output -"]
)
def test_the_duration_detaches_and_the_outputs_wait_for_their_reader(blocked, start_worker, words):
    worker = start_worker("racy")
    worker.tell("busy=5000")
    tracer, pipes = blocked(*words.split(), "--pid", worker.pid, "--duration", "1s")
    until(lambda: patched(worker.pid) > 0)
    until(lambda: patched(worker.pid) == 0, 30)
    assert tracer.poll() is None
    texts = read_all(pipes)
    assert tracer.wait(TIMEOUT_S) == (0 if "trace" in words else 66), texts["stderr"]
    assert "npusan: attached" in texts["stderr"]
    if "trace" in words:
        assert "aclnnAdd" in texts["stdout"]
    else:
        assert json.loads(texts["fifo" if "top" in words else "stdout"])["verdict"] == "findings"


def read_all(pipes):
    with ThreadPoolExecutor(len(pipes)) as pool:
        return dict(
            zip(pipes, pool.map(lambda pipe: pipe.read().decode(), pipes.values()), strict=True)
        )


def test_health_follows_the_reading_of_the_ring(npusan, start):
    """ptrace stops the thread that reads the ring, and leaves the server's running."""
    libc, seize, interrupt, detach = ctypes.CDLL(None), 0x4206, 0x4207, 17
    with own_cgroup() as cgroup:
        agent = start([npusan.path, "watch", "--cgroup", cgroup, "--listen", "127.0.0.1:0"])
        url = until(lambda: re.search(r"(http://127.0.0.1:\d+)/metrics", agent.errors()))[1]

        def health():
            try:
                return urllib.request.build_opener(NO_PROXY).open(f"{url}/healthz").status
            except urllib.error.HTTPError as error:
                return error.status

        until(lambda: health() == 200)
        reader = next(thread for thread, name in thread_states(agent.pid) if name == "capture")
        assert [libc.ptrace(request, reader, 0, 0) for request in (seize, interrupt)] == [0, 0]
        os.waitpid(reader, ANY_THREAD)
        until(lambda: health() == 503, 30)
        assert libc.ptrace(detach, reader, 0, 0) == 0
        until(lambda: health() == 200)


@pytest.mark.parametrize("name", ["SIGQUIT", "SIGUSR2", "SIGALRM", "SIGXFSZ", "SIGRTMAX"])
def test_a_signal_ends_it_in_order(npusan, start_worker, name):
    worker = start_worker()
    tracer = npusan.tracer("--pid", worker.pid)
    ask(worker, "racy steps=8")
    result = tracer.stop(signal.Signals[name])
    assert (result.status, result.kinds) == (66, ["data_race"]), result.text
    assert patched(worker.pid) == 0


def test_sigusr1_prints_the_report_so_far_and_goes_on(npusan, start_worker):
    worker = start_worker()
    tracer = npusan.tracer("--pid", worker.pid)
    ask(worker, "racy steps=8")
    tracer.process.kill(signal.SIGUSR1)
    tracer.process.expect("npusan: the report so far")
    tracer.process.expect("npusan: 1 finding")
    ask(worker, "steps=8")
    assert tracer.stop().report["coverage"]["launches"] == launches(16)


def test_a_file_size_limit_spares_the_report_and_the_command(npusan, tmp_path, worker_program):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))

    words = ["--json", "-", "--timeline", tmp_path / "big", "--", worker_program, "racy"]
    done = npusan.call("run", *words, input="steps=2000\n", preexec_fn=limit)
    assert done.returncode == 1 and "File too large" in done.stderr, done.stderr
    assert "done 2000" in done.stderr and json.loads(done.stdout)["verdict"] == "findings"
