"""Bugs with torch.npu.NPUGraph, each with its fix."""

import tempfile
import threading

import torch
import torch.distributed as dist
import torch_npu
from runner import (
    FREED,
    MISSING,
    RACE,
    REFILL,
    S2,
    M,
    S,
    captured,
    case,
    main,
    npu,
    on,
    settled,
    sim,
)
from tensors import weak

# A replay against other work


@case(RACE)
def input_is_written_on_another_stream(fixed):
    x = settled()
    graph, _ = captured(lambda: x * 2)
    with on(S):
        x.fill_(3)
    if fixed:
        M.wait_stream(S)
    graph.replay()
    npu.synchronize()


@case(RACE)
def output_is_overwritten_by_the_next_replay(fixed):
    x, host = settled(), torch.empty(16, pin_memory=True)
    graph, y = captured(lambda: x * 2)
    for _ in range(2):
        if fixed:
            M.wait_stream(S)
        graph.replay()
        S.wait_stream(M)
        with on(S):
            host.copy_(y, non_blocking=True)
    npu.synchronize()


@case(RACE)
def replay_runs_on_the_current_stream(fixed):
    x = settled()
    graph, _ = captured(lambda: x.add_(1), stream=S)
    with on(S if fixed else S2):
        graph.replay()
    with on(S):
        x.mul_(2)
    npu.synchronize()


@case(RACE)
def captured_work_does_not_run(fixed):
    x = settled()
    graph = npu.NPUGraph()
    with npu.graph(graph):
        x.add_(1)
    if not fixed:
        graph.replay()
    with on(S):
        x.mul_(2)
    npu.synchronize()


@case(RACE)
def two_graphs_on_two_streams(fixed):
    x = settled(32)
    first, _ = captured(lambda: x[:16].add_(1))
    second, _ = captured(lambda: x[15 + fixed :].mul_(2))
    first.replay()
    with on(S):
        second.replay()
    npu.synchronize()


@case(RACE)
def one_graph_on_two_streams(fixed):
    x = settled()
    graph, _ = captured(lambda: x.add_(1))
    graph.replay()
    if fixed:
        S.wait_stream(M)
    with on(S):
        graph.replay()
    npu.synchronize()


@case(RACE)
def replay_from_another_thread(fixed):
    x = settled()
    graph, _ = captured(lambda: x.add_(1))

    def replay_from_another_thread():
        with on(S):
            graph.replay()
        if fixed:
            S.synchronize()

    thread = threading.Thread(target=replay_from_another_thread)
    thread.start()
    thread.join()
    x.mul_(2)
    npu.synchronize()


@case(REFILL)
def staging_buffer_is_refilled_between_replays(fixed):
    x, host = settled(), torch.zeros(16).pin_memory()
    graph, _ = captured(lambda: x * 2)
    for step in range(3):
        host.fill_(step)
        x.copy_(host, non_blocking=True)
        graph.replay()
        if fixed:
            M.synchronize()
    npu.synchronize()


@case(RACE)
def download_inside_a_graph(fixed):
    x, y, host = settled(), settled(), torch.empty(16, pin_memory=True)
    graph, _ = captured(lambda: host.copy_(x, non_blocking=True))
    graph.replay()
    if fixed:
        S.wait_stream(M)
    with on(S):
        y.copy_(host, non_blocking=True)
    npu.synchronize()


# Forks and joins


@case(RACE)
def branches_share_a_tensor(fixed):
    x, y = settled(), settled()
    graph = npu.NPUGraph()
    with npu.graph(graph):
        origin = npu.current_stream()
        S.wait_stream(origin)
        x.add_(1)
        with on(S):
            (y if fixed else x).mul_(2)
        origin.wait_stream(S)
    graph.replay()
    npu.synchronize()


@case(RACE)
def branch_is_joined_too_late(fixed):
    x = settled()
    graph = npu.NPUGraph()
    with npu.graph(graph):
        origin = npu.current_stream()
        S.wait_stream(origin)
        with on(S):
            doubled = x * 2
        if fixed:
            origin.wait_stream(S)
        doubled + 1
        origin.wait_stream(S)
    graph.replay()
    npu.synchronize()


@case(RACE)
def branch_races_with_eager_work(fixed):
    x = settled()
    graph = npu.NPUGraph()
    with npu.graph(graph):
        origin = npu.current_stream()
        S.wait_stream(origin)
        with on(S):
            x.add_(1)
        origin.wait_stream(S)
    graph.replay()
    with on(M if fixed else S):
        x.mul_(2)
    npu.synchronize()


