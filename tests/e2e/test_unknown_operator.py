"""An operator that npusan's table lacks. The one used here needs torch_npu 2.10 or later."""

import pytest
import verdicts
from verdicts import PROGRAMS, Job, job, unchecked


@pytest.mark.parametrize("command", ["run", "attach"])
def test_warnings_exit_with_67_unless_they_are_allowed(npusan, start_torch, command):
    programs = job("operators", "unknown").programs
    programs = [one for one in programs if all(kind.endswith("?") for kind, *_ in one.expected)]
    result = verdicts.watch(command, npusan, start_torch, [Job(programs)])
    assert (result.status, result.warnings) == (67, ["data_race", "data_race"])
    allowed = npusan.call("replay", result.recording, "--allow", ",".join(result.doubts))
    assert (allowed.returncode, "warning (allowed)" in allowed.stderr) == (0, True)
    assert "aclnnMatmulAbftVerify" in unchecked(result)


def test_a_file_describes_operators(npusan, start_torch):
    for name, options in [
        ("unknown", []),
        ("described", ["--operators", PROGRAMS / "described.toml"]),
    ]:
        result = verdicts.watch("attach", npusan, start_torch, [job(name)], *options)
        assert unchecked(result) == (set() if options else {"aclnnMatmulAbftVerify"})
