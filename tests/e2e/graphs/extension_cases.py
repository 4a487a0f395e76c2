"""Raw kernels, ATB operators and host callbacks in a torch_npu program."""

import ctypes
import itertools

import runner
import torch
import torch_npu
from extension import Kernel, acl_save, library
from runner import DOUBT, MISSING, RACE, M, S, case, main, npu, on, settled

# Each launch function, with each number of hidden pointers, directly and through the queue.
MATRIX = list(itertools.product(range(3), range(4), [False, True]))

mystery = Kernel("mystery")
old_blocks = [settled() for _ in range(4 * len(MATRIX))]


@case(MISSING)
def matrix_uses_old_blocks_without_record_stream(fixed):
    for how in MATRIX:
        x, y = old_blocks.pop(), old_blocks.pop()
        with on(S):
            mystery(x[4:], y, *how)
        y.record_stream(S)
        if fixed:
            x.record_stream(S)
        del x, y


@case(DOUBT)
def matrix_undescribed(fixed):
    x, y = settled(), settled()
    for how in MATRIX:
        mystery(x, y, *how)
        if fixed:
            S.wait_stream(M)
        with on(S):
            y + 1
        npu.synchronize()


@case(RACE)
def matrix_described(fixed):
    x, y, scale = settled(), settled(), Kernel("triton_scale")
    for how in MATRIX:
        scale(x, y, *how)
        with on(S):
            (x if fixed else y) + 1
        npu.synchronize()


@case(RACE)
def queued_kernel_keeps_its_place_in_program_order(fixed):
    x, y, scale = settled(), settled(), Kernel("triton_scale")
    with on(S):
        noise = x * 2
    M.wait_stream(S)
    scale(noise, y)
    if fixed:
        S.wait_stream(M)
    with on(S):
        noise.fill_(0)
    npu.synchronize()


@case(RACE)
def atb_operator(fixed):
    x, weight, y = settled(4, 16).half(), settled(16, 16).half(), settled(4, 16).half()
    npu.synchronize()
    torch_npu._npu_matmul_add_fp32(x, weight, y)
    with on(S):
        (x if fixed else y) + 1
    npu.synchronize()


@case(DOUBT)
def atb_writes_an_unknown_part_of_the_cache(fixed):
    key, cache = settled(2, 1, 16).half(), settled(2, 16, 1, 16).half()
    slots = torch.zeros(2, dtype=torch.int32, device="npu")
    npu.synchronize()
    torch_npu._npu_reshape_and_cache(key, key, cache, cache, slots)
    if fixed:
        S.wait_stream(M)
    with on(S):
        cache[0] + 1
    npu.synchronize()


@case(RACE)
def dump_in_a_stream(fixed):
    x = settled()
    with on(S):
        x.mul_(2)
    if fixed:
        M.wait_stream(S)
    acl_save(x)
    npu.synchronize()


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def python_callback(source):
    library.save_tensor(ctypes.c_void_p(source))


@case(RACE)
def dump_by_a_callback_with_no_file(fixed):
    x = settled()
    with on(S):
        x.mul_(2)
    if fixed:
        M.wait_stream(S)
    handles = ctypes.c_void_p(M.npu_stream), python_callback, ctypes.c_void_p(x.data_ptr())
    assert library.aclrtLaunchHostFunc(*handles) == 0
    npu.synchronize()


@case(RACE)
def dump_in_a_graph(fixed):
    x, bias, graph = settled(), settled(), npu.NPUGraph()
    with npu.graph(graph, capture_error_mode="relaxed"):
        hidden = x
        for _ in range(3):
            hidden = hidden * 2
            acl_save(hidden)
        acl_save(bias)
    if runner.late:
        library.await_save_probe()
    for step in range(3):
        x.fill_(step)
        graph.replay()
    if fixed:
        S.wait_stream(M)
    with on(S):
        bias.mul_(2)
    npu.synchronize()


if __name__ == "__main__":
    main()
