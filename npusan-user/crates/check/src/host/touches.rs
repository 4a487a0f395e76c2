//! The host's own loads and stores of a buffer that a copy may still be using.
//!
//! A program may wait for a download by reading one word of it until that changes, and it then
//! knows that the download and all before it are over. A poll that succeeds at once is one load,
//! just as an early read of one item is. So a load is proved wrong in only two ways. The same line
//! goes straight on to a later word. Or the line gets through several downloads in which the word
//! never changes, and so cannot be waiting for a change. Any other line that is never seen to wait
//! for one earns a warning.

use std::collections::VecDeque;

use npusan_activity::{Mode, Span, StackId, WordChange, limit};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::case::{Against, Case};
use crate::clock::{Clock, Epoch, View};
use crate::finding::{FindingKind, Uncertainty};
use crate::usage::Use;

limit!(READINGS = "downloads being read": 64, "pending downloads that the host has loaded from",
    Detail("The oldest is forgotten"));
limit!(LINES = "lines that may poll": 1024, "lines of a process, and buffers that they poll",
    Detail("Further lines get no warning, and further buffers must be seen to be polled each time"));
limit!(CAPTURED = "captured downloads": 1 << 14, "buffers that a process's graphs download to",
    Detail("Whatever a graph's copies write is then taken for a download"));

/// A download of at most this many bytes lands at once, so the host can poll it.
const WORD: u64 = 8;
/// A line polls if it repeats its load of a word until that changes, or repeats it this often. The
/// watchpoint may not last until a long spin ends.
const LONG_SPIN: u32 = 32;
/// A line does not poll if the word has not changed in this many downloads in a row.
const STILL_DOWNLOADS: u32 = 4;
/// A line gets a warning after this many downloads in which it was not seen to poll. A real poll
/// would have spun at least once.
const TRIES: u32 = 16;

/// The loads from one pending download.
struct Reading {
    /// The copy, and where it starts.
    download: (Epoch, u64),
    first_line: StackId,
    loads: u32,
    /// The latest load's thread, line and word, and how many loads in a row have had those.
    latest: (u32, StackId, u64),
    repeats: u32,
}

/// What one access shows.
#[derive(PartialEq)]
enum Evidence {
    /// It is the first load from its download, so it may be a poll.
    FirstLoad,
    /// It is a first load too, by a line that does not wait for the word to change.
    StillWord,
    /// It is a store, or a load which shows that the one before it was no poll.
    NoPoll,
}

/// The lines that have been seen to poll, and the starts of the buffers that they polled.
#[derive(Default)]
struct Polls {
    lines: FxHashSet<StackId>,
    buffers: FxHashSet<u64>,
}

#[derive(Default)]
pub struct HostTouches {
    /// Covers the work before some host callback, which can tell the host unseen that it is over.
    before_callbacks: Clock,
    /// Covers the work up to some download that the host may poll.
    before_flags: Clock,
    /// Covers the work up to some download into a buffer that the host has been seen to poll.
    before_polled_buffers: Clock,
    /// Covers the work up to some download whose own poll has been seen.
    before_polls: Clock,
    readings: VecDeque<Reading>,
    /// How often each line has made an access that a poll could explain.
    unproved: FxHashMap<StackId, u32>,
    /// For how many downloads in a row each line has loaded a word that nothing has changed.
    still_downloads: FxHashMap<StackId, u32>,
    polls: Polls,
    /// The starts of the buffers that graphs download to. A graph lists them among its other writes.
    captured_downloads: FxHashSet<u64>,
}

impl HostTouches {
    pub fn after_cut(self) -> Self {
        Self { polls: self.polls, captured_downloads: self.captured_downloads, ..Self::default() }
    }

    /// These bytes go to another owner, who may not poll them.
    pub fn forget_polls(&mut self, span: Span) {
        self.polls.buffers.retain(|start| !(span.start..span.end()).contains(start));
    }

    pub fn note_captured_download(&mut self, to: Span) {
        if !CAPTURED.is_reached(self.captured_downloads.len()) {
            self.captured_downloads.insert(to.start);
        }
    }

    pub fn is_captured_download(&self, written: Span) -> bool {
        self.captured_downloads.contains(&written.start)
            || CAPTURED.is_reached(self.captured_downloads.len())
    }

    /// A host callback comes after all that `view` covers.
    pub fn note_callback(&mut self, view: View) {
        self.before_callbacks.join_seen(view.own);
    }

    /// The work at `download` writes `to`, after all that `view` covers. Tells whether the host may
    /// poll it.
    pub fn note_download(&mut self, download: Epoch, to: Span, view: View) -> bool {
        let is_polled = self.polls.buffers.contains(&to.start);
        let is_flag = is_polled || to.len <= WORD;
        for (clock, applies) in
            [(&mut self.before_flags, is_flag), (&mut self.before_polled_buffers, is_polled)]
        {
            if applies {
                clock.join_seen(view.own);
                clock.advance(download);
            }
        }
        is_flag
    }

    /// Makes a case that a poll could explain a warning, and drops one that a seen poll explains.
    pub fn allow_for_polls(&self, case: Case) -> Option<Case> {
        let work = case.used.epoch;
        (!self.before_polls.covers(work))
            .then(|| case.with_uncertainty(self.possible_unseen_sync(work)))
    }

