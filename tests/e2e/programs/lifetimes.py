"""Tensors that are freed while another stream may use them, and blocks that are used again."""

import gc
import time

import torch
from common import idle, in_thread, main, npu, on, reallocate, side, sync, third, throws

# Items of float32. A large tensor has a segment to itself, which two halves fill: the allocator
# adds 32 bytes to each.
HALF_BYTES = 12 << 20
LARGE, HALF = HALF_BYTES // 2 - 8, HALF_BYTES // 4 - 8


def waiting_to_start_is_not_enough():
    x = torch.randn(100, device="npu")
    side.wait_stream(main)
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    del x  # missing_record_stream: freed


def an_old_tensor_is_freed():
    x = idle()
    yield
    with on(side):
        x.zero_()  # missing_record_stream: aclnnInplaceZero writes
    del x  # missing_record_stream: freed


def each_stream_needs_its_own_record():
    x = idle()
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    with on(third):
        x.abs()  # missing_record_stream 2: aclnnAbs reads
    del x  # missing_record_stream: freed; missing_record_stream 2: freed


def a_record_covers_one_stream():
    x = idle()
    x.record_stream(side)
    yield
    with on(side):
        x.neg()
    with on(third):
        x.abs()  # missing_record_stream: aclnnAbs reads
    del x  # missing_record_stream: freed


def a_record_is_no_wait_even_if_the_allocator_sees_the_use_end():
    x = idle()
    with on(side):
        y = x.neg()  # data_race: aclnnNeg writes
    x.record_stream(side)
    del x
    time.sleep(0.1)
    y.abs()  # data_race: aclnnAbs reads
    sync()


def recorded_before_the_use():
    x = idle()
    x.record_stream(side)
    yield
    with on(side):
        x.neg()
    del x


def recorded_after_the_use():
    x = idle()
    for stream in (side, third):
        with on(stream):
            x.neg()
        x.record_stream(stream)
    del x
    for _ in range(20):
        torch.zeros(32, device="npu")


def every_way_to_await_a_use():
    for wait in (
        lambda: main.wait_stream(side),
        lambda: main.wait_event(side.record_event()),
        lambda: (third.wait_stream(side), main.wait_stream(third)),
        lambda: side.record_event().synchronize(),
        side.synchronize,
        sync,
    ):
        x = torch.randn(100, device="npu")
        side.wait_stream(main)
        with on(side):
            x.neg()
        wait()
        del x


def a_use_after_the_wait():
    x = idle()
    with on(side):
        x.abs()
    main.wait_stream(side)
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    del x  # missing_record_stream: freed


def a_use_after_the_event():
    x = idle()
    with on(side):
        x.abs()
        done = side.record_event()
        x.neg()  # missing_record_stream: aclnnNeg reads
    main.wait_event(done)
    del x  # missing_record_stream: freed


def a_wait_after_the_free_and_before_the_next_work():
    x, y = idle(), idle()
    with on(side):
        x.neg()
    del x
    main.wait_stream(side)
    y.add_(1)


def a_wait_after_the_next_work():
    x, y = idle(), idle()
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    del x  # missing_record_stream: freed
    y.add_(1)
    main.wait_stream(side)


def a_fork_and_a_join_at_every_step():
    x = idle()
    for _ in range(3):
        side.wait_stream(main)
        with on(side):
            shared = x * 2
        main.wait_stream(side)
        x.add_(shared)
        del shared
    side.wait_stream(main)


def only_the_owner_s_wait_counts():
    x = idle()
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    third.wait_stream(side)
    with on(third):
        del x  # missing_record_stream: freed


def a_view_uses_its_block():
    x = idle()
    with on(side):
        x[10:20].neg()  # missing_record_stream: aclnnNeg reads
    del x  # missing_record_stream: freed


def a_view_keeps_its_block():
    x = idle()
    view = x[:4]
    with on(side):
        x.neg()
    del x
    main.wait_stream(side)
    del view


def a_record_covers_every_view():
    x, y = idle(), idle()
    x.record_stream(side)
    y[10:20].record_stream(side)
    with on(side):
        x[10:20].neg()
        y.neg()
    del x, y


def a_new_tensor_inherits_no_record():
    x = idle()
    x.record_stream(side)
    address = x.data_ptr()
    del x
    sync()
    y = reallocate(address)
    with on(side):
        y.neg()  # missing_record_stream: aclnnNeg reads
    del y  # missing_record_stream: freed


def a_new_tensor_can_be_recorded():
    address = idle().data_ptr()
    y = reallocate(address)
    y.record_stream(side)
    with on(side):
        y.neg()
    del y


def the_record_names_the_owner():
    with on(side):
        x = torch.ones(32, device="npu")
        x.record_stream(side)
    main.wait_stream(side)
    x.neg()  # missing_record_stream: aclnnNeg reads
    del x  # missing_record_stream: freed


def the_record_names_another_tensor():
    x = idle()
    with on(side):
        y = x.neg()  # missing_record_stream: aclnnNeg reads
    y.record_stream(side)
    del x  # missing_record_stream: freed


def a_name_is_bound_anew():
    x = idle()
    with on(side):
        x = x.neg()  # missing_record_stream: aclnnNeg reads; missing_record_stream: freed
    sync()


def the_collector_frees():
    cycle = [idle()]
    cycle.append(cycle)
    with on(side):
        cycle[0].neg()  # missing_record_stream: aclnnNeg reads
    del cycle
    gc.collect(1)  # missing_record_stream: freed


