//! What orders two accesses, and what does not.

use super::program::*;

const VALUE: u64 = 0x100;

/// `M` writes, `between` happens, and `S` writes.
fn two_writes(between: impl FnOnce(&mut Program)) -> Program {
    let (mut p, x) = start();
    p.write(M, x);
    between(&mut p);
    p.write(S, x);
    p
}

#[test]
fn a_write_and_an_unordered_read_race() {
    let (mut p, x) = start();
    let write = p.write(M, x);
    p.record_stream(x, S);
    let read = p.read(S, x);
    assert_eq!(lines(&p.expect(DataRace)), [write, read]);
}

#[test]
fn two_reads_do_not() {
    let (mut p, x) = start();
    p.read(M, x);
    p.read(S, x);
    p.expect_clean();
}

#[test]
fn waits_syncs_and_successful_queries_order() {
    two_writes(|p| _ = p.wait_stream(S, M)).expect_clean();
    two_writes(|p| p.sync(M)).expect_clean();
    two_writes(|p| p.sync_all()).expect_clean();
    two_writes(|p| {
        p.wait_stream(S2, M);
        let event = p.record_event(S2);
        p.sync_scope(Scope::Event(event), false);
        p.sync_event(event);
    })
    .expect_clean();
}

#[test]
fn failed_and_misplaced_syncs_do_not() {
    two_writes(|p| p.sync_scope(Scope::Stream(M), false)).expect(DataRace);
    two_writes(|p| p.sync(S)).expect(DataRace);
    two_writes(|p| _ = p.push(Kind::StreamDestroyed { stream: M })).expect(DataRace);
    two_writes(|p| {
        let never_recorded = p.event(EventKind::Latest);
        p.sync_event(never_recorded);
        p.wait(S, never_recorded);
        p.record(M, never_recorded);
    })
    .expect(DataRace);
}

#[test]
fn a_sync_covers_what_was_issued_when_it_began() {
    for scope in [Scope::Stream(M), Scope::Context(None)] {
        let (mut p, x) = start();
        p.push(Kind::SyncBegin(scope));
        p.thread = 1;
        p.write(M, x);
        p.thread = 0;
        p.push(Kind::SyncEnd { done: true });
        p.write(S, x);
        p.expect(DataRace);
    }
}

#[test]
fn a_device_sync_covers_one_context_less_its_unsynced_streams() {
    let synced = |info: StreamInfo, scope| {
        two_writes(|p| {
            p.push(Kind::Stream { stream: M, info });
            p.sync_scope(scope, true);
        })
    };
    let info = StreamInfo { context: Some(1), ..StreamInfo::default() };
    synced(info, Scope::Context(Some(1))).expect_clean();
    synced(info, Scope::Context(Some(2))).expect(DataRace);
    synced(StreamInfo::default(), Scope::Context(Some(2))).expect_clean();
    for scope in [Scope::Context(Some(1)), Scope::Stream(M)] {
        synced(StreamInfo { unsynced: true, ..info }, scope).expect(DataRace);
    }
}

#[test]
fn a_blocking_copy_waits_for_no_stream() {
    for synced in [false, true] {
        let (mut p, x) = start();
        p.write(S, x);
        p.sync(if synced { S } else { M });
        p.host(x.read());
        p.write(S, x);
        p.expect_unless(synced, DataRace);
    }
}

#[test]
fn a_bucket_needs_both_its_producers_awaited() {
    for both in [false, true] {
        let (mut p, flat) = start();
        p.write(M, flat.slice(0, 8));
        p.write(S2, flat.slice(8, 16));
        p.wait_stream(S, M);
        if both {
            p.wait_stream(S, S2);
        }
        p.write(S, flat);
        p.expect_unless(both, DataRace);
    }
}

#[test]
fn a_collective_must_be_awaited() {
    for awaited in [false, true] {
        let (mut p, x) = start();
        p.wait_stream(S, M);
        p.launch(S, LaunchKind::Collective, &[x.read(), x.write()]);
        let end = p.record_event(S);
        if awaited {
            p.wait(M, end);
        }
        p.write(M, x);
        p.expect_unless(awaited, DataRace);
    }
}

