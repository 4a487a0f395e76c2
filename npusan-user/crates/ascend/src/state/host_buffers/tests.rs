use super::*;

fn recurring(buffers: &mut HostBuffers, start: u64, len: u64, direction: Direction) {
    (1..=2).for_each(|time| buffers.note_copy(Span { start, len }, direction, false, time));
}

#[test]
fn every_recurring_buffer_gets_a_turn_and_words_stay_inside_it() {
    let mut buffers = HostBuffers::default();
    let spans: Vec<_> = (1..20).map(|n| Span { start: (n << 20) + n, len: n * n }).collect();
    let copy_all = |buffers: &mut HostBuffers, time| {
        let directions = [Direction::Upload, Direction::Download].repeat(10);
        for (span, direction) in spans.iter().zip(directions) {
            buffers.note_copy(*span, direction, false, time);
        }
    };
    (1..=2).for_each(|time| copy_all(&mut buffers, time));
    buffers.note_copy(Span { start: 64, len: 8 }, Direction::Download, false, 2);
    let mut total = (0, 0);
    for time in 10..40 {
        let words = buffers.choose(time);
        assert!(words.len() <= SLOTS);
        for Word { address, len, .. } in words {
            let span = spans[(address >> 20) as usize - 1];
            assert!(span.start <= address && address + u64::from(len) <= span.end());
            assert_eq!(address % u64::from(len), 0);
        }
        buffers.begin_turn(time);
        copy_all(&mut buffers, time);
        let turn = buffers.end_turn(time + 1).unwrap();
        total = (total.0 + turn.recurring, total.1 + turn.watched);
    }
    assert_eq!(total, (19, 19));
    assert_eq!(buffers.choose(2 * IDLE_NS), []);
}

#[test]
fn a_slow_program_keeps_its_buffers_and_gets_long_turns() {
    let (mut buffers, step) = (HostBuffers::default(), 3 * IDLE_NS);
    let copy = |buffers: &mut HostBuffers, number| {
        buffers.note_copy(Span { start: 64, len: 8 }, Direction::Upload, false, number * step);
    };
    (1..=2).for_each(|number| copy(&mut buffers, number));
    assert_eq!(buffers.choose(3 * step - 1).len(), 1);
    buffers.begin_turn(3 * step - 1);
    assert!(!buffers.needs_longer_turn(9 * step), "the program has fallen idle");
    for number in 3..6 {
        assert!(buffers.needs_longer_turn(number * step - 1));
        copy(&mut buffers, number);
    }
    assert!(!buffers.needs_longer_turn(5 * step));
}

#[test]
fn a_buffer_that_is_no_longer_used_gives_way() {
    let mut buffers = HostBuffers::default();
    recurring(&mut buffers, 64, 8, Direction::Upload);
    buffers.choose(3);
    buffers.begin_turn(3);
    for time in 4..7 {
        assert!(buffers.needs_longer_turn(time));
        buffers.note_copy(Span { start: 128, len: 8 }, Direction::Upload, false, time);
    }
    assert!(!buffers.needs_longer_turn(7));
}

#[test]
fn a_buffer_counts_as_watched_only_if_it_was_copied_meanwhile() {
    let mut buffers = HostBuffers::default();
    recurring(&mut buffers, 64, 64, Direction::Download);
    buffers.choose(3);
    buffers.begin_turn(3);
    assert_eq!(buffers.end_turn(4).map(|turn| (turn.recurring, turn.watched)), Some((1, 0)));
}

#[test]
fn a_buffer_that_is_copied_both_ways_takes_turns_with_itself() {
    let mut buffers = HostBuffers::default();
    recurring(&mut buffers, 64, 8, Direction::Download);
    recurring(&mut buffers, 64, 8, Direction::Upload);
    let turn = |time| {
        let words = buffers.choose(time);
        buffers.begin_turn(time);
        words.iter().map(|word| word.trigger).collect::<Vec<_>>()
    };
    let triggers: Vec<_> = (3..7).flat_map(turn).collect();
    assert_eq!(triggers, [Trigger::LoadOrStore, Trigger::Store].repeat(2));
}

