//! The figures of each kind of step, and the rank that holds the others up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use npusan_activity::{Catalog, ProcessId};
use serde::Serialize;

use super::kinds::{Slow, StepKind, Totals};
use super::{Period, ProbeCost};
use crate::jobs;
use crate::line::Line;
use crate::series::Series;

const BLOCKERS: usize = 3;
/// A straggler takes this many times as long as the usual rank, by this share of a step at least.
const STRAGGLER_RATIO: f64 = 1.25;
const STRAGGLER_SHARE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Host,
    /// The host is blocked for at least half of the time.
    Device,
}

/// One kind of step in one process. Its texts come from the target.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    #[serde(skip)]
    pub process: ProcessId,
    pub pid: u32,
    pub title: String,
    pub rank: Option<u32>,
    pub name: String,
    /// The line of its first launch.
    pub line: Option<Line>,
    pub count: u64,
    pub per_second: f64,
    pub p10_ns: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    /// These two are the means of one step. A graph's replay counts as one launch.
    pub launches: u64,
    pub replays: u64,
    /// The time of all its steps, which is the sum of the next three.
    pub total_ns: u64,
    pub python_ns: u64,
    pub launching_ns: u64,
    pub blocked_ns: u64,
    /// The part of `python_ns` before the first launch of a step and after its last.
    pub between_steps_ns: u64,
    /// An estimate of how much of `python_ns` and `launching_ns` the probes took.
    pub npusan_ns: Option<u64>,
    pub bound: Bound,
    pub blocked_by: Vec<Blocker>,
    pub slowest: Vec<Slow>,
    /// These steps take clearly longer in this rank than in the others of its job.
    pub straggler: bool,
    #[serde(skip)]
    pub series: Series,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocker {
    pub call: String,
    pub line: Option<Line>,
    pub total_ns: u64,
}

pub(super) fn of(
    process: ProcessId,
    kinds: &[StepKind],
    period: Period,
    probes: ProbeCost,
    catalog: &Catalog,
) -> Vec<Row> {
    let mut kinds: Vec<_> = kinds.iter().filter(|kind| !kind.durations.is_empty()).collect();
    kinds.sort_by_key(|kind| Reverse(kind.durations.len()));
    let info = catalog.process(process).cloned().unwrap_or_default();
    let row = |(kind, name): (&&StepKind, String)| {
        let Totals { launches, replays, duration, between_steps, launching, blocked } = kind.totals;
        let (count, max_ns) =
            (kind.durations.len(), kind.slowest.first().map_or(0, |it| it.duration_ns));
        let quantile = |quantile| kind.durations.value_at_quantile(quantile).min(max_ns);
        let host_ns = duration.saturating_sub(blocked);
        let probe_share = launches as f64 / probes.launches.max(1) as f64;
        Row {
            process,
            pid: info.pid,
            title: info.title(),
            rank: info.rank,
            name,
            line: Line::of(kind.first_launch.stack, catalog),
            count,
            per_second: (count as f64 * 1e12 / period.watched_ns.max(1) as f64).round() / 1e3,
            p10_ns: quantile(0.1),
            p50_ns: quantile(0.5),
            p90_ns: quantile(0.9),
            p99_ns: quantile(0.99),
            max_ns,
            launches: launches.saturating_add(count / 2) / count,
            replays: replays.saturating_add(count / 2) / count,
            total_ns: duration,
            python_ns: host_ns.saturating_sub(launching),
            launching_ns: launching,
            blocked_ns: blocked,
            between_steps_ns: between_steps,
            npusan_ns: (probes.total_ns > 0)
                .then(|| host_ns.min((probes.total_ns as f64 * probe_share) as u64)),
            bound: if blocked >= host_ns { Bound::Device } else { Bound::Host },
            blocked_by: blockers(kind, catalog),
            slowest: kind.slowest.clone(),
            straggler: false,
            series: kind.series.clone(),
        }
    };
    kinds.iter().zip(names(&kinds, catalog)).map(row).collect()
}

