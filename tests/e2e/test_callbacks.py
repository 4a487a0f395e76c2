"""Host callbacks in streams and in graphs, and the copies made inside them."""

import pytest
from twins import ACL, COMMANDS, assert_verdicts, trace


@pytest.mark.parametrize("command", COMMANDS)
def test_each_bug_is_found_and_its_twin_is_clean(npusan, start, compile_acl, command):
    assert_verdicts(trace(npusan, start, command, [compile_acl(ACL / "callbacks.c")]))


def test_a_callback_is_a_node_named_by_its_symbol(npusan, compile_acl):
    result = npusan.run([compile_acl(ACL / "callbacks.c"), "a_dump_in_an_old_graph"])
    (finding,) = result.report["findings"]
    fill, dump = finding["accesses"]
    assert (fill["op"], dump["op"], dump["mode"]) == ("aclrtMemsetAsync", "save_tensor", "read")
    assert (dump["graph"]["number"], dump["stack"][dump["culprit"]]["function"]) == (1, "set_up")
    assert result.report["coverage"]["blind"] == []


def test_a_copy_that_cannot_be_placed_gives_only_a_warning(npusan, start, compile_acl):
    program = [compile_acl(ACL / "callbacks.c")]
    result = trace(npusan, start, "attach", program, words=["a_dump_in_an_old_graph"])
    assert (result.status, result.kinds, set(result.warnings)) == (67, [], {"data_race"})
