//! Sorts the steps of one process into kinds, and keeps the totals of each kind.

use std::cmp::Reverse;
use std::hash::{Hash, Hasher};

use npusan_activity::limit;
use rustc_hash::{FxHashMap, FxHasher};
use serde::Serialize;

use super::calls::{Call, Site};
use super::measure::Step;
use super::tally;
use crate::histogram::{Histogram, histogram, record};
use crate::latency::OTHER;
use crate::series::Series;

limit!(KINDS = "kinds of step": 16, "kinds in a process", Detail("Further ones share the kind `(other)`"));
limit!(SEQUENCES = "known steps": 1024, "sequences of launches whose kind is remembered",
    Detail("They are compared with the kinds again"));
limit!(BLOCKERS = "blocking calls of a step": 64, "stacks for each kind of step",
    Detail("Further ones are counted, but not named"));

/// Steps with no name are of one kind if they share this much of their launches.
const LEAST_LIKENESS: f64 = 0.8;
const SLOWEST: usize = 5;

#[derive(Clone, Default)]
pub struct Kinds {
    all: Vec<StepKind>,
    by_sequence: FxHashMap<u64, usize>,
}

/// All times are in nanoseconds.
#[derive(Clone)]
pub struct StepKind {
    pub name: Option<String>,
    pub first_launch: Site,
    /// How often the first step of the kind launched at each site.
    launches: FxHashMap<Site, usize>,
    pub totals: Totals,
    pub durations: Histogram,
    pub blockers: FxHashMap<Site, u64>,
    pub slowest: Vec<Slow>,
    pub series: Series,
}

/// One slow step. Its start and its end are in nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Slow {
    pub start_ns: u64,
    pub end_ns: u64,
    pub duration_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub launches: u64,
    pub replays: u64,
    pub duration: u64,
    pub between_steps: u64,
    pub launching: u64,
    pub blocked: u64,
}

impl Kinds {
    /// The index of the kind of the step that is made of `calls`.
    pub fn classify(&mut self, name: Option<&str>, calls: &[Call]) -> usize {
        let sites = || calls.iter().filter(|call| call.is_launch()).map(|call| call.site);
        if name.is_some() {
            let known = self.all.iter().position(|kind| kind.name.as_deref() == name);
            return known.unwrap_or_else(|| self.add_kind(name, sites()));
        }
        let mut hasher = FxHasher::default();
        sites().for_each(|site| site.hash(&mut hasher));
        if let Some(&known) = self.by_sequence.get(&hasher.finish()) {
            return known;
        }
        let launches = tally(sites());
        let is_alike = |kind: &StepKind| {
            kind.name.is_none() && likeness(&kind.launches, &launches) >= LEAST_LIKENESS
        };
        let index =
            self.all.iter().position(is_alike).unwrap_or_else(|| self.add_kind(None, sites()));
        SEQUENCES.clear_if_full(&mut self.by_sequence);
        self.by_sequence.insert(hasher.finish(), index);
        index
    }

    fn add_kind(&mut self, name: Option<&str>, sites: impl Iterator<Item = Site> + Clone) -> usize {
        if let Some(first_launch) =
            sites.clone().next().filter(|_| !KINDS.is_reached(self.all.len()))
        {
            let name = if KINDS.is_reached(self.all.len() + 1) { Some(OTHER) } else { name };
            self.all.push(StepKind {
                name: name.map(str::to_owned),
                first_launch,
                launches: tally(sites),
                totals: Totals::default(),
                durations: histogram(),
                blockers: FxHashMap::default(),
                slowest: Vec::new(),
                series: Series::default(),
            });
        }
        self.all.len().saturating_sub(1)
    }

    pub fn count(&mut self, step: &Step) {
        if let Some(kind) = self.all.get_mut(step.kind) {
            kind.count(step);
        }
    }

    pub fn all(&self) -> &[StepKind] {
        &self.all
    }
}

impl StepKind {
    fn count(&mut self, step: &Step) {
        let duration = step.duration();
        // A queue's thread launches while the program runs on, and until the program's next sync.
        let launching = step.launching.min(duration - step.blocked);
        let between_steps = step.pause().saturating_sub(launching.saturating_sub(step.inner));
        let totals = &mut self.totals;
        for (total, more) in [
            (&mut totals.launches, step.launches),
            (&mut totals.replays, step.replays),
            (&mut totals.duration, duration),
            (&mut totals.between_steps, between_steps),
            (&mut totals.launching, launching),
            (&mut totals.blocked, step.blocked),
        ] {
            *total = total.saturating_add(more);
        }
        record(&mut self.durations, duration);
        for &(site, blocked) in &step.blockers {
            if BLOCKERS.has_room_for(&self.blockers, &site) {
                let total = self.blockers.entry(site).or_default();
                *total = total.saturating_add(blocked);
            }
        }
        let (start, end) = step.extent();
        self.series.push(start, duration);
        if self.slowest.get(SLOWEST - 1).is_none_or(|least| least.duration_ns < duration) {
            self.slowest.push(Slow { start_ns: start, end_ns: end, duration_ns: duration });
            self.slowest.sort_by_key(|slow| Reverse(slow.duration_ns));
            self.slowest.truncate(SLOWEST);
        }
    }
}

/// The share of their launches that two steps have in common.
fn likeness(one: &FxHashMap<Site, usize>, other: &FxHashMap<Site, usize>) -> f64 {
    let shared = one.iter().map(|(site, &count)| count.min(other.get(site).copied().unwrap_or(0)));
    let shared: usize = shared.sum();
    shared as f64 / (one.values().chain(other.values()).sum::<usize>() - shared) as f64
}
