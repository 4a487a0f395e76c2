//! Captures, replays, updates and callbacks.

use super::program::*;

const OPAQUE: GraphId = GraphId(u64::MAX);
const VALUE: u64 = 0x100;

#[test]
fn captured_work_runs_only_at_a_replay() {
    let (mut p, x) = start();
    let mut node = StackId::NONE;
    let graph = p.capture(|p| {
        p.op(C, &[]);
        node = p.write(C, x);
    });
    p.write(S, x);
    p.expect_clean();
    let replay = p.replay(M, graph);
    let reported = p.expect(DataRace).accesses.remove(1);
    let named = reported.node.unwrap();
    assert_eq!((reported.at.stack, reported.stream), (node, Some(M)));
    assert_eq!((named.graph, named.graph_number, named.index), (graph, 1, 1));
    assert_eq!(named.replay.map(|at| at.stack), Some(replay));
}

#[test]
fn work_after_a_replay_must_wait_for_it() {
    for (awaited, destroyed) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut p, x) = start();
        let graph = p.capture(|p| _ = p.write(C, x));
        p.replay(M, graph);
        if destroyed {
            p.push(Kind::GraphDestroyed { graph });
        }
        if awaited {
            p.wait_stream(S, M);
        }
        p.write(S, x);
        p.expect_unless(awaited, DataRace);
    }
}

#[test]
fn a_replay_finds_one_old_use_among_many() {
    let (mut p, x) = start();
    let graph = p.capture(|p| _ = p.write(C, x));
    p.read(S, x);
    for _ in 0..300 {
        let other = p.empty(S);
        p.write(S, other);
    }
    p.replay(M, graph);
    p.expect(DataRace);
}

#[test]
fn two_graphs_race_with_each_other() {
    for awaited in [false, true] {
        let (mut p, x) = start();
        let writer = p.capture(|p| _ = p.write(C, x));
        let reader = p.capture(|p| _ = p.read(C, x));
        for _ in 0..3 {
            p.replay(M, writer);
            if awaited {
                p.wait_stream(S, M);
            }
            p.replay(S, reader);
            p.sync_all();
        }
        p.expect_unless(awaited, DataRace);
    }
}

#[test]
fn branches_are_checked_against_each_other_once() {
    for joined_first in [false, true] {
        let (mut p, x) = start();
        let graph = p.capture(|p| {
            p.wait_stream(S, C);
            p.write(S, x);
            if joined_first {
                p.wait_stream(C, S);
            }
            p.read(C, x);
            p.wait_stream(C, S);
        });
        p.expect_unless(joined_first, DataRace);
        p.replay(M, graph);
        p.replay(M, graph);
        p.sync(M);
        p.write(S, x);
        p.expect_unless(joined_first, DataRace);
        for found in p.findings() {
            assert_eq!((found.count, found.accesses[0].node.unwrap().replay), (1, None));
        }
    }
}

#[test]
fn a_graph_must_not_outlive_memory_from_outside() {
    for origin in [Origin::Pool { owner: M }, Origin::Device] {
        for during_capture in [false, true] {
            let mut p = Program::default();
            let x = p.allocate(origin);
            let graph = p.capture(|p| {
                p.read(C, x);
                p.write(C, x);
                if during_capture {
                    p.free(x);
                }
            });
            if !during_capture {
                p.free(x);
            }
            p.expect_clean();
            p.reuse(x);
            p.write(S, x);
            p.replay(M, graph);
            assert!(p.expect(UseAfterFree).allocations[0].freed.is_some());
        }
    }
}

#[test]
fn a_pools_memory_may_be_unmapped_and_mapped_between_replays() {
    let (mut p, x) = start();
    let pages = Tensor::of(x.block.span, Origin::Device);
    p.reuse(pages);
    let graph = p.capture(|p| _ = p.read(C, x));
    p.free(pages);
    p.reuse(pages);
    p.replay(M, graph);
    p.expect_clean();
}

#[test]
fn a_running_graph_is_a_use_like_any_other_at_a_free() {
    for (origin, stream, verdict) in [
        (Origin::Pool { owner: M }, M, None),
        (Origin::Pool { owner: M }, S, Some(MissingRecordStream)),
        (Origin::Device, M, Some(UseAfterFree)),
    ] {
        let mut p = Program::default();
        let x = p.allocate(origin);
        let graph = p.capture(|p| _ = p.read(C, x));
        p.replay(stream, graph);
        p.free(x);
        p.reuse(x);
        p.write(M, x);
        assert_eq!(p.verdicts(), Vec::from_iter(verdict.map(|kind| (kind, None))));
    }
}

#[test]
fn a_private_pool_is_reused_by_design() {
    let (mut p, input) = start();
    let output = p.old(Origin::Pool { owner: C });
    let model = |p: &mut Program| {
        p.reuse(output);
        p.wait_stream(S, C);
        p.write(S, output);
        p.free(output);
        p.wait_stream(C, S);
        p.reuse(output);
        p.op(C, &[input.read(), output.write()]);
    };
    let first = p.capture(model);
    p.replay(M, first);
    p.read(M, output);
    p.free(output);
    p.sync_all();
    let second = p.capture(model);
    p.free(output);
    p.replay(M, first);
    p.wait_stream(S2, M);
    p.replay(S2, second);
    p.wait_stream(M, S2);
    p.read(M, output);
    p.expect_clean();
    // A weakly held output needs its replay awaited all the same.
    p.sync_all();
    p.replay(M, first);
    p.read(S2, output);
    p.expect(DataRace);
}

/// A graph whose group is gated by an external event, as a serving engine's attention is.
struct Gated {
    graph: GraphId,
    group: GroupId,
    flag: Option<EventId>,
}

