//! How much was checked, what was not and why.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use npusan_activity::limit::Cost;
use npusan_activity::{Catalog, Check, Gap, LaunchKind};
use npusan_check as check;
use npusan_observe::units::{counted, number, percent, runs};
use serde::Serialize;

use super::host_buffers::HostBuffers;
use super::site::{Frame, Process, Site, sorted_set};

/// The facts about a run that bear on its coverage, but that the checker does not know.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub latency_only: bool,
    pub timed: bool,
    /// The activities came from a recording that does not reach its end.
    pub cut_short: bool,
    /// The time from the first activity to the last, summed over processes.
    pub watched_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Coverage {
    pub launches: u64,
    pub checked: u64,
    pub seen_replays: u64,
    pub opaque_replays: u64,
    pub lost_records: u64,
    /// What was dropped at each limit that can hide a finding.
    pub dropped: BTreeMap<String, u64>,
    pub watched_ns: u64,
    pub unobserved_ns: u64,
    pub latency_only: bool,
    pub cut_short: bool,
    /// The most frequent first.
    pub unchecked: Vec<Unchecked>,
    /// The work that was not ordered with an opaque graph or with a launch of unknown memory.
    pub beside_unseen: Vec<BesideUnseen>,
    pub blind: Vec<Blind>,
    pub host_buffers: HostBuffers,
    /// The doubts that the user has not allowed, in a few words each.
    pub incomplete: Vec<&'static str>,
    #[serde(skip)]
    pub timed: bool,
    /// The names of the launches with unknown memory that other work could run beside.
    #[serde(skip)]
    pub unordered_unchecked: Vec<String>,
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
pub struct BesideUnseen {
    pub op: String,
    pub unseen: String,
    pub count: u64,
    pub line: Option<Frame>,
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
        let hiding = facts.overflows.iter().filter(|overflow| overflow.cost == Cost::Hides);
        let unordered = facts.unordered_unchecked.keys().map(|&name| catalog.name(name).to_owned());
        Self {
            launches: facts.launches,
            checked: facts.checked,
            seen_replays: facts.seen_replays,
            opaque_replays: facts.opaque_replays,
            lost_records: facts.lost_records,
            dropped: hiding.map(|overflow| (overflow.limit.to_string(), overflow.count)).collect(),
            watched_ns: around.watched_ns.max(facts.unobserved_ns),
            unobserved_ns: facts.unobserved_ns,
            latency_only: around.latency_only,
            cut_short: around.cut_short,
            unchecked,
            blind: blind(facts, around.latency_only, catalog),
            beside_unseen: beside_unseen(facts, catalog),
            host_buffers: HostBuffers::new(facts),
            incomplete: Vec::new(),
            timed: around.timed,
            unordered_unchecked: unordered.collect(),
            hints: hints(facts),
        }
    }

    /// One opaque replay can hold thousands of launches, so beside it no share is given.
    fn launch_sentences(&self) -> Vec<String> {
        let Self { launches, checked, seen_replays, opaque_replays, .. } = *self;
        let visible = launches.saturating_sub(opaque_replays);
        let of = format!("{} of {}", number(checked), counted(visible, "launch"));
        let replays = counted(seen_replays + opaque_replays, "graph replay");
        match (seen_replays, opaque_replays) {
            (0, 0) => vec![format!("{of} checked ({})", percent(checked, launches))],
            (_, 0) => vec![
                format!("{of} checked ({})", percent(checked, launches)),
                format!("{replays}, all seen inside"),
            ],
            _ => vec![
                format!(
                    "{replays}: {} seen inside, and {} not, whose launches cannot be counted",
                    number(seen_replays),
                    number(opaque_replays)
                ),
                format!("outside the unseen replays, {of} checked"),
            ],
        }
    }

    /// The totals, a sentence each.
    pub(super) fn sentences(&self) -> Vec<String> {
        let mut all = Vec::new();
        if !self.latency_only {
            all.extend(self.launch_sentences());
        }
        all.push(match self.lost_records {
            0 => "no records lost".to_owned(),
            lost => format!("{} lost; nothing is compared across a loss", counted(lost, "record")),
        });
        if self.unobserved_ns > 0 {
            let share = percent(self.watched_ns - self.unobserved_ns, self.watched_ns);
            all.push(format!("sampled: {share} of the time observed, and only that is counted"));
        }
        all.extend(self.host_buffers.sentences());
        all.extend(self.dropped.iter().map(|(table, &count)| {
            format!("{table}: {} dropped at a limit, which may hide a finding", number(count))
        }));
        all.extend(self.blind.iter().map(|Blind { check, off, why, pids }| {
            let state = if *off { "off" } else { "partial" };
            let plural = if pids.len() == 1 { "" } else { "s" };
            format!("{check} {state} in pid{plural} {}: {why}", runs(pids))
        }));
        all
    }
}

/// The most frequent first. Stacks that share a line are one row.
fn beside_unseen(facts: &check::Coverage, catalog: &Catalog) -> Vec<BesideUnseen> {
    let mut rows = BTreeMap::<_, BesideUnseen>::new();
    for (beside, &count) in &facts.beside_unseen {
        let site = Site::of_stack(beside.stack, catalog);
        let line = site.frame().map(|frame| (frame.file.clone(), frame.line));
        let name = |id| match catalog.name(id) {
            "" => "a graph's replay".to_owned(),
            name => name.to_owned(),
        };
        let row = rows.entry((line, beside.op, beside.unseen)).or_insert_with(|| BesideUnseen {
            op: name(beside.op),
            unseen: name(beside.unseen),
            count: 0,
            line: site.frame().cloned(),
        });
        row.count += count;
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| Reverse(row.count));
    rows
}

/// Gives one entry for each cause, however many processes it holds for.
fn blind(facts: &check::Coverage, latency_only: bool, catalog: &Catalog) -> Vec<Blind> {
    let mut causes = BTreeMap::<_, Vec<u32>>::new();
    for (process, blind) in &facts.blind {
        if !(latency_only && matches!(blind.check, Check::Races | Check::Lifetimes)) {
            let pids = causes.entry((blind.check, blind.off, &blind.why)).or_default();
            pids.push(Process::new(*process, catalog).pid);
        }
    }
    let entries = causes.into_iter().map(|((check, off, why), pids)| Blind {
        check: check.name(),
        off,
        why: why.clone(),
        pids: sorted_set(pids),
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

/// Gives the gap's name in the JSON, and its reason in words.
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