#[test]
fn a_flag_stays_set_until_it_is_reset() {
    for (kind, reset, clean) in [
        (EventKind::Latest, false, true),
        (EventKind::Flag, false, false),
        (EventKind::Flag, true, true),
    ] {
        let (mut p, x) = start();
        let event = p.event(kind);
        p.record(M, event);
        p.wait(S, event);
        if reset {
            p.push(Kind::Reset { event, stream: S });
            p.wait_stream(M, S);
        }
        p.write(M, x);
        p.record(M, event);
        p.wait(S, event);
        p.write(S, x);
        p.expect_unless(clean, DataRace);
    }
}

#[test]
fn a_wait_may_come_before_its_record() {
    for kind in [EventKind::Flag, EventKind::Notify] {
        for covered in [false, true] {
            let (mut p, x) = start();
            let event = p.event(kind);
            p.wait(S, event);
            p.wait_stream(S2, S);
            p.read(S2, x);
            if covered {
                p.write(M, x);
            }
            p.record(M, event);
            if !covered {
                p.write(M, x);
            }
            p.expect_unless(covered, DataRace);
        }
    }
}

#[test]
fn a_notify_releases_one_wait() {
    let (mut p, x) = start();
    let notify = p.event(EventKind::Notify);
    p.record(M, notify);
    p.wait(S2, notify);
    p.wait(S, notify);
    p.read(S, x);
    p.write(M, x);
    p.record(M, notify);
    p.expect_clean();
}

#[test]
fn a_value_wait_follows_the_first_write_that_satisfies_it() {
    for (until, value, clean) in [
        (Condition::AtLeast, 1, false),
        (Condition::AtLeast, 2, true),
        (Condition::Equal, 2, true),
        (Condition::And, 3, false),
        (Condition::And, 2, true),
        (Condition::Nor, !1, true),
    ] {
        let (mut p, x) = start();
        p.value_write(M, VALUE, 1);
        p.write(M, x);
        p.value_write(M, VALUE, 2);
        p.value_wait(S, VALUE, until, value);
        p.read(S, x);
        p.expect_unless(clean, DataRace);
    }
}

#[test]
fn a_value_cleared_by_a_fill_is_waited_for_anew() {
    let (mut p, x) = start();
    let value = p.allocate(Origin::Device);
    p.value_write(M, value.address(), 1);
    p.launch(M, LaunchKind::Fill, &[value.write()]);
    p.sync_all();
    p.value_wait(S, value.address(), Condition::Equal, 1);
    p.read(S, x);
    p.write(M, x);
    p.value_write(M, value.address(), 1);
    p.expect_clean();
}

#[test]
fn an_unseen_opener_makes_a_warning() {
    let shared = two_writes(|p| {
        let event = p.event(EventKind::Shared);
        p.wait(S, event);
    });
    shared.expect_warning(DataRace, Uncertainty::UnseenOrdering);
    let mut unwritten = two_writes(|p| p.value_wait(S, VALUE, Condition::Equal, 1));
    unwritten.expect_warning(DataRace, Uncertainty::UnseenOrdering);
    unwritten.sync_all();
    assert_eq!(unwritten.observed().findings().len(), 1, "the sync proves that the wait ended");
    unwritten.expect_warning(DataRace, Uncertainty::UnseenOrdering);
}

#[test]
fn an_unseen_opener_excuses_only_what_it_could_order() {
    let (mut p, x) = start();
    let shared = p.event(EventKind::Shared);
    p.wait(S, shared);
    p.wait_stream(M, S);
    p.write(M, x);
    p.write(S, x);
    p.expect(DataRace);

    let mut elsewhere = two_writes(|p| p.value_wait(S2, VALUE, Condition::Equal, 1));
    elsewhere.value_wait(S, VALUE, Condition::Equal, 1);
    elsewhere.expect(DataRace);
}

#[test]
fn nothing_waits_for_a_detached_callback() {
    let (mut p, x) = start();
    p.write(S, x);
    p.launch(M, LaunchKind::DetachedCallback, &[x.read()]);
    p.expect(DataRace);
}