/// A kind with no name of its own is named after a function that leads to its first launch: the
/// innermost one that does not lead to that of another kind.
fn names(kinds: &[&StepKind], catalog: &Catalog) -> Vec<String> {
    let functions = |kind: &StepKind| {
        let frames = catalog.stack(kind.first_launch.stack).filter(|frame| !frame.is_library());
        frames.map(|frame| &*frame.function).filter(|name| *name != "<module>").collect::<Vec<_>>()
    };
    let callers: Vec<_> = kinds.iter().map(|kind| functions(kind)).collect();
    let is_unique = |name: &&&str| callers.iter().filter(|it| it.contains(name)).count() == 1;
    let mut uses = BTreeMap::<&str, usize>::new();
    let mut names = Vec::new();
    for (kind, own) in kinds.iter().zip(&callers) {
        let function = own.iter().find(is_unique).or(own.first()).copied();
        let name = kind.name.as_deref().or(function).unwrap_or("step");
        let uses = uses.entry(name).and_modify(|uses| *uses += 1).or_insert(1);
        names.push(if *uses == 1 { name.to_owned() } else { format!("{name} {uses}") });
    }
    names
}

fn blockers(kind: &StepKind, catalog: &Catalog) -> Vec<Blocker> {
    let mut by_line = BTreeMap::<_, u64>::new();
    for (site, &blocked) in kind.blockers.iter().filter(|(_, blocked)| **blocked > 0) {
        let total =
            by_line.entry((catalog.name(site.name), Line::of(site.stack, catalog))).or_default();
        *total = total.saturating_add(blocked);
    }
    let blocker =
        |((call, line), total_ns): ((&str, _), _)| Blocker { call: call.into(), line, total_ns };
    let mut blockers: Vec<_> = by_line.into_iter().map(blocker).collect();
    blockers.sort_by_key(|blocker| Reverse(blocker.total_ns));
    blockers.truncate(BLOCKERS);
    blockers
}

/// Collectives make all ranks take equally long, since the fast ones wait. So ranks are compared by
/// the time in which they do not wait, and only then by the whole.
pub(super) fn mark_stragglers(rows: &mut [Row], catalog: &Catalog) {
    let measures: [fn(&Row) -> u64; 3] = [
        |row| row.python_ns.saturating_sub(row.between_steps_ns).saturating_add(row.launching_ns),
        |row| row.total_ns.saturating_sub(row.blocked_ns),
        |row| row.total_ns,
    ];
    let mut processes: Vec<_> = rows.iter().map(|row| row.process).collect();
    processes.dedup();
    let jobs: BTreeMap<_, _> =
        processes.iter().map(|&id| (id, jobs::peers(id, &processes, catalog))).collect();
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.count >= super::LEAST_STEPS) {
        if let Some(&first_rank) = jobs[&row.process].first() {
            groups.entry((first_rank, row.name.clone())).or_default().push(index);
        }
    }
    for group in groups.values() {
        if let Some(index) = measures.iter().find_map(|&measure| outlier(rows, group, measure)) {
            rows[index].straggler = true;
        }
    }
}

fn outlier(rows: &[Row], group: &[usize], measure: fn(&Row) -> u64) -> Option<usize> {
    let mean = |index: usize| measure(&rows[index]) / rows[index].count;
    let mut sorted = group.to_vec();
    sorted.sort_by_key(|&index| mean(index));
    let (&slowest, others) = sorted.split_last()?;
    let (own, usual) = (mean(slowest) as f64, mean(*others.get(others.len() / 2)?) as f64);
    let step = (rows[slowest].total_ns / rows[slowest].count) as f64;
    (own >= usual * STRAGGLER_RATIO && own - usual >= step * STRAGGLER_SHARE).then_some(slowest)
}
