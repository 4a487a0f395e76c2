//! The steps of one process. Its calls are kept until there are enough of them to show what recurs.

use npusan_activity::{Activity, Catalog, Timing, limit};
use rustc_hash::FxHashSet;

use super::calls::{Call, Calls, Role, Site};
use super::hints::{Extent, Hints};
use super::kinds::Kinds;
use super::measure::{self, Step};
use super::segments::{self, Segment};
use super::{Period, boundaries};

limit!(CALLS = "calls awaiting their step": 1 << 16, "timed calls of a process",
    Detail("A step with more than a quarter of these may not be found"));
limit!(SYNCS = "known syncs": 4096, "stacks at which a process has synced",
    Detail("A further one ends steps only if it is frequent"));

/// The steps are looked for whenever this many calls have come.
const BATCH: usize = 1 << 14;
/// A task's queue time comes late, so the latest steps may still lack calls.
const UNSETTLED_STEPS: usize = 2;

#[derive(Clone, Default)]
pub struct ProcessSteps {
    calls: Calls,
    pub hints: Hints,
    /// How many calls were left after the last search.
    left: usize,
    /// When the last step that was counted ended, unless there has been a gap since.
    since: Option<u64>,
    syncs: FxHashSet<Site>,
    kinds: Kinds,
    period: Option<Period>,
}

impl ProcessSteps {
    #[inline]
    pub fn add(&mut self, activity: &Activity, timing: &Timing, catalog: &Catalog) {
        self.calls.add(activity, timing);
        if self.calls.len() >= self.left + BATCH {
            self.search(UNSETTLED_STEPS, catalog);
            if CALLS.is_reached(self.calls.len()) {
                self.since = None;
                self.forget_oldest(CALLS.size / 2);
            }
            self.left = self.calls.len();
        }
    }

    /// Keeps the hints within bounds in a process that gives many of them and makes few calls.
    pub fn bound_hints(&mut self) {
        if CALLS.is_reached(self.hints.len()) {
            self.hints = Hints::default();
        }
    }

    /// Counts every step that is left, because the next call will not follow these.
    pub fn finish(&mut self, catalog: &Catalog) {
        self.search(0, catalog);
        (self.calls, self.hints, self.left, self.since) = Default::default();
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    pub fn period(&self) -> Option<Period> {
        self.period
    }

    /// Counts the steps among the calls, but for the last `unsettled` ones.
    fn search(&mut self, unsettled: usize, catalog: &Catalog) {
        self.hints.sort();
        let calls = self.calls.sorted();
        let boundaries = boundaries::find(calls, &self.syncs, catalog);
        let mut segments = segments::cut(calls, &boundaries, self.since);
        segments.truncate(segments.len().saturating_sub(unsettled));
        let mut describe =
            |segment| describe(segment, calls, &self.hints, &mut self.kinds, catalog);
        let mut steps: Vec<_> = segments.iter().map(&mut describe).collect();
        for step in &steps {
            let Step { first_launch: start, end, .. } = *step;
            let period = self.period.get_or_insert(Period { start, ..Period::default() });
            (period.end, period.steps) = (end, period.steps + 1);
            period.watched_ns = period.watched_ns.saturating_add(step.duration());
        }
        let last_end = steps.last().map(|step| step.end);
        measure::leave_out_idle_time(&mut steps);
        steps.iter().for_each(|step| self.kinds.count(step));

        let counted = segments.last().map_or(0, |last| last.calls.end);
        let settled = if unsettled == 0 { calls } else { &calls[..counted] };
        for sync in settled.iter().filter(|call| call.role == Role::Sync) {
            if !SYNCS.is_reached(self.syncs.len()) {
                self.syncs.insert(sync.site);
            }
        }
        self.since = last_end.or(self.since);
        self.forget_oldest(counted);
    }

    fn forget_oldest(&mut self, count: usize) {
        if let Some(last) = self.calls.sorted()[..count].iter().rfind(|call| call.is_launch()) {
            self.hints.forget_before(last.time.saturating_add(1));
        }
        self.calls.forget_oldest(count);
    }
}

fn describe(
    segment: &Segment,
    all: &[Call],
    hints: &Hints,
    kinds: &mut Kinds,
    catalog: &Catalog,
) -> Step {
    let calls = &all[segment.calls.clone()];
    let step = Step::measure(calls, segment.since);
    if hints.len() == 0 {
        return Step { kind: kinds.classify(None, calls), ..step };
    }
    let time = |call: &Call| call.is_launch().then_some(call.time);
    let extent = Extent {
        before: all[..segment.calls.start].iter().rev().find_map(time).unwrap_or(0),
        launches: &calls.iter().filter_map(time).collect::<Vec<_>>(),
        after: all[segment.calls.end..].iter().find_map(time).unwrap_or(u64::MAX),
    };
    let annotation = hints.annotation(&extent).map(|name| without_numbers(catalog.name(name)));
    let name = annotation.as_deref().or_else(|| hints.phase(&extent, step.replays > 0));
    Step { kind: kinds.classify(name, calls), ..step }
}

/// The name with `*` for each number, so that `step 7` and `step 8` are one kind.
fn without_numbers(name: &str) -> String {
    let mut characters: Vec<_> =
        name.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }).collect();
    characters.dedup_by(|one, other| (*one, *other) == ('*', '*'));
    characters.into_iter().collect()
}
