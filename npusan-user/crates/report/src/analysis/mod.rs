//! The sink that every command feeds, live or from a recording. It passes each activity to the
//! checker, the observers and the recorder, tells each finding once, and writes the outputs.

mod console;
mod files;
#[cfg(test)]
mod fuzz;
mod status_line;
mod watched;

use std::ops::ControlFlow;

use anyhow::Result;
pub use console::Console;
use files::Files;
pub use files::{Destinations, Output};
use npusan_activity::{Activity, Catalog, Kind, Needs, Sink};
use npusan_check::{self as check, Checker};
use npusan_observe::latency::{Breakdown, Latency};
use npusan_observe::memory::Holders;
use npusan_observe::steps::Steps;
use npusan_observe::values::Values;
use watched::Watched;

pub use crate::Verdict;
use crate::memory::ToldShortages;
use crate::runs::Runs;
use crate::stalls::Stalls;
use crate::suppressions::Suppressions;
use crate::{
    BugList, Circumstances, Coverage, Definitions, DoubtKind, Doubts, Failures, Holding,
    OutOfMemory, Report, Severity, WatchedProcess, safe,
};

#[derive(Default)]
pub struct Settings {
    pub check_live: bool,
    pub latency_only: bool,
    pub latency_by: Vec<Breakdown>,
    pub suppressions: Suppressions,
    pub values: Option<Values>,
    pub allowed: Vec<DoubtKind>,
}

pub struct Analysis {
    needs: Needs,
    definitions: Definitions,
    checker: Checker,
    bugs: BugList,
    doubts: Doubts,
    failures: Failures,
    stalls: Stalls,
    steps: Steps,
    holders: Holders,
    shortages: ToldShortages,
    runs: Runs,
    latency: Latency,
    values: Option<Values>,
    watched: Watched,
    timings: u64,
    cut_short: bool,
    files: Files,
    console: Console,
}

impl Analysis {
    pub fn new(settings: Settings, to: Destinations, console: Console) -> Result<Self> {
        let Settings { check_live, latency_only, latency_by, suppressions, values, allowed } =
            settings;
        let shows_ranges = latency_by.contains(&Breakdown::Annotation) || to.show_annotations();
        let needs = Needs {
            checks: !latency_only,
            stacks: true,
            ranges: !latency_only || shows_ranges,
            downloads: values.is_some(),
            live_blocks: check_live,
            ..Needs::default()
        };
        Ok(Self {
            needs,
            definitions: Definitions::default(),
            checker: Checker::new(check::Options { check_live }),
            bugs: BugList::new(suppressions),
            doubts: Doubts::new(allowed),
            failures: Failures::default(),
            stalls: Stalls::default(),
            steps: Steps::default(),
            holders: Holders::default(),
            shortages: ToldShortages::default(),
            runs: Runs::default(),
            latency: Latency::new(&latency_by),
            values,
            watched: Watched::default(),
            timings: 0,
            cut_short: false,
            files: Files::new(to, needs)?,
            console,
        })
    }

    pub fn needs(&self) -> Needs {
        self.needs
    }

    /// Holds back everything for standard error until `finish`.
    pub fn quiet(&mut self) {
        self.console.quiet();
    }

    /// The activities stopped before their end, so the run cannot be called clean.
    pub fn cut_short(&mut self) {
        self.cut_short = true;
        // Some findings wait for their process's end.
        for end in self.watched.missing_ends() {
            self.observe(&end);
        }
    }

    /// All of the catalog's text is fit for a terminal.
    pub fn catalog(&self) -> &Catalog {
        &self.definitions.catalog
    }

    /// Gives the report as it stands now.
    pub fn report(&self) -> Report {
        let (facts, catalog) = (self.checker.findings(), &self.definitions.catalog);
        let around = Circumstances {
            latency_only: !self.needs.checks,
            timed: self.timings > 0,
            cut_short: self.cut_short,
            watched_ns: self.watched.total_ns(),
        };
        let mut coverage = Coverage::new(self.checker.coverage(), around, catalog);
        let blindspots = self.checker.coverage().blindspots();
        let doubts = self.doubts.list(self.bugs.count(Severity::Warning), &blindspots, &coverage);
        let standing = doubts.iter().filter(|doubt| !doubt.allowed);
        coverage.incomplete = standing.flat_map(|doubt| doubt.briefs.clone()).collect();
        let steps = self.steps.summary(catalog);
        let memory = self.holders.rows(&steps.periods);
        let shortage = |id| OutOfMemory::of(id, &self.holders, catalog);
        Report {
            schema: crate::SCHEMA,
            version: env!("CARGO_PKG_VERSION"),
            verdict: Verdict::of(self.bugs.count(Severity::Error), &doubts),
            doubts,
            findings: self.bugs.list(Severity::Error, facts, &self.definitions),
            warnings: self.bugs.list(Severity::Warning, facts, &self.definitions),
            suppressions: self.bugs.outcomes(facts),
            failures: self.failures.list(),
            failures_omitted: self.failures.omitted(),
            stalls: self.stalls.list(),
            out_of_memory: catalog.processes().into_iter().filter_map(shortage).collect(),
            runs: self.runs.list(),
            processes: WatchedProcess::list(&self.holders, catalog),
            coverage,
            steps: steps.rows,
            memory: memory.iter().map(|row| Holding::new(row, catalog)).collect(),
            latency: self.latency.rows(catalog),
            values: self.values.as_ref().map(|values| values.summary(catalog)),
        }
    }

