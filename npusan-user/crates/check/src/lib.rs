//! The checker: activities in, findings out, and no I/O. docs/reference/model.md states the model.
//!
//! Two accesses conflict if they share a byte and one of them writes. A conflict is a bug unless a
//! chain of stream order, waits and host syncs leads from one to the other, which vector clocks
//! decide. A conflict that something unseen could have ordered is only a warning. Whatever could
//! hide a conflict is counted in the coverage, so that such a run is not called clean. History may
//! be dropped at a limit, but an ordering never is, unless all history goes with it.
//!
//! | Term | Meaning |
//! |---|---|
//! | Lane | A slot of the vector clocks: one stream, one branch of a replay, or the host |
//! | Use | An access, with the epoch at which its lane makes it |
//! | Mark | A release point of a lane, which a wait or a sync acquires |
//! | Held work | Work whose stream waits for a record that has not been issued yet |
//! | Part | A run of a graph's nodes with no ordering to the outside between them |
//! | Case | A conflict that is not yet a finding or a warning |
//!
//! To read it from the top: `process` routes activities; `interval` holds all that a cut ends, and
//! checks work in its turn; `order` decides what happens before what; `memory` holds the blocks and
//! their shadow; `graph` holds captures; `host` judges the host's own accesses; and `verdict` makes
//! findings of what the checks detect.

mod allocations;
mod case;
mod clock;
mod coverage;
mod ending;
mod event_races;
mod finding;
mod findings;
mod footprint;
mod frees;
mod graph;
mod host;
mod host_checks;
mod interval;
mod launch;
mod limits;
mod lines;
mod memory;
mod order;
mod part;
mod pinned_pool;
mod process;
mod recent;
mod replay;
mod results;
mod shape;
mod static_inputs;
#[cfg(test)]
mod tests;
mod unseen_work;
mod usage;
mod verdict;

pub use coverage::{Beside, Blindspot, Coverage};
pub use finding::{
    Allocation, Edge, EventRace, Finding, FindingKind, Node, Place, ReportedAccess, SyncMistake,
    Uncertainty,
};
use npusan_activity::{Activity, Catalog, Cut, Kind, ProcessId, StreamId, limit};
use process::ProcessChecker;
use results::Results;
use rustc_hash::FxHashMap;

limit!(PROCESSES = "processes": 1024, "processes at once", Hides("Further ones are not checked"));

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// At a process's end, apply the `record_stream` rule to the blocks still alive.
    pub check_live: bool,
}

pub struct Checker {
    options: Options,
    processes: FxHashMap<ProcessId, Box<ProcessChecker>>,
    /// Some process was refused, so a new one may be one whose start was missed.
    overflowed: bool,
    results: Results,
}

impl Checker {
    pub fn new(options: Options) -> Self {
        let (processes, results) = Default::default();
        Self { options, processes, overflowed: false, results }
    }

    /// Takes any sequence at all, of any number of processes. `catalog` gives the lines of stacks.
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        self.results.findings.next_activity();
        let coverage = &mut self.results.coverage;
        match &activity.kind {
            Kind::Name { .. }
            | Kind::Process(_)
            | Kind::Timing(_)
            | Kind::Failure { .. }
            | Kind::Download(_)
            | Kind::Unwatched(_)
            | Kind::CommandFailed(_) => return,
            kind if kind.is_commentary() => return,
            Kind::Stack { id, .. } => return self.results.lines.define(*id, catalog),
            Kind::Overflow(overflow) => return coverage.overflows.add(overflow),
            Kind::WatchpointTurn(turn) => return coverage.count_turn(*turn),
            Kind::NoWatchpoints(why) => return coverage.no_watchpoints = Some(why.to_string()),
            Kind::End { exited } => {
                if let Some(process) = self.processes.remove(&activity.process) {
                    process.end(activity, *exited, self.options.check_live, &mut self.results);
                }
                return;
            }
            Kind::ShuttingDown if !self.options.check_live => return,
            Kind::Cut(cut) => coverage.count_cut(*cut),
            Kind::Blind(blindness) => coverage.note_blind(activity.process, blindness),
            _ => {}
        }
        match self.processes.get_mut(&activity.process) {
            Some(process) => process.observe(activity, &mut self.results),
            None => self.admit(activity),
        }
    }

    fn admit(&mut self, activity: &Activity) {
        if !self.results.overflows().admit(&PROCESSES, self.processes.len()) {
            self.overflowed = true;
            return;
        }
        let mut process = Box::new(ProcessChecker::new(activity.process));
        if self.overflowed {
            let cut = Activity { kind: Kind::Cut(Cut::Attach), ..*activity };
            process.observe(&cut, &mut self.results);
        }
        process.observe(activity, &mut self.results);
        self.processes.insert(activity.process, process);
    }

    /// Findings and warnings. The list only grows; counts and details change in place.
    pub fn findings(&self) -> &[Finding] {
        self.results.findings.all()
    }

    /// A rule hides the finding at `index`, so it is to take no room from others. Call it at most
    /// once for each.
    pub fn suppress(&mut self, index: usize) {
        self.results.findings.suppress(index);
    }

    pub fn coverage(&self) -> &Coverage {
        &self.results.coverage
    }

    /// The latest launches not yet known to have finished, oldest first. A graph's replay is one
    /// entry with no operator, and a launch that touches nothing has an empty access.
    pub fn pending(&self, process: ProcessId) -> Vec<ReportedAccess> {
        self.processes.get(&process).map_or_else(Vec::new, |process| process.pending())
    }

    /// The waits that hold a stream up because their record has not come, each with its stream.
    pub fn unmet_waits(&self, process: ProcessId) -> Vec<(StreamId, Place)> {
        self.processes.get(&process).map_or_else(Vec::new, |process| process.unmet_waits())
    }
}
