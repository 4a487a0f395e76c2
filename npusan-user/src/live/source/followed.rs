//! The processes of `attach` and `watch`, which run on while npusan notices their changes.

use std::path::Path;

use anyhow::{Context, Result, bail};
use npusan_activity::Sink;
use npusan_ascend::Mode;
use npusan_trace::target::{Follower, Process};

use super::Source;
use crate::live::descendants::{Descendants, no_cann};
use crate::live::libraries::Libraries;
use crate::live::notice;
use crate::live::session::Session;

pub struct FollowedProcesses {
    follower: Follower,
    scope: Scope,
}

enum Scope {
    /// The user has named each process, so each must be attached. Those below them are not watched.
    Named(Box<Descendants>),
    /// Whichever of the followed processes use CANN are watched.
    Discovered,
}

impl FollowedProcesses {
    /// Fails unless each of `pids` has loaded CANN.
    pub fn only(pids: &[u32]) -> Result<Self> {
        let mut libraries = Libraries::default();
        for pid in pids {
            let process = Process::open(*pid)?;
            let cannot = || format!("cannot inspect process {pid}");
            process.modules().with_context(cannot)?;
            if libraries.cann_modules(&process, &mut || {}).with_context(cannot)?.is_empty() {
                bail!(no_cann(&process, &mut libraries));
            }
        }
        let follower = Follower::pids(pids, false)?;
        Ok(Self { follower, scope: Scope::Named(Box::new(Descendants::of(pids)?)) })
    }

    pub fn families(pids: &[u32]) -> Result<Self> {
        Ok(Self { follower: Follower::pids(pids, true)?, scope: Scope::Discovered })
    }

    pub fn node(cgroup: Option<&Path>) -> Result<Self> {
        Ok(Self { follower: Follower::node(cgroup)?, scope: Scope::Discovered })
    }
}

impl Source for FollowedProcesses {
    fn mode(&self) -> Mode {
        Mode::Attach
    }

    fn start(&mut self, session: &mut Session, sink: &mut dyn Sink) -> Result<()> {
        for failure in session.apply(self.follower.poll(), sink) {
            match self.scope {
                Scope::Named(_) => return Err(failure),
                Scope::Discovered => notice(format_args!("{failure:#}")),
            }
        }
        session.settle_and_announce(sink);
        Ok(())
    }

    fn poll(&mut self, session: &mut Session, sink: &mut dyn Sink) {
        for failure in session.apply(self.follower.poll(), sink) {
            notice(format_args!("{failure:#}"));
        }
        session.report_left_out(&mut self.follower);
        if let Scope::Named(descendants) = &mut self.scope {
            descendants.poll(session, sink);
        }
    }

    fn finished(&self) -> bool {
        self.follower.finished()
    }

    fn conclude(&mut self, session: &mut Session, sink: &mut dyn Sink) -> Option<u8> {
        if let Scope::Named(descendants) = &mut self.scope {
            descendants.conclude(session, sink);
        }
        None
    }
}
