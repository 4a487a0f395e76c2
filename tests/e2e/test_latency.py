"""Histograms of host time, with delays planted in the simulator."""

import base64
import struct
import zlib
from collections import Counter

import pytest
from observe import PROGRAMS, line_of

# Long enough that no stall of a busy machine, in most of a row's calls, looks like it.
DELAY_NS = 100_000_000


def watch_delays(npusan, start_torch, *options):
    return npusan.attach(start_torch(PROGRAMS / "delays.py", DELAY_NS // 1000), *options)


def row(result, metric, name, line=None):
    number = line and line_of("delays.py", line)
    rows = [it for it in result.report["latency"] if (it["metric"], it["name"]) == (metric, name)]
    [found] = [it for it in rows if not line or it["line"]["line"] == number]
    return found


@pytest.mark.parametrize("options", [[], ["--latency-only"]], ids=["checked", "latency-only"])
def test_counts_are_exact_and_each_delay_is_in_its_own_row(npusan, start_torch, options):
    result = watch_delays(npusan, start_torch, *options)
    # Its graph is older than the attach, which is a doubt only if anything is checked.
    assert result.status == (0 if options else 67), result.text
    expected = {
        ("launch", "aclnnSin"): (5, True),
        ("queue", "aclnnSin"): (5, False),
        ("launch", "aclnnCos"): (5, False),
        ("queue", "aclnnCos"): (5, True),
        # Its delay is on the device, so only the sync that follows can show it.
        ("launch", "aclnnExp"): (6, False),
        ("sync", "aclrtSynchronizeStream", "slow sync"): (6, True),
        ("sync", "aclrtSynchronizeStream", "quick sync"): (5, False),
        ("launch", "aclnnTanh"): (7, False),
        ("copy", "aclrtMemcpy"): (2, True),
        ("replay", "aclmdlRIExecuteAsync"): (3, True),
        ("collective", "HcclAllReduce"): (4, True),
    }
    rows = {key: row(result, *key) for key in expected}
    seen = {key: (it["count"], it["p50_ns"] > DELAY_NS / 2) for key, it in rows.items()}
    assert seen == expected
    assert DELAY_NS <= rows["launch", "aclnnSin"]["p50_ns"] < 2 * DELAY_NS
    assert rows["copy", "aclrtMemcpy"]["bytes"] == 2 * 1024
    assert rows["collective", "HcclAllReduce"]["bytes"] == 4 * 1024
    assert "launch: host time" in result.text and "aclnnSin" in result.text


def counts_in_log(text):
    """Decodes an interval log from the format's description, and totals each tag's counts."""
    totals = Counter()
    for line in text.splitlines():
        if not line.startswith("#"):
            tag, _start, _length, _max, encoded = line.split(",")
            packed = base64.b64decode(encoded)
            assert struct.unpack(">II", packed[:8]) == (0x1C849314, len(packed) - 8)
            # Counts are zig-zag numbers of one byte here; odd ones are runs of empty buckets.
            counts, starts_number = zlib.decompress(packed[8:])[40:], True
            for byte in counts:
                if starts_number and byte % 2 == 0:
                    totals[tag.removeprefix("Tag=")] += byte // 2
                starts_number = byte < 0x80
    return totals


def test_breakdowns_and_the_interval_log(npusan, start_torch, tmp_path):
    target = start_torch(PROGRAMS / "delays.py", 1000)
    live, again = tmp_path / "live.hlog", tmp_path / "again.hlog"
    by = ["--latency-by", "process,device,stream,annotation"]
    result = npusan.attach(target, *by, "--hdr-log", live)

    main, side = row(result, "launch", "aclnnSin"), row(result, "launch", "aclnnExp")
    assert (side["pid"], side["device"], side["annotation"]) == (target.pid, 0, "on the side")
    assert "annotation" not in main and main["stream"] != side["stream"]
    assert row(result, "sync", "aclrtSynchronizeStream", "slow sync")["stream"] == side["stream"]

    reported = Counter()
    for it in result.report["latency"]:
        reported[f"{it['metric']}:{it['name']}"] += it["count"]
    assert counts_in_log(live.read_text()) == reported
    npusan.call("replay", result.recording, "--hdr-log", again)
    assert again.read_text() == live.read_text()


def test_an_exception_passes_through_a_timed_launch(npusan, compile_acl):
    program = compile_acl(PROGRAMS / "launches.cpp", "-lms_tools_ext")
    result = npusan.run([program], "--latency-by", "annotation")
    assert result.output == "caught 3\n"
    rows = [it for it in result.report["latency"] if it["metric"] == "launch"]
    counts = {(it["name"], it.get("annotation")): it["count"] for it in rows}
    assert counts == {("aclnnMul", r"mstx \u{1b}[2J"): 5, ("aclnnMul", None): 1}
