"""Captured graphs among eager work. TASK_QUEUE_ENABLE=2 cannot capture."""

from common import idle, main, npu, on, side, sync, third


def a_replay_is_not_awaited():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        x.mul_(3)  # data_race: aclnnInplaceMuls writes
    graph.replay()
    with on(side):
        x.neg()  # data_race: aclnnNeg reads
    sync()


def an_input_is_loaded_on_another_stream():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        x.neg()  # data_race: aclnnNeg reads
    with on(side):
        x.zero_()  # data_race: aclnnInplaceZero writes
    graph.replay()
    sync()


def an_output_is_overwritten_by_the_next_replay():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        y = x.neg()  # data_race: aclnnNeg writes
    for _ in range(2):
        graph.replay()
        side.wait_stream(main)
        with on(side):
            y.abs()  # data_race: aclnnAbs reads
    sync()


def a_serving_loop():
    x, graph = idle(8, 8), npu.NPUGraph()
    with npu.graph(graph):
        y = (x @ x + 1).relu().sum(0)
    for step in range(3):
        with on(side):
            x.fill_(step)
        main.wait_stream(side)
        graph.replay()
        side.wait_stream(main)
        with on(side):
            y.abs()
    sync()


def any_record_keeps_a_block_from_the_rest_of_its_capture():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        own, y = npu.current_stream(), x.abs()
        side.wait_stream(own), third.wait_stream(own)
        # This drains the task queue. While the wait is still in it, torch_npu 2.7 gives the side
        # stream a block from outside the graph's pool.
        assert side.npu_stream
        with on(side):
            y.neg()
        y.record_stream(third)
        del y
        x.abs()
        own.wait_stream(side), own.wait_stream(third)
    graph.replay()
    sync()


def a_graph_with_no_nodes():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        x.view(4, 8)
    graph.replay()
    sync()


def capturing_runs_nothing():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        x.mul_(3)
    with on(side):
        x.neg()
    sync()


def branches_that_race():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        side.wait_stream(npu.current_stream())
        x.mul_(3)  # data_race: aclnnInplaceMuls writes
        with on(side):
            x.add_(1)  # data_race: aclnnInplaceAdds writes
        npu.current_stream().wait_stream(side)
    graph.replay()
    sync()


def branches_that_share_nothing():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        side.wait_stream(npu.current_stream())
        x[:16].mul_(3)
        with on(side):
            x[16:].add_(1)
        npu.current_stream().wait_stream(side)
        x.neg()
    graph.replay()
    sync()


def two_graphs_on_two_streams():
    x, first, second = idle(), npu.NPUGraph(), npu.NPUGraph()
    with npu.graph(first):
        x.mul_(3)  # data_race: aclnnInplaceMuls writes
    with npu.graph(second):
        x.neg()  # data_race: aclnnNeg reads
    first.replay()
    with on(side):
        second.replay()
    sync()


def two_graphs_share_a_pool():
    x, first, second = idle(), npu.NPUGraph(), npu.NPUGraph()
    with npu.graph(first):
        y = (x + 1) * 2
    with npu.graph(second, pool=first.pool()):
        z = (y + 1) * 2
    for _ in range(2):
        first.replay()
        second.replay()
    z.cpu()


def two_graphs_of_one_pool_run_at_once():
    x, y, first, second = idle(), idle(), npu.NPUGraph(), npu.NPUGraph()
    with npu.graph(first):
        x.neg()  # use_after_free: aclnnNeg writes
    with npu.graph(second, pool=first.pool()):
        y.abs()  # use_after_free: aclnnAbs writes
    first.replay()
    with on(side):
        second.replay()
    sync()


def two_graphs_of_one_pool_take_turns():
    x, y, first, second = idle(), idle(), npu.NPUGraph(), npu.NPUGraph()
    with npu.graph(first):
        x.neg()
    with npu.graph(second, pool=first.pool()):
        y.abs()
    first.replay()
    side.wait_stream(main)
    with on(side):
        second.replay()
    sync()


def a_captured_input_is_freed():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        x.neg()  # use_after_free: aclnnNeg reads
    del x
    graph.replay()
    sync()


def random_numbers_are_replayed_at_once():
    x, graph = idle(), npu.NPUGraph()
    with npu.graph(graph):
        x.uniform_()
    graph.replay()
    sync()


def captures_follow_each_other_on_two_streams():
    graphs = [(stream, idle(), npu.NPUGraph()) for stream in (side, third)]
    for stream, x, graph in graphs:
        with on(stream):
            graph.capture_begin()
            x.neg_()
            graph.capture_end()
    sync()


def an_input_goes_with_another_graph_s_pool():
    x, first, second = idle(), npu.NPUGraph(), npu.NPUGraph()
    with npu.graph(first):
        y = x.abs()
    with npu.graph(second):
        y.neg()  # use_after_free: aclnnNeg reads
    sync()
    second.replay()
    sync()
    del first, y
    npu.empty_cache()
    second.replay()
    sync()
