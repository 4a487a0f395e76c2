//! What is and is not said across an attach, a loss or a window.

use super::program::*;

const WINDOW: Cut = Cut::Window { unobserved_ns: 1 };
const CUTS: [Cut; 3] = [Cut::Attach, Cut::Loss(1), WINDOW];

fn counts(checker: &Checker) -> Vec<(Option<Uncertainty>, u64)> {
    checker.findings().iter().map(|own| (own.uncertainty, own.count)).collect()
}

fn after_seconds(p: &Program, seconds: u64) -> Checker {
    let mut later = p.clone();
    later.op(M, &[]);
    later.activities.last_mut().unwrap().time += seconds * 1_000_000_000;
    later.observed()
}

#[test]
fn a_stream_that_is_never_synced_shows_in_other_ways_that_it_runs() {
    let waits = |p: &mut Program| _ = p.wait_stream(S, M);
    let allocates = |p: &mut Program| _ = p.allocate(Origin::KnownPool { owner: S, private: None });
    let signs: [fn(&mut Program); 2] = [waits, allocates];
    for sign in signs {
        let (mut p, x) = start();
        p.cut(Cut::Attach);
        let old = EventId(77);
        for _ in 0..5 {
            p.sync(M);
            sign(&mut p);
            p.write(S, x);
            p.read(M, x);
            p.record(M, old);
        }
        for checker in [p.ended(false), after_seconds(&p, 40)] {
            assert!(checker.findings().iter().any(|found| found.uncertainty.is_none()));
        }
    }
}

#[test]
fn an_event_from_before_a_cut_may_be_a_flag_or_be_exported() {
    let (awaited, other) = (EventId(77), EventId(78));
    for recorded in [awaited, other] {
        let (mut p, x) = start();
        p.cut(Cut::Attach);
        p.sync_all();
        p.wait(S, awaited);
        p.read(S, x);
        p.write(M, x);
        p.record(M, recorded);
        p.sync_all();
        p.expect_warning(DataRace, Uncertainty::UnseenOrdering);
    }
}

#[test]
fn an_old_event_excuses_nothing_after_its_own_record() {
    let (mut p, x) = start();
    p.cut(Cut::Attach);
    p.sync_all();
    p.wait(S, EventId(77));
    p.record(M, EventId(77));
    p.write(M, x);
    p.record(M, EventId(78));
    p.read(S, x);
    p.expect(DataRace);
}

#[test]
fn a_notify_may_be_awaited_since_before_anything_was_seen() {
    let mut p = Program::default();
    p.cut(Cut::Attach);
    let x = p.old(Origin::Device);
    p.read(S, x);
    p.write(M, x);
    let notify = p.event(EventKind::Notify);
    p.record(M, notify);
    p.sync_all();
    p.expect_warning(DataRace, Uncertainty::UnseenOrdering);
}

#[test]
fn nothing_is_compared_across_a_cut() {
    for cut in CUTS {
        let (mut p, x) = start();
        let (device, host) = (p.allocate(Origin::Device), p.allocate(Origin::Pinned));
        p.upload(S, host, x, 1);
        p.free(device);
        p.cut(cut);
        p.upload(M, host, x, 2);
        p.read(M, device);
        p.free(x);
        p.expect_clean();
    }
}

#[test]
fn after_a_cut_a_wait_for_an_unknown_event_orders_nothing() {
    for cut in CUTS {
        let (mut p, x) = start();
        let old = p.record_event(M);
        p.cut(cut);
        p.write(M, x);
        p.wait(S, old);
        p.read(S, x);
        p.expect(DataRace);
    }
}

#[test]
fn a_wait_from_before_a_cut_may_still_be_open() {
    for cut in CUTS {
        let (mut p, x) = start();
        let flag = p.event(EventKind::Flag);
        p.wait(S, flag);
        p.cut(cut);
        p.read(S, x);
        p.write(M, x);
        p.record(M, flag);
        p.expect_warning(DataRace, Uncertainty::UnseenOrdering);
    }
}

#[test]
fn the_host_may_act_before_it_ends_such_a_wait() {
    let (mut p, x) = start();
    let flag = p.event(EventKind::Flag);
    p.wait(S, flag);
    p.cut(Cut::Loss(1));
    p.read(S, x);
    p.host(x.write());
    p.record(M, flag);
    p.expect_warning(DataRace, Uncertainty::UnseenOrdering);
}

