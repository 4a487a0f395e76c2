//! A service's steps: how long each kind takes, and whether the host or the device sets the pace.
//!
//! To read it from the top: `calls` keeps the timed calls; `boundaries` and `segments` cut them into
//! steps; `measure` splits each step's time; `hints` and `kinds` say which steps are alike; and
//! `rows` gives the figures.

mod boundaries;
mod calls;
mod hints;
mod kinds;
mod measure;
mod process;
mod rows;
mod segments;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use hints::Gatherer;
pub use kinds::Slow;
use npusan_activity::{Activity, Catalog, Kind, Metric, ProcessId, limit};
use process::ProcessSteps;
pub use rows::{Blocker, Bound, Row};
use rustc_hash::FxHashMap;

limit!(PROCESSES = "processes with steps": 1024, "processes at once", Detail("Further ones have no steps"));
limit!(ENDED = "ended processes with steps": 256, "processes", Detail("The steps of older ones are left out"));

/// Fewer steps than this do not show that anything recurs.
const LEAST_STEPS: u64 = 3;

/// The time in which a process took its steps, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Period {
    pub start: u64,
    pub end: u64,
    pub steps: u64,
    /// The part of it that was watched, with the idle time between steps.
    watched_ns: u64,
}

#[derive(Default)]
pub struct Summary {
    /// By process, and then with the most frequent kind first.
    pub rows: Vec<Row>,
    pub periods: BTreeMap<ProcessId, Period>,
}

#[derive(Default)]
pub struct Steps {
    watched: FxHashMap<ProcessId, Watched>,
    ended: VecDeque<(ProcessId, Watched)>,
}

#[derive(Default)]
struct Watched {
    steps: ProcessSteps,
    gatherer: Gatherer,
    probes: ProbeCost,
}

/// What the probes have cost a process, and the launches over which that is spread.
#[derive(Clone, Copy, Default)]
struct ProbeCost {
    total_ns: u64,
    launches: u64,
}

impl Steps {
    #[inline]
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let id = activity.process;
        match &activity.kind {
            Kind::Process(_) if PROCESSES.has_room_for(&self.watched, &id) => {
                self.watched.entry(id).or_default();
            }
            Kind::End { .. } => self.end(id, catalog),
            Kind::Alloc(_) | Kind::Free { .. } => {}
            _ => {
                if let Some(watched) = self.watched.get_mut(&id) {
                    watched.observe(activity, catalog);
                }
            }
        }
    }

    fn end(&mut self, id: ProcessId, catalog: &Catalog) {
        let Some(mut watched) = self.watched.remove(&id) else { return };
        watched.steps.finish(catalog);
        if watched.steps.period().is_some() {
            ENDED.push_back(&mut self.ended, (id, watched));
        }
    }

    pub fn summary(&self, catalog: &Catalog) -> Summary {
        let ended = self.ended.iter().map(|(id, watched)| (id, watched));
        let all: BTreeMap<_, _> = self.watched.iter().chain(ended).collect();
        let mut summary = Summary::default();
        for (&id, watched) in all {
            let mut steps = watched.steps.clone();
            steps.finish(catalog);
            if let Some(period) = steps.period().filter(|period| period.steps >= LEAST_STEPS) {
                summary.rows.extend(rows::of(
                    id,
                    steps.kinds().all(),
                    period,
                    watched.probes,
                    catalog,
                ));
                summary.periods.insert(id, period);
            }
        }
        rows::mark_stragglers(&mut summary.rows, catalog);
        summary
    }
}

impl Watched {
    #[inline]
    fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let probes = &mut self.probes;
        match &activity.kind {
            Kind::Timing(timing) => {
                let is_launch =
                    matches!(timing.metric, Metric::Launch | Metric::Replay | Metric::Collective);
                probes.launches += u64::from(is_launch);
                return self.steps.add(activity, timing, catalog);
            }
            Kind::ProbeCost { duration_ns } => {
                probes.total_ns = probes.total_ns.saturating_add(*duration_ns)
            }
            Kind::Cut(_) => self.steps.finish(catalog),
            _ => {}
        }
        self.gatherer.observe(activity, catalog, &mut self.steps.hints);
        self.steps.bound_hints();
    }
}

/// How often each item comes.
fn tally<T: Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> FxHashMap<T, usize> {
    let mut counts = FxHashMap::default();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
