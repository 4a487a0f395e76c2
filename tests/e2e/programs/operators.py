"""Which of its tensors an operator reads, and which it writes."""

import contextlib

import torch
import torch.nn.functional as functional
import torch_npu
from common import RELEASE, idle, on, side, sync


def inputs_are_only_read():
    x, row, index = idle(8, 8), idle(8), idle(8, dtype=torch.int64)
    half, image, kernel = idle(1, 2, 8, 16, dtype=torch.float16), idle(1, 8, 4, 4), idle(8, 8, 1, 1)
    yield

    def read():
        x + row, x * x, x / row, 2 - x, x**2, x > row, x.exp(), x.clamp(0, 1), x.clamp(min=0)
        x @ x, torch.addmm(row, x, x), functional.linear(x, x), torch.bmm(x[None], x[None])
        x.sum(0), x.mean(), x.max(1), x.argmax(), x.cumsum(0), x.norm(), x.var(0), x.topk(2)
        x.sort(), x.softmax(1), functional.gelu(x), functional.silu(x), x.tril(), x.flip(0)
        x.clone(), x.half(), x.long(), x.t().contiguous(), x.repeat(2, 1), x.roll(1)
        torch.where(x > 0, x, row), x.masked_fill(x > 0, 1), x.lerp(x, 0.5), x.addcmul(x, x)
        x[index], x.index_select(0, index), functional.embedding(index, x)
        x.gather(0, index[None]), x.scatter(0, index[None], x), x.index_copy(0, index, x)
        x.index_put((index,), row), x.scatter_add(0, index[None], x)
        functional.layer_norm(x, (8,)), functional.layer_norm(x, (8,), row, row)
        functional.cross_entropy(x, index), functional.mse_loss(x, x), functional.dropout(x)
        functional.conv2d(image, kernel), functional.conv2d(image, kernel, row)
        functional.batch_norm(image, row, row, row, row), functional.max_pool2d(image, 2)
        functional.scaled_dot_product_attention(half, half, half), torch_npu.npu_rms_norm(x, row)
        torch._foreach_mul([x, row], 2), torch._foreach_sqrt([x, row]), torch._foreach_norm([x])
        torch.multinomial(x, 1), torch.bernoulli(x), torch.outer(row, row)

    read()
    with on(side):
        read()
    sync()


def out_is_written():
    x, y = idle(), idle()
    torch.add(x, x, out=y)  # data_race: aclnnAdd writes
    with on(side):
        x.abs()
        y.neg()  # data_race: aclnnNeg reads
    sync()


def out_is_a_strided_view():
    x, y = idle(8), idle(8, 8)
    torch.mul(x, x, out=y[:, 1])  # data_race: aclnnMul writes
    with on(side):
        y[:, 0].abs()
        y[:, 1].neg()  # data_race: aclnnNeg reads
    sync()


def a_product_is_written():
    x = idle(8, 8)
    with on(side):
        y = torch.mm(x, x)  # data_race: aclnnMm writes
    y.neg()  # data_race: aclnnNeg reads
    sync()


def in_place_reads_its_other_operands():
    x, y, z = idle(), idle(), idle()
    x.addcmul_(y, z)  # data_race: aclnnInplaceAddcmul reads
    with on(side):
        y.neg()
        z.zero_()  # data_race: aclnnInplaceZero writes
    sync()


def both_results_are_written():
    x = idle(4, 8)
    values, indices = x.max(1)  # data_race: aclnnMaxDim writes; data_race 2: aclnnMaxDim writes
    with on(side):
        values.neg()  # data_race: aclnnNeg reads
        indices.abs()  # data_race 2: aclnnAbs reads
    sync()


def results_after_absent_tensors():
    x = idle(4, 8)
    normalize = torch.native_layer_norm
    _, mean, _ = normalize(x, (8,), None, None, 1e-5)  # data_race: aclnnLayerNorm writes
    with on(side):
        x.abs()
        mean.neg()  # data_race: aclnnNeg reads
    sync()


def an_optional_tensor_is_read():
    x, bias = idle(4, 8), idle(8)
    functional.layer_norm(x, (8,), None, bias)  # data_race: aclnnLayerNorm reads
    with on(side):
        bias.zero_()  # data_race: aclnnInplaceZero writes
    sync()


