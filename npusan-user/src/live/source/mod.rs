//! Where the processes come from: a selection that is followed, or a command that is started.

mod command;
mod followed;

use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use npusan_activity::Sink;
use npusan_ascend::Mode;
use npusan_trace::target::{CommandLine, Process};

use self::command::LaunchedCommand;
use self::followed::FollowedProcesses;
use super::session::Session;

pub enum Selection {
    Pids { pids: Vec<u32>, children: bool },
    Command(CommandLine),
    Node { cgroup: Option<PathBuf> },
}

impl Selection {
    /// This comes before the check of privileges, so that a wrong PID is reported first.
    pub(super) fn validate(&self) -> Result<()> {
        let Self::Pids { pids, .. } = self else { return Ok(()) };
        for pid in pids.iter().filter(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
            Process::open(*pid)?;
        }
        Ok(())
    }

    pub(super) fn open(&self) -> Result<Box<dyn Source>> {
        Ok(match self {
            Self::Pids { pids, children: false } => Box::new(FollowedProcesses::only(pids)?),
            Self::Pids { pids, children: true } => Box::new(FollowedProcesses::families(pids)?),
            Self::Node { cgroup } => Box::new(FollowedProcesses::node(cgroup.as_deref())?),
            Self::Command(line) => Box::new(LaunchedCommand::start(line)?),
        })
    }
}

/// Tells a session of processes as they appear, change and exit. Where a method returns a
/// `ControlFlow`, `Break` ends the run.
pub trait Source: Send {
    fn mode(&self) -> Mode;

    /// Attaches to what is there already.
    fn start(&mut self, session: &mut Session, sink: &mut dyn Sink) -> Result<()>;

    /// A descriptor that is readable when `serve` has something to do.
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Does what cannot wait. It is called before each batch of records.
    fn serve(&mut self, _session: &mut Session, _sink: &mut dyn Sink) {}

    /// Looks for changes. It is called about ten times a second.
    fn poll(&mut self, _session: &mut Session, _sink: &mut dyn Sink) {}

    /// Enough has been seen.
    fn stop_watching(&mut self, _session: &mut Session, _sink: &mut dyn Sink) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    /// npusan has received a signal that asks it to end.
    fn interrupt(&mut self, _signal: i32) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    fn finished(&self) -> bool;

    /// Reports what is left unwatched. For a command, it also gives the exit code.
    fn conclude(&mut self, session: &mut Session, sink: &mut dyn Sink) -> Option<u8>;
}
