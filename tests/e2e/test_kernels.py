"""Raw kernels, launched directly and through torch_npu's queue."""

import re

import pytest
from twins import ACL, COMMANDS, assert_verdicts, trace, unchecked

DESCRIBED = ("--operators", ACL / "kernels.toml")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_bug_is_found_and_its_twin_is_clean(npusan, start, compile_acl, command):
    assert_verdicts(trace(npusan, start, command, [compile_acl(ACL / "kernels.c")], *DESCRIBED))


def test_each_launch_function_counts_once_under_its_registered_name(npusan, compile_acl, tmp_path):
    timeline = tmp_path / "timeline.json"
    result = npusan.run([compile_acl(ACL / "kernels.c"), "each_way_once"], "--timeline", timeline)
    assert re.findall(r'"blocks":(\d+)', timeline.read_text()) == ["8"] * 20
    rows = unchecked(result)
    assert rows.pop(("kernel", "mystery", "untyped_arguments")) == 10
    assert rows.pop(("kernel", "mystery", "unseen_tensors")) == 7
    # A launch by binary and key has no name.
    ((_, name, gap), count), *others = rows.items()
    assert (name.split()[0], gap, count, others) == ("kernel", "untyped_arguments", 3, [])
