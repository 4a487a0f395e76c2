"""Which bytes an operator touches."""

import torch
import torch_npu
from common import idle, main, on, reallocate, side, sync, third

FRACTAL_NZ = 29


def slices_that_share_one_item():
    x = idle()
    yield
    x[:17].zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        x[16:].neg()  # data_race: aclnnNeg reads
    sync()


def views_that_share_nothing():
    x = idle(8, 8)
    yield
    for one, other in [
        (x[:4], x[4:]),
        (x[:, :3], x[:, 3:]),
        (x[::2], x[1::2]),
        (x[:, ::2], x[:, 1::2]),
        (x.diagonal(), x.diagonal(1)),
        (x.t()[2], x[:, 3]),
        (x[:4, :4], x[4:, :4].t()),
        (x[0, 0], x[0, 1]),
        x.chunk(2, dim=1),
    ]:
        one.mul_(3)
        with on(side):
            other.add_(1)
        sync()


def a_row_crosses_a_column():
    x = idle(8, 8)
    x[5].zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        x[:, 2].neg()  # data_race: aclnnNeg reads
    sync()


def strides_that_meet():
    x = idle()
    x[1::3].zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        x[::5].neg()  # data_race: aclnnNeg reads
    sync()


def halves_of_one_item():
    x = idle()
    x.view(torch.float16)[::2].zero_()
    with on(side):
        x.view(torch.int16)[1::2].zero_()
    sync()


def a_view_of_another_type():
    x = idle()
    x[3].zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        x.view(torch.uint8)[15:17].fill_(1)  # data_race: aclnnInplaceFillScalar writes
    sync()


def rank_seven_apart():
    x = idle(2, 3, 2, 3, 2, 3, 2)
    x[:, :, :, :, :, :1].mul_(3)
    with on(side):
        x[:, :, :, :, :, 1:].add_(1)
    sync()


def rank_seven_overlapping():
    x = idle(2, 3, 2, 3, 2, 3, 2)
    x[:, :, :, :, :, :2].mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        x[1:, :, :, :, :, 1:].add_(1)  # data_race: aclnnInplaceAdds writes
    sync()


def a_broadcast_reads_one_row():
    x = idle(8, 8)
    x[1:].zero_()
    with on(side):
        x[0].expand(8, 8).neg()
    sync()


def a_broadcast_row_is_written():
    x, y = idle(8, 8), idle(8, 8)
    x[0].zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        y.add_(x[0].expand(8, 8))  # data_race: aclnnInplaceAdd reads
    sync()


def an_empty_view_touches_nothing():
    x = idle()
    x.mul_(3)
    with on(side):
        x[4:4].add_(1)
        torch.cat([x[:0], torch.empty(0, device="npu")])
        x[:0].sum()
    del x


def metadata_touches_nothing():
    x = idle(4, 8)
    x.mul_(3)
    with on(side):
        x.reshape(8, 4).t().unsqueeze(0).detach().split(2, dim=1)
        x.contiguous().to(torch.float32).to("npu")
        torch.zeros_like(x), torch.ones_like(x), x.new_zeros(3), torch.full_like(x, 2)
        torch.rand_like(x), torch.randn_like(x), x.new_empty(3)
    del x


def allocating_touches_nothing():
    x = torch.empty(32, device="npu")
    with on(side):
        x.zero_()
    sync()


def one_member_of_a_long_list():
    parts = [idle(4) for _ in range(300)]
    yield
    parts[283].zero_()  # data_race: aclnnInplaceZero writes
    with on(side):
        torch.cat(parts)  # data_race: aclnnCat reads
    sync()


def the_result_of_a_long_list():
    parts = list(idle(300, 4))
    with on(side):
        whole = torch.stack(parts)  # data_race: aclnnStack writes
    whole[299].neg()  # data_race: aclnnNeg reads
    sync()


def a_long_list_is_only_read():
    parts = list(idle(300, 4))
    torch.cat(parts)
    with on(side):
        torch.stack(parts)
    sync()


def foreach_writes_its_first_list():
    weights, steps = list(idle(200, 4)), list(idle(200, 4))
    torch._foreach_add_(weights, steps)  # data_race: aclnnForeachAddListV2 writes
    with on(side):
        steps[170].abs()
        weights[170].neg()  # data_race: aclnnNeg reads
    sync()


def a_private_format_takes_its_whole_storage():
    # 17 rows and columns are padded to 32: the view's strides reach 578 of these 2,048 bytes.
    x = idle(17, 17, dtype=torch.float16)
    torch.npu.config.allow_internal_format = True
    weight = torch_npu.npu_format_cast(x, FRACTAL_NZ)
    torch.npu.config.allow_internal_format = False
    sync()
    address, y = weight.data_ptr(), torch.empty_like(x)
    torch.matmul(x, weight, out=y)  # use_after_free: aclnnMatmulWeightNz reads
    del weight
    reused = reallocate(address, 512)
    with on(side):
        reused[400:].zero_()  # use_after_free: aclnnInplaceZero writes
    sync()


def neighbours_in_one_segment():
    tensors = [idle(128) for _ in range(3)]
    for tensor, stream in zip(tensors, (main, side, third), strict=True):
        with on(stream):
            tensor.mul_(3)
    sync()


def two_producers_and_one_wait():
    bucket, part = idle(64), idle()
    with on(side):
        bucket[:32].copy_(part)
    with on(third):
        bucket[32:].copy_(part)  # data_race: aclnnInplaceCopy writes
    main.wait_stream(side)
    bucket.sum()  # data_race: aclnnReduceSum reads
    sync()


def two_producers_and_two_waits():
    bucket, part = idle(64), idle()
    for half, stream in zip(bucket.chunk(2), (side, third), strict=True):
        with on(stream):
            half.copy_(part)
        main.wait_stream(stream)
    bucket.sum()


def set_shares_the_storage():
    x, alias = idle(), torch.empty(0, device="npu")
    alias.set_(x.untyped_storage(), 8, (4,), (1,))
    x[:8].zero_()
    x[11].mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        alias.neg()  # data_race: aclnnNeg reads
    sync()