@case(RACE)
def temporaries_cross_branches(fixed):
    x = settled()
    graph = npu.NPUGraph()
    with npu.graph(graph):
        origin = npu.current_stream()
        for _ in range(2):
            if not fixed:
                S.wait_stream(origin)
            shared = x * 2
            if fixed:
                S.wait_stream(origin)
            with on(S):
                expert = shared + 1
            origin.wait_stream(S)
            x.add_(expert)
            del shared, expert
    graph.replay()
    npu.synchronize()


# Memory


@case(FREED)
def graph_outlives_its_input(fixed):
    x, y = settled(), settled()
    graph, _ = captured(lambda: y.add_(x))
    if not fixed:
        x = None
    graph.replay()
    npu.synchronize()


@case(FREED)
def input_is_rebound_instead_of_copied_to(fixed):
    x = settled()
    graph, _ = captured(lambda: x * 2)
    if fixed:
        x.copy_(settled())
    else:
        x = settled()
    graph.replay()
    npu.synchronize()


@case(FREED)
def input_goes_back_to_the_runtime(fixed):
    x = settled(1 << 19)
    graph, _ = captured(lambda: x[:16] * 2)
    graph.replay()
    npu.synchronize()
    if not fixed:
        x = None
    npu.empty_cache()
    graph.replay()
    npu.synchronize()


@case(FREED)
def input_is_freed_during_the_capture(fixed):
    inputs = [settled()]
    graph, _ = captured(lambda: (inputs[0] if fixed else inputs.pop()) * 2)
    graph.replay()
    npu.synchronize()


@case(MISSING)
def input_is_freed_under_a_replay_elsewhere(fixed):
    x = settled()
    graph, _ = captured(lambda: x * 2)
    with on(S):
        graph.replay()
    if fixed:
        x.record_stream(S)
    x = None
    npu.synchronize()


@case(RACE)
def graphs_share_a_pool(fixed):
    x, pool = settled(), npu.graph_pool_handle()
    first, y = captured(lambda: (x + 1) * 2 + 3, pool=pool)
    second, z = captured(lambda: (y - 1) * 4 - 2, pool=pool)
    for _ in range(2):
        first.replay()
        with on(M if fixed else S):
            second.replay()
        npu.synchronize()
    assert not fixed or z[0].item() == 22


@case(RACE)
def output_is_held_weakly(fixed):
    x, pool = settled(), npu.graph_pool_handle()
    graphs = [captured(lambda: weak((x + 1) * 2), pool=pool) for _ in range(2)]
    for graph, output in graphs:
        graph.replay()
        S.wait_stream(M)
        with on(S):
            output + 1
        if fixed:
            M.wait_stream(S)
    npu.synchronize()


@case(RACE)
def destroyed_graphs_give_their_pool_back(fixed):
    x = settled()
    for _ in range(3):
        graph, y = captured(lambda: x * 2 + 1)
        graph.replay()
        if fixed:
            S.wait_stream(M)
        with on(S):
            y.sum()
        npu.synchronize()
        del graph, y
        npu.empty_cache()


# Task groups and external events, as vLLM-Ascend updates its attention


def updatable(work):
    graph, gate = npu.NPUGraph(), npu.ExternalEvent()
    with npu.graph(graph):
        stream = npu.current_stream()
        gate.wait(stream)
        gate.reset(stream)
        npu.graph_task_group_begin(stream)
        work()
        group = npu.graph_task_group_end(stream)

    def update(work):
        npu.graph_task_update_begin(S, group)
        work()
        npu.graph_task_update_end(S)

    return graph, gate, update


@case(RACE)
def external_wait_comes_before_its_record(fixed):
    x, lengths = settled(), settled()
    graph, gate, _ = updatable(lambda: x.add_(lengths))
    for step in range(3):
        graph.replay()
        with on(S):
            if fixed:
                lengths.fill_(step)
            gate.record(S)
            if not fixed:
                lengths.fill_(step)
        npu.synchronize()


@case(RACE)
def update_changes_what_a_replay_touches(fixed):
    old, new = settled(), settled()
    graph, gate, update = updatable(lambda: old.add_(1))
    for _ in range(3):
        graph.replay()
        with on(S):
            update(lambda: new.add_(1))
            gate.record(S)
        with on(S2):
            (old if fixed else new).mul_(2)
        npu.synchronize()