    /// How the host could have learnt, with no call of the runtime, that `work` is over.
    fn possible_unseen_sync(&self, work: Epoch) -> Option<Uncertainty> {
        if self.before_callbacks.covers(work) {
            return Some(Uncertainty::UnseenOrdering);
        }
        self.before_flags.covers(work).then_some(Uncertainty::MayBePolled)
    }

    /// Judges a `touch` that conflicts with `copy`, which `host` does not cover.
    pub fn judge(
        &mut self,
        copy: &Use,
        touch: &Use,
        change: WordChange,
        host: &Clock,
    ) -> Option<Case> {
        let unseen_sync = self.possible_unseen_sync(copy.epoch);
        if unseen_sync == Some(Uncertainty::UnseenOrdering) {
            return None;
        }
        let evidence = match touch.footprint.mode {
            Mode::Write => Evidence::NoPoll,
            _ => self.note_load(copy, touch, change, host)?,
        };
        let case = Case::new(
            FindingKind::HostBufferRace,
            copy.clone(),
            Against::HostAction(touch.clone()),
        );
        let line = touch.source.at.stack;
        let is_proved = match evidence {
            Evidence::FirstLoad => false,
            Evidence::StillWord => unseen_sync.is_none() || self.is_the_last_flag(copy),
            Evidence::NoPoll => unseen_sync.is_none(),
        };
        if is_proved {
            self.unproved.remove(&line);
            return Some(case);
        }
        let is_explained =
            self.before_polled_buffers.covers(copy.epoch) || self.polls.lines.contains(&line);
        // Each download counts once, at its first load.
        let is_try = evidence != Evidence::NoPoll || touch.footprint.mode == Mode::Write;
        if is_explained || !is_try || !LINES.has_room_for(&self.unproved, &line) {
            return None;
        }
        let tries = self.unproved.entry(line).or_default();
        *tries = tries.saturating_add(1);
        (*tries >= TRIES).then(|| case.with_uncertainty(Some(Uncertainty::MayBePolled)))
    }

    /// Whether only a poll of `copy`'s own word could show that it is over. The copies of a graph share
    /// one epoch, so they cannot be told apart.
    fn is_the_last_flag(&self, copy: &Use) -> bool {
        let Epoch { lane, seq } = copy.epoch;
        let is_later =
            |Reading { download: (at, _), .. }: &Reading| at.lane == lane && at.seq > seq;
        copy.graph.is_none()
            && self.before_flags.get(lane) == seq
            && !self.before_polled_buffers.covers(copy.epoch)
            && !self.readings.iter().any(is_later)
    }

    fn note_load(
        &mut self,
        copy: &Use,
        load: &Use,
        change: WordChange,
        host: &Clock,
    ) -> Option<Evidence> {
        self.readings.retain(|reading| !host.covers(reading.download.0));
        if matches!(change, WordChange::Changed | WordChange::OtherLine) {
            self.still_downloads.remove(&load.source.at.stack);
        }
        let download = (copy.epoch, copy.footprint.hull.start);
        let Some(reading) = self.readings.iter_mut().find(|it| it.download == download) else {
            self.begin_reading(download, load);
            let is_still =
                change == WordChange::Unchanged && self.count_still(load.source.at.stack);
            return Some(if is_still { Evidence::StillWord } else { Evidence::FirstLoad });
        };
        let now @ (thread, line, word) = identity(load);
        let (last_thread, last_line, last_word) = std::mem::replace(&mut reading.latest, now);
        let is_same_line = (last_thread, last_line) == (thread, line);
        reading.loads = reading.loads.saturating_add(1);
        reading.repeats =
            if is_same_line && word == last_word { reading.repeats.saturating_add(1) } else { 1 };
        let goes_on = reading.loads == 2 && is_same_line && word > last_word;
        if reading.repeats == LONG_SPIN || reading.repeats > 1 && change == WordChange::Changed {
            // A poll often starts with one test of the word on a line of its own.
            self.unproved.remove(&reading.first_line);
            self.note_poll(download, line);
        }
        goes_on.then_some(Evidence::NoPoll)
    }

    /// Counts a download at whose first load the word is unchanged. Tells whether that is proof.
    fn count_still(&mut self, line: StackId) -> bool {
        if self.polls.lines.contains(&line) || !LINES.has_room_for(&self.still_downloads, &line) {
            return false;
        }
        let downloads = self.still_downloads.entry(line).or_default();
        *downloads = downloads.saturating_add(1);
        *downloads >= STILL_DOWNLOADS
    }

    fn begin_reading(&mut self, download: (Epoch, u64), load: &Use) {
        // If this load is a poll that succeeds at once, the stream's earlier work is over.
        self.before_flags.advance(Epoch { seq: download.0.seq - 1, ..download.0 });
        // A program that only ever polls never lets the host's clock cover its downloads.
        self.readings.retain(|reading| reading.download.1 != download.1);
        READINGS.push_back(
            &mut self.readings,
            Reading {
                download,
                first_line: load.source.at.stack,
                latest: identity(load),
                loads: 1,
                repeats: 1,
            },
        );
    }

    fn note_poll(&mut self, (copy, start): (Epoch, u64), line: StackId) {
        self.before_flags.advance(copy);
        self.before_polled_buffers.advance(copy);
        self.before_polls.advance(copy);
        if !LINES.is_reached(self.polls.lines.len().max(self.polls.buffers.len())) {
            self.polls.lines.insert(line);
            self.polls.buffers.insert(start);
        }
    }
}

fn identity(load: &Use) -> (u32, StackId, u64) {
    (load.source.at.thread, load.source.at.stack, load.footprint.start)
}
