//! Turns the checker's findings into one finding for each bug.
//!
//! The checker tells conflicts apart by whole stacks. A user tells them apart by operator and line,
//! so those that agree in both are merged here. Suppressions are matched against each conflict, and
//! the conflicts that are left are grouped by the fix that cures them.
//!
//! Every table here has at most one entry for each of the checker's findings, which are capped.

mod grouping;

use grouping::Grouping;
use npusan_activity::{Activity, Frame, NameId};
use npusan_check::{self as check, Checker, FindingKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::describe::{Definitions, Describer};
use super::explain;
use super::finding::{Finding, Severity};
use super::suppressions::{Outcome, Suppressions};

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    kind: FindingKind,
    is_warning: bool,
    rule: Option<usize>,
    /// The lines are sorted, because in a loop each of two lines is the earlier one in turn.
    lines: Vec<(NameId, Option<Line>)>,
}

/// File, line, function and source. Two containers can have different files at one path.
type Line = (Box<str>, u32, Box<str>, Option<Box<str>>);

/// The hits of one pair of lines.
struct Bug {
    /// It has none if it is suppressed, or is listed under another bug.
    id: Option<usize>,
    severity: Severity,
    /// The rule that suppresses it.
    rule: Option<usize>,
    /// Indices into the checker's findings. Only a withdrawn warning has none.
    members: Vec<usize>,
    /// The index of the bug that it is listed under, which may be its own.
    leader: usize,
    /// The indices of the other bugs that this one's fix cures.
    related: Vec<usize>,
}

/// The bugs found so far, in the order first seen, whether they are listed or suppressed.
pub struct BugList {
    suppressions: Suppressions,
    bugs: Vec<Bug>,
    by_key: FxHashMap<Key, usize>,
    grouping: Grouping,
    entered: usize,
    findings: usize,
    warnings: usize,
}

impl BugList {
    pub fn new(suppressions: Suppressions) -> Self {
        let (bugs, by_key, grouping) = Default::default();
        Self { suppressions, bugs, by_key, grouping, entered: 0, findings: 0, warnings: 0 }
    }

    #[inline]
    pub fn observe(&mut self, activity: &Activity) {
        self.grouping.observe(activity);
    }

    #[inline]
    pub fn is_behind(&self, all: &[check::Finding]) -> bool {
        self.entered < all.len()
    }

    /// Enters what the checker has found since the last call, and gives the findings that are new.
    pub fn catch_up(&mut self, checker: &mut Checker, definitions: &Definitions) -> Vec<Finding> {
        let (all, known, mut suppressed) = (checker.findings(), self.bugs.len(), Vec::new());
        let mut news: Vec<_> = all.iter().enumerate().skip(self.entered).collect();
        // A missing record_stream can join the group of a race that the same launch reveals.
        news.sort_by_key(|(_, facts)| (facts.time, facts.kind == FindingKind::MissingRecordStream));
        for (index, facts) in news {
            suppressed.extend(self.enter(index, facts, definitions).map(|_| index));
        }
        self.entered = all.len();
        let listed = (known..self.bugs.len()).filter(|&at| self.bugs[at].id.is_some());
        let news = listed.filter_map(|at| self.describe_group(at, all, definitions)).collect();
        suppressed.into_iter().for_each(|index| checker.suppress(index));
        news
    }

    /// Gives the rule that suppresses it, if one does.
    fn enter(
        &mut self,
        index: usize,
        facts: &check::Finding,
        definitions: &Definitions,
    ) -> Option<usize> {
        let finding = describe(0, facts, &[facts], definitions);
        let (rule, severity) = (self.suppressions.first_match(&finding), finding.severity);
        let key = key(facts, rule, definitions);
        // Once a pair of lines is proved to conflict, a hit that is not proved is one more hit. A
        // native frame stands for a whole function, so it is too coarse for that.
        let has_lines = key.lines.iter().all(|(_, line)| line.as_ref().is_some_and(|it| it.1 != 0));
        let twin = |is_warning| self.by_key.get(&Key { is_warning, ..key.clone() }).copied();
        let (proved, unproved) = if has_lines { (twin(false), twin(true)) } else { (None, None) };
        if let Some(position) = proved.or_else(|| self.by_key.get(&key).copied()) {
            self.bugs[position].members.push(index);
            self.grouping.repeat(facts, position, definitions);
            return rule;
        }
        let mut members = vec![index];
        members.extend(unproved.map(|warning| self.withdraw(warning)).unwrap_or_default());
        let position = self.bugs.len();
        self.by_key.insert(key, position);
        self.bugs.push(Bug {
            id: None,
            severity,
            rule,
            members,
            leader: position,
            related: Vec::new(),
        });
        if rule.is_none() {
            self.list_new(position, facts, definitions);
        }
        rule
    }

