"""HCCL at world size 1. Its calls run on a stream of their own."""

import tempfile
import time

import torch
import torch.distributed as dist
from common import idle, main, on, side, sync

_folder = tempfile.TemporaryDirectory()
dist.init_process_group("hccl", f"file://{_folder.name}/store", rank=0, world_size=1)
LATER = {"async_op": True}
#: The process group's watchdog polls the collectives once a second.
WATCHDOG_SECONDS = 1.2


def _every_collective(x, y, **how):
    yield dist.all_reduce(x, **how)
    yield dist.reduce(x, 0, **how)
    yield dist.broadcast(x, 0, **how)
    yield dist.all_gather([y], x, **how)
    yield dist.all_gather_into_tensor(y, x, **how)
    yield dist.reduce_scatter(y, [x], **how)
    yield dist.reduce_scatter_tensor(y, x, **how)
    yield dist.scatter(y, [x], **how)
    yield dist.gather(x, [y], **how)
    yield dist.all_to_all_single(y, x, **how)
    yield dist.all_to_all_single(y, x, [32], [32], **how)
    yield dist.all_to_all([y], [x], **how)
    yield dist.barrier(**how)


def blocking_calls():
    x, y = idle(), idle()
    yield
    for _ in _every_collective(x, y):
        x.add_(1), y.add_(1)


def awaited_calls():
    x, y = idle(), idle()
    for work in _every_collective(x, y, **LATER):
        work.wait()
        x.add_(1), y.add_(1)


def all_reduce_writes():
    x = idle()
    yield
    dist.all_reduce(x, **LATER)  # data_race: HcclAllReduce writes
    x.neg()  # data_race: aclnnNeg reads
    sync()


def reduce_writes_at_the_root():
    x = idle()
    dist.reduce(x, 0, **LATER)  # data_race: HcclReduce writes
    x.neg()  # data_race: aclnnNeg reads
    sync()


def broadcast_reads_at_the_root():
    x = idle()
    dist.broadcast(x, 0, **LATER)  # data_race: HcclBroadcast reads
    x.neg()
    x.zero_()  # data_race: aclnnInplaceZero writes
    sync()


def all_gather_writes():
    x, y = idle(), idle()
    dist.all_gather_into_tensor(y, x, **LATER)  # data_race: HcclAllGather writes
    x.abs()
    y.neg()  # data_race: aclnnNeg reads
    sync()


def all_gather_copies_into_its_list():
    x, y = idle(), idle()
    dist.all_gather([y], x, **LATER)  # data_race: aclnnInplaceCopy writes
    y.neg()  # data_race: aclnnNeg reads
    sync()


def reduce_scatter_reads():
    x, y = idle(), idle()
    dist.reduce_scatter_tensor(y, x, **LATER)  # data_race: HcclReduceScatter reads
    x.zero_()  # data_race: aclnnInplaceZero writes
    sync()


def scatter_writes():
    x, y = idle(), idle()
    dist.scatter(y, [x], **LATER)  # data_race: HcclScatter writes
    y.neg()  # data_race: aclnnNeg reads
    sync()


def all_to_all_writes():
    x, y = idle(), idle()
    dist.all_to_all_single(y, x, **LATER)  # data_race: HcclAlltoAll writes
    y.neg()  # data_race: aclnnNeg reads
    sync()


def uneven_all_to_all_reads():
    x, y = idle(), idle()
    dist.all_to_all_single(y, x, [32], [32], **LATER)  # data_race: HcclAlltoAllV reads
    x.zero_()  # data_race: aclnnInplaceZero writes
    sync()


def a_collective_waits_for_the_current_stream_only():
    x = idle()
    with on(side):
        x.mul_(3)  # data_race: aclnnInplaceMuls writes
    dist.all_reduce(x)  # data_race: HcclAllReduce writes
    sync()


def wait_holds_the_current_stream_only():
    x = idle()
    dist.all_reduce(x, **LATER).wait()  # data_race: HcclAllReduce writes
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def buckets_overlap_with_compute():
    flat, works = idle(4, 32), []
    for bucket in flat:
        bucket.mul_(3)
        works.append(dist.all_reduce(bucket, **LATER))
    works[-1].wait()
    flat.div_(2)


def a_polled_collective():
    x = idle()
    work = dist.all_reduce(x, **LATER)
    while not work.is_completed():
        pass
    x.neg()


def a_future_is_awaited():
    x = idle()
    dist.all_reduce(x, **LATER).get_future().then(lambda done: done.value()[0].div_(2)).wait()
    x.neg()


def buffers_are_dropped_after_the_wait():
    for _ in range(5):
        x = torch.ones(32, device="npu")
        dist.all_reduce(x, **LATER).wait()
        del x
        torch.zeros(32, device="npu")


def buffers_are_dropped_with_no_wait():
    for _ in range(5):
        dist.all_reduce(torch.ones(32, device="npu"), **LATER)
        torch.zeros(32, device="npu")


def a_collective_from_a_side_stream():
    x = torch.ones(32, device="npu")
    side.wait_stream(main)
    with on(side):
        dist.all_reduce(x)
    main.wait_stream(side)
    del x
    torch.zeros(32, device="npu")


def the_watchdog_s_poll_only_releases_buffers():
    x = idle()
    dist.all_reduce(x, **LATER)  # data_race: HcclAllReduce writes
    dist.all_reduce(torch.ones(32, device="npu"), **LATER)
    time.sleep(WATCHDOG_SECONDS)
    x.neg()  # data_race: aclnnNeg reads
    # The watchdog hands the second buffer to the next collective, which frees it.
    dist.all_reduce(torch.ones(32, device="npu"), **LATER)
    torch.zeros(32, device="npu")
    sync()
