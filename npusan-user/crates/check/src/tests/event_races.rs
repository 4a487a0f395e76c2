//! Flags and updates that overtake a replay.

use super::program::*;
use crate::EventRace;

fn races(p: &Program) -> Vec<EventRace> {
    p.findings().iter().filter_map(|found| found.event_race).collect()
}

#[test]
fn a_step_must_wait_for_the_last_replay_before_it_updates_and_records() {
    for choices in 0..8 {
        let [by_value, synced, attached] = [1, 2, 4].map(|bit| choices & bit != 0);
        let (mut p, x) = start();
        if attached {
            p.cut(Cut::Attach);
        }
        let (flag, mut group) = (p.event(EventKind::Flag), GroupId(0));
        let graph = p.capture(|p| {
            if by_value {
                p.value_wait(C, 0x100, Condition::Equal, 1);
                p.value_write(C, 0x100, 0);
            } else {
                p.wait(C, flag);
                p.push(Kind::Reset { event: flag, stream: C });
            }
            group = p.group(|p| _ = p.write(C, x));
        });
        for _ in 0..3 {
            synced.then(|| p.sync(M));
            p.replay(M, graph);
            p.update(S, group, |p| _ = p.write(S, x));
            if by_value { p.value_write(S, 0x100, 1) } else { _ = p.record(S, flag) }
        }
        p.sync_all();
        let expected = [EventRace::UpdateBeforeReplay, EventRace::RecordBeforeReset];
        assert_eq!(races(&p), expected[..if synced { 0 } else { 2 }]);
        assert!(p.verdicts().iter().all(|verdict| *verdict == (FindingKind::EventRace, None)));
    }
}

#[test]
fn a_replay_must_wait_for_its_update() {
    for waits in [false, true] {
        let (mut p, x) = start();
        let (updated, mut group) = (p.event(EventKind::Flag), GroupId(0));
        let graph = p.capture(|p| group = p.group(|p| _ = p.write(C, x)));
        p.update(S, group, |p| _ = p.write(S, x));
        p.record(S, updated);
        waits.then(|| p.wait(M, updated));
        p.replay(M, graph);
        p.sync_all();
        assert_eq!(races(&p), Vec::from_iter((!waits).then_some(EventRace::ReplayBeforeUpdate)));
    }
}

#[test]
fn a_reset_must_follow_the_record_that_it_clears() {
    for waits in [false, true] {
        let mut p = Program::default();
        let flag = p.event(EventKind::Flag);
        p.record(S, flag);
        waits.then(|| p.wait(M, flag));
        p.push(Kind::Reset { event: flag, stream: M });
        assert_eq!(races(&p), Vec::from_iter((!waits).then_some(EventRace::ResetBeforeRecord)));
    }
}
