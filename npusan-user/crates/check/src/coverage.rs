//! How much was checked, and what was not.

use std::collections::BTreeMap;

use npusan_activity::{Blindness, Cut, Gap, LaunchKind, NameId, ProcessId};

const MAX_UNCHECKED: usize = 4096;
const MAX_BLIND: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    /// A graph's nodes count at each replay, and not at capture. An opaque replay counts once.
    pub launches: u64,
    /// The launches whose every extent and direction is known.
    pub checked: u64,
    pub lost_records: u64,
    /// Summed over processes.
    pub unobserved_ns: u64,
    pub unchecked: BTreeMap<(LaunchKind, NameId, Gap), u64>,
    pub blind: Vec<(ProcessId, Blindness)>,
    /// What each capped table had no room for.
    pub dropped: BTreeMap<&'static str, u64>,
}

impl Coverage {
    /// Counts launches that have no gap. They are not `checked` where the race check is off.
    pub(super) fn count_whole(&mut self, launches: u64, checked: bool) {
        self.launches += launches;
        self.checked += if checked { launches } else { 0 };
    }

    pub(super) fn count_gap(&mut self, what: (LaunchKind, NameId, Gap), launches: u64) {
        self.launches += launches;
        if self.unchecked.len() < MAX_UNCHECKED || self.unchecked.contains_key(&what) {
            *self.unchecked.entry(what).or_default() += launches;
        } else {
            self.count_dropped("names of unchecked launches", launches as usize);
        }
    }

    pub(super) fn count_cut(&mut self, cut: Cut) {
        match cut {
            Cut::Attach => {}
            Cut::Loss(records) => self.lost_records = self.lost_records.saturating_add(records),
            Cut::Window { unobserved_ns } => {
                self.unobserved_ns = self.unobserved_ns.saturating_add(unobserved_ns);
            }
        }
    }

    pub(super) fn note_blind(&mut self, process: ProcessId, blindness: &Blindness) {
        if self.blind.iter().any(|(known, why)| *known == process && why == blindness) {
            return;
        }
        if self.blind.len() < MAX_BLIND {
            self.blind.push((process, blindness.clone()));
        } else {
            self.count_dropped("blind spots", 1);
        }
    }

    pub(super) fn count_dropped(&mut self, table: &'static str, count: usize) {
        if count > 0 {
            *self.dropped.entry(table).or_default() += count as u64;
        }
    }
}
