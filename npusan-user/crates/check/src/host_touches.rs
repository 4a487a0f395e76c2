//! The host's own loads and stores of a buffer that a copy may still be using.
//!
//! A program may wait for a download by reading one word of it until that changes, and it then
//! knows that the download and all before it are over. A poll that succeeds at once is one load,
//! just as an early read of one item is. So a load is proved wrong only if the same line goes
//! straight on to a later word, and a line that only ever loads one word earns a warning.

use npusan_activity::{Mode, StackId, limit};
use rustc_hash::FxHashMap;

use crate::case::{Against, Case};
use crate::clock::{Clock, Epoch, View};
use crate::finding::{FindingKind, Uncertainty};
use crate::usage::Use;

limit!(READINGS = "downloads being read": 64, "pending downloads that the host has loaded from",
    Detail("Loads from further ones are not judged"));
limit!(LINES = "lines that may poll": 1024, "lines of a process",
    Detail("Further ones get no warning"));

/// This many loads of one word of one download are a poll.
const SPIN: u32 = 4;
/// A poll would have had to repeat its load in one of this many tries.
const TRIES: u32 = 16;

/// The loads from one pending download.
struct Reading {
    /// The copy, and where it starts.
    download: (Epoch, u64),
    first: Use,
    loads: u32,
    loads_of_first_word: u32,
}

#[derive(Default)]
pub struct HostTouches {
    /// Covers the work before some host callback, which can tell the host unseen that it is over.
    before_callbacks: Clock,
    /// Covers the work up to some download of a single word, which the host may poll.
    before_flags: Clock,
    readings: Vec<Reading>,
    /// How often each line has made an access that a poll could explain.
    unproved: FxHashMap<StackId, u32>,
    has_seen_poll: bool,
}

impl HostTouches {
    /// A host callback comes after all that `view` covers.
    pub fn note_callback(&mut self, view: View) {
        self.before_callbacks.join_seen(view.own);
    }

    /// The work at `download` brings the host a single word, after all that `view` covers.
    pub fn note_flag(&mut self, download: Epoch, view: View) {
        self.before_flags.join_seen(view.own);
        self.before_flags.advance(download);
    }

    /// How the host could have learnt, with no call of the runtime, that `work` is over.
    pub fn unseen_news(&self, work: Epoch) -> Option<Uncertainty> {
        if self.before_callbacks.covers(work) {
            return Some(Uncertainty::UnseenOrdering);
        }
        self.before_flags.covers(work).then_some(Uncertainty::MayBePolled)
    }

    /// Judges a `touch` that conflicts with `copy`, which `host` does not cover.
    pub fn judge(&mut self, copy: &Use, touch: &Use, host: &Clock) -> Option<Case> {
        let news = self.unseen_news(copy.epoch);
        if news == Some(Uncertainty::UnseenOrdering) {
            return None;
        }
        let (is_first, is_proved) = match touch.footprint.mode {
            Mode::Write => (true, true),
            _ => self.note_load(copy, touch, host)?,
        };
        let case =
            Case::new(FindingKind::HostBufferRace, copy.clone(), Against::Refill(touch.clone()));
        let line = touch.source.at.stack;
        if is_proved && news.is_none() {
            self.unproved.remove(&line);
            return Some(case);
        }
        if !is_first || self.has_seen_poll || LINES.is_reached(self.unproved.len()) {
            return None;
        }
        let tries = self.unproved.entry(line).or_default();
        *tries = tries.saturating_add(1);
        (*tries >= TRIES).then(|| case.with_uncertainty(Some(Uncertainty::MayBePolled)))
    }

    /// Tells whether the load is the first from its download, and whether it shows that the first
    /// was no poll.
    fn note_load(&mut self, copy: &Use, load: &Use, host: &Clock) -> Option<(bool, bool)> {
        self.readings.retain(|reading| !host.covers(reading.download.0));
        let download = (copy.epoch, copy.footprint.hull.start);
        let Some(reading) = self.readings.iter_mut().find(|it| it.download == download) else {
            // A program that only ever polls never lets the host's clock cover its downloads.
            self.readings.retain(|reading| reading.download.1 != download.1);
            if READINGS.is_reached(self.readings.len()) {
                return None;
            }
            let first = load.clone();
            self.readings.push(Reading { download, first, loads: 1, loads_of_first_word: 1 });
            return Some((true, false));
        };
        let (first, now) = (reading.first.source.at, load.source.at);
        let (first_word, word) = (reading.first.footprint.start, load.footprint.start);
        reading.loads = reading.loads.saturating_add(1);
        reading.loads_of_first_word += u32::from(word == first_word && reading.loads <= SPIN);
        self.has_seen_poll |= reading.loads_of_first_word == SPIN;
        let is_same_line = (first.thread, first.stack) == (now.thread, now.stack);
        Some((false, reading.loads == 2 && is_same_line && word > first_word))
    }
}
