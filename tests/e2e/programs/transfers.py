"""Copies between host and device, and between two devices."""

import time

import torch
from common import RELEASE, idle, main, npu, on, pinned, side, sync, third


def an_upload_is_not_awaited():
    host = pinned()
    yield
    with on(side):
        x = host.to("npu", non_blocking=True)  # data_race: aclrtMemcpyAsync writes
    x.neg()  # data_race: aclnnNeg reads
    sync()


def the_pinned_pool_s_poll_orders_nothing():
    with on(side):
        x = pinned().to("npu", non_blocking=True)  # data_race: aclrtMemcpyAsync writes
    time.sleep(0.05)
    pinned()
    x.neg()  # data_race: aclnnNeg reads
    sync()


def the_pinned_pool_hands_a_block_from_stream_to_stream():
    x = idle()
    for stream in [main, side, third] * 2:
        with on(stream):
            x.to("cpu", non_blocking=True)
        time.sleep(0.01)
    sync()


def a_download_starts_too_soon():
    x, host = idle(), pinned()
    yield
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        host.copy_(x, non_blocking=True)  # data_race: aclrtMemcpyAsync reads
    sync()


def a_download_loses_its_source():
    x = idle()
    with on(side):
        host = x.to("cpu", non_blocking=True)  # missing_record_stream: aclrtMemcpyAsync reads
    del x  # missing_record_stream: freed
    assert host.is_pinned()


def a_blocking_upload_overtakes_a_reader():
    x = idle()
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    x.copy_(torch.zeros(32))  # data_race: aclrtMemcpy writes
    sync()


def a_prefetcher():
    total = idle()
    for step in range(20):
        with on(side):
            batch = torch.full((32,), float(step)).pin_memory().to("npu", non_blocking=True)
        main.wait_stream(side)
        batch.record_stream(main)
        total.add_(batch)


def a_prefetcher_that_records_nothing():
    total, host = idle(), pinned()
    with on(side):
        batch = host.to("npu", non_blocking=True)
    main.wait_stream(side)
    total.add_(batch)  # missing_record_stream: aclnnInplaceAdd reads
    del batch  # missing_record_stream: freed
    with on(side):
        host.to("npu", non_blocking=True)


def an_offloader():
    for _ in range(20):
        x = torch.ones(32, device="npu")
        side.wait_stream(main)
        with on(side):
            x.to("cpu", non_blocking=True)
        x.record_stream(side)


def short_lived_buffers_on_many_streams():
    for step in range(30):
        with on((main, side, third)[step % 3]):
            x = torch.full((32,), float(step)).pin_memory().to("npu", non_blocking=True)
            x.to("cpu", non_blocking=True)


def a_staging_buffer_on_two_streams():
    x, y, host = idle(), idle(), pinned()
    yield
    with on(side):
        host.copy_(x, non_blocking=True)  # data_race: aclrtMemcpyAsync writes
    y.copy_(host, non_blocking=True)  # data_race: aclrtMemcpyAsync reads
    sync()


def a_blocking_upload_of_a_pending_download():
    x, y, host = idle(), idle(), pinned()
    with on(side):
        host.copy_(x, non_blocking=True)  # data_race: aclrtMemcpyAsync writes
    y.copy_(host)  # data_race: aclrtMemcpy reads
    sync()


def halves_of_a_staging_buffer():
    x, host = idle(), pinned(64)
    host[:32].copy_(x, non_blocking=True)
    with on(side):
        host[32:].copy_(x, non_blocking=True)
    sync()


def one_source_for_two_streams():
    x, y, host = idle(), idle(), pinned()
    for _ in range(3):
        x.copy_(host, non_blocking=True)
        with on(side):
            y.copy_(host, non_blocking=True)
    sync()


def refilled_at_once():
    x, host = idle(), pinned()
    yield
    for step in range(3):
        host.fill_(step)
        x.copy_(host, non_blocking=True)  # host_buffer_race: aclrtMemcpyAsync reads
    sync()


def one_item_refilled_through_numpy():
    x, host = idle(), pinned()
    x.copy_(host, non_blocking=True)  # host_buffer_race: aclrtMemcpyAsync reads
    host.numpy()[19] = 7
    x.copy_(host, non_blocking=True)  # host_buffer_race: aclrtMemcpyAsync reads
    sync()


