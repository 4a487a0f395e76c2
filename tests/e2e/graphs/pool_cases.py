"""Graphs that are captured before `attach`, and so are known only by their private pools.

Under `run` the same cases are judged by the graphs' own nodes.
"""

import os
import select
import sys
import threading

import runner
import torch
from runner import DOUBT, RACE, M, S, captured, case, main, npu, on, settled
from tensors import weak

static = settled()


def forward():
    return (static + 1) * 2


alone, output = captured(forward)
weakly, weak_output = captured(lambda: weak(forward()))
sharing, shared_output = captured(forward)
sibling, sibling_output = captured(forward, pool=sharing.pool())
named, named_output = captured(forward, pool=npu.graph_pool_handle())
joined, joined_output = captured(forward)
later_siblings = []

mem_pool = npu.MemPool()
with npu.use_mem_pool(mem_pool):
    in_mem_pool = settled()
beside_mem_pool, _ = captured(lambda: in_mem_pool * 2)

graph_mem_pool = npu.MemPool()
with npu.use_mem_pool(graph_mem_pool):
    pooled_input = settled()
in_graph_mem_pool, _ = captured(lambda: pooled_input * 2, pool=graph_mem_pool.id)

dropped_mem_pool = npu.MemPool()
with npu.use_mem_pool(dropped_mem_pool):
    left_behind = settled()
in_dropped_mem_pool, _ = captured(lambda: left_behind * 2, pool=dropped_mem_pool.id)
del dropped_mem_pool


def other_stream(waits):
    if waits:
        S.wait_stream(M)
    return on(S)


@case(RACE)
def output_is_read_early(fixed):
    alone.replay()
    with other_stream(waits=fixed):
        output + 1


@case(RACE)
def output_is_read_early_on_another_thread(fixed):
    # The tests know a finding's case by the name of a function in its stack.
    def output_is_read_early_on_another_thread():
        with other_stream(waits=fixed):
            output - 1

    alone.replay()
    reader = threading.Thread(target=output_is_read_early_on_another_thread)
    reader.start()
    reader.join()


@case(RACE)
def output_is_still_read_when_the_replay_starts(fixed):
    with on(S):
        output[4:8].sum()
    if fixed:
        M.wait_stream(S)
    alone.replay()


@case(RACE)
def output_is_held_weakly(fixed):
    weakly.replay()
    with other_stream(waits=fixed):
        weak_output + 1


@case(RACE, attached=DOUBT)
def output_lies_in_a_shared_pool(fixed):
    sharing.replay()
    with other_stream(waits=fixed):
        shared_output + 1


@case(RACE)
def output_lies_in_a_pool_that_the_program_named(fixed):
    named.replay()
    with other_stream(waits=fixed):
        named_output + 1


@case(RACE, attached=DOUBT)
def pool_gains_a_graph_after_the_attach(fixed):
    joined.replay()
    npu.synchronize()
    if runner.late:
        later_siblings.append(captured(forward, pool=joined.pool()))
    joined.replay()
    with other_stream(waits=fixed):
        joined_output + 1


@case(RACE, attached=DOUBT)
def static_input_is_written_late(fixed):
    with on(S):
        static.fill_(1)
    if fixed:
        M.wait_stream(S)
    alone.replay()


@case("")
def static_input_is_only_read(_):
    alone.replay()
    with other_stream(waits=False):
        static + 1


@case("")
def output_of_another_graph_is_read(_):
    alone.replay()
    with other_stream(waits=False):
        named_output + 1


@case("")
def tensor_of_a_mem_pool_is_read(_):
    beside_mem_pool.replay()
    with other_stream(waits=False):
        in_mem_pool + 1


@case("", attached=DOUBT)
def input_in_the_graph_s_mem_pool_is_read(fixed):
    in_graph_mem_pool.replay()
    with other_stream(waits=fixed):
        pooled_input + 1


@case("", attached=DOUBT)
def input_that_a_mem_pool_has_left_behind_is_read(fixed):
    in_dropped_mem_pool.replay()
    with other_stream(waits=fixed):
        left_behind + 1


def exit_at_once():
    """The process is gone long before npusan decodes its replay."""
    alone.replay()
    with other_stream(waits=True):
        output + 1
    npu.synchronize()
    print("ready", flush=True)
    sys.stdin.readline()
    alone.replay()
    with other_stream(waits=False):
        output + 1
    npu.synchronize()
    os._exit(0)


def serve():
    """Keeps the common pool changing, and reads the output early once it has got a line."""
    kept = [torch.empty(16, device="npu") for _ in range(5000)]
    print("ready", flush=True)
    while True:
        alone.replay()
        with other_stream(waits=not select.select([sys.stdin], [], [], 0)[0]):
            output + 1
        npu.synchronize()
        kept = [*kept[8:], *(torch.empty(16, device="npu") for _ in range(8))]


if __name__ == "__main__":
    {"exit": exit_at_once, "serve": serve}.get(sys.argv[1], main)()
