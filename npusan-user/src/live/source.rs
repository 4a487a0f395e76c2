//! Where the processes come from: a selection that is followed, or a command that is started.

use std::io::IsTerminal;
use std::os::fd::BorrowedFd;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use nix::unistd::{getpgrp, tcgetpgrp};
use npusan_activity::{Kind, Sink, UnwatchedCause};
use npusan_trace::target::{Follower, Launcher, Process};

use super::descendants::{self, Descendants};
use super::session::Session;
use super::{Libraries, Selection, notice};

pub enum Source {
    /// Without `--children` there are `descendants`, and every target must be attached.
    Followed {
        follower: Follower,
        descendants: Option<Box<Descendants>>,
    },
    Launched {
        launcher: Launcher,
        signals: u32,
        stage: Stage,
        lapsed: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// At its first instruction.
    Held,
    Watched,
    /// No longer watched, but still waited for.
    Awaited,
}

impl Drop for Source {
    /// A run that was refused must not leave its command to go on unwatched.
    fn drop(&mut self) {
        if let Self::Launched { launcher, stage: Stage::Held, .. } = self {
            launcher.signal(Signal::SIGKILL);
        }
    }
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
        modules.is_ok_and(|modules| descendants::has_used(worker, &modules))
    });
    let pids: Vec<_> = workers.iter().take(4).map(|worker| worker.pid().to_string()).collect();
    let (count, pids) = (workers.len(), pids.join(", "));
    (count > 0).then(|| format!("CANN is in use in {count} below it ({pids}): add --children"))
}

impl Source {
    /// This comes before the check of privileges, so that a wrong PID is reported first.
    pub fn validate(selection: &Selection) -> Result<()> {
        if let Selection::Pids { pids, .. } = selection {
            for pid in pids {
                if !std::path::Path::new(&format!("/proc/{pid}")).exists() {
                    Process::open(*pid)?;
                }
            }
        }
        Ok(())
    }

    pub fn open(selection: &Selection) -> Result<Self> {
        Ok(match selection {
            Selection::Pids { pids, children } => {
                let mut libraries = Libraries::default();
                for pid in pids.iter().filter(|_| !children) {
                    let process = Process::open(*pid)?;
                    let cannot = || format!("cannot inspect process {pid}");
                    process.modules().with_context(cannot)?;
                    if libraries.cann_modules(&process, &mut || {}).with_context(cannot)?.is_empty()
                    {
                        bail!(no_cann(&process, &mut libraries));
                    }
                }
                Self::Followed {
                    follower: Follower::pids(pids, *children)?,
                    descendants: (!children)
                        .then(|| Descendants::of(pids))
                        .transpose()?
                        .map(Box::new),
                }
            }
            Selection::Node { cgroup } => {
                Self::Followed { follower: Follower::node(cgroup.as_deref())?, descendants: None }
            }
            Selection::Command(line) => Self::Launched {
                launcher: Launcher::start(line)?,
                signals: 0,
                stage: Stage::Held,
                lapsed: false,
            },
        })
    }

    /// Attaches to what is there already.
    pub fn start(&mut self, session: &mut Session, sink: &mut dyn Sink) -> Result<()> {
        match self {
            Self::Followed { follower, descendants } => {
                for failure in session.apply(follower.poll(), sink) {
                    if descendants.is_some() {
                        return Err(failure);
                    }
                    notice(format_args!("{failure:#}"));
                }
                session.settle_and_announce(sink);
            }
            Self::Launched { stage, .. } => *stage = Stage::Watched,
        }
        Ok(())
    }

    /// Readable when `serve` has something to do.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Launched { launcher, .. } => Some(launcher.fd()),
            Self::Followed { .. } => None,
        }
    }

    /// Lets each held thread go on, once the probes that it is about to need are in place.
    pub fn serve(&mut self, session: &mut Session, sink: &mut dyn Sink) {
        let Self::Launched { launcher, stage, lapsed, .. } = self else { return };
        while let Some((change, hold)) = launcher.next_change() {
            if *stage == Stage::Watched {
                session.apply_held(change, &hold, sink);
            }
        }
        if launcher.lapses() > 0
            && *stage == Stage::Watched
            && !std::mem::replace(lapsed, true)
            && let Some(command) = launcher.command()
        {
            let why = "npusan was stalled, so what started below it meanwhile may have gone unseen";
            session.tracer().report_blind(command, why.into(), sink);
            session.tracer().report_unwatched(command, UnwatchedCause::Interrupted, sink);
        }
    }

    pub fn poll(&mut self, session: &mut Session, sink: &mut dyn Sink) {
        let Self::Followed { follower, descendants } = self else { return };
        for failure in session.apply(follower.poll(), sink) {
            notice(format_args!("{failure:#}"));
        }
        session.report_left_out(follower);
        if let Some(descendants) = descendants {
            descendants.poll(session, sink);
        }
    }

    /// Enough has been seen. A command is no longer watched, but is still waited for.
    pub fn stop_watching(&mut self, session: &mut Session, sink: &mut dyn Sink) -> bool {
        let Self::Launched { launcher, stage, .. } = self else { return false };
        if std::mem::replace(stage, Stage::Awaited) != Stage::Awaited {
            session.release_all(sink);
            launcher.stop_following();
        }
        true
    }

    /// Hands a signal to the command, whose end will be npusan's. A second one is for npusan.
    pub fn pass_on(&mut self, signal: i32) -> bool {
        let Self::Launched { launcher, signals, .. } = self else { return false };
        let Ok(signal) = Signal::try_from(signal) else { return false };
        let terminal = std::io::stdin();
        let typed = matches!(signal, Signal::SIGINT | Signal::SIGQUIT)
            && terminal.is_terminal()
            && tcgetpgrp(terminal) == Ok(getpgrp());
        // Ctrl-C or Ctrl-\ has reached the command by itself.
        if !typed {
            launcher.signal(signal);
        }
        *signals += 1;
        *signals < 2
    }

    pub fn finished(&self) -> bool {
        match self {
            Self::Followed { follower, .. } => follower.finished(),
            Self::Launched { launcher, .. } => launcher.finished(),
        }
    }

    /// Reports what is left unwatched and how the command ended, and gives its exit code.
    pub fn conclude(&mut self, session: &mut Session, sink: &mut dyn Sink) -> Option<u8> {
        match self {
            Self::Followed { descendants, .. } => {
                descendants.as_mut()?.poll(session, sink);
                None
            }
            Self::Launched { launcher, stage, .. } => {
                if launcher.status().is_none() {
                    notice("the command is still running, and is no longer watched");
                } else if !session.has_attached() {
                    notice("the command was not seen to load CANN, nor was any process below it");
                }
                if *stage == Stage::Watched {
                    report_still_running(launcher, session, sink);
                }
                if let Some(failure) = launcher.failure() {
                    session.tracer().report(Kind::CommandFailed(failure));
                }
                launcher.status()
            }
        }
    }
}

/// Reports the processes that use CANN, or may yet go on to, and that npusan is about to leave.
fn report_still_running(launcher: &Launcher, session: &mut Session, sink: &mut dyn Sink) {
    let cause = match launcher.status() {
        Some(_) => UnwatchedCause::OutlivedCommand,
        None => UnwatchedCause::Interrupted,
    };
    // A helper that the command leaves asleep, such as an agent, is not a worker.
    let spares_helpers = cause == UnwatchedCause::OutlivedCommand && session.has_attached();
    for process in launcher.running() {
        if session.is_watched_with_cann(&process) || !(spares_helpers && process.is_dormant()) {
            session.tracer().report_unwatched(&process, cause, sink);
        }
    }
}
