"""Every program under `programs/` gets the verdict in its comments, at the lines that they name."""

import json
import os
import sys
from functools import partial
from importlib.metadata import version

import pytest
import verdicts
from verdicts import PROGRAMS, Job, job, programs_of, unchecked

EAGER = ["ordering", "extents", "operators", "lifetimes", "transfers"]
#: By queue mode: a program that proves it, and the modules that only some modes can run.
MODES = {
    "0": ("settings.no_queue", ["graphs", "failures"]),
    "1": ("settings.a_queue_for_each_device", ["graphs", "failures"]),
    "2": ("settings.queue_mode_2", []),
}
# Whether it writes its running statistics depends on a flag that npusan cannot see.
UNCHECKED = {"aclnnBatchNorm"}
#: torch_npu 2.7 has no queue for each stream, and no mode 3 of MULTI_STREAM_MEMORY_REUSE.
IS_2_7 = version("torch_npu").startswith("2.7.")


@pytest.fixture(params=["run", "attach"])
def watch(request, npusan, start_torch):
    """watch(jobs, *options, env=None) gives the result, once its findings are seen to be right."""

    return partial(verdicts.watch, request.param, npusan, start_torch)


def assert_thorough(result):
    """Nothing but the known warnings and unchecked operators would have given a doubt."""
    coverage = result.report["coverage"]
    assert result.status == 66
    assert result.doubts <= {"warning", "unchecked_launch"}, result.report["doubts"]
    assert unchecked(result) <= UNCHECKED, coverage["unchecked"]


@pytest.mark.parametrize("mode", MODES)
def test_queue_mode(watch, mode):
    proof, modules = MODES[mode]
    jobs = [
        job(proof, *EAGER, *modules, TASK_QUEUE_ENABLE=mode),
        job("collectives", TASK_QUEUE_ENABLE=mode),
    ]
    assert_thorough(watch(jobs))


def test_pages_that_the_kernel_has_unmapped(npusan, start_torch, compile_acl):
    """A queue's thread would lose its pages twice within microseconds, as under no real kernel."""
    library = compile_acl(PROGRAMS / "absent_pages.c", "-shared", "-fPIC")
    jobs = [job(*EAGER, "graphs", TASK_QUEUE_ENABLE="0", ABSENT_PAGES=str(library))]
    assert_thorough(verdicts.watch("attach", npusan, start_torch, jobs))


def test_other_ways_to_launch(watch):
    launching = ["ordering", "operators", "lifetimes"]
    proof = [] if IS_2_7 else ["settings.a_queue_for_each_stream"]
    jobs = [
        job(*launching, "transfers", *proof, PER_STREAM_QUEUE="1"),
        job("transfers", NPUSAN_SIM_IPC_EVENTS="1"),
        job("operators", "extents", DISABLE_L2_CACHE="1"),
        job("operators", DISABLE_L2_CACHE="1", TASK_QUEUE_ENABLE="2"),
    ]
    assert_thorough(watch(jobs))


def test_other_ways_to_reuse_memory(watch):
    expandable = {"PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True"}
    jobs = [job("lifetimes", "settings.expandable_segments", **expandable)]
    modes = "02" if IS_2_7 else "023"
    jobs += [job("collectives", MULTI_STREAM_MEMORY_REUSE=mode) for mode in modes]
    assert_thorough(watch(jobs))


def test_blocking_launches_order_every_operator(watch):
    names = ["ordering.read_after_write", "lifetimes.an_old_tensor_is_freed", "settings.no_queue"]
    jobs = [job(*names, ASCEND_LAUNCH_BLOCKING="1").without_bugs()]
    assert watch(jobs).status == 0


def test_without_libnnopbase_s_internals(watch):
    jobs = [job("ordering", "extents", "lifetimes", TASK_QUEUE_ENABLE=mode) for mode in "01"]
    result = watch(jobs, env={"LD_LIBRARY_PATH": os.environ["NPUSAN_SIM_LIB_HIDDEN"]})
    assert result.report["coverage"]["incomplete"] == []


def test_a_pluggable_allocator_turns_off_only_the_lifetime_check(watch, compile_acl):
    allocator = compile_acl(PROGRAMS / "pluggable.c", "-shared", "-fPIC")
    result = watch([job("pluggable", ALLOCATOR=str(allocator))])
    coverage = result.report["coverage"]
    assert [(one["check"], one["off"]) for one in coverage["blind"]] == [("lifetimes", True)]
    assert coverage["incomplete"] == ["the lifetime check could not run"]
    assert "missing record_stream calls and the reuse of freed blocks" in " ".join(
        result.text.split()
    )


def test_a_destroyed_allocator_is_not_taken_for_a_pluggable_one(npusan):
    result = npusan.run([sys.executable, PROGRAMS.with_name("observe") / "slow_exit.py"])
    assert (result.status, result.report["coverage"]["blind"]) == (0, [])


def live_jobs():
    jobs = [Job([one]) for one in programs_of("alive")]
    return jobs + [job(f"alive.{name}", TASK_QUEUE_ENABLE="0") for name in ("exposed", "recorded")]


def test_check_live_gives_findings_under_run(npusan):
    result = verdicts.run(npusan, live_jobs(), "--check-live")
    assert (verdicts.mistakes(live_jobs(), result), result.status) == ([], 66)


def test_check_live_gives_warnings_under_attach(npusan, start_torch):
    jobs = [one.as_warnings() for one in live_jobs()]
    result = verdicts.attach(npusan, start_torch, jobs, "--check-live")
    assert (verdicts.mistakes(jobs, result), result.status) == ([], 67)


def test_check_live_can_be_chosen_at_replay(npusan, start_torch):
    plain = verdicts.attach(npusan, start_torch, [job("alive.exposed"), job("alive.recorded")])
    assert plain.kinds == plain.warnings == []
    report = json.loads(
        npusan.call("replay", plain.recording, "--check-live", "--json", "-").stdout
    )
    expected = job("alive.exposed").as_warnings().programs[0].expected
    assert set(map(verdicts.as_marked, report["warnings"])) == set(expected)
