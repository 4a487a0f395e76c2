//! The host's own loads and stores, and the pinned pool.

use npusan_activity::WordChange;

use super::program::*;

fn touch(p: &mut Program, line: u32, host: Tensor, word: u64, mode: Mode) {
    touch_with(p, line, host, word, mode, WordChange::OtherLine);
}

/// Loads the word until it changes.
fn spin(p: &mut Program, line: u32, host: Tensor, word: u64) {
    for change in [WordChange::OtherLine, WordChange::Unchanged, WordChange::Changed] {
        touch_with(p, line, host, word, Mode::Read, change);
    }
}

fn touch_with(p: &mut Program, line: u32, host: Tensor, word: u64, mode: Mode, change: WordChange) {
    p.stack = Some(StackId(line));
    let word = Span { start: host.address() + 8 * word, len: 8 };
    p.push(Kind::HostTouch { name: OP, word, mode, change });
    p.stack = None;
}

/// Twenty steps, each of which downloads, and makes these loads as a line and a word.
fn reads(awaited: bool, loads: impl Fn(usize) -> Vec<(u32, u64)>) -> Program {
    let (mut p, x) = start();
    let host = p.allocate(Origin::Pinned);
    for step in 0..20 {
        p.copy(M, x, host);
        if awaited {
            p.sync(M);
        }
        loads(step)
            .into_iter()
            .for_each(|(line, word)| touch(&mut p, line, host, word, Mode::Read));
        p.sync(M);
    }
    p
}

#[test]
fn a_download_is_read_only_once_it_has_landed() {
    let found = reads(false, |_| vec![(1, 0), (1, 7)]).expect(HostBufferRace);
    assert_eq!((found.accesses[1].at.stack, found.accesses[1].stream), (StackId(1), None));
    reads(true, |_| vec![(1, 0), (1, 7)]).expect_clean();
}

#[test]
fn a_poll_may_be_followed_by_a_read_of_the_rest() {
    for (polled, reader) in [(0, 2), (7, 2), (0, 1), (7, 1)] {
        let polls = |step| vec![(1, polled); if step == 3 { 40 } else { 1 }];
        reads(false, |step| [polls(step), vec![(reader, 0), (reader, 7)]].concat()).expect_clean();
    }
}

#[test]
fn a_line_that_reads_one_word_and_never_again_is_a_warning() {
    reads(false, |_| vec![(1, 0)]).expect_warning(HostBufferRace, Uncertainty::MayBePolled);
}

#[test]
fn a_few_loads_of_a_word_that_does_not_change_under_them_are_no_poll() {
    reads(false, |_| vec![(1, 0); 5]).expect_warning(HostBufferRace, Uncertainty::MayBePolled);
}

#[test]
fn a_line_that_never_sees_its_word_change_does_not_poll() {
    use WordChange::{Changed, Unchanged};
    for (changes, polls) in [(&[Unchanged][..], false), (&[Unchanged, Unchanged, Changed], true)] {
        let (mut p, x) = start();
        let host = p.allocate(Origin::Pinned);
        for _ in 0..5 {
            p.copy(M, x, host);
            changes.iter().for_each(|&change| touch_with(&mut p, 1, host, 0, Mode::Read, change));
            p.sync(M);
        }
        p.expect_unless(polls, HostBufferRace);
    }
}

#[test]
fn a_one_word_download_is_excused_only_by_a_later_one() {
    for has_later_flag in [false, true] {
        let (mut p, x) = start();
        let [word, flag] = [(); 2].map(|()| p.allocate(Origin::Pinned).slice(0, 2));
        for _ in 0..5 {
            for host in [word, flag].into_iter().take(1 + usize::from(has_later_flag)) {
                p.push(Kind::HostDestination(Span { start: host.address(), len: 8 }));
                p.copy(M, x.slice(0, 2), host);
            }
            touch_with(&mut p, 1, word, 0, Mode::Read, WordChange::Unchanged);
            p.sync(M);
        }
        p.expect_unless(has_later_flag, HostBufferRace);
    }
}

#[test]
fn an_older_sync_of_the_host_is_no_mistake() {
    assert_eq!(
        reads(false, |step| Vec::from_iter([(1, 0), (1, 7)].into_iter().filter(|_| step > 1)))
            .expect(HostBufferRace)
            .mistake,
        None
    );
}

#[test]
fn one_line_s_poll_excuses_no_other_line() {
    let (mut p, x) = start();
    let [polled, read] = [(); 2].map(|()| p.allocate(Origin::Pinned));
    for _ in 0..20 {
        p.copy(M, x, polled);
        spin(&mut p, 1, polled, 0);
        p.copy(M, x, read);
        touch(&mut p, 2, read, 0, Mode::Read);
        p.sync(M);
    }
    p.expect_warning(HostBufferRace, Uncertainty::MayBePolled);
}

