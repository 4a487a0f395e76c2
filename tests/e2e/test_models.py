"""A real model from transformers gets no false finding, and nearly all its launches are checked.

torch_npu makes dropout's masks on a side stream of its own, so training has two streams and HCCL's.
"""

import pytest
import verdicts
from verdicts import Job, program


@pytest.mark.parametrize(
    ("how", "mode", "name", "share"),
    [
        ("run", "1", "generation_with_eager_attention", 0.99),
        # With fused attention a token takes under 300 launches, and three are indexed reads.
        ("attach", "2", "generation", 0.989),
        ("run", "0", "training_with_eager_attention", 0.99),
        ("attach", "1", "training", 0.99),
    ],
)
def test_gpt2(npusan, start_torch, how, mode, name, share):
    jobs = [Job([program(f"gpt2.{name}")], {"TASK_QUEUE_ENABLE": mode})]
    if how == "run":
        result = verdicts.run(npusan, jobs)
    else:
        result = verdicts.attach(npusan, start_torch, jobs)
    assert (verdicts.mistakes(jobs, result), result.status) == ([], 0), result.text
    coverage = result.report["coverage"]
    print(f"{coverage['checked']} of {coverage['launches']} launches checked")
    assert coverage["checked"] >= share * coverage["launches"] > 1000, coverage
    assert {row["gap"] for row in coverage["unchecked"]} <= {"indexed"}
    launched = {row["name"] for row in result.report["latency"]}
    assert "generation" in name or launched >= {"aclnnDropoutGenMaskV2", "HcclAllReduce"}
