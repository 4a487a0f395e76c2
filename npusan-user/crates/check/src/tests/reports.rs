//! What a finding says, and how hits become findings.

use super::program::*;

#[test]
fn a_bug_is_one_finding_at_any_address_in_any_order_and_process() {
    let mut p = Program::default();
    for _ in 0..3 {
        let (x, y) = (p.settled(), p.settled());
        for _ in 0..2 {
            p.op(M, &[x.write(), y.write()]);
            p.op(S, &[x.read(), y.read()]);
        }
    }
    let mut checker = Checker::new(Options::default());
    for activity in &p.activities {
        checker.observe(activity, &Catalog::default());
        checker
            .observe(&Activity { process: ProcessId(2), ..activity.clone() }, &Catalog::default());
    }
    let [found] = checker.findings() else { panic!("{:?}", checker.findings()) };
    assert_eq!((found.count, &found.processes[..]), (18, &[PROCESS, ProcessId(2)][..]));
}

#[test]
fn processes_share_no_memory() {
    let (mut p, x) = start();
    p.write(M, x);
    p.write(S, x);
    p.activities.last_mut().unwrap().process = ProcessId(2);
    p.expect_clean();
}

#[test]
fn an_access_has_its_thread_and_that_threads_range() {
    let (mut p, x) = start();
    for name in [NameId(7), NameId(8), NameId(9)] {
        p.push(Kind::RangeBegin { name });
    }
    p.push(Kind::RangeEnd { name: NameId(9) });
    p.write(M, x);
    p.thread = 5;
    p.read(S, x.slice(2, 4));
    let found = p.expect(DataRace);
    let seen: Vec<_> =
        found.accesses.iter().map(|own| (own.at.thread, own.range, own.access.clone())).collect();
    assert_eq!(seen, [(0, NameId(8), x.write()), (5, NameId::NONE, x.slice(2, 4).read())]);
    assert_eq!(found.allocations.len(), 1);
    assert_eq!((found.allocations[0].span, found.allocations[0].owner), (x.block.span, Some(M)));
}

#[test]
fn the_mistakes_of_a_wait_are_recognised() {
    let mistake = |waiter, recorder| {
        let (mut p, x) = start();
        p.write(M, x);
        let line = p.wait_stream(waiter, recorder);
        p.read(S, x);
        let found = p.expect(DataRace);
        assert_eq!(found.waits.last().map(|edge| edge.waited.stack), Some(line));
        found.mistake
    };
    assert!(matches!(mistake(S, S), Some(SyncMistake::WaitsForItself { .. })));
    assert!(matches!(mistake(M, S), Some(SyncMistake::WaitReversed { .. })));
    assert_eq!(mistake(S, S2), None);
}

#[test]
fn an_event_recorded_too_early_is_recognised() {
    let (mut p, x) = start();
    let event = p.event(EventKind::Latest);
    let record = p.record(M, event);
    p.write(M, x);
    p.wait(S, event);
    p.read(S, x);
    let Some(SyncMistake::RecordedTooEarly { wait }) = p.expect(DataRace).mistake else { panic!() };
    assert_eq!((wait.recorded.stack, wait.recorder, wait.waiter), (record, M, Some(S)));
}

#[test]
fn a_wait_made_for_earlier_work_is_no_mistake() {
    let (mut p, x) = start();
    p.wait_stream(S, M);
    p.op(S, &[]);
    p.write(M, x);
    p.read(S, x);
    assert_eq!(p.expect(DataRace).mistake, None);
}

#[test]
fn record_stream_on_the_owner_is_recognised() {
    for seen in [false, true] {
        let mut p = Program::default();
        let weight = if seen { p.empty(S) } else { p.old(Origin::Pool { owner: S }) };
        p.write(S, weight);
        let line = p.record_stream(weight, S);
        p.wait_stream(M, S);
        p.read(M, weight);
        p.free_guarded(weight, &[S]);
        let mistake = p.expect(MissingRecordStream).mistake;
        assert!(
            matches!(mistake, Some(SyncMistake::RecordStreamOnOwner { at }) if at.stack == line)
        );
    }
}

#[test]
fn launches_are_pending_until_a_sync_succeeds() {
    let (mut p, x) = start();
    let first = p.op(M, &[x.slice(0, 1).read(), x.write()]);
    let second = p.op(S, &[]);
    let third = p.replay(M, GraphId(99));
    let pending = |p: &Program| -> Vec<_> {
        p.observed().pending(PROCESS).iter().map(|reported| reported.at.stack).collect()
    };
    p.sync_scope(Scope::Context(None), false);
    assert_eq!(pending(&p), [first, second, third]);
    assert_eq!(p.observed().pending(PROCESS)[0].access, x.write());
    p.sync(M);
    assert_eq!(pending(&p), [second]);
}

#[test]
fn coverage_counts_nodes_at_replay_and_an_opaque_graph_once() {
    let mut p = Program::default();
    p.cut(Cut::Loss(7));
    let x = p.empty(M);
    let graph = p.capture(|p| {
        p.write(C, x);
        p.read(C, x);
        p.op(C, &[x.pointer()]);
    });
    p.replay(M, graph);
    p.cut(Cut::Window { unobserved_ns: 9 });
    p.replay(M, graph);
    p.replay(M, GraphId(99));
    let coverage = p.observed().coverage().clone();
    let totals = (coverage.launches, coverage.checked, coverage.lost_records);
    assert_eq!((totals, coverage.unobserved_ns), ((7, 4, 7), 9));
    let unchecked = [
        ((LaunchKind::Operator, OP, Gap::UntypedArguments), 2),
        ((LaunchKind::Model, NameId::NONE, Gap::OpaqueGraph), 1),
    ];
    assert_eq!(coverage.unchecked, unchecked.into());
}