def refilled_for_a_shorter_upload():
    x, host = idle(), pinned()
    for count in (20, 7):
        host[:count] = count
        x[:count].copy_(host[:count], non_blocking=True)  # host_buffer_race: aclrtMemcpyAsync reads
    sync()


def a_large_buffer_refilled():
    x, host = idle(1 << 14), pinned(1 << 14)
    for step in range(2):
        host[-1] = step
        x.copy_(host, non_blocking=True)  # host_buffer_race: aclrtMemcpyAsync reads
    sync()


def a_stream_s_wait_does_not_hold_the_host():
    host = pinned()
    for step in range(2):
        host.fill_(step)
        with on(side):
            host.to("npu", non_blocking=True)  # host_buffer_race: aclrtMemcpyAsync reads
        main.wait_stream(side)
    sync()


def refilled_after_each_kind_of_wait():
    x, host = idle(), pinned()
    yield
    waits = (sync, main.synchronize, lambda: main.record_event().synchronize(), x.cpu, sync)
    for step, wait in enumerate(waits):
        host.fill_(step)
        x.copy_(host, non_blocking=True)
        wait()


def a_ring_of_buffers():
    x, ring, sent = idle(), pinned(2, 32), [npu.Event(), npu.Event()]
    for step in range(6):
        sent[step % 2].synchronize()
        ring[step % 2] = step
        x.copy_(ring[step % 2], non_blocking=True)
        sent[step % 2].record()


def refilled_by_a_download():
    x, y, host = idle(), idle(), pinned()
    yield
    for _ in range(20):
        x.add_(1)
        host.copy_(x, non_blocking=True)
        y.copy_(host, non_blocking=True)
    sync()


def refilled_by_the_host_after_a_download():
    x, host = idle(), pinned()
    host.copy_(x, non_blocking=True)
    main.synchronize()
    for step in range(2):
        host.fill_(step)
        x.copy_(host, non_blocking=True)  # host_buffer_race: aclrtMemcpyAsync reads
    sync()


def pageable_memory_is_copied_at_once():
    x, y, host = idle(), idle(), torch.zeros(32)
    yield
    for step in range(3):
        host.fill_(step)
        x.copy_(host, non_blocking=True)
        with on(side):
            host.copy_(y, non_blocking=True)
    sync()


def blocking_copies_of_pinned_memory():
    x, host = idle(), pinned()
    for step in range(3):
        host.fill_(step)
        x.copy_(host)


def strided_and_converting_copies():
    x, host = idle(8, 8), pinned(8, 8)
    x[:, :4].copy_(host[:, :4], non_blocking=True)
    # torch_npu 2.7 frees its pageable temporary before this download runs, and corrupts the heap.
    x[:, :4].t().to("cpu", torch.float16, non_blocking=RELEASE > (2, 7))
    with on(side):
        x[:, 4:].copy_(host[4:].t().half(), non_blocking=True)
        x[:, 4:].cpu()
    sync()


def a_device_sync_covers_one_device():
    far, stream = idle(device="npu:1"), npu.Stream(1)
    yield
    with on(stream):
        far.mul_(3)  # data_race: aclnnInplaceMuls writes
    sync(0)
    far.neg()  # data_race: aclnnNeg reads
    sync(1)


def each_device_is_synced():
    near, far, stream = idle(), idle(device="npu:1"), npu.Stream(1)
    yield
    with on(stream):
        far.mul_(3)
    with on(side):
        near.mul_(3)
    sync(1)
    far.neg()
    sync(0)
    near.neg()
    sync(1)


def a_copy_between_devices_waits_for_no_third_stream():
    near = idle()
    idle(device="npu:1")
    with on(side):
        near.mul_(3)  # data_race: aclnnInplaceMuls writes
    near.to("npu:1")  # data_race: aclrtMemcpyAsync reads
    sync(0), sync(1)


def a_copy_between_devices():
    near = idle()
    near.mul_(3)
    far = near.to("npu:1")
    far.add_(1)
    near.copy_(far)
    near.neg()
    sync(0), sync(1)
