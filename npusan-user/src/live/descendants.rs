//! Finds the processes that use CANN below a target that was attached without `--children`.
//!
//! They are not probed, so whether one uses CANN is judged from outside. One that has it mapped does,
//! unless it is a fork that has run none of its code, as a DataLoader's worker is.

use std::collections::BTreeMap;

use anyhow::Result;
use npusan_activity::{Sink, UnwatchedCause};
use npusan_trace::target::{Change, Follower, Module, Process};
use rustc_hash::FxHashSet;

use super::libraries::Libraries;
use super::session::Session;

pub struct Descendants {
    follower: Follower,
    /// The targets themselves, and the descendants that have been reported.
    settled: FxHashSet<u32>,
    /// Those that have CANN's runtime mapped, in these modules, and have not yet run it.
    idle: BTreeMap<u32, (Process, Vec<Module>)>,
    /// Those that seem to have run it, as every fork of a probed process does. They are reported
    /// unless their parent turns out to have used the device before.
    suspects: Vec<Process>,
}

impl Descendants {
    pub fn of(pids: &[u32]) -> Result<Self> {
        let (follower, settled) = (Follower::pids(pids, true)?, pids.iter().copied().collect());
        Ok(Self { follower, settled, idle: BTreeMap::new(), suspects: Vec::new() })
    }

    pub fn poll(&mut self, session: &mut Session, sink: &mut dyn Sink) {
        for change in self.follower.poll() {
            match change {
                Change::Exited(pid) => _ = (self.settled.remove(&pid), self.idle.remove(&pid)),
                Change::Appeared(process) | Change::Mapped(process) => {
                    self.examine(process, session, sink);
                }
            }
        }
        session.report_left_out(&mut self.follower);
        let users = self.idle.extract_if(.., |_, (process, modules)| has_used(process, modules));
        for (pid, (process, _)) in users {
            self.settled.insert(pid);
            self.suspects.push(process);
        }
        let decided: Vec<_> =
            self.suspects.extract_if(.., |it| !session.may_be_late_fork(it)).collect();
        for process in decided {
            match session.is_late_fork(&process) {
                // It is examined again if it calls exec.
                true => _ = self.settled.remove(&process.pid()),
                false => report(&process, session, sink),
            }
        }
    }

    /// Takes a last look, after which nothing can excuse a suspect.
    pub fn conclude(&mut self, session: &mut Session, sink: &mut dyn Sink) {
        self.poll(session, sink);
        if !self.suspects.is_empty() {
            session.read(sink);
            self.poll(session, sink);
        }
        self.suspects.drain(..).for_each(|process| report(&process, session, sink));
    }

    fn examine(&mut self, process: Process, session: &mut Session, sink: &mut dyn Sink) {
        let pid = process.pid();
        self.idle.remove(&pid);
        if self.settled.contains(&pid) || process.borrows_memory() || session.is_late_fork(&process)
        {
            return;
        }
        match session.cann_modules(&process, sink) {
            Ok(modules) if modules.is_empty() => {}
            Ok(modules) => _ = self.idle.insert(pid, (process, modules)),
            Err(_) => {
                self.settled.insert(pid);
                report(&process, session, sink);
            }
        }
    }
}

fn report(process: &Process, session: &mut Session, sink: &mut dyn Sink) {
    session.tracer().report_unwatched(process, UnwatchedCause::NotFollowed, sink);
}

/// Why there is nothing to attach to, and where there may be.
pub fn no_cann(process: &Process, libraries: &mut Libraries) -> String {
    let cure = workers_below(process, libraries).map_or_else(
        || "attach once it has, or start it with `npusan run`".to_owned(),
        |advice| format!("but {advice}"),
    );
    format!("process {} has not loaded CANN; {cure}", process.pid())
}

/// Points to the descendants that use CANN, if there are any.
pub fn workers_below(process: &Process, libraries: &mut Libraries) -> Option<String> {
    let mut workers = process.descendants();
    workers.retain(|worker| {
        let modules = libraries.cann_modules(worker, &mut || {});
        modules.is_ok_and(|modules| has_used(worker, &modules))
    });
    let pids: Vec<_> = workers.iter().take(4).map(|worker| worker.pid().to_string()).collect();
    let (count, pids) = (workers.len(), pids.join(", "));
    (count > 0).then(|| format!("CANN is in use in {count} below it ({pids}): add --children"))
}

/// `modules` are those of the process that hold CANN's runtime.
fn has_used(process: &Process, modules: &[Module]) -> bool {
    // Where the kernel will not say, it counts, unless that is because the process has gone.
    let has_run = |module| process.may_have_run(module).unwrap_or_else(|_| !process.is_exiting());
    modules.iter().any(has_run)
}
