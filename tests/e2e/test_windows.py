"""`--max-overhead`: the probes come and go, and no verdict suffers.

A window opens every ten seconds at best. So all the stories start together, each on a thread, and a
test waits for its own.
"""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Target, conflicts
from service import HERE, own_cgroup, patched, rest, until

BUDGET = ["--max-overhead", "0.5%"]
#: Where findings are counted: a native stack can be left out under load, which splits a finding.
BARE = [*BUDGET, "--no-stacks"]
#: No probe of these stays between windows.
WINDOWED = ["libnnopbase.so"]


def armed(pid):
    return patched(pid, WINDOWED) > 0


def next_window(pid):
    """Waits until a window has opened, and closed."""
    until(lambda: armed(pid))
    until(lambda: not armed(pid))


def correct_program(npusan, start, program):
    worker = start([program])
    worker.expect()
    worker.tell("busy=2000")
    tracer = npusan.tracer("--pid", worker.pid, *BUDGET)
    until(lambda: not armed(worker.pid))
    next_window(worker.pid)
    return tracer.stop(), rest(worker)


def correct_torch_program(npusan, start, _):
    pipeline = start([sys.executable, HERE / "pipeline.py"])
    pipeline.expect()
    tracer = npusan.tracer("--pid", pipeline.pid, *BUDGET)
    until(lambda: not armed(pipeline.pid))
    next_window(pipeline.pid)
    result = tracer.stop()
    pipeline.finish()
    return result, pipeline.status


def bug_that_starts_between_windows(npusan, start, program):
    worker = start([program])
    worker.expect()
    worker.tell("busy=2000")
    tracer = npusan.tracer("--pid", worker.pid, *BARE)
    until(lambda: not armed(worker.pid))
    worker.tell("racy busy=2000")
    next_window(worker.pid)
    return tracer.stop()


def captures_that_start_between_windows(npusan, start, program):
    """The first opens a window, which is likely to find the next one half done."""
    workers = [start([program]) for _ in range(4)]
    for worker in workers:
        worker.expect()
        worker.tell("busy=4000")
    tracer = npusan.tracer("--pid", ",".join(str(it.pid) for it in workers), *BUDGET)
    for worker in workers:
        until(lambda pid=worker.pid: not armed(pid))
        worker.tell("recapture busy=0")
        until(lambda pid=worker.pid: armed(pid))
        time.sleep(0.2)
        worker.finish()
    return tracer.wait()


def graph_captured_at_start_up(npusan, start, program):
    with own_cgroup() as path:
        files = npusan.new_files()
        words = ["watch", "--cgroup", path, "--listen", "127.0.0.1:0", *BARE, *files.options]
        agent = start([npusan.path, *words], stderr_too=True)
        agent.expect("npusan: attached")
        worker = start(["sh", "-c", 'echo $$ > "$1/cgroup.procs" && exec "$0"', program, path])
        worker.expect()
        # As a real worker is, it is found while it loads its model.
        until(lambda: armed(worker.pid))
        worker.tell("busy=4000")
        time.sleep(1)
        worker.tell("capture=0 racy capture=1 fixed replay=0 busy=4000")
        until(lambda: not armed(worker.pid))
        worker.tell("careless busy=2000")
        next_window(worker.pid)
        agent.kill(signal.SIGTERM)
        text = agent.finish()
    return npusan.result(agent.status, files, [], text, "")


def without_multi_attach(npusan, start, program):
    """Only the probes that fired are removed: the others cost nothing.

    The time of their removal is charged, and is long while other tests remove theirs. The larger
    budget earns it back sooner.
    """
    worker = start([program])
    worker.expect()
    options = ["--max-overhead", "1%", "--no-stacks", "--no-multi-attach"]
    tracer = npusan.tracer("--pid", worker.pid, *options)
    full = patched(worker.pid, WINDOWED)
    worker.tell("busy=4000")
    until(lambda: patched(worker.pid, WINDOWED) < full)
    worker.tell("racy busy=4000")
    until(lambda: patched(worker.pid, WINDOWED) == full)
    until(lambda: patched(worker.pid, WINDOWED) < full)
    return tracer.stop()


STORIES = [
    correct_program,
    correct_torch_program,
    bug_that_starts_between_windows,
    captures_that_start_between_windows,
    graph_captured_at_start_up,
    without_multi_attach,
]


@pytest.fixture(scope="module")
def outcome(npusan, worker_program):
    targets = []

    def start(command, **options):
        targets.append(Target.start(command, **options))
        return targets[-1]

    with ThreadPoolExecutor(len(STORIES)) as pool:
        running = {story: pool.submit(story, npusan, start, worker_program) for story in STORIES}
        yield lambda story: running[story].result()
    for target in targets:
        target.kill()


def assert_sampled_and_clean(result):
    coverage = result.report["coverage"]
    assert (result.status, result.kinds, result.warnings) == (0, [], []), result.text
    assert coverage["watched_ns"] / 4 < coverage["unobserved_ns"] < coverage["watched_ns"]
    assert "of the time observed" in result.text


def test_windows_invent_nothing(outcome):
    result, (steps, wrong) = outcome(correct_program)
    assert_sampled_and_clean(result)
    assert wrong == 0 and 0 < result.report["coverage"]["checked"] < 2 * steps


def test_windows_invent_nothing_behind_a_task_queue(outcome):
    result, status = outcome(correct_torch_program)
    assert_sampled_and_clean(result)
    assert status == 0


def test_a_recurring_bug_is_found_in_a_later_window(outcome):
    assert outcome(bug_that_starts_between_windows).kinds == ["data_race"]


def test_a_window_never_opens_inside_a_capture(outcome):
    result = outcome(captures_that_start_between_windows)
    assert (result.status, result.kinds, result.warnings) == (0, [], []), result.text


def test_the_graphs_of_the_start_up_are_checked_then_and_later(outcome):
    result = outcome(graph_captured_at_start_up)
    found = conflicts(result.report["findings"])
    pairs = [sorted(it["op"] for it in conflict["accesses"]) for conflict in found]
    assert pairs == [["aclnnAdd", "aclnnAdd"], ["aclnnAdd", "aclrtMemsetAsync"]], result.text
    assert result.report["coverage"]["unobserved_ns"] > 0
    assert result.report["coverage"]["unchecked"] == []


def test_windows_without_multi_attach(outcome):
    result = outcome(without_multi_attach)
    assert result.kinds == ["data_race"] and result.report["coverage"]["unobserved_ns"] > 0