#[test]
fn unknown_extents_and_directions_make_warnings() {
    let against_a_write = |access: &dyn Fn(Tensor) -> Access| {
        let (mut p, x) = start();
        p.write(M, x.slice(4, 8));
        p.op(S, &[access(x)]);
        p
    };
    against_a_write(&|x| x.access(Mode::Write, Extent::Indexed))
        .expect_warning(DataRace, Uncertainty::Indexed);
    against_a_write(&|x| x.access(Mode::Unknown, Extent::Exact))
        .expect_warning(DataRace, Uncertainty::UntypedKernel);
    against_a_write(&|x| x.slice(12, 13).pointer())
        .expect_warning(DataRace, Uncertainty::UntypedKernel);
    against_a_write(&|x| x.access(Mode::Read, Extent::ToEnd)).expect(DataRace);
    against_a_write(&|x| x.slice(8, 9).access(Mode::Read, Extent::ToEnd)).expect_clean();
}

#[test]
fn a_word_that_points_into_no_allocation_is_nothing() {
    for attached in [false, true] {
        let mut p = Program::default();
        if attached {
            p.cut(Cut::Attach);
        }
        let number = p.old(Origin::Device);
        let segment = Tensor::of(Span { start: 1 << 40, len: 1 << 21 }, Origin::Device);
        p.reuse(segment);
        let x = p.reuse(Tensor::of(Span { start: 1 << 40, len: 512 }, Origin::Pool { owner: M }));
        p.write(M, x);
        for stream in [M, S] {
            p.op(stream, &[number.pointer(), segment.slice(1000, 1001).pointer()]);
        }
        p.free(x);
        p.expect_clean();
    }
}

#[test]
fn a_write_hides_only_what_it_covers() {
    let (mut p, x) = start();
    p.write(M, x);
    let too_early = p.record_event(S2);
    p.wait_stream(S2, M);
    p.write(S2, x.view(0, [(1, 0), (8, 2)]));
    p.op(S2, &[x.access(Mode::Write, Extent::Indexed), x.pointer()]);
    p.wait(S, too_early);
    p.read(S, x.slice(1, 2));
    let proved: Vec<_> =
        p.findings().into_iter().filter(|found| found.uncertainty.is_none()).collect();
    assert_eq!(proved.len(), 1);
    assert_eq!(proved[0].accesses[0].stream, Some(M));
}

#[test]
fn views_race_only_where_they_share_a_byte() {
    let views = |one: &dyn Fn(Tensor) -> Tensor, other: &dyn Fn(Tensor) -> Tensor| {
        let (mut p, x) = start();
        p.write(M, one(x));
        p.write(S, other(x));
        p
    };
    let columns = |first| move |x: Tensor| x.view(first, [(4, 32), (16, 1)]);
    let overlap = views(&|x| x.slice(0, 8), &|x| x.slice(4, 12)).expect(DataRace).overlap;
    assert_eq!((overlap.start % 512, overlap.len), (16, 16));
    views(&|x| x.slice(0, 8), &|x| x.slice(8, 16)).expect_clean();
    views(&columns(0), &columns(16)).expect_clean();
    views(&columns(0), &columns(15)).expect(DataRace);
    views(&|x| x.view(0, [(1000, 0), (8, 1)]), &|x| x.slice(8, 16)).expect_clean();
    views(&|x| x, &|x| x.slice(4, 4)).expect_clean();
}

#[test]
fn what_many_streams_read_is_checked_like_the_rest() {
    let readers = (10..30).map(StreamId);
    let (mut p, weight) = start();
    p.write(M, weight.slice(0, 8));
    for _ in 0..2 {
        readers.clone().for_each(|stream| _ = p.read(stream, weight.slice(8, 16)));
    }
    p.expect_clean();
    for _ in 0..2 {
        p.read(S, weight);
    }
    assert_eq!(p.expect(DataRace).count, 2);
    readers.clone().for_each(|stream| _ = p.wait_stream(S2, stream));
    p.wait_stream(S2, S);
    let unawaited = p.read(StreamId(20), weight.slice(8, 16));
    let write = p.write(S2, weight.slice(8, 16));
    assert_eq!(p.findings()[1..].iter().map(lines).collect::<Vec<_>>(), [[unawaited, write]]);
}

#[test]
fn a_list_of_hundreds_of_views_is_seen_whole() {
    let mut p = Program::default();
    let flat = p.reuse(Tensor::of(Span { start: 1 << 30, len: 4000 }, Origin::Pool { owner: M }));
    let members: Vec<_> = (0..1000).map(|index| flat.slice(index, index + 1).write()).collect();
    p.op(M, &members);
    p.read(S, flat.slice(0, 1));
    p.expect(DataRace);
}
