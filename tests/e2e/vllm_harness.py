"""Starts the programs of `tests/vllm`, and holds npusan's findings against named lines of vLLM."""

import os
from pathlib import PurePath

from harness import HERE, steady_conflicts

VLLM = HERE.parent / "vllm"
ENGINE, SERVER = VLLM / "engine.py", VLLM / "server.py"
#: This is the command of a Python that imports vLLM.
PYTHON = [VLLM / "enter", "python"]


def bug(kind, *places):
    """A finding, as `described` gives it. Each place is a file's name, a line and an action."""
    return (kind, *sorted(places))


# These are the real bugs of vLLM 0.23.0, vLLM-Ascend 0.23.0 and torch_npu 2.10. They are
# model-labelled, from the source.

#: The noise is drawn on a side stream, which may reuse its block while the main stream reads it.
SAMPLER = bug("missing_record_stream", "sampler.py:43 reads", "sampler.py:191 frees")
#: The side stream waits for itself and not for the main one, and then reuses the last step's noise.
ASYNC_EXPONENTIAL = bug("missing_record_stream", "sampler.py:190 reads", "sampler.py:137 frees")
#: Only rank 0 waits for the copy of the sampled tokens, so the other ranks free them under it.
TOKEN_COPY = bug(
    "missing_record_stream", "gpu_model_runner.py:267 reads", "model_runner_v1.py:2724 frees"
)
#: op-plugin's RopeAtb.cpp replaces a static tensor that a captured graph still reads.
ROPE = bug("use_after_free", "rotary_embedding.py:205 reads", "rotary_embedding.py:205 frees")


def cases(*usual, more):
    """The parameters of a test. `cargo xtask test --all-vllm` adds those in `more`."""
    return [*usual, *more] if os.environ.get("NPUSAN_ALL_VLLM") else usual


def ask(target, *command):
    """Gives a command of `tests/vllm/control.py`, and waits for its result."""
    target.tell(" ".join(command))
    return target.expect("done")


def place(site, action):
    frame = site["stack"][site["culprit"]]
    return f"{PurePath(frame['file']).name}:{frame['line']} {action}"


def places_at_fault(conflict):
    accesses = conflict["accesses"]
    if conflict["kind"] in ("missing_record_stream", "use_after_free"):
        # A second access is that of the block's next owner, which is the victim.
        accesses = accesses[:1]
        yield place(conflict["allocations"][0]["freed"], "frees")
    for access in accesses:
        yield place(access, access["mode"] + "s")


def described(finding):
    """The finding's kind, with `?` for a warning, and the places of its conflicts."""
    places = {place for it in steady_conflicts([finding]) for place in places_at_fault(it)}
    return bug(finding["kind"] + "?" * (finding["severity"] == "warning"), *places)


def assert_finds(result, *bugs):
    """npusan reports each of these once, and no other finding or warning."""
    found = map(described, result.report["findings"] + result.report["warnings"])
    assert sorted(found) == sorted(bugs), result.text
    assert result.report["coverage"]["lost_records"] == 0


def doubts(result):
    return {doubt["kind"]: doubt["count"] for doubt in result.report["doubts"]}


def assert_thorough(result):
    """At least 99% of the launches that can be checked are.

    What an indexed operator or a raw kernel touches depends on data on the device. An opaque replay
    is no launch, and tests count those by themselves.
    """
    coverage = result.report["coverage"]
    left_aside = sum(
        row["count"]
        for row in coverage["unchecked"]
        if row["gap"] in ("indexed", "opaque_graph") or row["kind"] == "kernel"
    )
    checkable = coverage["launches"] - left_aside
    print(f"{coverage['checked']} of {checkable} launches checked, and {left_aside} left aside")
    assert coverage["checked"] >= 0.99 * checkable > 300, coverage["unchecked"]