@case(FREED)
def update_lets_go_of_the_old_tensor(fixed):
    old, new = settled(), settled()
    graph, gate, update = updatable(lambda: old.add_(1))
    with on(S):
        if fixed:
            update(lambda: new.add_(1))
        gate.record(S)
    old = None
    graph.replay()
    npu.synchronize()


@case(RACE)
def graph_records_an_external_event(fixed):
    x, y, halfway = settled(), settled(), npu.ExternalEvent()

    def work():
        x.add_(1)
        halfway.record()
        y.add_(1)

    graph, _ = captured(work)
    graph.replay()
    halfway.wait(S)
    with on(S):
        (x if fixed else y).mul_(2)
    npu.synchronize()


# What else goes into a graph


@case(RACE)
def tensor_is_printed_inside_a_graph(fixed):
    x = settled()
    graph, _ = captured(lambda: torch_npu.print_npugraph_tensor(x, tensor_name="x"))
    # The write comes first, since the start of the printing callback would order later work.
    with on(S):
        x.mul_(2)
    if fixed:
        M.wait_stream(S)
    graph.replay()
    npu.synchronize()


@case(RACE)
def workspaces_inside_a_graph(fixed):
    weight, x = settled(8, 8), settled(4, 8)
    sim.sim_set_workspace(4096)
    graph, _ = captured(lambda: ((x @ weight).relu() @ weight).sum())
    sim.sim_set_workspace(0)
    for _ in range(2):
        graph.replay()
        with on(S):
            (x if fixed else weight.mul_(2)).sum()
    npu.synchronize()


@case(RACE)
def collective_inside_a_graph(fixed):
    if not dist.is_initialized():
        store = dist.FileStore(tempfile.mkdtemp() + "/store", 1)
        dist.init_process_group("hccl", store=store, rank=0, world_size=1)
    x, graph = settled(), npu.NPUGraph()
    dist.all_reduce(x)
    with npu.graph(graph):
        work = dist.all_reduce(x, async_op=True)
        if fixed:
            work.wait()
        x.mul_(2)
        work.wait()
    graph.replay()
    npu.synchronize()


@case(RACE)
def random_numbers_inside_graphs(fixed):
    x = settled()
    first, y = captured(lambda: x + torch.rand_like(x))
    second, _ = captured(lambda: torch.nn.functional.dropout(x, 0.5))
    for _ in range(2):
        first.replay()
        second.replay()
    with on(M if fixed else S):
        y + 1
    npu.synchronize()


@case(RACE)
def graphs_on_two_streams_share_a_generator(fixed):
    x = settled()
    first, _ = captured(lambda: torch.rand_like(x))
    second, _ = captured(lambda: torch.rand_like(x))
    first.replay()
    if fixed:
        S.wait_stream(M)
    with on(S):
        second.replay()
    npu.synchronize()


@case("")
def graphs_that_draw_nothing_run_beside_each_other(_):
    """Up to torch_npu 2.9 both replays fill the state that the third graph draws from."""
    x = settled()
    drawing, _ = captured(lambda: torch.rand_like(x))
    first, _ = captured(lambda: x * 2)
    second, _ = captured(lambda: x * 3)
    for _ in range(2):
        drawing.replay()
        npu.synchronize()
        first.replay()
        with on(S):
            second.replay()
        npu.synchronize()


@case(RACE)
def training_step_is_graphed(fixed):
    model = torch.nn.Linear(8, 8).npu()
    graphed = npu.make_graphed_callables(model, (settled(4, 8).requires_grad_(),))
    for _ in range(2):
        graphed(settled(4, 8).requires_grad_()).sum().backward()
    with on(M if fixed else S), torch.no_grad():
        model.weight.mul_(2)
    npu.synchronize()


@case(RACE)
def other_streams_run_during_a_capture(fixed):
    x, y, graph = settled(), settled(), npu.NPUGraph()
    with on(S):
        graph.capture_begin()
        x.add_(1)
        with on(M):
            y.mul_(2)
        graph.capture_end()
    with on(S2):
        (x if fixed else y).mul_(2)
    npu.synchronize()


@case(RACE)
def graph_is_reset_and_captured_again(fixed):
    x, y = settled(), settled()
    graph, _ = captured(lambda: x.add_(1))
    graph.reset()
    with npu.graph(graph):
        y.add_(1)
    graph.replay()
    with on(S):
        (x if fixed else y).mul_(2)
    npu.synchronize()


if __name__ == "__main__":
    main()
