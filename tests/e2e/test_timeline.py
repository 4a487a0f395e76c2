"""`--timeline`, as Perfetto's own trace processor reads it."""

import time

import perfetto
from observe import PROGRAMS, line_of

ON_LANES = "FROM slice JOIN thread_track t ON t.id = slice.track_id JOIN thread USING (utid)"
ARROWS = "FROM flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in"
PROBLEMS = ("name, value", "FROM stats WHERE severity != 'info' AND value > 0")


def argument(name):
    return f"extract_arg(slice.arg_set_id, 'args.{name}')"


def test_perfetto_finds_the_lanes_spans_arrows_and_markers(npusan, start_torch, tmp_path):
    target, file = start_torch(PROGRAMS / "streams.py"), tmp_path / "timeline.json"
    main, side = target.expect().split()
    tracer = npusan.tracer("--pid", target.pid, "--timeline", file)
    began = time.time_ns()
    target.tell()
    result = tracer.wait(target.finish())
    assert result.kinds == ["data_race"], result.text
    accesses = result.report["findings"][0]["accesses"]
    assert [access["annotation"] for access in accesses] == ["step", "step"]

    rows = perfetto.query(
        file,
        problems=PROBLEMS,
        process=("pid", "FROM process WHERE name LIKE '%python%'"),
        work=("thread.name, slice.name", f"{ON_LANES} WHERE category = 'work' ORDER BY ts"),
        sin=(
            f"ts, {argument('line')}, {argument('annotation')}, {argument('tensors[0]')}",
            "FROM slice WHERE name = 'aclnnSin' AND category = 'work'",
        ),
        enqueue=(
            "above.name",
            "FROM slice, ancestor_slice(slice.id) above WHERE slice.name = 'enqueue aclnnSin' "
            "ORDER BY above.depth",
        ),
        threads=(
            "tid",
            f"{ON_LANES} WHERE slice.name LIKE '%aclnnSin' AND category != 'work' ORDER BY ts",
        ),
        syncs=(argument("line"), "FROM slice WHERE category = 'sync'"),
        nodes=("thread.name, slice.name", f"{ON_LANES} WHERE category = 'node'"),
        arrows=("a.category, a.name, b.name", ARROWS),
        memory=(
            "max(value)",
            "FROM counter JOIN counter_track t ON t.id = track_id "
            "WHERE name = 'memory change allocated'",
        ),
        findings=("name", "FROM slice WHERE category = 'finding'"),
    )
    assert rows["problems"] == []
    assert rows["process"] == [[target.pid]]
    assert rows["work"][:3] == [
        [f"stream {main}", "aclnnSin"],
        [f"stream {side}", "aclnnInplaceCos"],
        [f"stream {main}", "aclnnInplaceExp"],
    ]
    [[ts, line, annotation, tensor]] = rows["sin"]
    assert began < ts < time.time_ns()
    assert (line, annotation) == (f"streams.py:{line_of('streams.py', 'sin')}", "prefill")
    assert tensor.startswith("read float32[4, 8] 0x")
    assert rows["enqueue"] == [["step"], ["prefill"]]
    [[asker], [launcher]] = rows["threads"]
    assert asker == target.pid != launcher
    assert [f"streams.py:{line_of('streams.py', 'sync')}"] in rows["syncs"]

    assert len(rows["nodes"]) == 2 * 4
    assert rows["nodes"].count(["graph nodes: attention", "aclnnInplaceRelu"]) == 2
    assert rows["nodes"].count([f"graph nodes: stream {side}", "aclnnInplaceSigmoid"]) == 2
    assert ["queue", "enqueue aclnnSin", "aclnnSin"] in rows["arrows"]
    assert rows["arrows"].count(["order", "record event", "wait for event"]) == 1
    dependencies = [(a, b) for category, a, b in rows["arrows"] if category == "node"]
    diamond = [("Tanh", "Sigmoid"), ("Tanh", "Relu"), ("Sigmoid", "Mul"), ("Relu", "Mul")]
    assert sorted(dependencies) == sorted(
        2 * [(f"aclnnInplace{a}", f"aclnnInplace{b}") for a, b in diamond]
    )
    assert rows["memory"][0][0] >= 512
    [[finding]] = rows["findings"]
    assert "race" in finding


def test_a_busy_timeline_that_was_cut_short_loses_no_slice(npusan, start_torch, tmp_path):
    target, file = start_torch(PROGRAMS / "service.py"), tmp_path / "timeline.json"
    target.expect()
    npusan.tracer("--pid", target.pid, "--duration", "2s", "--timeline", file).wait()
    lines = file.read_text().splitlines(keepends=True)
    kept = "".join(lines[: len(lines) * 3 // 4])
    file.write_text(kept)

    rows = perfetto.query(
        file,
        problems=PROBLEMS,
        slices=("count()", "FROM slice WHERE dur > 0"),
        arrows=("a.name, b.name", f"{ARROWS} WHERE a.category = 'queue'"),
    )
    assert rows["problems"] == []
    assert rows["slices"] == [[kept.count('"ph":"X"')]]
    assert len(rows["arrows"]) > 20
    assert [arrow for arrow in rows["arrows"] if arrow[0] != f"enqueue {arrow[1]}"] == []
