"""Many workers at once: shared probes, a flood beside a quiet worker, and very many graphs."""

import json
import resource
import shutil
import signal
import sys
import time

import pytest
from service import ask, copy_libraries, launches, patched, rest, until


def attach(npusan, workers, *options):
    return npusan.tracer("--pid", ",".join(str(worker.pid) for worker in workers), *options)


def test_shared_probes_give_way_without_a_gap(npusan, tmp_path, start_worker):
    own = copy_libraries(tmp_path / "cann")
    workers = [start_worker(env=own) for _ in range(8)]
    tracer = attach(npusan, workers, "--buffer-size", "256M")
    workers[0].tell("busy=200")

    outsider = start_worker("racy", env=own)
    assert patched(outsider.pid) > 0, "the probes are not shared"
    ask(outsider, "steps=8")
    assert str(outsider.pid) in tracer.process.expect("npusan: probing")
    until(lambda: patched(outsider.pid) == 0)

    steps = rest(workers[0])[0] + ask(workers[7], "steps=80")[0]
    result = tracer.stop()
    assert (result.status, result.report["coverage"]["checked"]) == (0, launches(steps)), (
        result.text
    )
    assert patched(workers[0].pid) == 0


def test_a_library_that_is_loaded_under_shared_probes_makes_a_cut(npusan, tmp_path, start):
    """Its probes fire at once, but their hits are dropped until npusan has noticed the library."""
    own, timeline = copy_libraries(tmp_path / "cann"), tmp_path / "timeline.json"
    second = shutil.copy(tmp_path / "cann/libascendcl.so", tmp_path / "libsecond.so")
    loads = "for name in sys.stdin: ctypes.CDLL(name.strip()); print('ready', flush=True)"

    def load(process, library):
        process.tell(library)
        process.expect()

    workers = [start([sys.executable, "-c", f"import ctypes, sys\n{loads}"], own) for _ in range(9)]
    for worker in workers:
        load(worker, "libascendcl.so")
    for worker in workers[1:]:
        load(worker, second)
    tracer = attach(npusan, workers, "--timeline", timeline)
    tracer.process.kill(signal.SIGSTOP)
    load(workers[0], second)
    assert patched(workers[0].pid, [second.name]) > 0, "the probes are not shared"
    tracer.process.kill(signal.SIGCONT)
    time.sleep(2)
    tracer.stop()
    cuts = [it["pid"] for it in json.loads(timeline.read_text()) if it["name"] == "npusan attached"]
    assert [cuts.count(worker.pid) for worker in workers[:2]] == [2, 1]


def test_a_lack_of_descriptors_is_never_clean_and_invents_no_race(npusan, tmp_path, start_worker):
    workers = [start_worker() for _ in range(4)]
    for worker in workers:
        worker.tell("busy=2000")
    pids, report, statuses = [worker.pid for worker in workers], tmp_path / "report.json", set()
    options = ["--pid", ",".join(map(str, pids)), "--children", "--duration", "300ms"]
    for limit in [*range(40, 200, 9), 1000]:
        done = npusan.call(
            *["attach", *options, "--latency-by", "process", "--json", report],
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_NOFILE, (limit,) * 2),
        )
        statuses.add(done.returncode)
        if done.returncode == 0:
            timed = {row["pid"] for row in json.loads(report.read_text())["latency"]}
            assert timed == set(pids), done.stderr
        else:
            assert done.returncode in (1, 67), done.stderr
            assert "Too many open files" in done.stderr, done.stderr
    assert {0, 67} <= statuses


@pytest.mark.parametrize("floods", [1, 3])
def test_a_flood_costs_a_quiet_worker_nothing(npusan, start_worker, floods):
    """The floods begin while npusan is stopped, and it then gets a small part of the time."""
    flooders = [start_worker(env={"NPUSAN_SIM_MODE": "noop"}) for _ in range(floods)]
    quiet = start_worker("racy")
    tracer = attach(npusan, [*flooders, quiet], "--buffer-size", "16M", "--latency-by", "process")
    for _ in range(4):
        tracer.process.kill(signal.SIGSTOP)
        for flooder in flooders:
            flooder.tell("flood=100000")
        for flooder in flooders:
            flooder.expect("done")
        steps = ask(quiet, "steps=8")[0]
        tracer.process.kill(signal.SIGCONT)
        time.sleep(0.02)
    result = tracer.stop()
    assert result.report["coverage"]["lost_records"] > 0, "there was no flood"
    rows = [row for row in result.report["latency"] if row["pid"] == quiet.pid]
    assert [row["count"] for row in rows if row["name"] == "aclnnAdd"] == [2 * steps]
    assert [finding["pids"] for finding in result.report["findings"]] == [[quiet.pid]]


def test_a_race_with_each_of_many_graphs_is_found(npusan, start_worker):
    worker = start_worker(env={"NPUSAN_SIM_MODE": "noop"})
    tracer = attach(npusan, [worker], "--buffer-size", "512M", "--no-stacks")
    ask(worker, "large_graphs=150 careless replay_large")
    result = tracer.stop()
    coverage = result.report["coverage"]
    assert (coverage["seen_replays"], coverage["lost_records"]) == (150, 0)
    assert [(it["kind"], it["count"]) for it in result.report["findings"]] == [("data_race", 150)]
