//! The pinned buffers that copies use again and again, and which of them have the watchpoints.
//!
//! A watchpoint is set too late for the copy that prompted it, so it is only of use on a buffer that
//! recurs. There are far fewer watchpoints than buffers, so the buffers take turns.

use npusan_activity::{Mode, Span, StackId, WatchpointTurn, WordChange, limit};
use npusan_trace::watchpoints::{ALLOWANCE, SLOTS, TRAPS_BEFORE_ACCESS, Trigger, Word};
use rustc_hash::{FxHashMap, FxHashSet};

limit!(BUFFERS = "pinned buffers": 1024, "buffers of a process that may get a watchpoint",
    Detail("The half that was used longest ago is forgotten"));
limit!(LINES = "lines that change uploads": 4096, "lines of a process",
    Detail("The stores of further ones are not judged"));

/// A buffer loses its turns once no copy has used it for this long, beyond twice its longest pause.
const IDLE_NS: u64 = 10_000_000_000;
/// A turn lasts until one of its buffers has been copied this often. It has then seen two whole
/// periods, and it takes two stores to show that a line changes a word.
const COPIES_IN_A_TURN: u32 = 3;
/// PyTorch shares out the reading of a tensor among threads from about this size.
const PARALLEL_BYTES: u64 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Direction {
    Download,
    Upload,
}

type Key = (Direction, u64);

/// When something that recurs has last happened.
#[derive(Default)]
struct Recurrence {
    last: u64,
    longest_pause: u64,
}

impl Recurrence {
    fn note(&mut self, time: u64) {
        if self.last != 0 {
            self.longest_pause = self.longest_pause.max(time.saturating_sub(self.last));
        }
        self.last = time;
    }

    fn is_active(&self, time: u64) -> bool {
        self.last != 0 && time.saturating_sub(self.last) < IDLE_NS + 2 * self.longest_pause
    }
}

#[derive(Default)]
struct Buffer {
    /// The length of its latest copy.
    len: u64,
    copies: Recurrence,
    recurs: bool,
    /// A graph's node copies it, so any replay may.
    is_captured: bool,
    /// How many turns it has had, and when the last one began.
    turns: u64,
    last_turn_at: u64,
    /// How many of its copies have been issued since the latest turn began.
    copies_in_turn: u32,
    /// One of its copies has been issued in some turn.
    was_watched: bool,
}

struct Slot {
    word: Word,
    buffer: Key,
    hits: u32,
    /// How many of those came after a copy that was watched from its start.
    judged_hits: u32,
    /// What the word held at its last hit, and which line that was.
    last: Option<(u64, StackId)>,
}

/// A load or store of the program's that can be judged.
#[derive(Debug, PartialEq)]
pub struct Touch {
    pub word: Span,
    pub mode: Mode,
    pub change: WordChange,
}

#[derive(Default)]
pub struct HostBuffers {
    buffers: FxHashMap<Key, Buffer>,
    replays: Recurrence,
    replays_in_turn: u32,
    slots: Vec<Slot>,
    /// When all watchpoints of this turn were in place.
    since: Option<u64>,
    /// The lines that have been seen to change a watched word of an upload's source.
    modifying_lines: FxHashSet<StackId>,
    unreported: WatchpointTurn,
    has_new_download: bool,
}

impl Buffer {
    fn last_used(&self, replays: &Recurrence) -> u64 {
        if self.is_captured { self.copies.last.max(replays.last) } else { self.copies.last }
    }

    fn wants_turns(&self, replays: &Recurrence, time: u64) -> bool {
        self.recurs && (self.copies.is_active(time) || self.is_captured && replays.is_active(time))
    }

    /// A download has its first and last items watched, by which the checker tells a read from a
    /// poll. One byte stands for each, so that a loop over small items hits it only once. A download
    /// of one word is watched whole. An upload has its first word watched in every other turn, and in
    /// between another.
    fn words(&self, (direction, start): Key) -> Vec<Word> {
        let byte = |offset| Word { address: start + offset, len: 1, trigger: Trigger::LoadOrStore };
        match direction {
            Direction::Download if self.len <= 8 => {
                vec![word_at(Span { start, len: self.len }, start, Trigger::LoadOrStore)]
            }
            Direction::Download if self.len <= PARALLEL_BYTES => vec![byte(0), byte(self.len - 1)],
            Direction::Download => vec![byte(0), byte(8), byte(self.len - 1)],
            Direction::Upload => {
                // Multiples of the golden ratio spread evenly.
                let share = (self.turns % 2) * self.turns.wrapping_mul(0x9e37_79b9_7f4a_7c15);
                let offset = ((u128::from(share) * u128::from(self.len)) >> 64) as u64;
                vec![word_at(Span { start, len: self.len }, start + offset, Trigger::Store)]
            }
        }
    }
}

