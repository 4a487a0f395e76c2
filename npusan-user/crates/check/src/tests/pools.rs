//! Private pools, and what they tell of graphs whose capture was not seen.

use super::program::*;

const POOL: PoolId = PoolId(7);
const PRIVATE: Origin = Origin::KnownPool { owner: C, private: Some(POOL) };
const COMMON: Origin = Origin::KnownPool { owner: M, private: None };
const OLD: GraphId = GraphId(99);

#[test]
fn an_input_that_lies_in_the_graphs_own_pool_may_be_freed() {
    for (origin, clean) in [(PRIVATE, true), (COMMON, false)] {
        let mut p = Program::default();
        let input = p.allocate(origin);
        let graph = p.capture(|p| {
            let output = p.allocate(PRIVATE);
            p.op(C, &[input.read(), output.write()]);
        });
        p.free(input);
        p.replay(M, graph);
        p.expect_unless(clean, UseAfterFree);
    }
}

#[test]
fn a_private_pool_that_no_graph_uses_is_like_the_common_one() {
    let mut p = Program::default();
    let x = p.allocate(Origin::KnownPool { owner: M, private: Some(POOL) });
    p.read(S, x);
    p.free(x);
    p.expect(MissingRecordStream);
}

#[test]
fn two_graphs_of_one_pool_must_take_turns() {
    for in_turn in [false, true] {
        let mut p = Program::default();
        let temporary = p.old(PRIVATE);
        let [first, second] = [(); 2].map(|()| {
            p.capture(|p| {
                p.reuse(temporary);
                p.write(C, temporary);
                p.free(temporary);
            })
        });
        p.replay(M, first);
        if in_turn {
            p.wait_stream(S, M);
        }
        p.replay(S, second);
        p.expect_unless(in_turn, UseAfterFree);
    }
}

/// After an attach: a graph's output, and a freed block of its pool.
fn attached(sole_user: bool) -> (Program, Tensor, Tensor) {
    let mut p = Program::default();
    p.cut(Cut::Attach);
    let output = p.old(PRIVATE);
    let segment = Span { len: 4096, ..output.block.span };
    let weak = Tensor::of(Span { start: segment.start + 1024, len: 512 }, PRIVATE);
    let contents =
        PoolContents { pool: POOL, segments: vec![segment], live: vec![(output.block.span, C)] };
    p.push(Kind::PoolContents(Box::new(contents)));
    p.push(Kind::GraphPool { graph: OLD, pool: POOL, sole_user });
    (p, output, weak)
}

#[test]
fn an_old_graph_writes_the_live_blocks_of_its_own_pool() {
    for (awaited, read_first) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut p, output, _) = attached(true);
        let replay = |p: &mut Program| p.replay(M, OLD);
        let line = if read_first { p.read(S, output) } else { replay(&mut p) };
        if awaited {
            if read_first {
                p.wait_stream(M, S)
            } else {
                p.wait_stream(S, M)
            };
        }
        let later = if read_first { replay(&mut p) } else { p.read(S, output) };
        p.sync_all();
        p.expect_unless(awaited, DataRace);
        p.findings().iter().for_each(|found| assert_eq!(lines(found), [line, later]));
    }
}

#[test]
fn an_old_graph_may_itself_record_the_event_that_its_reader_waits_for() {
    let (mut p, output, _) = attached(true);
    for _ in 0..2 {
        p.replay(M, OLD);
        p.wait(S, EventId(5));
        p.push(Kind::Reset { event: EventId(5), stream: S });
        p.read(S, output);
        p.sync_all();
    }
    p.expect_warning(DataRace, Uncertainty::UnseenOrdering);
}

#[test]
fn a_weakly_held_output_counts_too_and_a_shared_pool_gives_a_warning() {
    for (sole_user, is_weak) in [(true, true), (false, true), (false, false)] {
        let (mut p, output, weak) = attached(sole_user);
        p.replay(M, OLD);
        p.read(S, if is_weak { weak } else { output });
        assert_eq!(p.verdicts(), [(DataRace, (!sole_user).then_some(Uncertainty::GraphPool))]);
    }
}

#[test]
fn an_old_graphs_output_needs_no_record_stream() {
    let (mut p, output, _) = attached(true);
    p.replay(M, OLD);
    p.read(M, output);
    p.free(output);
    p.expect_clean();
}

#[test]
fn a_write_to_an_old_tensor_may_be_to_an_old_graphs_input() {
    let beside = |work: &dyn Fn(&mut Program)| {
        [false, true].map(|replay_first| {
            let (mut p, ..) = attached(true);
            replay_first.then(|| p.replay(M, OLD));
            work(&mut p);
            (!replay_first).then(|| p.replay(M, OLD));
            p.verdicts()
        })
    };
    let warned = beside(&|p| {
        let input = p.old(COMMON);
        p.write(S, input);
    });
    assert_eq!(warned, [[(DataRace, Some(Uncertainty::StaticInput))]; 2]);
    let quiet = beside(&|p| {
        let (weight, new, host) = (p.old(COMMON), p.allocate(COMMON), p.old(Origin::Pinned));
        p.op(S, &[weight.read(), new.write()]);
        p.push(Kind::HostDestination(host.block.span));
        p.copy(S, new, host);
    });
    assert_eq!(quiet, [[]; 2]);
}
