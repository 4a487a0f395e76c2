"""No operator is blind: a race on any output is found, however the operator is launched."""

import sys

import pytest
import sweep
from harness import HERE
from sweep import AT_SYNC, SWEEP
from twins import COMMANDS

EXTENSIONS = HERE / "extensions"


@pytest.mark.parametrize(
    "programs",
    [
        ["gpt2.generation", "gpt2.generation_with_eager_attention", "gpt2.training"],
        ["fsdp.mixed_precision_with_accumulation"],
    ],
    ids=["gpt2", "fsdp"],
)
def test_a_race_on_each_output_in_a_model_is_found(npusan, start_torch, programs):
    sweep.assert_all_found(npusan.attach(start_torch(SWEEP / "models.py", *programs, env=AT_SYNC)))


def letter(access):
    role = {"read": "r", "write": "w", "unknown": "m"}[access["mode"]]
    return role.upper() if access["extent"] == "indexed" else role


@pytest.mark.parametrize(("command", "queue"), [*zip(COMMANDS, "01", strict=True), ("attach", "2")])
def test_each_tensor_has_its_own_role_outside_the_executor_cache(
    npusan, start_torch, compile_acl, command, queue
):
    library = compile_acl(EXTENSIONS / "macro.cpp", "-shared", "-fPIC", "-std=c++17")
    env = {"EXTENSION": str(library), "TASK_QUEUE_ENABLE": queue}
    script, options = EXTENSIONS / "cases.py", ("--operators", EXTENSIONS / "operators.toml")
    if command == "run":
        result = npusan.run([sys.executable, script], *options, env=env)
    else:
        result = npusan.attach(start_torch(script, "--attach", env=env), *options)

    lines = [line.split() for line in result.output.splitlines() if line.startswith("roles ")]
    expected = {
        f"{name}:{at}": (name, role)
        for _, name, roles in lines
        for at, role in enumerate(roles)
        if role != "-"
    }
    assert len(lines) == 15, result.text
    found = sweep.labelled_accesses(result, set(expected))
    assert {label: (it["op"], letter(it)) for label, (it, _) in found.items()} == expected
    assert all(proved == (it["extent"] == "exact") for it, proved in found.values())
    assert sweep.uncertain(result) == set()