#[test]
fn a_busy_buffer_leaves_the_next_turn_to_the_others_once_its_hits_were_judged() {
    for (is_judged, expected) in [(true, &[128][..]), (false, &[64, 128])] {
        let mut buffers = HostBuffers::default();
        [64, 128].into_iter().for_each(|at| recurring(&mut buffers, at, 8, Direction::Download));
        assert_eq!(buffers.choose(3).len(), 2);
        buffers.begin_turn(3);
        if is_judged {
            buffers.note_copy(Span { start: 64, len: 8 }, Direction::Download, false, 4);
        }
        (0..ALLOWANCE).for_each(|_| _ = buffers.hit(64, 0, StackId(1), 5));
        assert!(!buffers.needs_longer_turn(5));
        let next: Vec<_> = buffers.choose(6).iter().map(|word| word.address).collect();
        assert_eq!(next, expected);
    }
}

#[test]
fn a_hit_counts_only_after_a_copy_that_was_watched_from_its_start() {
    let mut buffers = HostBuffers::default();
    recurring(&mut buffers, 64, 64, Direction::Download);
    buffers.choose(3);
    buffers.begin_turn(3);
    assert_eq!(buffers.hit(64, 0, StackId(1), 4), None);
    buffers.note_copy(Span { start: 64, len: 64 }, Direction::Download, false, 5);
    let (word, change) = (Span { start: 64, len: 1 }, WordChange::Unchanged);
    assert_eq!(buffers.hit(64, 0, StackId(1), 6), Some(Touch { word, mode: Mode::Read, change }));
    (0..ALLOWANCE).for_each(|_| _ = buffers.hit(127, 0, StackId(1), 7));
    assert_eq!(buffers.hit(64, 0, StackId(1), 8), None);
}

#[test]
fn a_line_that_never_changes_an_upload_is_left_out() {
    let mut buffers = HostBuffers::default();
    recurring(&mut buffers, 64, 64, Direction::Upload);
    buffers.choose(3);
    buffers.begin_turn(3);
    buffers.note_copy(Span { start: 64, len: 64 }, Direction::Upload, false, 4);
    assert!((0..4).all(|_| buffers.hit(64, 7, StackId(1), 5).is_none()));
    assert!((7..11).filter_map(|value| buffers.hit(64, value, StackId(2), 5)).count() >= 2);
}

#[test]
fn a_full_table_keeps_half_of_the_buffers_that_one_replay_has_used() {
    let mut buffers = HostBuffers::default();
    let span = |index: usize| Span { start: 4096 * (index as u64 + 1), len: 64 };
    (0..BUFFERS.size).for_each(|index| buffers.note_copy(span(index), Direction::Upload, true, 1));
    buffers.note_replay(2);
    buffers.note_copy(span(0), Direction::Upload, true, 3);
    assert_eq!(buffers.buffers.len(), BUFFERS.size);
    buffers.note_copy(span(BUFFERS.size), Direction::Upload, false, 4);
    assert_eq!(buffers.buffers.len(), BUFFERS.size / 2 + 1);
}

#[test]
fn only_the_bytes_of_its_own_download_change_a_word() {
    use WordChange::{Changed, FirstHit, OtherLine, Unchanged};
    let mut buffers = HostBuffers::default();
    recurring(&mut buffers, 68, 4, Direction::Download);
    buffers.choose(3);
    buffers.begin_turn(3);
    buffers.note_copy(Span { start: 68, len: 4 }, Direction::Download, false, 4);
    let hit = |(value, line)| buffers.hit(68, value, StackId(line), 5).unwrap().change;
    let changes = [(0, 1), (0xffff_ffff, 1), (1 << 56, 1), (1 << 56, 2)].map(hit);
    assert_eq!(changes, [FirstHit, Unchanged, Changed, OtherLine]);
}
