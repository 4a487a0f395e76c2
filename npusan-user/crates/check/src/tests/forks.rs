//! Fork and join: a free is judged when the block's stream next works.

use super::program::*;

/// `S` makes a tensor that `M` reads. If `forks`, `S` waits for `M` first, as a fork does.
fn step(p: &mut Program, shared: Tensor, forks: bool) {
    if forks {
        p.wait_stream(S, M);
    }
    p.reuse(shared);
    p.write(S, shared);
    p.wait_stream(M, S);
    p.read(M, shared);
    p.free(shared);
}

fn steps(forks: &[bool]) -> Program {
    let mut p = Program::default();
    let shared = p.old(Origin::Pool { owner: S });
    forks.iter().for_each(|&forks| step(&mut p, shared, forks));
    p
}

#[test]
fn an_owner_that_waits_before_it_works_again_protects_the_block() {
    steps(&[true; 4]).expect_clean();
    assert_eq!(steps(&[true; 4]).ended(false).findings(), []);
}

#[test]
fn one_uncovered_step_in_many_is_a_finding() {
    let found = steps(&[true, true, false, true, true]).expect(MissingRecordStream);
    assert_eq!((found.count, found.accesses.len()), (1, 2));
}

#[test]
fn a_host_sync_after_the_free_excuses_nothing() {
    let mut p = steps(&[true]);
    p.sync_all();
    p.op(S, &[]);
    p.expect(MissingRecordStream);
}

#[test]
fn a_last_free_with_no_earlier_cover_is_reported() {
    let p = steps(&[true]);
    p.expect(MissingRecordStream);
    assert_eq!(p.ended(false).findings()[0].uncertainty, Some(Uncertainty::OwnerIdle));
    let mut joined = p.clone();
    joined.wait_stream(S, M);
    joined.expect_clean();
}

#[test]
fn a_proved_bug_gets_no_warning_for_its_last_hit() {
    let found = steps(&[false; 3]).ended(false).findings().to_vec();
    assert_eq!(found.iter().map(|it| (it.uncertainty, it.count)).collect::<Vec<_>>(), [(None, 3)]);
}

#[test]
fn lines_stay_covered_across_a_window() {
    let mut p = steps(&[true, true]);
    p.cut(Cut::Window { unobserved_ns: 1 });
    let shared = p.old(Origin::Pool { owner: S });
    step(&mut p, shared, true);
    p.expect_clean();
}

#[test]
fn a_loop_that_binds_its_name_anew_frees_its_last_block_elsewhere() {
    let (mut p, mut held) = (Program::default(), None);
    for _ in 0..3 {
        p.wait_stream(S, M);
        let shared = p.empty(S);
        p.write(S, shared);
        held.replace(shared).map(|old| p.free(old));
        p.wait_stream(M, S);
        p.read(M, shared);
    }
    p.free(held.unwrap());
    p.expect_clean();
}

#[test]
fn a_wait_before_the_free_that_the_last_step_lacks_is_missed() {
    let mut p = Program::default();
    for waits in [true, false] {
        let x = p.settled();
        p.read(S, x);
        if waits {
            p.wait_stream(M, S);
        }
        p.free(x);
    }
    p.expect(MissingRecordStream);
}

#[test]
fn a_replay_is_work_of_its_stream() {
    let mut p = steps(&[true, true]);
    let graph = p.capture(|p| _ = p.op(C, &[]));
    p.replay(S, graph);
    p.expect(MissingRecordStream);
}

#[test]
fn a_fork_inside_a_capture_excuses_the_warm_up_of_the_same_lines() {
    let layer = |p: &mut Program, current, shared| {
        p.wait_stream(S, current);
        p.reuse(shared);
        p.write(S, shared);
        p.wait_stream(current, S);
        p.read(current, shared);
        p.free(shared);
    };
    let mut p = Program::default();
    let [warm, captured] = [(); 2].map(|()| p.old(Origin::Pool { owner: S }));
    layer(&mut p, M, warm);
    p.sync_all();
    p.expect(MissingRecordStream);
    p.capture(|p| (0..2).for_each(|_| layer(p, C, captured)));
    p.expect_clean();
}

#[test]
fn what_a_guard_has_waited_for_is_over_when_the_block_comes_back() {
    for waits in [false, true] {
        let (mut p, x) = start();
        p.write(M, x);
        waits.then(|| p.wait_stream(S, M));
        p.free_guarded(x, &[S]);
        p.reuse(x);
        p.write(S2, x);
        p.sync_all();
        p.expect_unless(waits, UseAfterFree);
    }
}

#[test]
fn the_rule_holds_inside_a_capture() {
    for (forks, guards) in [(true, false), (false, false), (false, true)] {
        let mut p = Program::default();
        let shared = p.old(Origin::Pool { owner: S });
        let graph = p.capture(|p| {
            p.wait_stream(S, C);
            for _ in 0..3 {
                if forks {
                    p.wait_stream(S, C);
                }
                // The allocator does not hand a recorded block out again in the same capture.
                let block = if guards { p.empty(S) } else { p.reuse(shared) };
                p.write(S, block);
                p.wait_stream(C, S);
                p.read(C, block);
                p.free_guarded(block, if guards { &[C] } else { &[] });
            }
        });
        p.replay(M, graph);
        p.expect_unless(forks || guards, MissingRecordStream);
        for found in p.findings() {
            assert_eq!(found.accesses[0].node.map(|node| node.graph), Some(graph));
        }
    }
}

#[test]
fn an_owner_that_only_feeds_collectives_covers_its_frees_too() {
    let mut p = Program::default();
    let gradient = p.old(Origin::Pool { owner: S });
    for _ in 0..3 {
        p.wait_stream(S, M);
        p.reuse(gradient);
        p.wait_stream(S2, S);
        p.launch(S2, LaunchKind::Collective, &[gradient.write()]);
        p.wait_stream(S, S2);
        p.wait_stream(M, S);
        p.read(M, gradient);
        p.free(gradient);
    }
    p.expect_clean();
}

#[test]
fn a_program_may_sync_and_then_fork_from_another_stream() {
    for (syncs, forks) in [(true, true), (true, false), (false, true)] {
        let mut p = steps(&[true, true]);
        syncs.then(|| p.sync_all());
        forks.then(|| p.wait_stream(S, S2));
        p.op(S, &[]);
        p.expect_unless(syncs && forks, MissingRecordStream);
    }
    let mut never_covered = steps(&[true]);
    never_covered.sync_all();
    never_covered.wait_stream(S, S2);
    never_covered.op(S, &[]);
    never_covered.expect(MissingRecordStream);
}