/// The widest aligned word that holds `address` and lies within `span`.
fn word_at(span: Span, address: u64, trigger: Trigger) -> Word {
    let aligned = |len: u8| Word { address: address - address % u64::from(len), len, trigger };
    let fits =
        |word: &Word| word.address >= span.start && span.end() - word.address >= word.len.into();
    [8, 4, 2].into_iter().map(aligned).find(fits).unwrap_or(aligned(1))
}

/// `word` lies at `address`. Gives its bytes that lie within `span`, with zeros for the others.
fn bytes_within(word: u64, address: u64, span: Span) -> u64 {
    let is_within = |index: usize| (span.start..span.end()).contains(&(address + index as u64));
    word & u64::from_le_bytes(std::array::from_fn(|index| if is_within(index) { 0xff } else { 0 }))
}

fn buffers_of(slots: &[Slot]) -> impl Iterator<Item = Key> {
    slots.chunk_by(|one, next| one.buffer == next.buffer).map(|slots| slots[0].buffer)
}

impl HostBuffers {
    pub fn note_copy(&mut self, span: Span, direction: Direction, is_captured: bool, time: u64) {
        if span.len == 0 || span.start.checked_add(span.len).is_none() {
            return;
        }
        if !BUFFERS.has_room_for(&self.buffers, &(direction, span.start)) {
            self.forget_older_half();
        }
        let buffer = self.buffers.entry((direction, span.start)).or_default();
        if !buffer.recurs && (buffer.len > 0 || is_captured) {
            buffer.recurs = true;
            self.unreported.recurring += 1;
            self.has_new_download |= direction == Direction::Download;
        }
        buffer.len = span.len;
        buffer.copies.note(time);
        buffer.is_captured |= is_captured;
        buffer.copies_in_turn = buffer.copies_in_turn.saturating_add(1);
        self.count_watched_copies(|key, _| key == (direction, span.start));
    }

    fn forget_older_half(&mut self) {
        // The key breaks ties, since all the buffers of graphs were last used by the same replay.
        let age = |key: Key, buffer: &Buffer| (buffer.last_used(&self.replays), key);
        let mut ages: Vec<_> = self.buffers.iter().map(|(&key, it)| age(key, it)).collect();
        let median = *ages.select_nth_unstable(BUFFERS.size / 2).1;
        self.buffers.retain(|&key, buffer| age(key, buffer) >= median);
    }

    pub fn note_replay(&mut self, time: u64) {
        self.replays.note(time);
        self.replays_in_turn = self.replays_in_turn.saturating_add(1);
        self.count_watched_copies(|_, buffer| buffer.is_captured);
    }

    fn count_watched_copies(&mut self, is_copied: impl Fn(Key, &Buffer) -> bool) {
        for key in buffers_of(&self.slots).filter(|_| self.since.is_some()) {
            if let Some(buffer) = self.buffers.get_mut(&key).filter(|it| is_copied(key, it)) {
                let is_first = !std::mem::replace(&mut buffer.was_watched, true);
                self.unreported.watched += u64::from(is_first);
            }
        }
    }

    /// Whether the turn under way has yet to see enough of a slow program, and can still see it.
    pub fn needs_longer_turn(&self, time: u64) -> bool {
        let watched = || buffers_of(&self.slots).filter_map(|key| self.buffers.get(&key));
        let copies =
            |it: &Buffer| it.copies_in_turn.max(self.replays_in_turn * u32::from(it.is_captured));
        // Buffers that have fallen out of use must not keep the watchpoints from those in use.
        let most_copies = watched().map(copies).max().filter(|&most| most > 0);
        let most_copies = most_copies.or_else(|| self.buffers.values().map(copies).max());
        self.since.is_some()
            && !self.has_new_download
            && self.exhausted().is_none()
            && watched().any(|it| it.wants_turns(&self.replays, time))
            && most_copies < Some(COPIES_IN_A_TURN)
    }

