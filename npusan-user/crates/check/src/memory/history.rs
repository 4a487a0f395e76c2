//! All accesses that may still be running: eager ones in shadow memory, and replays as runs.
//!
//! A replay leaves nothing in shadow memory. It notes that its parts are running, and work that is
//! not ordered after them looks into their indexes.

use std::collections::VecDeque;

use npusan_activity::{Overflows, Span, limit};

use super::runs::{Run, Runs};
use super::shadow::Shadow;
use crate::case::Case;
use crate::clock::{Clock, Epoch, Lane, Seq, View};
use crate::part::{FirstConflicts, Part};
use crate::usage::{Conflicts, Use};

limit!(LOGGED = "accesses listed for replays": 256, "latest accesses of a stream",
    Detail("A replay beside more than these looks up its own memory instead"));
limit!(CONFLICTS = "conflicts of one replay": 64, "nodes",
    Detail("The rest show once those are fixed"));

/// The hulls of one lane's uses in shadow memory.
#[derive(Default)]
struct Log {
    hulls: VecDeque<(Seq, Span)>,
    /// Every use after this is in `hulls`.
    whole_after: Seq,
}

#[derive(Default)]
pub struct History {
    shadow: Shadow,
    runs: Runs,
    logs: Vec<Log>,
}

impl History {
    pub fn shadow(&self) -> &Shadow {
        &self.shadow
    }

    pub fn shadow_mut(&mut self) -> &mut Shadow {
        &mut self.shadow
    }

    /// The unordered uses that `new` conflicts with.
    pub fn conflicts(&self, new: &Use, view: View, overflows: &mut Overflows) -> Conflicts {
        let mut found = Conflicts::default();
        self.runs.check(new, view, &mut found, overflows);
        self.shadow.check(new, view, &mut found, overflows);
        found
    }

    pub fn check(&self, new: &Use, view: View, cases: &mut Vec<Case>, overflows: &mut Overflows) {
        let found = self.conflicts(new, view, overflows);
        cases.extend(found.distinct(new).map(|old| Case::conflict(old, new)));
    }

    /// As `check`, and remembers the use.
    #[inline]
    pub fn record(
        &mut self,
        new: &Use,
        view: View,
        cases: &mut Vec<Case>,
        overflows: &mut Overflows,
    ) {
        let mut found = Conflicts::default();
        self.runs.check(new, view, &mut found, overflows);
        self.shadow.record(new.clone(), view, &mut found, overflows);
        let log = self.log(new.epoch.lane);
        if LOGGED.is_reached(log.hulls.len())
            && let Some((oldest, _)) = log.hulls.pop_front()
        {
            log.whole_after = oldest.max(log.whole_after);
        }
        log.hulls.push_back((new.epoch.seq, new.footprint.hull));
        if !found.is_empty() {
            cases.extend(found.distinct(new).map(|old| Case::conflict(old, new)));
        }
    }

    fn log(&mut self, lane: Lane) -> &mut Log {
        if self.logs.len() <= lane.index() {
            self.logs.resize_with(lane.index() + 1, Log::default);
        }
        &mut self.logs[lane.index()]
    }

    /// Checks a part of a replay against all else that may be running, and remembers it.
    pub fn run(&mut self, run: Run, view: View, cases: &mut Vec<Case>, overflows: &mut Overflows) {
        for index in self.conflicting_accesses(&run, view, overflows) {
            self.check(&run.use_at(index), view, cases, overflows);
        }
        self.runs.add(run, overflows);
    }

    /// The part's first access in conflict with each use, and each graph, not ordered before it.
    fn conflicting_accesses(
        &mut self,
        run: &Run,
        view: View,
        overflows: &mut Overflows,
    ) -> Vec<usize> {
        let (part, mut found) = (&run.part, Vec::new());
        self.runs.compare(run, view, &mut found, overflows);
        // Start from whichever is less: the work that could conflict, or the part's own memory.
        let recent = self.unordered_hulls(view, part.span_count());
        for span in recent.unwrap_or_else(|| part.spans().collect()) {
            let is_open = |old: &&Use| !old.superseded && !view.covers(old.epoch);
            for old in self.shadow.uses(span).filter(is_open) {
                let mut first = FirstConflicts::default();
                part.each_conflict(&old.footprint, overflows, |at, proved| first.note(at, proved));
                found.extend(first.indexes());
            }
        }
        found.retain(|&index| part.freed_at(index).is_none());
        found.sort_unstable();
        found.dedup();
        found.truncate(CONFLICTS.size);
        found
    }

    /// The hulls of all uses that `view` does not cover, if the logs hold them all and they are at
    /// most `most`.
    fn unordered_hulls(&self, view: View, most: usize) -> Option<Vec<Span>> {
        let mut hulls = Vec::new();
        for (lane, log) in (0..).map(Lane).zip(&self.logs) {
            let known = view.known(lane);
            let unordered = log.hulls.iter().rev().take_while(|(seq, _)| *seq > known);
            hulls.extend(unordered.take(most + 1).map(|(_, hull)| *hull));
            if known < log.whole_after || hulls.len() > most {
                return None;
            }
        }
        Some(hulls)
    }

    /// The latest run of the part on each lane.
    pub fn runs_of(&self, part: &Part) -> Vec<Run> {
        self.runs.of(part)
    }

    pub fn drop_finished_runs(&mut self, finished: &Clock) {
        self.runs.drop_finished(finished);
    }

    /// Makes the part's accesses at `address` ordinary history wherever they may still be running, so
    /// that the rules of a free see them.
    pub fn restore_borrowings(
        &mut self,
        part: &Part,
        address: u64,
        finished: &Clock,
        overflows: &mut Overflows,
    ) {
        for run in self.runs.of(part) {
            self.restore(&run, part.borrowings(address), finished, overflows);
        }
    }

    /// Forgets a part. What it is still running becomes ordinary history.
    pub fn retire(&mut self, part: &Part, finished: &Clock, overflows: &mut Overflows) {
        for run in self.runs.take(part) {
            self.restore(&run, 0..part.access_count(), finished, overflows);
        }
    }

    pub fn retire_all(&mut self, finished: &Clock, overflows: &mut Overflows) {
        for run in self.runs.take_all() {
            self.restore(&run, 0..run.part.access_count(), finished, overflows);
        }
    }

    fn restore(
        &mut self,
        run: &Run,
        indexes: impl IntoIterator<Item = usize>,
        finished: &Clock,
        overflows: &mut Overflows,
    ) {
        if finished.covers(run.at) {
            return;
        }
        for index in indexes.into_iter().filter(|&index| run.part.freed_at(index).is_none()) {
            self.shadow.restore(run.use_at(index), finished, overflows);
        }
        let Epoch { lane, seq } = run.at;
        let log = self.log(lane);
        log.whole_after = seq.max(log.whole_after);
    }
}
