//! Work and ordering that are seen only in part.

use super::program::*;
use crate::Blindspot;

fn unknown(p: &mut Program, stream: StreamId, gap: Gap) {
    let (kind, accesses) = (LaunchKind::Operator, Accesses::new());
    p.push(Kind::Launch(Launch {
        id: 0,
        name: OP,
        kind,
        stream,
        accesses,
        gap: Some(gap),
        blocks: 0,
    }));
}

fn is_doubted(p: &Program) -> bool {
    match p.ended(true).coverage().blindspots()[..] {
        [] => false,
        [(Blindspot::UncheckedLaunch, _)] => true,
        ref other => panic!("{other:?}"),
    }
}

#[test]
fn an_unchecked_launch_is_a_doubt_only_beside_other_work() {
    for (waits_before, waits_after) in [(true, true), (false, true), (true, false)] {
        let (mut p, x) = start();
        p.read(M, x);
        waits_before.then(|| p.wait_stream(S, M));
        unknown(&mut p, S, Gap::UnknownOperator);
        waits_after.then(|| p.wait_stream(M, S));
        let after = p.read(M, x);
        assert_eq!(is_doubted(&p), !(waits_before && waits_after));
        let beside = p.observed().coverage().beside_unseen.clone();
        assert_eq!(beside.keys().any(|line| line.stack == after), !waits_after);
    }
}

#[test]
fn known_memory_is_no_doubt_and_an_unknown_call_always_is() {
    for (gap, stream, doubted) in
        [(Gap::Indexed, S, false), (Gap::UntypedArguments, S, false), (Gap::UnknownCall, M, true)]
    {
        let (mut p, x) = start();
        p.read(M, x);
        unknown(&mut p, stream, gap);
        assert_eq!(is_doubted(&p), doubted);
    }
}

#[test]
fn an_unchecked_node_is_weighed_against_other_branches_and_other_streams() {
    for (forked, beside) in [(false, false), (true, false), (false, true)] {
        let (mut p, x) = start();
        let graph = p.capture(|p| {
            p.wait_stream(S2, C);
            unknown(p, C, Gap::UnseenTensors);
            p.read(if forked { S2 } else { C }, x);
            p.wait_stream(C, S2);
        });
        p.replay(M, graph);
        p.read(if beside { S } else { M }, x);
        assert_eq!(is_doubted(&p), forked || beside);
    }
}

#[test]
fn an_indexed_access_meets_one_to_its_whole_tensor() {
    for (mode, other, whole) in [
        (Mode::Write, Mode::Read, true),
        (Mode::Read, Mode::Write, true),
        (Mode::Write, Mode::Read, false),
    ] {
        let (mut p, x) = start();
        p.op(M, &[x.access(mode, Extent::Indexed)]);
        p.op(S, &[x.slice(0, if whole { 16 } else { 15 }).access(other, Extent::Exact)]);
        assert_eq!(p.verdicts(), [(DataRace, (!whole).then_some(Uncertainty::Indexed))]);
    }
    // A mask may select nothing at all.
    let (mut p, x) = start();
    p.op(M, &[x.access(Mode::Unknown, Extent::Indexed)]);
    p.read(S, x);
    p.expect_warning(DataRace, Uncertainty::Indexed);
}

#[test]
fn held_work_is_judged_by_what_the_host_knew_when_it_was_issued() {
    for ordered in [false, true] {
        let (mut p, x) = start();
        let notify = p.event(EventKind::Notify);
        p.wait(S2, notify);
        p.wait_stream(M, S2);
        p.write(M, x);
        ordered.then(|| p.wait_stream(S, M));
        p.write(S, x);
        p.sync(S);
        p.write(S, x.slice(32, 48));
        p.sync_all();
        assert_eq!(
            p.verdicts(),
            Vec::from_iter((!ordered).then_some((DataRace, Some(Uncertainty::UnseenOrdering))))
        );
    }
}

#[test]
fn held_work_follows_what_the_host_knew_at_its_record() {
    let (mut p, x) = start();
    let flag = p.event(EventKind::Flag);
    p.wait(M, flag);
    p.write(M, x);
    p.write(S, x);
    p.sync(S);
    p.record(S2, flag);
    p.expect_clean();
}