impl Gated {
    fn capture(p: &mut Program, by_value: bool, before: Tensor, grouped: Tensor) -> Self {
        let flag = (!by_value).then(|| p.event(EventKind::Flag));
        let mut group = GroupId(0);
        let graph = p.capture(|p| {
            p.read(C, before);
            if let Some(event) = flag {
                p.wait(C, event);
                p.push(Kind::Reset { event, stream: C });
            } else {
                p.value_wait(C, VALUE, Condition::Equal, 1);
                p.value_write(C, VALUE, 0);
            }
            group = p.group(|p| _ = p.read(C, grouped));
        });
        Self { graph, group, flag }
    }

    fn open(&self, p: &mut Program) {
        match self.flag {
            Some(event) => _ = p.record(S, event),
            None => p.value_write(S, VALUE, 1),
        }
    }
}

#[test]
fn an_update_overtakes_the_replay_that_waits_for_it() {
    for by_value in [false, true] {
        let (mut p, before) = start();
        let (dummy, real) = (p.settled(), p.settled());
        let gated = Gated::capture(&mut p, by_value, before, dummy);
        p.free(dummy);
        for _ in 0..3 {
            p.wait_stream(S, M);
            p.replay(M, gated.graph);
            p.write(S, real);
            p.update(S, gated.group, |p| _ = p.read(S, real));
            gated.open(&mut p);
        }
        p.expect_clean();
        assert_eq!(p.observed().coverage().launches, 3 + 3 * 3);

        let mut after_the_gate = p.clone();
        after_the_gate.write(S, real);
        after_the_gate.expect(DataRace);

        p.sync_all();
        p.replay(M, gated.graph);
        p.write(S, before);
        gated.open(&mut p);
        p.expect(DataRace);
    }
}

#[test]
fn a_block_freed_while_its_replay_is_held_was_freed_after_it() {
    let (mut p, before) = start();
    let x = p.settled();
    let gated = Gated::capture(&mut p, true, before, x);
    p.replay(M, gated.graph);
    p.free(x);
    gated.open(&mut p);
    p.expect_clean();
}

#[test]
fn an_external_wait_holds_only_its_own_branch() {
    for on_gated_branch in [false, true] {
        let (mut p, x) = start();
        let flag = p.event(EventKind::Flag);
        let graph = p.capture(|p| {
            p.wait_stream(S2, C);
            p.wait(C, flag);
            p.read(if on_gated_branch { C } else { S2 }, x);
            p.wait_stream(C, S2);
        });
        p.replay(M, graph);
        p.write(S, x);
        p.record(S, flag);
        p.expect_unless(on_gated_branch, DataRace);
    }
}

#[test]
fn an_external_record_covers_the_nodes_before_it() {
    let (mut p, early) = start();
    let (late, flag) = (p.settled(), p.event(EventKind::Flag));
    let graph = p.capture(|p| {
        p.write(C, early);
        p.record(C, flag);
        p.write(C, late);
    });
    p.replay(M, graph);
    p.wait(S, flag);
    p.read(S, early);
    p.expect_clean();
    p.read(S, late);
    p.expect(DataRace);
}

#[test]
fn an_update_can_make_branches_race() {
    let (mut p, x) = start();
    let (y, mut group) = (p.settled(), GroupId(0));
    let graph = p.capture(|p| {
        p.wait_stream(S2, C);
        p.write(S2, x);
        group = p.group(|p| _ = p.read(C, y));
        p.wait_stream(C, S2);
    });
    p.replay(M, graph);
    p.expect_clean();
    p.sync(M);
    p.update(S, group, |p| _ = p.read(S, x));
    p.wait_stream(M, S);
    p.replay(M, graph);
    p.expect(DataRace);
}

#[test]
fn a_callback_copies_at_its_place_in_each_replay() {
    let (mut p, x) = start();
    let (heap, mut node) = (p.old(Origin::Pinned), 0);
    let graph = p.capture(|p| node = p.launch(C, LaunchKind::Callback, &[]));
    let replay = |p: &mut Program| {
        let callbacks = vec![(node, [x.read(), heap.write()].into_iter().collect())];
        p.push(Kind::Replay(Replay { id: 0, graph, stream: M, callbacks }));
    };
    p.write(M, x);
    replay(&mut p);
    p.launch(S, LaunchKind::Callback, &[heap.write()]);
    p.write(M, x);
    p.expect_clean();
    p.wait_stream(S, M);
    replay(&mut p);
    p.write(S, x);
    assert!(p.expect(DataRace).accesses[0].node.is_some());
}

#[test]
fn an_opaque_graph_keeps_the_ordering_around_it() {
    for awaited in [false, true] {
        for replay_first in [false, true] {
            let (mut p, x) = start();
            p.cut(Cut::Attach);
            if replay_first {
                p.replay(M, OPAQUE);
            }
            p.write(M, x);
            p.replay(M, OPAQUE);
            if awaited {
                p.wait_stream(S, M);
            }
            p.read(S, x);
            p.sync_all();
            p.expect_unless(awaited, DataRace);
        }
    }
}

#[test]
fn an_opaque_graph_may_wait_for_a_signal_given_before_or_after() {
    for signal_first in [false, true] {
        let (mut p, x) = start();
        let produce = |p: &mut Program| {
            p.write(S, x);
            p.value_write(S, VALUE, 1);
        };
        if signal_first {
            produce(&mut p);
        }
        p.replay(M, OPAQUE);
        p.read(M, x);
        if !signal_first {
            produce(&mut p);
        }
        p.sync_all();
        p.expect_warning(DataRace, Uncertainty::UnseenOrdering);
    }
}
