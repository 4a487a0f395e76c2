//! Frees, reuse and `record_stream`.

use super::program::*;

/// `S` reads a tensor of `M`, `between` happens, and the tensor is freed.
fn side_use(guards: &[StreamId], between: impl FnOnce(&mut Program, Tensor)) -> Program {
    let (mut p, x) = start();
    p.read(S, x.slice(4, 8));
    between(&mut p, x);
    p.free_guarded(x, guards);
    p
}

#[test]
fn a_side_use_must_be_recorded_or_awaited() {
    side_use(&[], |_, _| {}).expect(MissingRecordStream);
    side_use(&[S2], |_, _| {}).expect(MissingRecordStream);
    side_use(&[], |p, _| _ = p.wait_stream(S, M)).expect(MissingRecordStream);
    side_use(&[S], |_, _| {}).expect_clean();
    side_use(&[], |p, _| _ = p.wait_stream(M, S)).expect_clean();
    side_use(&[], |p, _| p.sync(S)).expect_clean();
}

#[test]
fn a_wait_covers_only_earlier_uses() {
    let mut last = StackId::NONE;
    let p = side_use(&[], |p, x| {
        p.wait_stream(M, S);
        last = p.read(S, x);
    });
    assert_eq!(lines(&p.expect(MissingRecordStream)), [last]);
}

#[test]
fn each_stream_needs_its_own_record() {
    let found = side_use(&[S], |p, x| _ = p.read(S2, x)).expect(MissingRecordStream);
    assert_eq!(found.accesses[0].stream, Some(S2));
    assert_eq!(side_use(&[], |p, x| _ = p.read(S2, x)).findings().len(), 2);
    let overwritten = side_use(&[S2], |p, x| {
        p.wait_stream(S2, S);
        p.write(S2, x);
    });
    assert_eq!(overwritten.expect(MissingRecordStream).accesses[0].stream, Some(S));
}

#[test]
fn unknown_guards_report_nothing() {
    let (mut p, x) = start();
    p.read(S, x);
    p.push(Kind::Free { block: x.block, guards: Guards::Unknown });
    p.reuse(x);
    p.write(M, x);
    p.expect_clean();
}

#[test]
fn indexed_and_pointer_uses_count_in_full_even_in_old_blocks() {
    for extent in [Extent::Indexed, Extent::Pointer] {
        for seen in [false, true] {
            let mut p = Program::default();
            p.cut(Cut::Attach);
            let x = if seen { p.empty(M) } else { p.old(Origin::Pool { owner: M }) };
            p.op(S, &[x.slice(3, 4).access(Mode::Unknown, extent)]);
            p.free(x);
            assert_eq!(p.expect(MissingRecordStream).allocations[0].allocated.is_some(), seen);
        }
    }
}

#[test]
fn an_unordered_reuse_names_both_allocations() {
    let (mut p, x) = start();
    p.wait_stream(S, M);
    let old = p.write(M, x);
    let freed = p.free(x);
    let y = p.reuse(x);
    let new = p.write(S, y.slice(1, 16));
    let found = p.expect(UseAfterFree);
    assert_eq!(lines(&found), [old, new]);
    let frees: Vec<_> = found.allocations.iter().map(|own| own.freed.map(|at| at.stack)).collect();
    assert_eq!(frees, [Some(freed), None]);
}

#[test]
fn history_outlives_split_and_merge() {
    let block = |start: u64, len| {
        Tensor::of(Span { start: (1 << 30) + start, len }, Origin::Pool { owner: M })
    };
    for (offset, clean) in [(128, false), (144, true), (0, true)] {
        let mut p = Program::default();
        let whole = p.reuse(block(0, 1536));
        p.write(M, whole.slice(128, 144));
        p.free(whole);
        for start in [0, 512, 1024] {
            let piece = p.reuse(block(start, 512));
            p.free(piece);
        }
        let merged = p.reuse(block(0, 1024));
        p.write(S, merged.slice(offset, offset + 16));
        p.expect_unless(clean, UseAfterFree);
    }
}

#[test]
fn a_race_in_a_reused_block_is_only_a_race() {
    for old_user in [M, S2] {
        let (mut p, x) = start();
        p.write(old_user, x.slice(0, 128));
        p.wait_stream(M, old_user);
        p.free(x);
        let y = p.reuse(x);
        p.write(M, y);
        p.read(S, y);
        p.expect(DataRace);
    }
}

#[test]
fn the_reuse_after_a_missing_record_stream_is_part_of_its_finding() {
    for recorded in [false, true] {
        let (mut p, probs) = start();
        let noise = p.old(Origin::Pool { owner: S });
        let mut at_fault = Vec::new();
        for _ in 0..3 {
            p.reuse(noise);
            let fill = p.write(S, noise);
            p.wait_stream(M, S);
            at_fault = vec![p.op(M, &[probs.write(), noise.read()]), fill];
            p.free_guarded(noise, if recorded { &[M] } else { &[] });
        }
        p.expect_unless(recorded, MissingRecordStream);
        if let Some(found) = p.findings().first() {
            assert_eq!((found.count, lines(found), found.allocations.len()), (3, at_fault, 2));
        }
    }
}

#[test]
fn a_workspace_may_be_used_after_its_free_on_its_own_stream() {
    for (next, clean) in [(M, true), (S, false)] {
        let (mut p, workspace) = start();
        p.free(workspace);
        p.write(M, workspace);
        let y = p.reuse(workspace);
        p.write(next, y);
        p.expect_unless(clean, UseAfterFree);
    }
}