#[test]
fn another_rank_may_order_two_collectives() {
    for second_waits in [false, true] {
        let (mut p, x) = start();
        p.write(M, x);
        p.wait_stream(S, M);
        p.launch(S, LaunchKind::Collective, &[]);
        p.launch(S2, LaunchKind::Collective, &Vec::from_iter((!second_waits).then(|| x.read())));
        second_waits.then(|| p.read(S2, x));
        assert_eq!(p.verdicts(), [(DataRace, second_waits.then_some(Uncertainty::UnseenOrdering))]);
    }
}

#[test]
fn a_finding_without_stacks_proves_no_other_conflict() {
    let (mut p, x) = start();
    p.stack = Some(StackId::NONE);
    for has_collectives in [false, true] {
        p.write(M, x);
        for stream in [M, S].into_iter().filter(|_| has_collectives) {
            p.launch(stream, LaunchKind::Collective, &[]);
        }
        p.write(S, x);
        p.sync_all();
    }
    assert_eq!(p.verdicts(), [(DataRace, None), (DataRace, Some(Uncertainty::UnseenOrdering))]);
}

#[test]
fn the_host_may_poll_a_downloaded_word_and_then_free_it() {
    for len in [8, 64] {
        let (mut p, x) = start();
        let flag = p.allocate(Origin::Pinned);
        p.push(Kind::HostDestination(Span { start: flag.address(), len }));
        p.copy(S, x.slice(0, len / 4), flag.slice(0, len / 4));
        p.free(flag);
        assert_eq!(p.verdicts(), [(UseAfterFree, (len == 8).then_some(Uncertainty::MayBePolled))]);
    }
}

/// A graph writes `x`, calls back, and writes `x` again. The callback reads `x` on another stream.
fn calling_back(known: bool, waits: bool) -> Program {
    let (mut p, x) = start();
    let mut launch = 0;
    let graph = p.capture(|p| {
        p.write(C, x);
        launch = p.launch(C, LaunchKind::Callback, &[]);
        p.write(C, x);
    });
    p.push(Kind::Replay(Replay { id: 77, graph, stream: M, callbacks: Vec::new() }));
    p.thread = 9;
    p.push(Kind::CallbackBegin(known.then_some(CallbackRun { launch, replay: 77 })));
    p.read(S, x);
    if waits {
        p.sync(S);
    }
    p.push(Kind::CallbackEnd);
    p.thread = 0;
    p.sync_all();
    p
}

#[test]
fn a_callback_in_a_graph_runs_between_the_nodes_around_it() {
    calling_back(true, true).expect_clean();
    assert_eq!(calling_back(true, false).expect(DataRace).accesses[0].node.unwrap().index, 2);
    calling_back(false, true).expect_warning(DataRace, Uncertainty::UnseenOrdering);
}

#[test]
fn a_sync_of_a_graph_waits_for_its_replays() {
    let (mut p, x) = start();
    let graph = p.capture(|p| _ = p.write(C, x));
    p.replay(M, graph);
    p.sync_scope(Scope::Graph(graph), true);
    p.write(S, x);
    p.expect_clean();
}

#[test]
fn an_unknown_call_may_be_the_wait_or_the_sync_that_orders_a_conflict() {
    for stream in [S, M] {
        let (mut p, x) = start();
        p.write(M, x);
        unknown(&mut p, stream, Gap::UnknownCall);
        p.read(S, x);
        p.expect_warning(DataRace, Uncertainty::UnseenOrdering);
    }
    let (mut p, x) = start();
    let graph = p.capture(|p| unknown(p, C, Gap::UnknownCall));
    p.write(M, x);
    p.replay(S, graph);
    p.read(S, x);
    p.expect_warning(DataRace, Uncertainty::UnseenOrdering);
}

#[test]
fn an_unknown_call_excuses_no_conflict_that_lies_after_it() {
    let (mut p, x) = start();
    unknown(&mut p, S, Gap::UnknownCall);
    p.wait_stream(M, S);
    p.write(M, x);
    p.read(S, x);
    p.expect(DataRace);
}
