"""Who caused this error? A failed call is listed with the launches that were not yet over."""

import pytest
from observe import PROGRAMS, line_of
from verdicts import line_of as reported_line


@pytest.mark.parametrize("mode", "012")
def test_a_device_fault_lists_the_guilty_line(npusan, start_torch, mode):
    result = npusan.attach(start_torch(PROGRAMS / "fault.py", env={"TASK_QUEUE_ENABLE": mode}))
    [failure] = result.report["failures"]
    assert (failure["code"], failure["meaning"]) == (507015, "an AI Core kernel faulted")
    assert failure["call"].startswith("aclrtSynchronizeStream")
    assert reported_line(failure) == line_of("fault.py", "surfaces")
    assert [(launch["op"], reported_line(launch)) for launch in failure["pending"]] == [
        ("aclnnInplaceCos", line_of("fault.py", "behind")),
        ("aclnnInplaceMuls", line_of("fault.py", "guilty")),
    ]
    assert f"fault.py:{line_of('fault.py', 'guilty')}" in result.text
