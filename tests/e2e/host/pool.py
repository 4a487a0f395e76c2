"""Uses of torch_npu's pinned pool. Each case prints its name and the kinds that it must give."""

import ctypes
import sys

import torch
import torch_npu  # noqa: F401

npu = torch.npu
acl = ctypes.CDLL("libascendcl.so")
device = torch.zeros(1024, device="npu")


def pinned():
    return torch.ones(1024).pin_memory()


def raw_upload(host):
    size, stream = ctypes.c_size_t(4096), ctypes.c_void_p(npu.current_stream().npu_stream)
    to, source = ctypes.c_void_p(device.data_ptr()), ctypes.c_void_p(host.data_ptr())
    assert acl.aclrtMemcpyAsync(to, size, source, size, 1, stream) == 0


def captured_upload(host):
    graph = npu.NPUGraph()
    with npu.graph(graph):
        raw_upload(host)
    return graph


def a_block_is_reused_under_a_raw_upload():
    host = pinned()
    raw_upload(host)
    del host
    pinned()
    return "use_after_free"


def a_block_is_freed_and_reused_only_after_a_sync():
    raw_upload(pinned())
    npu.synchronize()
    pinned()


def a_graph_reads_a_reused_block():
    graph = captured_upload(pinned())
    pinned()
    graph.replay()
    return "use_after_free"


def a_graph_keeps_its_block():
    host = pinned()
    graph = captured_upload(host)
    pinned()
    graph.replay()
    npu.synchronize()


def the_pool_waits_for_the_framework_s_own_copies():
    for _ in range(50):
        device.copy_(pinned(), non_blocking=True)
        device.to("cpu", non_blocking=True)


npu.synchronize()
if "--attach" in sys.argv:
    pinned()
    print("ready", flush=True)
    sys.stdin.readline()
for case in [
    a_block_is_reused_under_a_raw_upload,
    a_block_is_freed_and_reused_only_after_a_sync,
    a_graph_reads_a_reused_block,
    a_graph_keeps_its_block,
    the_pool_waits_for_the_framework_s_own_copies,
]:
    npu.synchronize()
    print("case", case.__name__, case() or "")
npu.synchronize()
