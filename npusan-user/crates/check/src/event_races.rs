//! Races on the ordering itself: which record a reset clears, and which replay an update reaches.
//!
//! A flag is one bit. If a record and a reset of it are not ordered, the reset may clear the record
//! that the next wait needs, and that wait then never ends. An update changes a graph's nodes in
//! place, so it reaches any earlier replay that has not yet run them, and it misses a later replay
//! that does not wait for it.

use npusan_activity::{Overflows, limit};
use rustc_hash::FxHashMap;

use crate::case::{Against, Case};
use crate::clock::{Clock, View};
use crate::finding::{EventRace, FindingKind};
use crate::limits::size;
use crate::memory::Run;
use crate::order::{FlagChange, Signal};
use crate::part::Part;
use crate::usage::Use;

limit!(FLAGS = "flags checked for races": 1 << 16, "flags and values of a process",
    Hides("Finished ones go first, at no cost; then all are forgotten"));
limit!(UPDATES = "pending updates": 1 << 14, "updated groups of a process's graphs",
    Hides("Finished ones go first, at no cost; then all are forgotten"));

#[derive(Default)]
pub struct FlagHistory(FxHashMap<Signal, LatestChanges>);

#[derive(Default)]
struct LatestChanges {
    reset: Option<Use>,
    record: Option<Use>,
}

impl FlagHistory {
    /// Gives the case if `new`, which makes `change`, is not ordered after the opposite change.
    pub fn note(
        &mut self,
        change: FlagChange,
        new: Use,
        view: View,
        overflows: &mut Overflows,
    ) -> Option<Case> {
        if self.0.len() >= size(&FLAGS) {
            self.0.retain(|_, latest| {
                latest
                    .reset
                    .iter()
                    .chain(&latest.record)
                    .any(|old| !view.finished.covers(old.epoch))
            });
            if self.0.len() > size(&FLAGS) / 2 {
                overflows.count(&FLAGS, std::mem::take(&mut self.0).len());
            }
        }
        let LatestChanges { reset, record } = self.0.entry(change.flag).or_default();
        let (own, opposite) = if change.sets { (record, reset) } else { (reset, record) };
        let case = opposite.clone().filter(|old| !view.covers(old.epoch)).map(|old| {
            let (reset, record) = if change.sets { (old, new.clone()) } else { (new.clone(), old) };
            match reset.epoch.seq < record.epoch.seq {
                true => case(EventRace::RecordBeforeReset, reset, record),
                false => case(EventRace::ResetBeforeRecord, record, reset),
            }
        });
        *own = Some(new);
        case
    }
}

/// By a part's serial, the update that made it.
#[derive(Default)]
pub struct Updates(FxHashMap<u64, Use>);

impl Updates {
    pub fn note(
        &mut self,
        [old, new]: [&Part; 2],
        update: Use,
        finished: &Clock,
        overflows: &mut Overflows,
    ) {
        self.0.remove(&old.serial());
        if self.0.len() >= size(&UPDATES) {
            self.0.retain(|_, update| !finished.covers(update.epoch));
            if self.0.len() > size(&UPDATES) / 2 {
                overflows.count(&UPDATES, std::mem::take(&mut self.0).len());
            }
        }
        self.0.insert(new.serial(), update);
    }

    /// Gives the case if `run`, which comes after all that `view` covers, may overtake its update.
    pub fn check(&self, run: &Run, view: View) -> Option<Case> {
        let update = self.0.get(&run.part.serial())?;
        let replay = || run.use_by(0, update.footprint.clone());
        (!view.covers(update.epoch))
            .then(|| case(EventRace::ReplayBeforeUpdate, update.clone(), replay()))
    }
}

/// `first` and `second` are in program order, and nothing keeps them in it.
pub fn case(race: EventRace, first: Use, second: Use) -> Case {
    Case {
        event_race: Some(race),
        ..Case::new(FindingKind::EventRace, first, Against::Use(second))
    }
}
