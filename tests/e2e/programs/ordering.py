"""What orders two accesses, and what only seems to."""

import queue
import threading

import torch
from common import idle, in_thread, main, npu, on, side, sync, third


def read_after_write():
    x = idle()
    yield
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def write_after_read():
    x = idle()
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    x.zero_()  # data_race: aclnnInplaceZero writes
    sync()


def two_writes_on_side_streams():
    x = idle()
    with on(side):
        x.fill_(1)  # data_race: aclnnInplaceFillScalar writes
    with on(third):
        x.zero_()  # data_race: aclnnInplaceZero writes
    sync()


def creation_is_a_write():
    x = torch.randn(100, device="npu")  # data_race: aclnnInplaceNormal writes
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def record_stream_does_not_excuse_a_race():
    x = torch.randn(100, device="npu")  # data_race: aclnnInplaceNormal writes
    x.record_stream(side)
    with on(side):
        x.neg()  # data_race: aclnnNeg reads


def readers_share():
    x = idle()
    yield
    for stream in (main, side, third):
        with on(stream):
            x.neg()
    sync()


def fork_and_join():
    x = idle()
    yield
    x.mul_(3)
    side.wait_stream(main)
    with on(side):
        x.add_(1)
    main.wait_stream(side)
    x.zero_()


def a_chain_of_waits():
    x = idle()
    x.mul_(3)
    side.wait_event(main.record_event())
    third.wait_event(side.record_event())
    with on(third):
        x.add_(1)
    sync()


def a_chain_made_back_to_front():
    x = idle()
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    third.wait_stream(side)
    side.wait_stream(main)
    with on(third):
        x.add_(1)  # data_race: aclnnInplaceAdds writes
    sync()


def one_of_two_readers_awaited():
    x = idle()
    with on(side):
        x.neg()
    with on(third):
        x.abs()  # data_race: aclnnAbs reads
    main.wait_stream(side)
    x.zero_()  # data_race: aclnnInplaceZero writes
    sync()


def one_event_for_every_step():
    x, event = idle(), npu.Event()
    event.record()
    yield
    for _ in range(3):
        x.mul_(3)
        event.record(main)
        event.wait(side)
        with on(side):
            x.add_(1)
            event.record()
        event.wait()


def an_event_means_its_latest_record():
    x, event = idle(), npu.Event()
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    event.record(main)
    event.record(third)
    side.wait_event(event)
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def a_later_record_does_not_extend_a_wait():
    x, event = idle(), main.record_event()
    side.wait_event(event)
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    event.record(main)
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def a_stale_event_orders_nothing():
    x, event = idle(), main.record_event()
    yield
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    side.wait_event(event)
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def an_event_never_recorded():
    x, event = idle(), npu.Event()
    with on(side):
        x.mul_(3)  # data_race: aclnnInplaceMuls writes
    main.wait_event(event)
    event.synchronize()
    assert event.query()
    x.neg()  # data_race: aclnnNeg reads
    sync()


def many_short_lived_events():
    x = idle()
    for _ in range(200):
        side.wait_stream(main)
        with on(side):
            x.add_(1)
        main.wait_stream(side)
        x.sub_(1)


def generic_events_and_streams():
    x, stream, event = idle(), torch.Stream(device="npu"), torch.Event(device="npu")
    home = torch.accelerator.current_stream()
    x.mul_(3)
    event.record(home)
    stream.wait_event(event)
    with stream:
        x.add_(1)
    home.wait_stream(stream)
    x.zero_()
    event.record(home)
    event.synchronize()
    with stream:
        x.add_(1)
    torch.accelerator.synchronize()


def generic_stream_not_awaited():
    x, stream = idle(), torch.Stream(device="npu")
    with stream:
        x.add_(1)  # data_race: aclnnInplaceAdds writes
    x.neg()  # data_race: aclnnNeg reads
    sync()


def timing_events_order_too():
    x, start, end = idle(), npu.Event(enable_timing=True), npu.Event(enable_timing=True)
    with on(side):
        start.record()
        x.mul_(3)
        end.record()
    end.synchronize()
    start.elapsed_time(end)
    x.neg()


def priority_orders_nothing():
    x, urgent = idle(), npu.Stream(priority=-1)
    with on(urgent):
        x.mul_(3)  # data_race: aclnnInplaceMuls writes
    x.neg()  # data_race: aclnnNeg reads
    sync()


def set_stream_switches_too():
    x = idle()
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    npu.set_stream(side)
    x.neg()  # data_race: aclnnNeg reads
    npu.set_stream(main)
    sync()


