//! How much was checked, and what could have hidden a bug.

use std::collections::BTreeMap;

use npusan_activity::limit::Cost;
use npusan_activity::{
    Blindness, Check, Cut, Gap, LaunchKind, NameId, Overflows, ProcessId, StackId, WatchpointTurn,
    limit,
};

limit!(ROWS = "rows of the coverage": 4096, "rows in each of its lists",
    Detail("Further ones are only counted in the totals"));

/// A kind of launch that was not fully checked, and the reason.
pub type Unchecked = (LaunchKind, NameId, Gap);

/// The replay of a graph whose inside was not seen.
const OPAQUE: Unchecked = (LaunchKind::Model, NameId::NONE, Gap::OpaqueGraph);

/// A line whose work was not ordered with work that npusan could not see into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Beside {
    pub op: NameId,
    pub stack: StackId,
    /// The name of the unseen work, or `NameId::NONE` for an opaque graph.
    pub unseen: NameId,
}

/// A way in which the checker may have missed a bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blindspot {
    Loss,
    RacesOff,
    LifetimesOff,
    /// One of the two checks ran, but could not see all that it needs.
    PartlyOff,
    NothingChecked,
    OpaqueGraph,
    /// Work whose memory is not known was not ordered with all other work.
    UncheckedLaunch,
    Limit,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    /// A graph's nodes count at each replay, and not at capture. An opaque replay counts once.
    pub launches: u64,
    /// The launches whose every extent and direction is known.
    pub checked: u64,
    /// The replays of graphs whose inside was wholly seen, and the other replays.
    pub seen_replays: u64,
    pub opaque_replays: u64,
    pub lost_records: u64,
    /// Summed over processes.
    pub unobserved_ns: u64,
    pub unchecked: BTreeMap<Unchecked, u64>,
    /// By name, the launches with unknown memory that other work could run beside.
    pub unordered_unchecked: BTreeMap<NameId, u64>,
    /// That other work, and the work that ran beside opaque graphs.
    pub beside_unseen: BTreeMap<Beside, u64>,
    pub blind: Vec<(ProcessId, Blindness)>,
    pub overflows: Overflows,
    /// The sum of all turns of all processes.
    pub watchpoints: WatchpointTurn,
    /// Why some process whose pinned buffers recur had no watchpoints.
    pub no_watchpoints: Option<String>,
}

impl Coverage {
    /// Each way in which a bug may have been missed, with how often it arose.
    pub fn blindspots(&self) -> Vec<(Blindspot, u64)> {
        let blind = |wanted: &dyn Fn(&Blindness) -> bool| {
            self.blind.iter().filter(|(_, blindness)| wanted(blindness)).count() as u64
        };
        let hiding = self.overflows.iter().filter(|overflow| overflow.cost == Cost::Hides);
        let all = [
            (Blindspot::Loss, self.lost_records),
            (Blindspot::RacesOff, blind(&|it| it.off && it.check == Check::Races)),
            (Blindspot::LifetimesOff, blind(&|it| it.off && it.check == Check::Lifetimes)),
            (Blindspot::PartlyOff, blind(&|it| !it.off && can_hide(it))),
            (Blindspot::NothingChecked, (self.checked == 0).into()),
            (Blindspot::OpaqueGraph, self.opaque_replays),
            (Blindspot::UncheckedLaunch, self.unordered_unchecked.values().sum()),
            (Blindspot::Limit, hiding.map(|overflow| overflow.count).fold(0, u64::saturating_add)),
        ];
        all.into_iter().filter(|(_, count)| *count > 0).collect()
    }

    /// Counts launches that have no gap. They are not `checked` where the race check is off.
    pub(crate) fn count_whole(&mut self, launches: u64, checked: bool) {
        self.launches += launches;
        self.checked += if checked { launches } else { 0 };
    }

    pub(crate) fn count_gap(&mut self, what: Unchecked, launches: u64) {
        self.launches += launches;
        add_row(&mut self.unchecked, what, launches);
    }

    pub(crate) fn count_replay(&mut self, is_opaque: bool) {
        if is_opaque {
            self.count_gap(OPAQUE, 1);
            self.opaque_replays += 1;
        } else {
            self.seen_replays += 1;
        }
    }

    pub(crate) fn count_unordered(&mut self, name: NameId) {
        // The total decides the verdict, so a name that has no room is counted without it.
        if !add_row(&mut self.unordered_unchecked, name, 1) {
            *self.unordered_unchecked.entry(NameId::NONE).or_default() += 1;
        }
    }

    pub(crate) fn count_beside(&mut self, line: Beside) {
        add_row(&mut self.beside_unseen, line, 1);
    }

    pub(crate) fn count_turn(&mut self, turn: WatchpointTurn) {
        let total = &mut self.watchpoints;
        total.recurring = total.recurring.saturating_add(turn.recurring);
        total.watched = total.watched.saturating_add(turn.watched);
        total.duration_ns = total.duration_ns.saturating_add(turn.duration_ns);
    }

    pub(crate) fn count_cut(&mut self, cut: Cut) {
        match cut {
            Cut::Attach => {}
            Cut::Loss(records) => {
                self.lost_records = self.lost_records.saturating_add(records.max(1));
            }
            Cut::Window { unobserved_ns } => {
                self.unobserved_ns = self.unobserved_ns.saturating_add(unobserved_ns);
            }
        }
    }

    pub(crate) fn note_blind(&mut self, process: ProcessId, blindness: &Blindness) {
        let listed = |(own, why): &(ProcessId, Blindness)| *own == process && why == blindness;
        // The first of each sort is kept even in a full list, since it decides the verdict.
        let alike =
            |(_, why): &(_, Blindness)| (why.check, why.off) == (blindness.check, blindness.off);
        let has_room = !ROWS.is_reached(self.blind.len()) || !self.blind.iter().any(alike);
        if has_room && !self.blind.iter().any(listed) {
            self.blind.push((process, blindness.clone()));
        }
    }
}

fn can_hide(blindness: &Blindness) -> bool {
    matches!(blindness.check, Check::Races | Check::Lifetimes)
}

/// Returns false if the row is new and the list is full.
fn add_row<K: Ord>(rows: &mut BTreeMap<K, u64>, key: K, count: u64) -> bool {
    let fits = !ROWS.is_reached(rows.len()) || rows.contains_key(&key);
    if fits {
        *rows.entry(key).or_default() += count;
    }
    fits
}
