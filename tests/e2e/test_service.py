"""A service of many workers: in containers, beside other processes, and on an old kernel."""

import json
import os
import signal
import sys

import pytest
from harness import Npusan
from service import HERE, ask, children, copy_libraries, is_whole, launches, patched, until

RANKS = 8
#: A new native stack is left out of a crowded ring, and a hit with no stack is listed apart.
ROOMY = ["--buffer-size", "256M"]


@pytest.fixture
def start_server(start, tmp_path, worker_program):
    def start_server(*wrapper):
        copy_libraries(tmp_path / "image")
        command = [sys.executable, "-S", HERE / "server.py", worker_program, tmp_path]
        server = start([*wrapper, *command], {"LD_LIBRARY_PATH": ""})
        server.expect()
        return server

    return start_server


def workers_of(server):
    return [pid for container in children(server) for pid in children(container)]


def tell_all(server, line):
    server.tell(line)
    server.expect("done")


def test_eight_containers_are_audited_with_one_command(npusan, start_server):
    server = start_server()
    first = workers_of(server.pid)
    tracer = npusan.tracer("--pid", server.pid, "--children", *ROOMY)
    tell_all(server, "racy steps=8")

    container = children(server.pid)[3]
    os.kill(first[3], signal.SIGKILL)
    until(lambda: ") Z " in open(f"/proc/{container}/stat").read())
    tell_all(server, "")
    [restarted] = set(workers_of(server.pid)) - set(first)
    until(lambda: patched(restarted) == patched(first[0]))
    # Its probes are in place a moment before they record.
    tracer.catch_up()
    tell_all(server, "racy steps=8")
    server.finish()

    result = tracer.wait()
    [finding] = result.report["findings"]
    assert result.status == 66 and finding["pids"] == sorted([*first, restarted])
    who = {it["pid"]: (it["rank"], it["inner_pid"]) for it in finding["processes"]}
    assert who == {restarted: (3, 1), **{pid: (rank, 1) for rank, pid in enumerate(first)}}
    assert finding["ranks"] == list(range(RANKS)) and " 0-7" in result.text


def test_a_sidecar_in_the_pods_pid_namespace(npusan, tmp_path, start_server):
    pod = start_server("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
    [server] = children(pod.pid)
    wrapper = tmp_path / "sidecar"
    enter = f'nsenter --target {server} --pid unshare --mount-proc {npusan.path} "$@"'
    wrapper.write_text(f'#!/bin/sh\n[ "$1" = replay ] && exec {npusan.path} "$@"\nexec {enter}\n')
    wrapper.chmod(0o755)
    tracer = Npusan(wrapper, tmp_path).tracer("--pid", 1, "--children", *ROOMY)
    tell_all(pod, "racy steps=8")
    in_pod = [pid_in_pod(pid) for pid in workers_of(server)]
    os.kill(*children(tracer.process.pid), signal.SIGINT)
    result = tracer.wait()
    [finding] = result.report["findings"]
    assert finding["pids"] == sorted(in_pod)
    assert result.report["coverage"]["checked"] == RANKS * launches(8)


def pid_in_pod(pid):
    [pids] = [line.split()[1:] for line in open(f"/proc/{pid}/status") if line.startswith("NSpid")]
    return int(pids[-2])


def test_a_process_outside_the_selection_is_not_touched(npusan, start_worker):
    before, first, second = (start_worker("racy") for _ in range(3))
    tracer = npusan.tracer("--pid", f"{first.pid},{second.pid}")
    after = start_worker("racy")
    for worker in before, first, second, after:
        ask(worker, "steps=8")
    assert patched(first.pid) == patched(second.pid) > 0
    assert patched(before.pid) == patched(after.pid) == 0
    [finding] = tracer.stop().report["findings"]
    assert finding["pids"] == sorted([first.pid, second.pid])


def test_attach_follows_a_worker_through_exec(npusan, start_worker):
    worker = start_worker()
    tracer = npusan.tracer("--pid", worker.pid)
    worker.tell("steps=8 exec")
    worker.expect()
    worker.tell("racy busy=5000")
    tracer.process.expect("error")
    assert tracer.stop().kinds == ["data_race"]


def probes_held(pid):
    """Without multi-attach, each probe is a descriptor."""
    count = 0
    for descriptor in os.scandir(f"/proc/{pid}/fd"):
        try:
            count += os.readlink(descriptor).endswith(("bpf_link", "[perf_event]"))
        except FileNotFoundError:
            pass
    return count


def test_without_multi_attach(npusan, tmp_path, start, start_worker):
    """All in one test, since every probe takes up to 100 ms to remove."""
    own, report = copy_libraries(tmp_path / "cann"), tmp_path / "report.json"
    worker, leaver = start_worker(env=own), start_worker(env=own)
    words = ["attach", "--pid", f"{worker.pid},{leaver.pid}", "--no-multi-attach", "--json", report]
    tracer = start([npusan.path, *words], stderr_too=True)
    tracer.expect("npusan: attached")
    for_two = probes_held(tracer.pid)
    assert ask(worker, "steps=80") == ask(leaver, "steps=80") == (80, 0)
    leaver.finish()

    # A newcomer gets the shared probes too, until npusan has gone over to the worker's own.
    outsider = start_worker("racy", env=own)
    ask(outsider, "steps=8")
    assert str(outsider.pid) in tracer.expect("npusan: probing")
    until(lambda: patched(outsider.pid) == 0)
    worker.tell("racy busy=20000")
    tracer.expect("error")
    assert probes_held(tracer.pid) == for_two, "two workers had no more probes than one has"

    tracer.kill(signal.SIGINT)
    tracer.expect("npusan: removing")
    until(lambda: is_whole(report))
    [finding] = json.loads(report.read_text())["findings"]
    assert probes_held(tracer.pid) > for_two / 2, "the report comes before the removal"
    assert finding["pids"] == [worker.pid]
    tracer.finish()
    assert tracer.status == 66 and patched(worker.pid) == 0