def a_generated_operator_writes():
    x, gamma = idle(4, 8), idle(8)
    y, _ = torch_npu.npu_rms_norm(x, gamma)  # data_race: aclnnRmsNorm writes
    with on(side):
        x.abs()
        y.neg()  # data_race: aclnnNeg reads
    sync()


def a_cast_reads():
    x, half = idle(), idle(dtype=torch.float16)
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        half.copy_(x)  # data_race: aclnnInplaceCopy reads
    sync()


def a_clone_reads():
    x = idle()
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        x.clone()  # data_race: aclnnInplaceCopy reads
    sync()


def a_strided_copy_under_inference_mode():
    with torch.inference_mode():
        x, y = idle(8, 8), idle(8, 8)
        y[:, :4].copy_(x[:4].t())  # data_race: aclnnInplaceCopy writes
        with on(side):
            x.abs()
            y[:, 4:].abs()
            y[7].neg()  # data_race: aclnnNeg reads
        sync()


def assignment_writes():
    x = idle()
    x[4:8] = 0.5  # data_race: aclnnInplaceCopy writes
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def a_scalar_on_the_device_is_read():
    x, scale = idle(), idle()[0]
    scale.zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        x * scale  # data_race: aclnnMul reads
    sync()


def scalars_on_the_host_are_not_shared():
    x, scale = idle(), torch.tensor(2.0)

    def compute():
        for step in range(4):
            x * scale, scale - x, x.maximum(scale)
            # torch_npu 2.7 refuses a tensor of the host here.
            if RELEASE > (2, 7):
                torch.where(x > step, scale, x)
            torch.where(x > 0, 1.0, step), x.clone().masked_fill_(x > 0, scale)

    compute()
    with on(side):
        compute()
    sync()


def an_operator_that_skips_the_cache():
    x = idle()
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        x.nonzero()  # data_race: aclnnNonzero reads
    sync()


def the_same_call_on_other_tensors():
    x, y = idle(), idle()
    for _ in range(3):
        x.mul_(3)
        with on(side):
            y.mul_(3)
    sync()


def workspaces_are_not_shared():
    x = idle(8, 8)
    for _ in range(3):
        (x @ x).sum()
        with on(side):
            (x @ x).sum()
    sync()


def a_masked_fill_rewrites_everything():
    x, mask = idle(), idle(dtype=torch.bool)
    x.masked_fill_(mask, 0)  # data_race: aclnnInplaceMaskedFillScalar writes
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def out_is_also_an_input():
    x = idle()
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        torch.add(x, x, out=x)  # data_race: aclnnAdd writes
    sync()


def a_caught_error_touches_nothing():
    x, y = idle(), idle()
    x.mul_(3)
    with on(side):
        for wrong in (lambda: x + y[:3], lambda: x.sum(5), lambda: x.view(5)):
            with contextlib.suppress(RuntimeError, IndexError):
                wrong()
                raise AssertionError("it did not throw")
        y.add_(1)  # data_race: aclnnInplaceAdds writes
    y.neg()  # data_race: aclnnNeg reads
    sync()


def an_indexed_write_is_unproved():
    cache, slots, rows = idle(8, 4), idle(2, dtype=torch.int64), idle(2, 4)
    cache[slots] = rows  # data_race?: aclnnIndexPutImpl writes
    with on(side):
        cache[5].neg()  # data_race?: aclnnNeg reads
    sync()


def an_indexed_read_is_unproved():
    table, tokens = idle(8, 4), idle(2, dtype=torch.int64)
    table[5].zero_()  # data_race?: aclnnInplaceZero writes
    with on(side):
        functional.embedding(tokens, table)  # data_race?: aclnnEmbedding reads
    sync()


def the_indices_are_read_whole():
    table, tokens = idle(8, 4), idle(2, dtype=torch.int64)
    tokens.zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        table.index_select(0, tokens)  # data_race: aclnnIndexSelect reads
    sync()


def an_indexed_use_still_needs_record_stream():
    table, tokens = idle(8, 4), idle(2, dtype=torch.int64)
    with on(side):
        functional.embedding(tokens, table)  # missing_record_stream: aclnnEmbedding reads
    del table  # missing_record_stream: freed
    sync()
