"""Operators that `described.toml` describes: one that npusan's table lacks, and one that it has."""

import torch
from common import idle, on, side, sync


def a_described_result_is_written():
    x, weight, verify = idle(8, 8), idle(8), torch.ops.npu._npu_matmul_abft_verify
    verdicts = verify(x, x, x, weight)  # data_race: aclnnMatmulAbftVerify writes
    with on(side):
        x.neg()
        verdicts.clone()  # data_race: aclnnInplaceCopy reads
    sync()


def a_description_replaces_the_built_in_one():
    table, tokens = idle(8, 4), idle(2, dtype=torch.int64)
    table[5].zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        torch.embedding(table, tokens)  # data_race: aclnnEmbedding reads
    sync()
