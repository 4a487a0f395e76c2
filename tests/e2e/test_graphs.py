"""ACL graphs under torch_npu, with the raw kernels, ATB operators and callbacks in them."""

import sys
import time
from pathlib import Path

import pytest
from twins import (
    ACL,
    COMMANDS,
    GRAPHS,
    assert_verdicts,
    assert_verdicts_by_function,
    trace_cases,
    unchecked,
)

DESCRIBED = ("--operators", ACL / "kernels.toml")


@pytest.fixture(scope="module")
def extension(compile_acl):
    return {"EXTENSION": str(compile_acl(GRAPHS / "extension.cpp", "-shared", "-fPIC"))}


@pytest.mark.parametrize("twin", ["bugs", "fixed"])
@pytest.mark.parametrize("queue", ["0", "1"])
@pytest.mark.parametrize("command", COMMANDS)
def test_each_bug_is_found_and_its_twin_is_clean(
    npusan, start_torch, extension, command, queue, twin
):
    env = {**extension, "TASK_QUEUE_ENABLE": queue}
    result = trace_cases(npusan, start_torch, command, "all_cases.py", twin, *DESCRIBED, env=env)
    assert_verdicts_by_function(result)


def test_a_finding_names_the_node_its_capture_and_its_replay(npusan, start_torch, extension):
    script, env = GRAPHS / "graph_cases.py", {**extension, "TASK_QUEUE_ENABLE": "1"}
    target = start_torch(script, "bugs", "--attach", "branch_races_with_eager_work", env=env)
    (finding,) = npusan.attach(target).report["findings"]
    node = finding["accesses"][0]
    lines = script.read_text().splitlines()
    captured, replayed = (
        lines[site["stack"][site["culprit"]]["line"] - 1].strip()
        for site in (node, node["graph"]["replay"])
    )
    assert (node["op"], captured, replayed) == ("aclnnInplaceAdds", "x.add_(1)", "graph.replay()")
    assert node["graph"]["number"] == 1


def test_an_opaque_graph_is_counted_and_the_cure_is_named(npusan, start_torch, extension):
    script, env = GRAPHS / "old_graph_cases.py", {**extension, "TASK_QUEUE_ENABLE": "1"}
    result = npusan.attach(start_torch(script, "fixed", "--attach", env=env))
    assert (result.status, unchecked(result)) == (67, {("graph", "(opaque)", "opaque_graph"): 3})
    assert any("run" in hint and "watch" in hint for hint in result.report["coverage"]["hints"])


def test_a_decode_loop_is_clean_and_checked(npusan, extension):
    result = npusan.run([sys.executable, GRAPHS / "decode.py"], *DESCRIBED, env=extension)
    assert_verdicts(result)
    coverage = result.report["coverage"]
    assert coverage["checked"] >= 0.99 * coverage["launches"] > 1000, coverage


def test_each_bug_planted_in_a_decode_loop_is_found(npusan, extension):
    command = [sys.executable, GRAPHS / "decode.py", "refill", "early", "noise"]
    result = npusan.run(command, *DESCRIBED, env=extension)
    assert result.output.count("case") == 3, result.text
    assert_verdicts(result)


def own_memory_when_idle(pid):
    """In KiB, once the process has stopped computing. The ring is shared memory, and left out."""
    stat, used = Path(f"/proc/{pid}/stat"), -2
    while (now := sum(map(int, stat.read_text().rsplit(")")[-1].split()[11:13]))) > used + 1:
        used = now
        time.sleep(0.5)
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])


def test_replaying_a_large_graph_loses_nothing_and_takes_no_memory(npusan, start, compile_acl):
    target = start([compile_acl(ACL / "replays.c")])
    target.expect()
    tracer, memory = npusan.tracer("--pid", target.pid), []
    for _ in ("after 1,000 replays", "after 10,000"):
        target.tell()
        target.expect()
        memory.append(own_memory_when_idle(tracer.process.pid))
    target.finish()
    result = tracer.wait()
    coverage = result.report["coverage"]
    print("KiB:", memory)
    assert (result.status, coverage["lost_records"], coverage["dropped"]) == (0, 0, {})
    assert coverage["checked"] == coverage["launches"] == 10_000 * (2_000 + 2)
    # The calls that await their step take about a mebibyte. A byte for each node would take 17.
    assert memory[1] - memory[0] < 4096
