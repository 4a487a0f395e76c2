//! One bug, one finding. The checker tells findings apart by whole stacks; a user tells them apart
//! by operator and line, so those that agree in both are merged here, unless a rule suppresses them.
//!
//! Every table here has at most one entry for each of the checker's findings, which are capped.

use npusan_activity::{Frame, NameId};
use npusan_check::{self as check, FindingKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::describe::{Describer, Glossary};
use super::finding::{Finding, Severity};
use super::suppressions::{Outcome, Suppressions};

#[derive(PartialEq, Eq, Hash)]
struct Key {
    kind: FindingKind,
    is_warning: bool,
    rule: Option<usize>,
    /// Sorted: in a loop, each of two lines is the earlier one in turn.
    lines: Vec<(NameId, Option<Line>)>,
}

/// File, line and function.
type Line = (Box<str>, u32, Box<str>);

struct Bug {
    id: usize,
    severity: Severity,
    /// The rule that suppresses it.
    rule: Option<usize>,
    /// Indices into the checker's findings. Never empty.
    members: Vec<usize>,
}

pub struct Ledger {
    suppressions: Suppressions,
    bugs: Vec<Bug>,
    by_key: FxHashMap<Key, usize>,
    entered: usize,
    findings: usize,
    warnings: usize,
}

impl Ledger {
    pub fn new(suppressions: Suppressions) -> Self {
        let (bugs, by_key) = Default::default();
        Self { suppressions, bugs, by_key, entered: 0, findings: 0, warnings: 0 }
    }

    #[inline]
    pub fn is_behind(&self, all: &[check::Finding]) -> bool {
        self.entered < all.len()
    }

    /// Enters what the checker has found since the last call, and gives the bugs that are new.
    pub fn catch_up(&mut self, all: &[check::Finding], glossary: &Glossary) -> Vec<Finding> {
        let mut news = Vec::new();
        for (index, facts) in all.iter().enumerate().skip(self.entered) {
            let mut finding = describe(0, facts, &[facts], glossary);
            let rule = self.suppressions.first_match(&finding);
            let position =
                *self.by_key.entry(key(facts, rule, glossary)).or_insert(self.bugs.len());
            if let Some(bug) = self.bugs.get_mut(position) {
                bug.members.push(index);
                continue;
            }
            let severity = finding.severity;
            if rule.is_none() {
                let count = match severity {
                    Severity::Error => &mut self.findings,
                    Severity::Warning => &mut self.warnings,
                };
                *count += 1;
                finding.id = *count;
            }
            self.bugs.push(Bug { id: finding.id, severity, rule, members: vec![index] });
            news.extend(rule.is_none().then_some(finding));
        }
        self.entered = all.len();
        news
    }

    /// How many bugs of this severity no rule suppresses.
    pub fn count(&self, severity: Severity) -> usize {
        match severity {
            Severity::Error => self.findings,
            Severity::Warning => self.warnings,
        }
    }

    /// Those bugs, with their counts as they stand.
    pub fn list(
        &self,
        severity: Severity,
        all: &[check::Finding],
        glossary: &Glossary,
    ) -> Vec<Finding> {
        let bugs = self.bugs.iter().filter(|bug| bug.severity == severity && bug.rule.is_none());
        bugs.filter_map(|bug| {
            let members: Vec<_> = bug.members.iter().filter_map(|&index| all.get(index)).collect();
            // The first of the fullest: a missing record_stream gains an access once it bites.
            let fullest = members.iter().rev().max_by_key(|facts| facts.accesses.len())?;
            Some(describe(bug.id, fullest, &members, glossary))
        })
        .collect()
    }

    /// What each rule has suppressed.
    pub fn outcomes(&self, all: &[check::Finding]) -> Vec<Outcome> {
        let mut outcomes = self.suppressions.outcomes();
        for bug in &self.bugs {
            if let Some(outcome) = bug.rule.and_then(|rule| outcomes.get_mut(rule)) {
                let members = bug.members.iter().filter_map(|&index| all.get(index));
                outcome.findings += 1;
                outcome.count =
                    members.map(|facts| facts.count).fold(outcome.count, u64::saturating_add);
            }
        }
        outcomes
    }
}

fn describe(
    id: usize,
    facts: &check::Finding,
    members: &[&check::Finding],
    glossary: &Glossary,
) -> Finding {
    let count = members.iter().map(|member| member.count).fold(0, u64::saturating_add);
    let others = members.iter().flat_map(|member| &member.processes);
    let mut seen = FxHashSet::default();
    let processes: Vec<_> =
        facts.processes.iter().chain(others).copied().filter(|&id| seen.insert(id)).collect();
    let process = processes.first().copied().unwrap_or_default();
    let mut finding = Describer { glossary, process }.finding(id, facts, count, &processes);
    finding.first_seen_ns = members.first().map_or(facts.time, |first| first.time);
    finding
}

fn key(facts: &check::Finding, rule: Option<usize>, glossary: &Glossary) -> Key {
    // Whatever later reuses an unrecorded block is a victim, and no part of the bug.
    let at_fault = if facts.kind == FindingKind::MissingRecordStream { 1 } else { usize::MAX };
    let line = |frame: &Frame| (frame.file.clone(), frame.line, frame.function.clone());
    let parties = facts.accesses.iter().take(at_fault);
    let mut lines: Vec<_> = parties
        .map(|party| (party.op, glossary.catalog.culprit(party.at.stack).map(line)))
        .collect();
    lines.sort();
    Key { kind: facts.kind, is_warning: facts.doubt.is_some(), rule, lines }
}
