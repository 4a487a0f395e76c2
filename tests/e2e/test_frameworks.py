"""FSDP2 and torch.compile get no false finding, and nearly all their launches are checked."""

import pytest
import verdicts
from verdicts import Job, programs_of


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize(
    ("module", "launches"),
    [("fsdp", {"HcclAllGather", "HcclReduceScatter"}), ("compiled", {"aclmdlRIExecuteAsync"})],
)
def test_no_false_finding(npusan, start_torch, how, module, launches):
    jobs = [Job(programs_of(module))]
    if how == "run":
        result = verdicts.run(npusan, jobs)
    else:
        result = verdicts.attach(npusan, start_torch, jobs)
    assert (verdicts.mistakes(jobs, result), result.status) == ([], 0), result.text
    assert {row["name"] for row in result.report["latency"]} >= launches
    coverage = result.report["coverage"]
    assert coverage["checked"] >= 0.99 * coverage["launches"], coverage