    /// Prints the summary and completes every output. One that fails does not stop the others.
    pub fn finish(mut self) -> Result<Verdict> {
        self.values.iter_mut().for_each(Values::settle);
        let report = self.report();
        self.console.end_status();
        let mut errors = self.files.finish(&report);
        errors.extend(report.values.as_ref().and_then(|values| values.dump_error.clone()));
        self.console.summary(&report);
        anyhow::ensure!(errors.is_empty(), errors.join("; "));
        Ok(report.verdict)
    }

    fn observe(&mut self, activity: &Activity) {
        self.definitions.catalog.observe(activity);
        self.watched.observe(activity);
        self.bugs.observe(activity);
        self.doubts.observe(&activity.kind);
        // With no check asked for, the checker still keeps the count of what went unseen.
        if self.needs.checks
            || matches!(activity.kind, Kind::Cut(_) | Kind::Blind(_) | Kind::End { .. })
        {
            self.checker.observe(activity, &self.definitions.catalog);
        }
        self.measure(activity);
        match &activity.kind {
            Kind::Timing(_) => self.timings += 1,
            Kind::Launch(launch) => self.definitions.note_launch(launch),
            Kind::Failure { .. } => self.tell_failure(activity),
            Kind::OutOfMemory { .. } => self.tell_shortage(activity),
            _ => {}
        }
        if let Some(stall) =
            self.stalls.observe(activity, &self.definitions, &self.checker).cloned()
        {
            self.console.stall(&stall, self.stalls.latest_has_a_twin());
        }
        self.files.observe(activity, &self.definitions.catalog);
        if self.bugs.is_behind(self.checker.findings()) {
            for finding in self.bugs.catch_up(&mut self.checker, &self.definitions) {
                self.files.finding(&finding, activity.process);
                self.console.finding(&finding);
            }
        }
    }

    #[inline]
    fn measure(&mut self, activity: &Activity) {
        let catalog = &self.definitions.catalog;
        self.runs.observe(activity);
        self.latency.observe(activity, catalog);
        self.steps.observe(activity, catalog);
        self.holders.observe(activity, catalog);
        if let Some(values) = &mut self.values {
            values.observe(activity, catalog);
        }
    }

    fn tell_shortage(&mut self, activity: &Activity) {
        let catalog = &self.definitions.catalog;
        if self.shortages.is_news(activity.stack, catalog)
            && let Some(shortage) = OutOfMemory::of(activity.process, &self.holders, catalog)
        {
            self.console.out_of_memory(&shortage);
        }
    }

    fn tell_failure(&mut self, activity: &Activity) {
        let pending = || self.checker.pending(activity.process);
        if let Some(failure) = self.failures.observe(activity, &self.definitions, pending) {
            self.console.failure(failure);
        }
    }
}

impl Sink for Analysis {
    fn activity(&mut self, activity: &Activity) {
        self.files.record(activity);
        match safe::activity(activity) {
            Some(harmless) => self.observe(&harmless),
            None => self.observe(activity),
        }
    }

    fn report_so_far(&mut self) {
        let report = self.report();
        self.console.interim(&report);
    }

    fn tick(&mut self) -> ControlFlow<()> {
        for error in self.files.tick() {
            self.console.trouble(error);
        }
        let coverage = self.checker.coverage();
        self.console.status(status_line::Progress {
            checking: self.needs.checks,
            seen: if self.needs.checks { coverage.launches } else { self.timings },
            checked: coverage.checked,
            lost_records: coverage.lost_records,
            findings: self.bugs.count(Severity::Error),
            warnings: self.bugs.count(Severity::Warning),
        });
        // As any filter does when its pipe closes, stop once nobody is left to tell.
        let unheard = self.console.is_closed() || self.files.lost_a_reader();
        match unheard && !self.files.any_open() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }
}

#[cfg(test)]
mod tests;
