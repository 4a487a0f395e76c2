"""Steps are found with no help, counted exactly, and timed as by the program's own clock."""

import json
from statistics import median

import pytest
from observe import PROGRAMS, line_of

STEPS = PROGRAMS / "steps.py"


@pytest.mark.parametrize("queue", "012")
@pytest.mark.parametrize(("place", "bound"), [("kernels", "device"), ("python", "host")])
def test_count_time_and_bound(npusan, start_torch, place, bound, queue):
    result = npusan.attach(start_torch(STEPS, place, 40, env={"TASK_QUEUE_ENABLE": queue}))
    own, rows = json.loads(result.output), {row["name"]: row for row in result.report["steps"]}
    assert {name: row["count"] for name, row in rows.items()} == {"decode": 39, "prefill": 13}
    for name, row in rows.items():
        assert row["p50_ns"] == pytest.approx(median(own[name]), rel=0.05)
        assert row["bound"] == bound and f"`{name}` is {bound}-bound" in result.text
        assert row["python_ns"] + row["launching_ns"] + row["blocked_ns"] == row["total_ns"]
        assert 0 < row["npusan_ns"] <= row["total_ns"] - row["blocked_ns"]
        assert row["blocked_by"][0]["line"]["line"] == line_of("steps.py", "blocks")
    assert rows["prefill"]["launches"] - rows["decode"]["launches"] == 18
    assert result.status == 0


def test_an_annotation_names_a_step_and_the_timeline_shows_the_slowest(
    npusan, start_torch, tmp_path
):
    timeline = tmp_path / "timeline.json"
    result = npusan.attach(start_torch(STEPS, "python", 2, "annotated"), "--timeline", timeline)
    rows = result.report["steps"]
    assert [(row["name"], row["count"]) for row in rows] == [
        ("decode batch *", 39),
        ("prefill batch *", 13),
    ]
    events = json.loads(timeline.read_text())
    drawn = sorted(event["ts"] for event in events if event.get("cat") == "step")
    assert drawn == sorted(slow["start_ns"] // 1000 for row in rows for slow in row["slowest"])
    assert len(drawn) == 10


def test_the_straggler_is_named(npusan, start_torch):
    """The fast ranks wait in their collective, so all three take equally long."""
    places = ["kernels", "python", "kernels"]
    ranks = [
        start_torch(STEPS, place, 40, "group", env={"RANK": str(rank)})
        for rank, place in enumerate(places)
    ]
    for rank in ranks:
        rank.expect()
    tracer = npusan.tracer("--pid", ",".join(str(rank.pid) for rank in ranks))
    for rank in ranks:
        rank.tell()
    for rank in ranks:
        rank.finish()
    result = tracer.wait()
    assert {(row["pid"], row["rank"]) for row in result.report["steps"] if row["straggler"]} == {
        (ranks[1].pid, 1)
    }
    assert "rank 1) is the straggler in `decode`" in result.text
