"""Device memory by allocating line, and the report when it runs out."""

from observe import PROGRAMS, line_of
from verdicts import line_of as line_in

LEAK = PROGRAMS / "leak.py"
MIB = 1 << 20


def at(mark):
    return line_of("leak.py", mark)


def mebibytes(count):
    """The allocator pads each block a little."""
    return round(count / MIB)


def allocators_own(result):
    """What torch_npu says is allocated, was allocated at the peak, and is reserved."""
    return list(map(int, result.output.split()[:3]))


def test_a_leak_heads_the_table(npusan, start_torch):
    result = npusan.attach(start_torch(LEAK))
    leak, *others = result.report["memory"]
    assert (line_in(leak), leak["live_blocks"]) == (at("leak"), 40)
    assert mebibytes(leak["growth_per_step_bytes"]) == 1
    [scratch] = [row for row in others if line_in(row) == at("scratch")]
    assert (scratch["live_bytes"], mebibytes(scratch["peak_bytes"])) == (0, 8)
    assert not any(row["growth_per_step_bytes"] for row in others)
    [process] = result.report["processes"]
    figures = [process["memory"][f"{name}_bytes"] for name in ("allocated", "peak", "reserved")]
    assert figures == allocators_own(result) and result.report["out_of_memory"] == []
    older = process["memory"]["older_bytes"]
    assert mebibytes(older) == 16 and older + leak["live_bytes"] == figures[0]


def test_a_leak_heads_the_report_of_running_out(npusan, start_torch):
    result = npusan.attach(start_torch(LEAK, "to_the_end"))
    [shortage] = result.report["out_of_memory"]
    assert (line_in(shortage), shortage["recovered"]) == (at("too much"), False)
    assert 100 <= mebibytes(shortage["requested_bytes"]) <= 102
    assert line_in(shortage["holders"][0]) == at("leak")
    assert [(line_in(it), mebibytes(it["live_bytes"])) for it in shortage["delayed"]] == [
        (at("delayed"), 12)
    ]
    assert shortage["allocated_bytes"] == allocators_own(result)[0] < shortage["reserved_bytes"]
    assert "out of memory: the device could not give" in result.text
    assert "16.0 MiB is older than the attach" in " ".join(result.text.split())
