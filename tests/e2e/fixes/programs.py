"""Programs with one bug each, which `test_fixes.py` repairs by doing what npusan suggests.

The comments tell what a person would know: what a placeholder stands for, and where a buffer is
changed. `conflicts: N` says how many pairs of accesses the one fix has to cure.
"""

import ctypes
import json
import sys
import time

import torch
import torch_npu  # noqa: F401

npu, acl = torch.npu, ctypes.CDLL("libascendcl.so")
main, side, third = npu.current_stream(), npu.Stream(), npu.Stream()
DEVICE_TO_DEVICE = 3


def _idle():
    tensor = torch.ones(64, device="npu")
    npu.synchronize()
    return tensor


def _arguments(to, source):
    size = ctypes.c_size_t(source.nbytes)
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (to, source)]
    return pointers[0], size, pointers[1], size, DEVICE_TO_DEVICE


def _updatable():
    x, gate, graph = _idle(), npu.ExternalEvent(), npu.NPUGraph()
    with npu.graph(graph):
        stream = npu.current_stream()
        gate.wait(stream)
        gate.reset(stream)
        npu.graph_task_group_begin(stream)
        x.add_(1)
        group = npu.graph_task_group_end(stream)
    return x, gate, graph, group


def an_update_comes_before_its_replay():  # conflicts: 2
    x, gate, graph, group = _updatable()
    for step in range(3):
        with npu.stream(side):
            npu.graph_task_update_begin(side, group)
            x.add_(step)
            npu.graph_task_update_end(side)
            gate.record(side)
        graph.replay()
        time.sleep(0.2)
    npu.synchronize()


def an_update_comes_after_its_replay():  # conflicts: 2
    x, gate, graph, group = _updatable()
    for step in range(3):
        graph.replay()
        with npu.stream(side):
            npu.graph_task_update_begin(side, group)
            x.add_(step)
            npu.graph_task_update_end(side)
            gate.record(side)
        time.sleep(0.2)
    npu.synchronize()


def one_wait_for_three_downloads():  # conflicts: 3
    logits = _idle()
    tokens = logits.neg()
    scores = logits.abs()
    ranks = logits + 1
    with npu.stream(side):
        first = tokens.to("cpu", non_blocking=True)
        second = scores.to("cpu", non_blocking=True)
        last = ranks.to("cpu", non_blocking=True)
    npu.synchronize()
    return first, second, last


def one_wait_for_prefetched_weights():  # conflicts: 3
    x, weights = _idle(), [_idle() for _ in range(3)]
    for decoding in (False, True):
        with npu.stream(side):
            for weight in weights:
                weight.fill_(2)
        x.mul_(weights[0])
        if decoding:
            x.add_(weights[1])
        else:
            x.div_(weights[2])
        npu.synchronize()


def one_wait_for_either_branch():  # conflicts: 2
    x = _idle()
    for decoding in (False, True):
        with npu.stream(side):
            x.fill_(2)
        if decoding:
            x.add_(1)
        else:
            x.mul_(3)
        npu.synchronize()


def one_wait_for_a_result_and_a_free():  # conflicts: 3
    x, y = _idle(), _idle()
    with npu.stream(side):
        torch.neg(x, out=y)
    y.add_(1)
    del x
    y.mul_(2)


def a_statement_of_several_lines():
    x = _idle()
    x.add_(1)
    with npu.stream(side):
        outputs = dict(
            negated=x.neg(),
        )
    npu.synchronize()
    return outputs


def a_copy_that_takes_its_stream():
    x, y = _idle(), _idle()
    handle = ctypes.c_void_p(side.npu_stream)
    x.add_(1)
    acl.aclrtMemcpyAsync(*_arguments(y, x), handle)
    npu.synchronize()


def a_copy_that_names_its_stream():
    x, y = _idle(), _idle()
    acl.aclrtMemcpyAsync(*_arguments(y, x), ctypes.c_void_p(third.npu_stream))
    y.add_(1)
    npu.synchronize()


def a_graph_that_another_stream_replays():
    x, graph = _idle(), npu.NPUGraph()
    with npu.graph(graph, stream=third):
        x.mul_(3)
    with npu.stream(side):
        graph.replay()
    x.add_(1)
    npu.synchronize()


def a_replay_that_does_not_wait():
    x, graph = _idle(), npu.NPUGraph()
    with npu.graph(graph, stream=third):
        x.mul_(3)
    x.add_(1)
    with npu.stream(side):
        graph.replay()
    npu.synchronize()


def a_download_from_another_stream():
    x = _idle()
    with npu.stream(side):
        x.add_(1)
    x.cpu()
    npu.synchronize()


def a_stream_that_waits_for_itself():  # conflicts: 2
    x, y = _idle(), _idle()
    x.add_(1)
    y.add_(1)
    with npu.stream(side):
        side.wait_stream(npu.current_stream())
        x.neg_()
        y.abs_()
    npu.synchronize()


def a_wait_the_wrong_way_round():
    x = _idle()
    x.add_(1)
    main.wait_stream(side)
    with npu.stream(side):
        x.neg_()
    npu.synchronize()


def an_event_before_two_writes():  # conflicts: 2
    x, y, written = _idle(), _idle(), npu.Event()
    written.record()
    x.add_(1)
    y.add_(1)
    side.wait_event(written)
    with npu.stream(side):
        x.neg_()
        y.abs_()
    npu.synchronize()


def noise_from_another_stream():
    probs = _idle()
    with npu.stream(side):
        noise = torch.ones_like(probs)
    npu.current_stream().wait_stream(side)
    probs.div_(noise)
    del noise
    with npu.stream(side):
        torch.ones(64, device="npu")


def a_tuple_from_another_stream():  # <tensor> is pair[0]
    x = _idle()
    pair = x.neg(), 2
    side.wait_stream(main)
    with npu.stream(side):
        scaled = torch.mul(*pair)
    del pair
    x.add_(1)
    return scaled


def record_stream_on_the_owner():
    x, y = _idle(), _idle()
    x.record_stream(main)
    with npu.stream(side):
        x.neg_()
    del x
    y.add_(1)


def _upload(to, staging):
    return to.copy_(staging, non_blocking=True)


def two_buffers_refilled():  # conflicts: 2
    x, y, uploaded = _idle(), _idle(), npu.Event()
    first, second = torch.zeros(64).pin_memory(), torch.zeros(64).pin_memory()
    for step in range(3):
        first.fill_(step)  # the buffers change
        second.fill_(step)
        x.copy_(first, non_blocking=True)
        _upload(y, second)
    npu.synchronize()
    return uploaded


def _main():
    _idle()
    streams = {"main": main, "side": side, "third": third}
    print("streams", json.dumps({hex(it.npu_stream): name for name, it in streams.items()}))
    print("ready", flush=True)
    sys.stdin.readline()
    for name, program in list(globals().items()):
        if not name.startswith("_") and callable(program):
            npu.synchronize()
            program()
    npu.synchronize()


_main()
