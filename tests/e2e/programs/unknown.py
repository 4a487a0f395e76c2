"""An operator that npusan's table lacks. `described.py` has the same under `--operators`."""

import torch
from common import idle, on, side, sync

verify = torch.ops.npu._npu_matmul_abft_verify


def no_write_is_guessed():
    x, weight = idle(8, 8), idle(8)
    verdicts = verify(x, x, x, weight)
    with on(side):
        verify(x, x, x, weight)
        verdicts.clone()
    sync()


def its_tensors_are_used_all_the_same():
    x, weight = idle(8, 8), idle(8)
    with on(side):
        verify(x, x, x, weight)  # missing_record_stream: aclnnMatmulAbftVerify reads
    del weight  # missing_record_stream: freed
    sync()
