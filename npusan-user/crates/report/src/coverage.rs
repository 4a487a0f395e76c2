//! How much was checked, what was not and why, and whether that is enough to call a run clean.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use npusan_activity::{Catalog, Check, Gap, LaunchKind};
use npusan_check as check;
use npusan_observe::units::{counted, number, percent, runs};
use serde::Serialize;

use super::site::{Process, sorted_set};

/// What bears on coverage, and is not the checker's to know.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub latency_only: bool,
    pub timed: bool,
    /// The activities came from a recording that does not reach its end.
    pub cut_short: bool,
    /// From first to last activity, summed over processes.
    pub watched_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Coverage {
    pub launches: u64,
    pub checked: u64,
    pub lost_records: u64,
    /// What each of the checker's capped tables had no room for.
    pub dropped: BTreeMap<&'static str, u64>,
    pub watched_ns: u64,
    pub unobserved_ns: u64,
    pub latency_only: bool,
    pub cut_short: bool,
    /// The most frequent first.
    pub unchecked: Vec<Unchecked>,
    pub blind: Vec<Blind>,
    /// Why a run with no finding may not be called clean.
    pub incomplete: Vec<String>,
    pub hints: Vec<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Unchecked {
    pub kind: &'static str,
    pub name: String,
    pub count: u64,
    pub gap: &'static str,
    pub reason: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub struct Blind {
    pub check: &'static str,
    pub off: bool,
    pub why: String,
    pub pids: Vec<u32>,
}

impl Coverage {
    pub fn new(facts: &check::Coverage, around: Circumstances, catalog: &Catalog) -> Self {
        let unchecked = facts.unchecked.iter().map(|(&(kind, name, gap), &count)| {
            let kind = if gap == Gap::OpaqueGraph { "graph" } else { launch_kind_name(kind) };
            let name = match catalog.name(name) {
                "" if gap == Gap::OpaqueGraph => "(opaque)",
                "" => "(unnamed)",
                name => name,
            };
            let (gap, reason) = gap_words(gap);
            Unchecked { kind, name: name.to_owned(), count, gap, reason }
        });
        let mut unchecked: Vec<_> = unchecked.collect();
        unchecked.sort_by_key(|row| Reverse(row.count));
        Self {
            launches: facts.launches,
            checked: facts.checked,
            lost_records: facts.lost_records,
            dropped: facts.dropped.clone(),
            watched_ns: around.watched_ns.max(facts.unobserved_ns),
            unobserved_ns: facts.unobserved_ns,
            latency_only: around.latency_only,
            cut_short: around.cut_short,
            unchecked,
            blind: blind(facts, around.latency_only, catalog),
            incomplete: incomplete(facts, around),
            hints: hints(facts),
        }
    }

    /// The totals, a sentence each.
    pub(super) fn sentences(&self) -> Vec<String> {
        let mut all = Vec::new();
        if !self.latency_only {
            all.push(format!(
                "{} of {} checked ({})",
                number(self.checked),
                counted(self.launches, "launch"),
                percent(self.checked, self.launches)
            ));
        }
        all.push(match self.lost_records {
            0 => "no records lost".to_owned(),
            lost => format!("{} lost; nothing is compared across a loss", counted(lost, "record")),
        });
        if self.unobserved_ns > 0 {
            let share = percent(self.watched_ns - self.unobserved_ns, self.watched_ns);
            all.push(format!("sampled: {share} of the time observed, and only that is counted"));
        }
        all.extend(self.dropped.iter().map(|(table, &count)| {
            format!("{table}: {} dropped at a cap, which may hide a finding", number(count))
        }));
        all.extend(self.blind.iter().map(|Blind { check, off, why, pids }| {
            let state = if *off { "off" } else { "partial" };
            let plural = if pids.len() == 1 { "" } else { "s" };
            format!("{check} {state} in pid{plural} {}: {why}", runs(pids))
        }));
        all
    }
}

fn incomplete(facts: &check::Coverage, around: Circumstances) -> Vec<String> {
    let checking = !around.latency_only;
    let off = |check| checking && facts.blind.iter().any(|(_, b)| b.off && b.check == check);
    let reasons = [
        (around.cut_short, "the recording is cut short"),
        (facts.lost_records > 0, "records were lost"),
        (off(Check::Races), "the race check could not run"),
        (off(Check::Lifetimes), "the lifetime check could not run"),
        (checking && facts.checked == 0, "no launch was checked"),
        (!checking && !around.timed, "nothing was timed"),
    ];
    reasons.into_iter().filter(|&(holds, _)| holds).map(|(_, why)| why.to_owned()).collect()
}

/// One entry for each cause, however many processes it holds for.
fn blind(facts: &check::Coverage, latency_only: bool, catalog: &Catalog) -> Vec<Blind> {
    let mut causes = BTreeMap::<_, Vec<u32>>::new();
    for (process, blind) in &facts.blind {
        if !(latency_only && matches!(blind.check, Check::Races | Check::Lifetimes)) {
            let pids = causes.entry((blind.check, blind.off, &blind.why)).or_default();
            pids.push(Process::new(*process, catalog).pid);
        }
    }
    let entries = causes.into_iter().map(|((check, off, why), pids)| {
        let check = match check {
            Check::Races => "races",
            Check::Lifetimes => "lifetimes",
            Check::Stacks => "stacks",
            Check::Latency => "latency",
        };
        Blind { check, off, why: why.clone(), pids: sorted_set(pids) }
    });
    entries.collect()
}

fn hints(facts: &check::Coverage) -> Vec<&'static str> {
    let has = |wanted| facts.unchecked.keys().any(|&(_, _, gap)| gap == wanted);
    let hints = [
        (
            has(Gap::OpaqueGraph),
            "to see inside graphs, npusan must see their capture: start the program with \
             `npusan run`, or start `npusan watch` before it",
        ),
        (
            has(Gap::UnknownOperator) || has(Gap::UntypedArguments),
            "to check an unknown operator or a kernel in full, describe it in `--operators FILE`",
        ),
    ];
    hints.into_iter().filter(|&(applies, _)| applies).map(|(_, hint)| hint).collect()
}

fn launch_kind_name(kind: LaunchKind) -> &'static str {
    match kind {
        LaunchKind::Operator => "operator",
        LaunchKind::Kernel => "kernel",
        LaunchKind::Copy => "copy",
        LaunchKind::Fill => "fill",
        LaunchKind::Collective => "collective",
        LaunchKind::Callback | LaunchKind::DetachedCallback => "callback",
        LaunchKind::Model => "model",
    }
}

/// Its name in the JSON, and its reason in words.
fn gap_words(gap: Gap) -> (&'static str, &'static str) {
    match gap {
        Gap::UnknownOperator => {
            ("unknown_operator", "not in the operator table, so its tensors count as reads")
        }
        Gap::AmbiguousArguments => {
            ("ambiguous_arguments", "its tensors do not fit its signature in exactly one way")
        }
        Gap::Indexed => ("indexed", "its indices choose which part of a tensor it touches"),
        Gap::UntypedArguments => {
            ("untyped_arguments", "its arguments carry no direction and no extent")
        }
        Gap::UnreadableTensor => {
            ("unreadable_tensor", "a tensor could not be read, or its layout is not known")
        }
        Gap::UnseenTensors => ("unseen_tensors", "not all of its tensors were seen"),
        Gap::UnknownExtent => ("unknown_extent", "an extent depends on something unseen"),
        Gap::OpaqueGraph => ("opaque_graph", "the graph's capture was not wholly seen"),
        Gap::UnknownCall => ("unknown_call", "npusan does not know this function of the runtime"),
    }
}