#[test]
fn a_polled_buffer_proves_the_earlier_copies_even_once_it_has_no_watchpoint() {
    let (mut p, x) = start();
    let [read, polled] = [(); 2].map(|()| p.allocate(Origin::Pinned));
    for step in 0..20 {
        for host in [read, polled] {
            p.push(Kind::HostDestination(host.block.span));
            p.copy(M, x, host);
        }
        (step == 0).then(|| spin(&mut p, 1, polled, 7));
        [0, 7].into_iter().for_each(|word| touch(&mut p, 2, read, word, Mode::Read));
        p.sync(M);
    }
    p.expect_clean();
}

#[test]
fn only_one_line_s_repeated_loads_are_a_poll() {
    let loads = |step| match step {
        0 => (1..50).map(|line| (line, 0)).collect(),
        _ => vec![(1, 0)],
    };
    reads(false, loads).expect_warning(HostBufferRace, Uncertainty::MayBePolled);
    reads(false, |_| [vec![(1, 0)], vec![(2, 0); 40]].concat()).expect_clean();
}

#[test]
fn a_block_s_next_owner_is_not_taken_to_poll() {
    let (mut p, x) = start();
    let host = p.allocate(Origin::Pinned);
    for (line, words) in [(1, &[7; 40][..]), (2, &[0, 7])] {
        p.expect_clean();
        p.push(Kind::PinnedAlloc { name: OP, span: host.block.span });
        p.push(Kind::HostDestination(host.block.span));
        p.copy(M, x, host);
        words.iter().for_each(|&word| touch(&mut p, line, host, word, Mode::Read));
        p.sync(M);
    }
    p.expect(HostBufferRace);
}

#[test]
fn a_refill_after_a_flag_is_a_warning_until_the_flag_is_seen_to_be_polled() {
    for [polls, in_graph] in [[false, false], [true, false], [false, true]] {
        let (mut p, x) = start();
        let [source, flag] = [(); 2].map(|()| p.allocate(Origin::Pinned));
        let download = |p: &mut Program, stream| {
            p.push(Kind::HostDestination(Span { start: flag.address(), len: 8 }));
            p.copy(stream, x.slice(0, 2), flag.slice(0, 2));
        };
        let graph = p.capture(|p| download(p, C));
        p.upload(M, source, x, 1);
        if in_graph {
            _ = p.replay(M, graph)
        } else {
            download(&mut p, M)
        }
        polls.then(|| spin(&mut p, 1, flag, 0));
        p.upload(M, source, x, 2);
        let warning = (HostBufferRace, Some(Uncertainty::MayBePolled));
        assert_eq!(p.verdicts(), Vec::from_iter((!polls).then_some(warning)));
    }
}

#[test]
fn a_store_beside_an_upload_may_hit_the_same_watchpoint() {
    let (mut p, x) = start();
    let host = p.allocate(Origin::Pinned);
    p.copy(M, host.slice(0, 1), x.slice(0, 1));
    touch(&mut p, 1, host, 0, Mode::Write);
    p.expect_clean();
}

#[test]
fn a_pending_upload_may_be_read_but_not_written() {
    let access = |mode, between: fn(&mut Program)| {
        let (mut p, x) = start();
        let host = p.allocate(Origin::Pinned);
        p.copy(M, host, x);
        between(&mut p);
        [0, 7].into_iter().for_each(|word| touch(&mut p, 1, host, word, mode));
        p
    };
    access(Mode::Read, |_| {}).expect_clean();
    access(Mode::Write, |_| {}).expect(HostBufferRace);
    access(Mode::Write, |p| p.sync(M)).expect_clean();
    access(Mode::Write, |p| _ = p.launch(M, LaunchKind::Callback, &[])).expect_clean();
}

#[test]
fn a_pinned_block_is_reused_only_once_its_copy_is_over() {
    for fixed in [false, true] {
        let (mut p, x) = start();
        let host = p.allocate(Origin::Pinned);
        let allocate = Kind::PinnedAlloc { name: OP, span: host.block.span };
        p.push(allocate.clone());
        p.copy(M, host, x);
        let freed = p.push(Kind::PinnedFree { address: host.address() });
        p.expect_clean();
        if fixed {
            p.sync(M);
        }
        p.push(allocate);
        p.expect_unless(fixed, UseAfterFree);
        let shown = p.findings().pop().and_then(|finding| finding.allocations[0].freed);
        assert_eq!(shown.map(|place| place.stack), (!fixed).then_some(freed));
    }
}

#[test]
fn a_graph_is_not_replayed_once_its_pinned_block_is_another_s() {
    let (mut p, x) = start();
    let host = p.allocate(Origin::Pinned);
    let graph = p.capture(|p| p.copy(C, host, x));
    p.push(Kind::PinnedFree { address: host.address() });
    p.replay(M, graph);
    p.sync(M);
    p.push(Kind::PinnedAlloc { name: OP, span: host.block.span });
    p.expect_clean();
    p.replay(M, graph);
    p.expect(UseAfterFree);
}
