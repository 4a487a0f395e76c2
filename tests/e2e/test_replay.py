"""`npusan replay` as a user runs it, and its JSON against the schema. Needs no root."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from harness import SCHEMA
from jsonschema import Draft202012Validator

ROOT = Path(__file__).resolve().parents[2]
TOUR = ROOT / "tests/fixtures/tour.npusan"


def replay(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    command = [os.environ["NPUSAN"], "replay", *arguments]
    return subprocess.run(command, text=True, check=False, **streams)


def test_a_recording_is_read_from_a_socket():
    """Node.js gives its children a socket for their standard input."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(TOUR.read_bytes())
        ours.shutdown(socket.SHUT_WR)
        piped = replay("-", "--json", "-", stdin=theirs)
    assert json.loads(piped.stdout) == json.loads(replay(TOUR, "--json", "-").stdout)


def keys(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys, value.values()))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize("recording", sorted(TOUR.parent.glob("*.npusan")), ids=lambda p: p.name)
def test_the_json_and_its_lines_fit_the_schema(recording, tmp_path):
    rules, lines = tmp_path / "rules.toml", tmp_path / "lines"
    rules.write_text("[[suppression]]\nfile = 'gone.py'\nreason = 'unused'\n")
    options = ["--values", "--latency-by", "process,device,stream", "--suppressions", rules]
    report = json.loads(replay(recording, *options, "--json", "-", "--json-lines", lines).stdout)
    Draft202012Validator.check_schema(SCHEMA)
    Draft202012Validator(SCHEMA).validate(report)
    assert keys(report) <= keys(SCHEMA), "the schema leaves a field out"

    streamed = [json.loads(line) for line in lines.read_text().splitlines()]
    assert len(streamed) == len(report["findings"] + report["warnings"])
    for finding in streamed:
        Draft202012Validator({"$ref": "#/$defs/finding", "$defs": SCHEMA["$defs"]}).validate(
            finding
        )


def test_generated_suppressions_make_the_run_clean(tmp_path):
    rules = tmp_path / "rules.toml"
    assert replay(TOUR, "--gen-suppressions", rules).returncode == 66
    done = replay(TOUR, "--suppressions", rules, "--allow", "opaque_graph")
    assert done.returncode == 0 and "5 suppressed" in done.stderr


def test_a_recording_comes_through_a_pipe():
    with TOUR.open("rb") as recording:
        assert replay("-", stdin=recording).stderr == replay(TOUR).stderr


@pytest.mark.parametrize(
    ("damage", "status", "message"),
    [
        (lambda data: data[:-1], 66, "4 findings"),
        (lambda data: data[:100], 67, "is cut short; replayed up to byte 28"),
        (lambda data: data[:100] + b"damage" + data[106:], 1, "corrupt at byte 28"),
        (lambda data: data[:12] + b"\x02" + data[13:], 1, "use a newer npusan"),
        (lambda data: b"{}", 1, "not a recording"),
    ],
)
def test_damage_is_named(damage, status, message, tmp_path):
    (tmp_path / "damaged").write_bytes(damage(TOUR.read_bytes()))
    done = replay(tmp_path / "damaged")
    assert done.returncode == status and message in done.stderr


def test_a_full_disk_fails_the_run_but_not_the_other_outputs(tmp_path):
    done = replay(TOUR, "--json", "/dev/full", "--html", tmp_path / "page")
    assert done.returncode == 1 and "cannot write /dev/full: No space left" in done.stderr
    assert (tmp_path / "page").read_text().endswith("</html>\n")


def test_closed_pipes_leave_the_verdict(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = replay(TOUR, "--json", "-", "--html", tmp_path / "page", stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == 66
    assert (tmp_path / "page").read_text().endswith("</html>\n")


def test_sarif_marks_each_finding_at_its_line(tmp_path):
    sarif = tmp_path / "findings.sarif"
    report = json.loads(replay(TOUR, "--sarif", sarif, "--json", "-", cwd="/srv").stdout)
    [run] = json.loads(sarif.read_text())["runs"]
    findings = report["findings"] + report["warnings"]
    assert [(it["ruleId"], it["level"]) for it in run["results"]] == [
        (it["kind"], it["severity"]) for it in findings
    ]
    assert {it["ruleId"] for it in run["results"]} <= {
        it["id"] for it in run["tool"]["driver"]["rules"]
    }
    place = run["results"][1]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("app/serve.py", 13)
    notified = run["invocations"][0]["toolExecutionNotifications"]
    assert [it["descriptor"]["id"] for it in notified] == [it["kind"] for it in report["doubts"]]
