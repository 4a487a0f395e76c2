"""Tests of the simulated CANN itself. They need a C and a C++ compiler, and readelf; not root."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "simulator"
LINKED = [
    "opapi",
    "cust_opapi",
    "nnopbase",
    "acl_op_compiler",
    "hccl",
    "atb",
    "ms_tools_ext",
    "ascendcl",
    "runtime",
]

IN_EVERY_MODE = [
    "operators_agree_with_the_cpu",
    "wide_integers_are_exact",
    "a_race_gives_wrong_numbers_and_its_fix_right_ones",
    "a_second_device_computes",
    "memory_runs_out",
    "pyacl_copies_from_the_device",
    "atb_operators_reach_the_device",
]
# torch_npu refuses to capture in queue mode 2.
GRAPHS = ["a_graph_runs_only_when_replayed", "an_external_event_gates_an_updated_graph"]
MODELS = ["gpt2_generates", "a_training_step_changes_the_weights"]


def directory(variable):
    assert variable in os.environ, "run this under `cargo xtask exec --`"
    return Path(os.environ[variable])


def run(*command, **variables):
    done = subprocess.run(
        command,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done


def compiled(compiler, source, folder):
    program, libraries = folder / "program", directory("NPUSAN_SIM_LIB")
    places = [f"-I{directory('NPUSAN_SIM_INCLUDE')}", f"-L{libraries}"]
    linked = [f"-l{name}" for name in LINKED]
    run(
        compiler, "-Wall", "-Werror", "-pthread", PROGRAMS / source, "-o", program, *places, *linked
    )
    return program


def functions(library):
    """The address of each function that the library exports."""
    rows = map(str.split, run("readelf", "--dyn-syms", "--wide", library).stdout.splitlines())
    return {row[7]: row[1] for row in rows if row[3:4] == ["FUNC"] and row[6] != "UND"}


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    return compiled("cc", "checks.c", tmp_path_factory.mktemp("checks"))


@pytest.mark.parametrize(
    "name", re.findall(r"NAMED\((\w+)\),", (PROGRAMS / "checks.c").read_text())
)
def test_c_interface(checks, name):
    run(checks, name)


def test_an_exception_passes_through_a_launch(tmp_path):
    run(compiled("c++", "throw.cpp", tmp_path))


@pytest.mark.parametrize("name", LINKED)
def test_a_library_can_be_probed_and_unwound(name):
    library = directory("NPUSAN_SIM_LIB") / f"lib{name}.so"
    addresses = list(functions(library).values())
    assert 0 < len(addresses) == len(set(addresses)), "two functions share an address"
    headers = run("readelf", "--notes", "--segments", "--dynamic", library).stdout
    assert "Build ID" in headers and "GNU_EH_FRAME" in headers and "libstdc++" not in headers
    unwound = re.findall(r"pc=(\w+)\.\.", run("readelf", "--debug-dump=frames", library).stdout)
    assert set(addresses) <= set(unwound)


def test_public_functions_are_thunks_unless_the_layering_is_older():
    def sizes(variable, name):
        table = run("readelf", "--dyn-syms", "--wide", directory(variable) / f"lib{name}.so").stdout
        return {row[7]: row[2] for row in map(str.split, table.splitlines()) if len(row) == 8}

    one_jump = {"4", "5"}
    for library, name in [("ascendcl", "aclrtMemcpyAsync"), ("hccl", "HcclAllReduce")]:
        is_thunk = sizes("NPUSAN_SIM_LIB", library)[name] in one_jump
        assert is_thunk == (os.environ.get("NPUSAN_SIM_LAYERING") != "older")
        assert sizes("NPUSAN_SIM_LIB_HIDDEN", library)[name] not in one_jump


def test_every_operator_of_the_wheel_resolves():
    from importlib.util import find_spec

    wheel = Path(find_spec("torch_npu").origin).parent / "lib/libtorch_npu.so"
    names = re.findall(rb"\0(aclnn\w+)(GetWorkspaceSize)(?=\0)", wheel.read_bytes())
    wanted = {symbol.decode() for name, phase in names for symbol in (name, name + phase)}
    assert len(wanted) > 1000
    assert wanted - set(functions(directory("NPUSAN_SIM_LIB") / "libopapi.so")) == set()


def test_internals_can_be_hidden(checks):
    def internals(variable):
        names = functions(directory(variable) / "libnnopbase.so")
        return [name for name in names if name.startswith(("_Z", "Nnopbase"))]

    assert "_Z19CommonOpExecutorRunPvmP13aclOpExecutorS_" in internals("NPUSAN_SIM_LIB")
    assert internals("NPUSAN_SIM_LIB_HIDDEN") == []
    for name in ("only_a_repeatable_executor_runs_twice", "custom_operators_compute"):
        run(checks, name, LD_LIBRARY_PATH=os.environ["NPUSAN_SIM_LIB_HIDDEN"])


@pytest.mark.parametrize(
    "queue, names",
    [
        ("0", IN_EVERY_MODE + GRAPHS),
        ("1", IN_EVERY_MODE + GRAPHS + MODELS + ["a_fault_surfaces_at_the_next_sync"]),
        ("2", IN_EVERY_MODE),
    ],
    ids=["queue 0", "queue 1", "queue 2"],
)
def test_torch_npu(queue, names):
    # One of the runs also takes its memory through the virtual memory calls.
    allocator = f"expandable_segments:{queue == '2'}"
    variables = {"TASK_QUEUE_ENABLE": queue, "PYTORCH_NPU_ALLOC_CONF": allocator}
    done = run(sys.executable, PROGRAMS / "on_torch.py", *names, **variables)
    assert re.findall(r"^passed (\w+)", done.stdout, re.MULTILINE) == names, done.stderr