def another_thread_frees():
    held = [idle()]
    with on(side):
        held[0].neg()  # missing_record_stream: aclnnNeg reads
    in_thread(lambda: held.clear())  # missing_record_stream: freed


def a_storage_is_released():
    x = idle()
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    x.untyped_storage().resize_(0)  # missing_record_stream: freed


def set_drops_the_old_storage():
    x, y = idle(), idle()
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    x.set_(y)  # missing_record_stream: freed


def growing_moves_a_tensor():
    x = idle()
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    x.resize_(4096)  # missing_record_stream: freed


def growing_after_a_wait():
    x = idle()
    with on(side):
        x.mul_(3)
    main.wait_stream(side)
    x.resize_(4096).zero_()


def a_missing_record_and_its_harm_are_one_finding():
    total = idle()
    for step in range(3):
        with on(side):
            noise = torch.full((32,), step, device="npu")
        main.wait_stream(side)
        total.add_(noise)  # missing_record_stream: aclnnInplaceAdd reads
        del noise  # missing_record_stream: freed


def the_same_with_a_record():
    total = idle()
    for step in range(20):
        with on(side):
            noise = torch.full((32,), step, device="npu")
        main.wait_stream(side)
        total.add_(noise)
        noise.record_stream(main)
        del noise


def the_same_with_a_wait_back():
    total = idle()
    for step in range(3):
        with on(side):
            noise = torch.full((32,), step, device="npu")
        main.wait_stream(side)
        total.add_(noise)
        side.wait_stream(main)
        del noise


def a_fresh_block_is_still_busy():
    x = idle()
    yield
    address = x.data_ptr()
    x.neg()  # use_after_free: aclnnNeg reads
    del x
    y = reallocate(address)
    with on(side):
        y.zero_()  # use_after_free: aclnnInplaceZero writes
    sync()


def a_fresh_block_after_a_wait():
    x = idle()
    address = x.data_ptr()
    x.mul_(3)
    del x
    y = reallocate(address)
    side.wait_stream(main)
    with on(side):
        y.zero_()
    sync()


def a_fresh_block_in_other_bytes():
    x = idle()
    address = x.data_ptr()
    x[:16].mul_(3)
    del x
    y = reallocate(address)
    with on(side):
        y[16:].zero_()
    sync()


def history_survives_a_split():
    npu.empty_cache()
    whole = torch.empty(LARGE, device="npu")
    address = whole.data_ptr()
    whole[HALF_BYTES // 4 :][:8].zero_()  # use_after_free: aclnnInplaceZero writes
    del whole
    halves = [reallocate(address + offset, HALF) for offset in (0, HALF_BYTES)]
    with on(side):
        halves[0][:8].fill_(1)
        halves[1][:8].fill_(1)  # use_after_free: aclnnInplaceFillScalar writes
    sync()


def history_survives_a_merge():
    npu.empty_cache()
    address = torch.empty(LARGE, device="npu").data_ptr()
    halves = [reallocate(address + offset, HALF) for offset in (0, HALF_BYTES)]
    halves[1][:8].zero_()  # use_after_free: aclnnInplaceZero writes
    del halves
    whole = reallocate(address, LARGE)
    with on(side):
        whole[:8].fill_(1)
        whole[HALF_BYTES // 4 :][:8].fill_(1)  # use_after_free: aclnnInplaceFillScalar writes
    sync()


def emptying_the_cache_is_safe():
    for stream in (main, side, third):
        with on(stream):
            x = torch.empty(LARGE, device="npu")
            x[:8].zero_()
            del x
        npu.empty_cache()


def running_out_of_memory_is_survived():
    x = idle()
    with on(side):
        torch.empty(LARGE, device="npu")[:8].zero_()
    with throws("out of memory"):
        torch.empty(1 << 40, device="npu")
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def frees_while_a_pool_puts_their_records_off():
    x, y, z, pool = idle(), idle(), idle(), npu.MemPool()
    for tensor, stream in (x, side), (y, side), (z, third):
        with on(stream):
            tensor.neg()
        tensor.record_stream(stream)
    del tensor
    with npu.use_mem_pool(pool):
        del x
        third.wait_stream(main)
        del y, z
    # This allocation starts with the records of x.
    torch.empty(32, device="npu")
    sync()


def a_pool_excuses_no_free():
    x, pool = idle(), npu.MemPool()
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    with npu.use_mem_pool(pool):
        del x  # missing_record_stream: freed
    sync()


def a_record_that_a_pool_puts_off_counts_for_its_own_stream():
    x, pool = idle(), npu.MemPool()
    side.wait_stream(main)
    with on(side):
        x.abs()
    with on(third):
        x.neg()  # missing_record_stream: aclnnNeg reads
    x.record_stream(side)
    with npu.use_mem_pool(pool):
        del x  # missing_record_stream: freed
    torch.empty(32, device="npu")
    sync()


def the_allocator_s_query_for_a_pool_s_block_orders_nothing():
    y, pool = idle(), npu.MemPool()
    with npu.use_mem_pool(pool):
        x = idle()
    with on(side):
        y.add_(x)  # data_race: aclnnInplaceAdd writes
    x.record_stream(side)
    del x
    time.sleep(0.05)
    torch.empty(32, device="npu")
    y.neg()  # data_race: aclnnNeg reads
    sync()
