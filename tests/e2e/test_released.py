"""Files that users stored with a release still open whole. Needs no root.

torch-v1.npusan is `run --values` of real torch_npu on the simulator, with one bug of each kind.
report-v1.json is the first release's report of it.
"""

import json
import os
import subprocess

from harness import SCHEMA
from jsonschema import Draft202012Validator
from test_replay import ROOT, replay
from verdicts import line_of

RECORDING = ROOT / "tests/fixtures/torch-v1.npusan"


def test_a_recording_of_version_1():
    done = replay(RECORDING, "--values", "--json", "-")
    report = json.loads(done.stdout)
    found = [
        (finding["kind"], [(access["op"], line_of(access)) for access in finding["accesses"]])
        for finding in report["findings"]
    ]
    assert found == [
        ("data_race", [("aclnnInplaceOne", 8), ("aclnnMuls", 10)]),
        ("missing_record_stream", [("aclnnNeg", 17)]),
        ("host_buffer_race", [("aclrtMemcpyAsync", 22), ("aclrtMemcpyAsync", 24)]),
        ("use_after_free", [("aclnnAbs", 30)]),
    ]
    assert done.returncode == 66 and "return noise.neg()" in done.stderr
    assert (report["coverage"]["checked"], report["coverage"]["cut_short"]) == (11, False)
    counts = {(row["metric"], row["name"]): row["count"] for row in report["latency"]}
    assert counts["launch", "aclnnInplaceOne"] == 3
    assert [tensor["nan"] for tensor in report["values"]["tensors"]] == [3]


def test_a_report_of_schema_1():
    report = RECORDING.with_name("report-v1.json")
    Draft202012Validator(SCHEMA).validate(json.loads(report.read_text()))
    command = [os.environ["NPUSAN"], "compare", report, RECORDING]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.endswith("npusan: no change, 4 findings as before\n")


def test_a_suppression_file_of_version_1():
    rules = RECORDING.with_name("suppressions-v1.toml")
    done = replay(RECORDING, "--suppressions", rules, "--json", "-")
    assert [rule["findings"] for rule in json.loads(done.stdout)["suppressions"]] == [1, 1, 1, 1]
    assert done.returncode == 0