def every_way_for_the_host_to_wait():
    def poll(subject):
        while not subject.query():
            pass

    x = idle()
    yield
    for wait in (
        sync,
        side.synchronize,
        lambda: side.record_event().synchronize(),
        lambda: poll(side.record_event()),
        lambda: poll(side),
        lambda: x.cpu(),
        lambda: x[0].item(),
        lambda: x.tolist(),
        lambda: bool(x.any()),
        lambda: x.nonzero(),
        lambda: x.masked_select(x > 0),
        lambda: torch.equal(x, x),
        lambda: torch.ones(4).npu(),
    ):
        with on(side):
            x.mul_(1)
            wait()
        x.add_(1)
        main.synchronize()


def the_host_waits_for_the_wrong_stream():
    x = idle()
    with on(side):
        x.mul_(3)  # data_race: aclnnInplaceMuls writes
    main.synchronize()
    third.synchronize()
    x.neg()  # data_race: aclnnNeg reads
    sync()


def the_host_waits_too_early():
    x, event = idle(), side.record_event()
    with on(side):
        x.mul_(3)  # data_race: aclnnInplaceMuls writes
    event.synchronize()
    x.neg()  # data_race: aclnnNeg reads
    sync()


def a_sync_covers_what_its_stream_awaited():
    x = idle()
    with on(side):
        x.mul_(3)
    third.wait_stream(side)
    third.synchronize()
    x.neg()


def item_waits_for_the_current_stream_only():
    x = idle()
    with on(side):
        loss = x.sum()  # data_race: aclnnReduceSum writes
    loss.item()  # data_race: aclrtMemcpy reads
    sync()


def a_download_waits_for_the_current_stream_only():
    x = idle()
    yield
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        x.cpu()  # data_race: aclrtMemcpy reads
    sync()


def joining_a_thread_orders_no_stream():
    x = idle()

    def work():
        with on(side):
            x.mul_(3)  # data_race: aclnnInplaceMuls writes

    in_thread(work)
    x.neg()  # data_race: aclnnNeg reads
    sync()


def threads_share_the_default_stream():
    x = idle()
    x.mul_(3)
    in_thread(lambda: x.add_(1))
    x.neg()


def one_thread_syncs_for_all():
    x = idle()
    for wait in (side.synchronize, sync):
        with on(side):
            x.mul_(3)
        in_thread(wait)
        x.neg()
        main.synchronize()


def a_producer_thread_passes_events():
    batches, total = queue.Queue(), idle()

    def produce():
        for _ in range(20):
            with on(side):
                batches.put((torch.ones(32, device="npu"), side.record_event()))

    threading.Thread(target=produce).start()
    for _ in range(20):
        batch, made = batches.get()
        main.wait_event(made)
        batch.record_stream(main)
        total.add_(batch)


def threads_with_streams_of_their_own():
    weights = idle(8, 8)

    def serve():
        with on(npu.Stream()):
            for _ in range(20):
                (weights @ weights).relu_().sum().item()

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def backward_follows_the_forward_streams():
    weight = idle().requires_grad_()
    side.wait_stream(main)
    with on(side):
        hidden = weight * 2
    main.wait_stream(side)
    hidden.sum().backward()
    weight.grad.neg()
    sync()


def a_gradient_is_read_before_backward_ends():
    weight = idle().requires_grad_()
    weight.grad = idle()
    weight.neg().sum().backward()  # data_race: aclnnInplaceAdd writes natively
    with on(side):
        weight.grad.abs()  # data_race: aclnnAbs reads
    sync()


def a_hook_runs_on_the_autograd_thread():
    weight, norm = idle().requires_grad_(), idle()

    def hook(_):
        with on(side):
            norm.add_(1)  # data_race: aclnnInplaceAdds writes

    weight.register_hook(hook)
    weight.neg().sum().backward()
    norm.neg()  # data_race: aclnnNeg reads
    sync()


def a_stream_waits_for_itself():
    x = idle()
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with on(side):
        side.wait_stream(npu.current_stream())
        x.neg()  # data_race: aclnnNeg reads
    sync()


def a_wait_the_wrong_way_round():
    x = idle()
    x.mul_(3)  # data_race: aclnnInplaceMuls writes
    main.wait_stream(side)
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def the_next_step_overwrites_what_is_being_read():
    x = idle()
    for step in range(3):
        x.fill_(step)  # data_race: aclnnInplaceFillScalar writes
        side.wait_stream(main)
        with on(side):
            x.neg()  # data_race: aclnnNeg reads
    sync()


def double_buffering():
    buffers, released = [idle(), idle()], [npu.Event(), npu.Event()]
    yield
    for step in range(6):
        with on(side):
            released[step % 2].wait()
            buffers[step % 2].fill_(step)
        main.wait_stream(side)
        buffers[step % 2].neg()
        released[step % 2].record()