#[test]
fn a_finding_waits_until_its_streams_are_known_not_to_be_capturing() {
    let (mut p, x) = start();
    p.cut(Cut::Attach);
    for _ in 0..2 {
        p.write(M, x);
        p.read(S, x);
    }
    p.sync(M);
    assert_eq!(p.observed().findings(), []);

    let mut synced = p.clone();
    synced.sync(S);
    assert_eq!(counts(&synced.observed()), [(None, 3)]);
    assert_eq!(counts(&p.ended(true)), [(None, 3)]);
    assert_eq!(counts(&p.ended(false)), [(Some(Uncertainty::MayBeCaptured), 3)]);
    assert_eq!(counts(&after_seconds(&p, 7)), []);
    assert_eq!(counts(&after_seconds(&p, 40)), [(Some(Uncertainty::MayBeCaptured), 3)]);

    p.push(Kind::CaptureEnd { stream: S, graph: Some(GraphId(9)) });
    p.write(M, x);
    p.expect_clean();
}

#[test]
fn the_end_of_an_old_capture_keeps_the_conflicts_of_streams_that_run() {
    for (ending, expected) in [(C, vec![(None, 3)]), (S, vec![])] {
        let (mut p, x) = start();
        p.cut(Cut::Attach);
        for owner in [M, S] {
            p.allocate(Origin::KnownPool { owner, private: None });
        }
        for _ in 0..2 {
            p.write(M, x);
            p.read(S, x);
        }
        p.push(Kind::CaptureEnd { stream: ending, graph: Some(GraphId(9)) });
        assert_eq!(counts(&p.ended(true)), expected);
    }
}

#[test]
fn a_capture_with_a_cut_in_it_runs_nothing_and_is_opaque() {
    for cut in CUTS {
        let (mut p, x) = start();
        let graph = p.capture(|p| {
            p.write(C, x);
            // Here `S` joins, unseen.
            p.cut(cut);
            p.write(S, x);
            p.read(M, x);
        });
        p.read(S2, x);
        p.replay(M, graph);
        p.expect_clean();
        let opaque = (LaunchKind::Model, NameId::NONE, Gap::OpaqueGraph);
        assert_eq!(p.observed().coverage().unchecked, [(opaque, 1)].into());
    }
}

#[test]
fn a_window_keeps_graphs_and_a_loss_does_not() {
    for (cut, opaque) in [(WINDOW, false), (Cut::Loss(1), true)] {
        let (mut p, x) = start();
        let graph = p.capture(|p| _ = p.write(C, x));
        p.cut(cut);
        p.replay(M, graph);
        p.read(S, x);
        p.expect_unless(opaque, DataRace);
    }
}

#[test]
fn an_empty_graph_that_was_seen_is_no_doubt() {
    let (mut p, _) = start();
    let graph = p.capture(|_| {});
    p.replay(M, graph);
    assert_eq!(p.observed().coverage().opaque_replays, 0);
}

#[test]
fn what_was_captured_or_updated_between_windows_is_unchecked() {
    let (mut p, x) = start();
    let mut group = GroupId(0);
    let seen = p.capture(|p| group = p.group(|p| _ = p.write(C, x)));
    let unseen = p.capture(|_| {});
    p.update(S, group, |_| {});
    p.cut(WINDOW);
    p.replay(M, seen);
    p.read(S, x);
    p.replay(M, unseen);
    p.expect_clean();
    assert_eq!(p.observed().coverage().unchecked.values().sum::<u64>(), 2);
    p.sync_all();
    p.update(S, group, |p| _ = p.write(S, x));
    p.replay(M, seen);
    p.read(S, x);
    p.expect(DataRace);
}

#[test]
fn a_private_block_is_still_private_after_a_window() {
    let mut p = Program::default();
    let output = p.old(Origin::Pool { owner: C });
    let graph = p.capture(|p| {
        p.reuse(output);
        p.write(C, output);
    });
    p.cut(WINDOW);
    p.replay(M, graph);
    p.read(M, output);
    p.free(output);
    p.replay(M, graph);
    p.expect_clean();
}

#[test]
fn a_window_that_opens_inside_an_update_takes_no_node_for_work() {
    let (mut p, x) = start();
    p.cut(WINDOW);
    p.write(M, x);
    p.write(S, x);
    p.push(Kind::UpdateEnd { stream: S });
    p.sync_all();
    p.expect_clean();
}