    /// A watchpoint that has had all its hits, so that the kernel has turned it off.
    fn exhausted(&self) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.hits >= ALLOWANCE)
    }

    /// Whether a download has begun to recur since the last turn was chosen.
    pub fn has_new_download(&self) -> bool {
        self.has_new_download
    }

    /// Whether a buffer in use has yet to have two turns, which an upload needs for its two words.
    pub fn has_unwatched_buffer(&self, time: u64) -> bool {
        self.buffers.values().any(|it| it.turns < 2 && it.wants_turns(&self.replays, time))
    }

    /// Chooses the words of the next turn. The buffers that have waited longest go first, but one
    /// download is among the first two, since nothing else can catch an early read. A buffer whose
    /// hits have cut the last turn short lets the others have this one.
    pub fn choose(&mut self, time: u64) -> Vec<Word> {
        let in_use = self.buffers.iter().filter(|(_, it)| it.wants_turns(&self.replays, time));
        let mut queue: Vec<_> = in_use.map(|(&key, buffer)| (buffer.last_turn_at, key)).collect();
        // Hits that were not judged may be a poll, which the other buffers' verdicts depend on.
        let busy = self.exhausted().filter(|slot| slot.judged_hits > ALLOWANCE / 2);
        if let Some(busy) = busy.filter(|_| queue.len() > 1) {
            queue.retain(|&(_, key)| key != busy.buffer);
        }
        queue.sort_unstable();
        if let Some(download @ 1..) = queue.iter().position(|(_, key)| key.0 == Direction::Download)
        {
            queue[1..=download].rotate_right(1);
        }
        (self.slots, self.since, self.has_new_download) = (Vec::new(), None, false);
        for (_, buffer) in queue {
            let words = self.buffers[&buffer].words(buffer);
            let is_taken =
                |word: &Word| self.slots.iter().any(|it| it.word.address / 8 == word.address / 8);
            if self.slots.len() + words.len() <= SLOTS && !words.iter().any(is_taken) {
                self.slots.extend(words.into_iter().map(|word| Slot {
                    word,
                    buffer,
                    hits: 0,
                    judged_hits: 0,
                    last: None,
                }));
            }
        }
        self.slots.iter().map(|slot| slot.word).collect()
    }

    /// The chosen words have their watchpoints from `time` on.
    pub fn begin_turn(&mut self, time: u64) {
        (self.since, self.replays_in_turn) = (Some(time), 0);
        self.buffers.values_mut().for_each(|buffer| buffer.copies_in_turn = 0);
        for key in buffers_of(&self.slots) {
            let Some(buffer) = self.buffers.get_mut(&key) else { continue };
            (buffer.turns, buffer.last_turn_at) = (buffer.turns + 1, time);
        }
    }

    /// Gives what is to be added to the totals, if anything.
    pub fn end_turn(&mut self, time: u64) -> Option<WatchpointTurn> {
        let duration_ns = self.since.take().map_or(0, |since| time.saturating_sub(since));
        let turn = WatchpointTurn { duration_ns, ..std::mem::take(&mut self.unreported) };
        (turn != WatchpointTurn::default()).then_some(turn)
    }

    /// Gives the access of a hit, if it can be judged. `around` is the aligned 8 bytes at `address`.
    pub fn hit(&mut self, address: u64, around: u64, line: StackId, time: u64) -> Option<Touch> {
        let since = self.since.filter(|since| *since <= time)?;
        // Once the kernel has turned one watchpoint off, a poll of its word would go unseen.
        if self.exhausted().is_some() {
            return None;
        }
        let slot = self.slots.iter_mut().find(|slot| slot.word.address == address)?;
        slot.hits += 1;
        let Word { len, trigger, .. } = slot.word;
        let (word, buffer) =
            (Span { start: address, len: len.into() }, self.buffers.get(&slot.buffer)?);
        // The one watched byte of a download stands for the word around it.
        let own = if trigger == Trigger::Store {
            word
        } else {
            Span { start: slot.buffer.1, len: buffer.len }
        };
        let value = bytes_within(around, address - address % 8, own);
        let last = slot.last.replace((value, line));
        let change = match last {
            None => WordChange::FirstHit,
            Some((_, last_line)) if last_line != line => WordChange::OtherLine,
            Some((before, _)) if before == value => WordChange::Unchanged,
            Some(_) => WordChange::Changed,
        };
        // A line that only stores what is there already does no harm to an upload.
        if let Some((before, last_line)) = last
            && trigger == Trigger::Store
            && before != value
            && !LINES.is_reached(self.modifying_lines.len())
        {
            self.modifying_lines.insert(if TRAPS_BEFORE_ACCESS { last_line } else { line });
        }
        let mode = match trigger {
            Trigger::Store => self.modifying_lines.contains(&line).then_some(Mode::Write)?,
            Trigger::LoadOrStore => Mode::Read,
        };
        // The host may have polled an older copy before the watchpoints were there.
        let is_new = buffer.last_used(&self.replays) > since;
        slot.judged_hits += u32::from(is_new);
        is_new.then_some(Touch { word, mode, change })
    }
}

#[cfg(test)]
mod tests;
