"""Graphs that are captured when the program starts, and so are opaque to `attach`."""

from graph_cases import updatable
from runner import RACE, S2, M, S, captured, case, main, npu, on, settled

static, lengths = settled(), settled()
old_graph, old_output = captured(lambda: static * 2)
gated_graph, gate, update = updatable(lambda: static.add_(lengths))


@case(RACE)
def output_is_read_too_early(fixed):
    old_graph.replay()
    if fixed:
        S.wait_stream(M)
    with on(S):
        old_output + 1
    npu.synchronize()


@case(RACE)
def ordering_is_kept_around_it(fixed):
    x = settled()
    x.add_(1)
    old_graph.replay()
    if fixed:
        S.wait_stream(M)
    with on(S):
        x.mul_(2)
    npu.synchronize()


@case(RACE)
def its_external_wait_orders_later_work(fixed):
    x = settled()
    gated_graph.replay()
    with on(S):
        update(lambda: static.add_(lengths))
        gate.record(S)
    with on(M if fixed else S2):
        x.fill_(1)
    with on(M if fixed else S):
        x.mul_(2)
    npu.synchronize()


if __name__ == "__main__":
    main()