    /// Gives a new bug an id of its own, or lists it under the bug whose fix cures it too.
    fn list_new(&mut self, position: usize, facts: &check::Finding, definitions: &Definitions) {
        let leader = self.grouping.place(facts, position, definitions);
        self.bugs[position].leader = leader;
        if leader == position {
            self.bugs[position].id = Some(self.next_id(self.bugs[position].severity));
        } else {
            self.bugs[leader].related.push(position);
        }
    }

    /// Takes the hits of a warning whose lines are now proved to conflict.
    fn withdraw(&mut self, position: usize) -> Vec<usize> {
        let members = std::mem::take(&mut self.bugs[position].members);
        let leader = self.bugs[position].leader;
        if self.group(leader).next().is_none() {
            self.grouping.dissolve(leader);
        }
        members
    }

    /// The bug at `leader` and those listed under it, without the warnings that were withdrawn.
    fn group(&self, leader: usize) -> impl Iterator<Item = &Bug> {
        let related = self.bugs[leader].related.iter().map(|&at| &self.bugs[at]);
        [&self.bugs[leader]].into_iter().chain(related).filter(|bug| !bug.members.is_empty())
    }

    /// The indices of the bugs of this severity that lead a finding.
    fn leaders(&self, severity: Severity) -> impl Iterator<Item = usize> {
        let bugs = self.bugs.iter().enumerate();
        let listed = bugs.filter(move |(_, bug)| bug.severity == severity && bug.id.is_some());
        listed.map(|(at, _)| at).filter(|&at| self.group(at).next().is_some())
    }

    fn next_id(&mut self, severity: Severity) -> usize {
        let count = match severity {
            Severity::Error => &mut self.findings,
            Severity::Warning => &mut self.warnings,
        };
        *count += 1;
        *count
    }

    /// How many findings of this severity there are.
    pub fn count(&self, severity: Severity) -> usize {
        self.leaders(severity).count()
    }

    /// Gives the findings of this severity, with their counts as they stand.
    pub fn list(
        &self,
        severity: Severity,
        all: &[check::Finding],
        definitions: &Definitions,
    ) -> Vec<Finding> {
        self.leaders(severity).filter_map(|at| self.describe_group(at, all, definitions)).collect()
    }

    fn describe_group(
        &self,
        position: usize,
        all: &[check::Finding],
        definitions: &Definitions,
    ) -> Option<Finding> {
        let id = self.bugs[position].id?;
        let mut group = self.group(position).filter_map(|bug| bug.describe(id, all, definitions));
        let mut finding = group.next()?;
        let alone = finding.fix.edit.clone();
        group.for_each(|other| finding.absorb(other));
        finding.wait_place = self.grouping.wait_place(position);
        explain::fill_in(&mut finding);
        finding.fix.revised = finding.fix.edit != alone;
        Some(finding)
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

impl Bug {
    fn describe(
        &self,
        id: usize,
        all: &[check::Finding],
        definitions: &Definitions,
    ) -> Option<Finding> {
        let members: Vec<_> = self.members.iter().filter_map(|&index| all.get(index)).collect();
        // A missing record_stream gains a second access once its block is reused.
        let rank = |facts: &&&check::Finding| (facts.uncertainty.is_none(), facts.accesses.len());
        let fullest = members.iter().rev().max_by_key(rank)?;
        Some(describe(id, fullest, &members, definitions))
    }
}

fn describe(
    id: usize,
    facts: &check::Finding,
    members: &[&check::Finding],
    definitions: &Definitions,
) -> Finding {
    let count = members.iter().map(|member| member.count).fold(0, u64::saturating_add);
    let others = members.iter().flat_map(|member| &member.processes);
    let mut seen = FxHashSet::default();
    let processes: Vec<_> =
        facts.processes.iter().chain(others).copied().filter(|&id| seen.insert(id)).collect();
    let process = processes.first().copied().unwrap_or_default();
    let describer = Describer { definitions, process };
    let mut finding = describer.finding(id, facts, count, &processes);
    finding.add_tests(members.iter().flat_map(|member| describer.tests(member)));
    finding.first_seen_ns = members.first().map_or(facts.time, |first| first.time);
    finding
}

fn key(facts: &check::Finding, rule: Option<usize>, definitions: &Definitions) -> Key {
    let at_fault = facts.kind.accesses_at_fault();
    let line = |frame: &Frame| {
        (frame.file.clone(), frame.line, frame.function.clone(), frame.source.clone())
    };
    let reported = facts.accesses.iter().take(at_fault);
    let mut lines: Vec<_> = reported
        .map(|reported| (reported.op, definitions.catalog.culprit(reported.at.stack).map(line)))
        .collect();
    lines.sort();
    Key { kind: facts.kind, is_warning: facts.uncertainty.is_some(), rule, lines }
}
