"""The sweeps that need torch_npu 2.10: its custom operators, and vLLM's models."""

import pytest
import sweep
from sweep import AT_SYNC, SWEEP
from vllm_harness import PYTHON, cases

#: A report holds 1,000 findings, so the calls are spread over several processes.
PARTS = 3

#: These have launches whose roles are not certain, which is a doubt. Only they may miss a race.
UNCERTAIN = {
    # The table lacks it.
    "aclnnMatmulAbftVerify": "_npu_matmul_abft_verify",
    # A flag decides whether a tensor is written.
    "aclnnHansEncode": "npu_hans_encode",
    "aclnnSilentCheck": "_npu_silent_check_v2",
    "aclnnSilentCheckV2": "_npu_silent_check_v3",
    "aclnnSyncBatchNormGatherStats": None,
    # Lists or optional tensors on both sides hide where the outputs begin.
    "aclnnAlltoAllMatmul": "npu_all_to_all_matmul",
    "aclnnAlltoAllQuantMatmul": "npu_all_to_all_quant_matmul",
    "aclnnGRU": "_gru_npu",
    "aclnnGRUBackward": "_gru_npu_backward",
    "aclnnLSTM": "_lstm_npu",
    "aclnnLstmBackward": "_lstm_npu_backward",
    "aclnnGroupedMatmul": None,
    "aclnnQkvRmsNormRopeCache": None,
}
#: These results are inputs that are handed back, or placeholders. No launch writes them.
NEVER_WRITTEN = {
    "npu._npu_moe_token_unpermute.default:1",
    "npu.npu_clear_float_status.default:0",
    "npu.npu_dropout_do_mask.default:1",
    "npu.npu_dropout_with_add_softmax_backward.default:1",
    "npu.npu_fusion_attention_grad_v2.default:4",
    "npu.npu_fusion_attention_grad_v2.default:5",
}


@pytest.mark.parametrize("part", range(PARTS))
def test_a_race_on_each_output_of_each_custom_operator_is_found(npusan, start_torch, part):
    result = npusan.attach(start_torch(SWEEP / "custom_operators.py", part, PARTS, env=AT_SYNC))
    print(f"{len(sweep.writers(result))} of {len(sweep.planted(result))} races found")
    assert len(sweep.planted(result)) > 100
    assert sweep.uncertain(result) <= UNCERTAIN.keys()
    excused = {UNCERTAIN[name] for name in sweep.uncertain(result)}
    missed = sweep.missed(result) - NEVER_WRITTEN
    assert {output for output in missed if output.split(".")[1] not in excused} == set()


@pytest.mark.parametrize("model", cases("moe", more=["dense"]))
def test_a_race_on_each_output_in_vllm_is_found(npusan, start, model):
    engine = [*PYTHON, SWEEP / "models.py", "vllm", model, "eager", "--edit", "fix_sampler"]
    result = npusan.attach(start(engine, AT_SYNC))
    sweep.assert_all_found(result)
    attention = {"aclnnFusedInferAttentionScoreV3", "ReshapeAndCacheOperation", "RopeOperation"}
    assert attention | {"aclnnAddRmsNormBias"} <= set(sweep.writers(result).values())
