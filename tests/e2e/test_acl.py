"""Programs without PyTorch: CANN's ordering, its memory, operators of each kind, and HCCL."""

import pytest
from twins import ACL, COMMANDS, assert_verdicts, trace, unchecked

LIBRARIES = ("-Wl,--as-needed", "-lcust_opapi", "-latb", "-lacl_op_compiler", "-lhccl")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["ordering", "memory", "graphs", "operators", "collectives"])
def test_each_bug_is_found_and_its_twin_is_clean(npusan, start, compile_acl, name, command):
    program = compile_acl(ACL / f"{name}.c", *LIBRARIES)
    assert_verdicts(trace(npusan, start, command, [program]))


@pytest.mark.parametrize(
    ("case", "operator"),
    [
        ("aclnn_phases_join", "aclnnMul"),
        ("aclnn_repeats_with_a_list", "aclnnForeachNeg"),
        ("atb_split_in_two", "ElewiseOperation"),
        ("aclop_is_done", "Fill"),
        ("a_model", "model 1"),
    ],
)
def test_an_operator_is_named_and_counted_once(npusan, compile_acl, case, operator):
    result = npusan.run([compile_acl(ACL / "operators.c", *LIBRARIES), case])
    (finding,) = result.report["findings"]
    (access,) = [access for access in finding["accesses"] if access["op"] == operator]
    assert any(frame["function"].startswith((case, "run_on_a")) for frame in access["stack"])
    # Each twin launches the operator and its rival, unless that is a blocking copy.
    launches = 2 if operator == "Fill" else 4
    coverage = result.report["coverage"]
    assert (coverage["launches"], coverage["checked"]) == (launches, launches)
    timed = [row for row in result.report["latency"] if row["metric"] == "launch"]
    assert [(row["name"], row["count"]) for row in timed] == [(operator, 2)]


def test_an_executor_from_before_the_attach_is_listed_as_unchecked(npusan, start, compile_acl):
    program = compile_acl(ACL / "operators.c", *LIBRARIES)
    result = trace(npusan, start, "attach", [program], words=["aclnn_repeats_an_old"])
    assert unchecked(result) == {("operator", "aclnnMul", "unseen_tensors"): 2}


def test_an_exception_passes_through_a_probed_operator(npusan, start, compile_acl):
    result = npusan.attach(start([compile_acl(ACL / "throws.cpp", *LIBRARIES)]))
    assert result.output.split() == ["planted"] * 100
    assert result.kinds == ["data_race"]
    assert result.report["coverage"]["launches"] == 102


def test_calls_of_recent_releases_invent_no_race(npusan, compile_acl):
    assert_verdicts(npusan.run([compile_acl(ACL / "newer.c", "-rdynamic")]))
