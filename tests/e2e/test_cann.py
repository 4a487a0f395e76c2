"""CANN as it is built: thunks and tail calls, exceptions, its lower layers, and unknown calls."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from twins import ACL, COMMANDS, assert_verdicts, trace, unchecked

LIBRARIES = ("-Wl,--as-needed", "-lcust_opapi", "-latb", "-lacl_op_compiler", "-lhccl")
#: Without thunks, and without the stack protector on whose jump a return is probed.
OLDER = {"LD_LIBRARY_PATH": os.environ.get("NPUSAN_SIM_LIB_HIDDEN", "")}


@pytest.fixture(scope="module")
def beneath(compile_acl):
    return compile_acl(ACL / "beneath.c", "-rdynamic", *LIBRARIES)


@pytest.fixture(scope="module")
def unseen(compile_acl):
    return compile_acl(ACL / "unseen.c", "-O2", "-rdynamic")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_bug_is_found_and_its_twin_is_clean(npusan, start, beneath, command):
    assert_verdicts(trace(npusan, start, command, [beneath]))


def test_an_ai_cpu_collective_with_its_wait_leaves_no_doubt(npusan, beneath):
    result = npusan.run([beneath, "ai_cpu"], env={"ONLY_FIXED": "1"})
    assert result.output.count(":fixed") == 3
    assert (result.status, result.kinds, result.warnings) == (0, [], []), result.text


def test_the_older_layering_gives_the_same_verdicts(npusan, compile_acl):
    program = compile_acl(ACL / "ordering.c", *LIBRARIES)
    assert_verdicts(npusan.run([program, "a_"], "--no-return-probes", env=OLDER))


def test_a_function_that_ends_in_a_jump_is_timed_and_encloses_nothing_later(npusan, compile_acl):
    """`NnopbaseRunWithWorkspace` runs a generated operator, and a fill follows it."""
    result = npusan.run([compile_acl(ACL / "operators.c", *LIBRARIES), "aclnn_repeats_with_a_list"])
    timed = {row["name"]: row["count"] for row in result.report["latency"]}
    assert (timed["aclnnForeachNeg"], result.kinds) == (2, ["data_race"])
    assert result.report["coverage"]["lost_records"] == 0


def test_a_preloaded_wrapper_hides_no_wait(npusan, compile_acl, tmp_path):
    wrapper = tmp_path / "libwrapper.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", ACL / "wrapper.c", "-o", wrapper], check=True)
    program = compile_acl(ACL / "ordering.c", *LIBRARIES)
    result = npusan.run(["env", f"LD_PRELOAD={wrapper}", program, "a_wait_binds"])
    assert_verdicts(result)
    assert result.report["coverage"]["lost_records"] == 0


@pytest.mark.parametrize("env", [None, OLDER], ids=["default", "older"])
def test_an_exception_passes_through_every_probed_call(npusan, start, compile_acl, env):
    program = compile_acl(ACL / "throws_anywhere.cpp")
    folder = Path((env or {}).get("LD_LIBRARY_PATH", os.environ["NPUSAN_SIM_LIB"]))
    report = npusan.call("doctor", "--library", folder / "libascendcl.so", "--json", "-")
    probed = json.loads(report.stdout)["file_offsets"]
    names = [name for name in probed if name.startswith(("aclrt", "aclmdlRI"))]
    assert len(names) > 70
    result = npusan.attach(start([program, *names], env))
    assert result.output.split() == ["callback", *names]
    assert result.report["coverage"]["lost_records"] == 0
    # The calls that threw may have ordered the two fills.
    assert "data_race" in result.kinds + result.warnings, result.text


@pytest.mark.parametrize("way", ["nowhere", "range"])
def test_a_program_that_hides_no_work_is_clean(npusan, unseen, tmp_path, way):
    # Ranges are probed for the timeline.
    result = npusan.run([unseen, way], "--timeline", tmp_path / "timeline.json")
    assert (result.status, result.report["coverage"]["checked"]) == (0, 2), result.text


@pytest.mark.parametrize(("way", "fills"), [("longjmp", 2), ("pointer", 3)])
def test_a_missed_return_is_a_loss(npusan, unseen, way, fills):
    result = npusan.run([unseen, way])
    coverage = result.report["coverage"]
    assert (result.status, coverage["lost_records"], coverage["checked"]) == (67, 1, fills)


@pytest.mark.parametrize(
    ("way", "name"), [("listed", "rtGetDeviceSatStatus"), ("future", "aclrtShuffleAsync")]
)
def test_an_unknown_function_that_takes_a_stream_is_a_doubt(npusan, unseen, way, name):
    result = npusan.run([unseen, way])
    assert unchecked(result)["kernel", name, "unknown_call"] == 1
    assert (result.status, result.kinds) == (67, []), result.text


def test_a_model_of_ge_is_an_opaque_graph(npusan, unseen):
    result = npusan.run([unseen, "model"])
    assert [(gap, count) for (*_, gap), count in unchecked(result).items()] == [("opaque_graph", 1)]
    assert (result.status, result.kinds) == (67, []), result.text


def test_doctor_reads_canns_libraries_and_lists_unknown_functions(npusan):
    library = Path(os.environ["NPUSAN_SIM_LIB"], "libascendcl.so")
    done = npusan.call("doctor", "--library", library, "--json", "-")
    report = json.loads(done.stdout)
    assert (done.returncode, report["missing"]) == (0, {})
    assert "aclrtSynchronizeStream" in report["file_offsets"]
    assert {"rtGetDeviceSatStatus", "rtsValueWait"} <= set(report["unknown_functions"])
    assert "aclrtMemcpyAsync" not in report["unknown_functions"]
    assert "rtGetDeviceSatStatus" in npusan.call("doctor", "--library", library).stdout


def test_doctor_names_the_library_that_a_thunk_needs(npusan, tmp_path):
    library = Path(os.environ["NPUSAN_SIM_LIB"], "libascendcl.so")
    alone = tmp_path / library.name
    alone.write_bytes(library.read_bytes())
    done = npusan.call("doctor", "--library", alone, env={"LD_LIBRARY_PATH": ""})
    is_thunk = os.environ.get("NPUSAN_SIM_LAYERING") != "older"
    assert (done.returncode, "libruntime.so was not found" in done.stdout) == (is_thunk, is_thunk)


def test_doctor_lists_the_unknown_functions_of_a_process(npusan, start_worker):
    done = npusan.call("doctor", "--pid", start_worker().pid, "--json", "-")
    assert "rtGetDeviceSatStatus" in json.loads(done.stdout)["unknown_functions"]
