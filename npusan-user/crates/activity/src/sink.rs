//! The consuming end of the activity stream.

use std::ops::ControlFlow;

use super::Activity;

/// The kinds of activity that a sink needs. Only the probes behind them are attached, and those
/// that time calls, which every sink needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Launches with their accesses, memory, ordering and graphs: all that the checker reads.
    pub checks: bool,
    pub stacks: bool,
    pub ranges: bool,
    pub downloads: bool,
    /// The streams that `record_stream` names, which a free does not need but a live block does.
    pub live_blocks: bool,
    /// Leaves out watchpoints, whole upload sources and the pinned pool, to measure what they cost.
    pub no_host_checks: bool,
}

pub trait Sink {
    fn activity(&mut self, activity: &Activity);

    /// As `activity`, but a sink that keeps it needs no copy.
    fn take(&mut self, activity: Activity) {
        self.activity(&activity);
    }

    /// Called about ten times a second, whether or not anything happened. `Break` ends the run.
    fn tick(&mut self) -> ControlFlow<()>;

    /// The user asks how things stand. The run goes on.
    fn report_so_far(&mut self) {}
}

impl Sink for Vec<Activity> {
    fn activity(&mut self, activity: &Activity) {
        self.push(activity.clone());
    }

    fn tick(&mut self) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}