#[test]
fn runtime_memory_must_not_be_freed_under_pending_work() {
    for origin in [Origin::Device, Origin::Pinned] {
        for synced in [false, true] {
            let mut p = Program::default();
            let mut x = p.allocate(origin);
            p.op(M, &[x.slice(8, 16).pointer()]);
            p.read(M, x.slice(8, 16));
            if synced {
                p.sync(M);
            }
            x.block.span.len = 0;
            p.free(x);
            p.expect_unless(synced, UseAfterFree);
        }
    }
}

#[test]
fn freed_device_memory_must_not_be_used_until_it_is_mapped_again() {
    let pages = |first: u64, count: u64| {
        Tensor::of(Span { start: (1 << 30) + (first << 21), len: count << 21 }, Origin::Device)
    };
    for (page, clean) in [(0, false), (1, true), (2, false), (3, true)] {
        let mut p = Program::default();
        p.reuse(pages(0, 4));
        p.free(pages(0, 3));
        p.reuse(pages(1, 1));
        p.read(M, pages(page, 1));
        p.expect_unless(clean, UseAfterFree);
    }
}

#[test]
fn freed_pinned_memory_may_come_back_unseen() {
    let mut p = Program::default();
    let host = p.allocate(Origin::Pinned);
    p.free(host);
    p.host(host.write());
    p.expect_clean();
}

#[test]
fn a_held_use_still_meets_the_free_of_its_block() {
    for (origin, guards, verdict) in [
        (Origin::Pool { owner: M }, &[][..], Some(MissingRecordStream)),
        (Origin::Pool { owner: M }, &[S][..], None),
        (Origin::Pool { owner: S }, &[][..], None),
        (Origin::Device, &[][..], Some(UseAfterFree)),
    ] {
        let mut p = Program::default();
        let (x, flag) = (p.allocate(origin), p.event(EventKind::Flag));
        p.wait(S, flag);
        p.read(S, x);
        p.free_guarded(x, guards);
        p.record(S2, flag);
        assert_eq!(p.verdicts(), Vec::from_iter(verdict.map(|kind| (kind, None))));
    }
}

#[test]
fn a_held_use_that_is_guarded_is_over_before_the_block_s_next_owner_begins() {
    let (mut p, x) = start();
    p.value_wait(S, 0x100, Condition::Equal, 1);
    p.read(S, x);
    p.free_guarded(x, &[S]);
    p.reuse(x);
    p.write(M, x);
    p.sync_all();
    p.expect_clean();
}

#[test]
fn a_held_owner_frees_after_what_it_waits_for() {
    let (mut p, x) = start();
    let flag = p.event(EventKind::Flag);
    p.wait(M, flag);
    p.read(S, x);
    p.free(x);
    p.record(S, flag);
    p.expect_clean();
}

#[test]
fn a_use_waits_to_be_judged_by_a_held_owner() {
    let (mut p, x) = start();
    let flag = p.event(EventKind::Flag);
    p.wait(M, flag);
    let exposed = p.write(S, x);
    p.free(x);
    p.reuse(x);
    p.write(S, x);
    p.record(S2, flag);
    assert_eq!(lines(&p.expect(MissingRecordStream)), [exposed]);
}

#[test]
fn live_blocks_are_checked_at_the_end_on_request() {
    let live = |calls: &dyn Fn(&mut Program, Tensor)| {
        let (mut p, x) = start();
        p.options.check_live = true;
        calls(&mut p, x);
        p.read(S, x);
        p
    };
    let mut unrecorded = live(&|_, _| {});
    unrecorded.expect(MissingRecordStream);
    assert_eq!(unrecorded.ended(false).findings()[0].uncertainty, Some(Uncertainty::StillAlive));
    let mut awaited = unrecorded.clone();
    awaited.wait_stream(M, S);
    awaited.expect_clean();
    unrecorded.options.check_live = false;
    unrecorded.expect_clean();

    live(&|p, x| _ = p.record_stream(x.slice(4, 8), S)).expect_clean();
    live(&|p, x| _ = p.push(Kind::RecordStream { address: x.address(), stream: None }))
        .expect_clean();
    let erased = live(&|p, x| {
        p.record_stream(x, S);
        p.push(Kind::EraseStream { address: x.address(), stream: Some(S) });
    });
    erased.expect(MissingRecordStream);
    let reused = live(&|p, x| {
        p.record_stream(x, S);
        p.free_guarded(x, &[S]);
        p.reuse(x);
    });
    reused.expect(MissingRecordStream);
}

#[test]
fn a_check_that_is_off_says_nothing() {
    let buggy = |check| {
        let (mut p, x) = start();
        p.switch_off(check);
        let (y, device) = (p.settled(), p.allocate(Origin::Device));
        p.op(S, &[x.read(), y.read(), device.read()]);
        p.free(x);
        p.free(device);
        p.reuse(x);
        p.op(M, &[x.write(), device.write()]);
        p.write(M, y);
        p
    };
    buggy(Check::Lifetimes).expect(DataRace);
    buggy(Check::Races).expect_clean();
    let checker = buggy(Check::Races).observed();
    assert_eq!((checker.coverage().launches, checker.coverage().checked), (5, 1));
    assert_eq!(checker.coverage().blind.len(), 1);
}
