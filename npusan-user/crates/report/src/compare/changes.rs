//! The figures that have changed by more than two equal runs differ.
//!
//! A shared host can make all of a run twice as slow, and a short call far more so. So a time has
//! changed only if the ratio is large, the difference matters, and the two runs do not overlap.

use std::collections::BTreeMap;

use serde::Serialize;

use super::input::{Frame, Input, Latency, Memory, Step};

const LEAST_COUNT: u64 = 10;
const CALL: Noise = Noise { ratio: 2.0, difference: 100_000 };
const STEP: Noise = Noise { ratio: 1.25, difference: 1_000_000 };
const LAUNCHES: Noise = Noise { ratio: 1.1, difference: 2 };
const MEMORY: Noise = Noise { ratio: 1.1, difference: 1 << 20 };

#[derive(Debug, Serialize)]
pub struct Change {
    /// The report's list that it comes from: `steps`, `memory` or `latency`.
    pub list: &'static str,
    pub name: String,
    /// The field of that list, such as `p50_ns`.
    pub field: &'static str,
    pub before: u64,
    pub after: u64,
}

struct Noise {
    ratio: f64,
    difference: u64,
}

impl Noise {
    fn is_passed(&self, one: u64, other: u64) -> bool {
        let (low, high) = (one.min(other), one.max(other));
        high - low >= self.difference && high as f64 >= low as f64 * self.ratio
    }
}

pub fn between(before: &Input, after: &Input) -> Vec<Change> {
    let mut changes = steps(&before.steps, &after.steps);
    if let (Some(earlier), Some(later)) = (&before.memory, &after.memory)
        && !before.is_latency_only()
        && !after.is_latency_only()
    {
        changes.extend(memory(earlier, later));
    }
    changes.extend(latency(&before.latency, &after.latency));
    changes
}

fn steps(before: &[Step], after: &[Step]) -> Vec<Change> {
    let mut changes = Vec::new();
    for (before, after) in pairs(before, after, |step| (step.rank, &step.name), |step| step.p50_ns)
    {
        let rank = after.rank.map(|rank| format!(" in rank {rank}")).unwrap_or_default();
        let name = || format!("{}{rank}", after.name);
        let mut add = |field, before, after| {
            changes.push(Change { list: "steps", name: name(), field, before, after });
        };
        let (fast, slow) =
            if before.p50_ns < after.p50_ns { (before, after) } else { (after, before) };
        let are_apart = fast.p90_ns.unwrap_or(fast.p50_ns) < slow.p10_ns.unwrap_or(slow.p50_ns);
        let are_many = before.count.min(after.count) >= LEAST_COUNT;
        if are_many && are_apart && STEP.is_passed(before.p50_ns, after.p50_ns) {
            add("p50_ns", before.p50_ns, after.p50_ns);
        }
        if let (Some(before), Some(after)) = (before.launches, after.launches)
            && are_many
            && LAUNCHES.is_passed(before, after)
        {
            add("launches", before, after);
        }
    }
    changes
}

/// The time in a queue is left out, since it depends on how two threads happen to be scheduled.
fn latency<'a>(before: &'a [Latency], after: &'a [Latency]) -> Vec<Change> {
    let key = |row: &'a Latency| {
        let line = row.line.as_ref().map(|line| (line.file_name(), &line.function));
        (&row.metric, &row.name, line, &row.annotation, row.device)
    };
    let pairs = pairs(before, after, key, |row| (row.line.as_ref().map(|it| it.line), row.p50_ns));
    let has_changed = |&(before, after): &(&Latency, &Latency)| {
        let (fast, slow) =
            if before.p50_ns < after.p50_ns { (before, after) } else { (after, before) };
        after.metric != "queue"
            && before.count.min(after.count) >= LEAST_COUNT
            && fast.p90_ns.unwrap_or(fast.p50_ns) < slow.p50_ns
            && CALL.is_passed(before.p50_ns, after.p50_ns)
    };
    let change = |(before, after): (&Latency, &Latency)| {
        let line = after.line.as_ref().map(|it| format!(" at {}", it.brief())).unwrap_or_default();
        let name = format!("{} {}{line}", after.metric, after.name);
        Change {
            list: "latency",
            name,
            field: "p50_ns",
            before: before.p50_ns,
            after: after.p50_ns,
        }
    };
    pairs.into_iter().filter(has_changed).map(change).collect()
}

/// A line that only one of the runs has held nothing in the other.
fn memory(before: &[Memory], after: &[Memory]) -> Vec<Change> {
    let mut lines = BTreeMap::<_, (Option<&Frame>, [u64; 2])>::new();
    for (side, rows) in [before, after].into_iter().enumerate() {
        for Memory { peak_bytes, site } in rows {
            let key = site
                .frame()
                .map(|it| (it.file_name(), &it.function, it.source.as_ref().ok_or(it.line)));
            let (frame, peaks) = lines.entry(key).or_default();
            (*frame, peaks[side]) = (site.frame(), peaks[side].saturating_add(*peak_bytes));
        }
    }
    let changed =
        lines.into_values().filter(|(_, [before, after])| MEMORY.is_passed(*before, *after));
    let changes = changed.map(|(frame, [before, after])| {
        let name = frame.map_or("(no stack)".to_owned(), Frame::brief);
        Change { list: "memory", name, field: "peak_bytes", before, after }
    });
    let mut changes: Vec<_> = changes.collect();
    changes.sort_by_key(|change| std::cmp::Reverse(change.before.abs_diff(change.after)));
    changes
}

/// Pairs the rows whose key is in both runs. Several rows can have one key, as those of two workers
/// without ranks do. They are paired in `order` if both runs have as many.
fn pairs<'a, T, K: Ord, O: Ord>(
    before: &'a [T],
    after: &'a [T],
    key: impl Fn(&'a T) -> K,
    order: impl Fn(&T) -> O,
) -> Vec<(&'a T, &'a T)> {
    let mut rows = BTreeMap::<K, [Vec<&T>; 2]>::new();
    for (side, all) in [before, after].into_iter().enumerate() {
        all.iter().for_each(|row| rows.entry(key(row)).or_default()[side].push(row));
    }
    rows.values_mut().flatten().for_each(|rows| rows.sort_by_key(|row| order(row)));
    let matched = rows.into_values().filter(|[before, after]| before.len() == after.len());
    matched.flat_map(|[before, after]| before.into_iter().zip(after)).collect()
}
