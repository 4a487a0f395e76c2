//! The checker: activities in, findings out, and no I/O. docs/model.md states the model.
//!
//! Two accesses conflict if they share a byte and one writes. A conflict is a bug unless a chain of
//! stream order, waits and host syncs leads from one to the other, which vector clocks decide
//! (`clock`, `order`). Every shortcut errs towards silence: history may be forgotten, but an
//! ordering never is, unless all history goes with it.

mod blocks;
mod clock;
mod coverage;
mod events;
mod finding;
mod graph;
mod launches;
mod ledger;
mod lifetimes;
mod order;
mod process;
mod schedule;
mod shadow;
mod shape;
mod signals;
mod span_map;
mod syncs;
#[cfg(test)]
mod tests;
mod uploads;
mod usage;
mod verdict;
mod waits;

pub use coverage::{Beside, Blindspot, Coverage};
pub use finding::{Allocation, Doubt, Edge, Finding, FindingKind, Node, Party, Place, Slip};
use ledger::Ledger;
use npusan_activity::{Activity, Cut, Kind, ProcessId};
use process::Process;
use rustc_hash::FxHashMap;

const MAX_PROCESSES: usize = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// At a process's end, apply the `record_stream` rule to the blocks still alive.
    pub check_live: bool,
}

pub struct Checker {
    options: Options,
    processes: FxHashMap<ProcessId, Box<Process>>,
    /// Some process was refused, so a new one may be one whose start was missed.
    overflowed: bool,
    ledger: Ledger,
}

impl Checker {
    pub fn new(options: Options) -> Self {
        let (processes, ledger) = Default::default();
        Self { options, processes, overflowed: false, ledger }
    }

    /// Takes any sequence at all, of any number of processes.
    pub fn observe(&mut self, activity: &Activity) {
        self.ledger.next_activity();
        match &activity.kind {
            Kind::Name { .. }
            | Kind::Stack { .. }
            | Kind::Process(_)
            | Kind::Timing(_)
            | Kind::Failure { .. }
            | Kind::Download(_)
            | Kind::Unwatched(_)
            | Kind::CommandFailed(_) => return,
            Kind::Overflow(overflow) => return self.ledger.coverage.overflows.add(overflow),
            Kind::End { exited } => {
                if let Some(process) = self.processes.remove(&activity.process) {
                    process.end(activity, *exited, self.options, &mut self.ledger);
                }
                return;
            }
            Kind::ShuttingDown if !self.options.check_live => return,
            Kind::Cut(cut) => self.ledger.coverage.count_cut(*cut),
            Kind::Blind(blindness) => self.ledger.coverage.note_blind(activity.process, blindness),
            _ => {}
        }
        match self.processes.get_mut(&activity.process) {
            Some(process) => process.observe(activity, &mut self.ledger),
            None => self.admit(activity),
        }
    }

    fn admit(&mut self, activity: &Activity) {
        if self.processes.len() >= MAX_PROCESSES {
            self.overflowed = true;
            return self.ledger.coverage.count_dropped("processes", 1);
        }
        let mut process = Box::new(Process::new(activity.process));
        if self.overflowed {
            let cut = Activity { kind: Kind::Cut(Cut::Attach), ..*activity };
            process.observe(&cut, &mut self.ledger);
        }
        process.observe(activity, &mut self.ledger);
        self.processes.insert(activity.process, process);
    }

    /// Findings and warnings. The list only grows; counts and details change in place.
    pub fn findings(&self) -> &[Finding] {
        self.ledger.findings()
    }

    pub fn coverage(&self) -> &Coverage {
        &self.ledger.coverage
    }

    /// The latest launches not yet known to have finished, oldest first. A graph's replay is one
    /// party with no operator, and a launch that touches nothing has an empty access.
    pub fn pending(&self, process: ProcessId) -> Vec<Party> {
        self.processes.get(&process).map_or_else(Vec::new, |process| process.pending())
    }
}
