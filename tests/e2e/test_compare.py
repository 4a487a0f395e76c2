"""`npusan compare`, and `replay` of several recordings."""

import json

import pytest
from manual import ROOT
from observe import PROGRAMS

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def demo(npusan, start_torch):
    def watch(*arguments):
        service = start_torch(ROOT / "demo/service.py", *arguments)
        service.expect("batch")
        return npusan.tracer("--pid", service.pid, "--duration", "2s").wait()

    return watch


def compare(npusan, before, after):
    done = npusan.call("compare", before, after, "--json", "-")
    comparison = json.loads(done.stdout)
    counts = [len(comparison[key]) for key in ("new", "fixed", "same")]
    return done.returncode, counts, done.stderr.splitlines()[-1]


def test_the_demo_before_and_after_its_fix(npusan, demo):
    buggy, again, fixed = (it.recording for it in (demo(), demo(), demo("--fixed")))
    assert compare(npusan, buggy, fixed) == (0, [0, 1, 0], "npusan: 1 finding fixed")
    assert compare(npusan, fixed, buggy) == (66, [1, 0, 0], "npusan: 1 new finding")
    assert compare(npusan, buggy, again) == (0, [0, 0, 1], "npusan: no change, 1 finding as before")
    report = again.with_name("report.json")
    assert compare(npusan, report, fixed) == compare(npusan, again, fixed)


def test_a_slower_step_is_a_change(npusan, start_torch):
    runs = [npusan.attach(start_torch(PROGRAMS / "steps.py", "kernels", ms)) for ms in (5, 30)]
    done = npusan.call("compare", *(run.recording for run in runs), "--json", "-")
    changes = {(change["list"], change["name"]) for change in json.loads(done.stdout)["changes"]}
    assert done.returncode == 0 and ("steps", "decode") in changes
    assert any(name.startswith("sync aclrtSynchronizeStream at steps.py") for _, name in changes)


def test_no_output_replaces_an_input(npusan, tmp_path):
    report = tmp_path / "report.json"
    npusan.call("replay", FIXTURES / "tour.npusan", "--json", report)
    done = npusan.call("compare", report, FIXTURES / "tour.npusan", "--json", report)
    assert done.returncode == 1 and "would overwrite BEFORE" in done.stderr
    assert json.loads(report.read_text())["findings"]


def test_several_recordings_give_one_report(npusan, demo):
    runs = [demo(), demo(), demo("--fixed")]
    done = npusan.call("replay", *(run.recording for run in runs), "--json", "-")
    report = json.loads(done.stdout)
    [finding] = report["findings"]
    assert finding["count"] == sum(it["count"] for run in runs for it in run.report["findings"])
    assert len(finding["pids"]) == 2 and done.returncode == 66
    for field in ("runs", "processes", "steps"):
        assert report[field] == [row for run in runs for row in run.report[field]]


def test_a_recording_with_no_checks_is_a_doubt_among_others(npusan, demo, start_worker):
    worker = start_worker()
    worker.tell("busy=5000")
    timed = npusan.tracer("--pid", worker.pid, "--duration", "500ms", "--latency-only").wait()
    done = npusan.call("replay", timed.recording, demo("--fixed").recording)
    assert done.returncode == 67 and "recorded with --latency-only" in done.stderr


def test_replay_says_why_it_takes_no_operators(npusan):
    done = npusan.call("replay", FIXTURES / "tour.npusan", "--operators", "own.toml")
    assert done.returncode == 2 and "not the raw arguments" in done.stderr
