//! Where the processes come from: a selection that is followed, or a command that is started.

use std::io::IsTerminal;
use std::os::fd::BorrowedFd;

use anyhow::{Result, anyhow, bail};
use nix::sys::signal::Signal;
use nix::unistd::{getpgrp, tcgetpgrp};
use npusan_activity::Sink;
use npusan_trace::target::{Follower, Launcher, Process};

use super::session::Session;
use super::{Libraries, Selection, notice};

pub enum Source {
    Followed { follower: Follower, must_attach: bool },
    Launched { launcher: Launcher, signals: u32, stage: Stage, lapsed: bool },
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
    let mut workers = process.descendants();
    workers.retain(|worker| libraries.has_cann(worker));
    let pids: Vec<_> = workers.iter().take(4).map(|worker| worker.pid().to_string()).collect();
    let cure = match workers.len() {
        0 => "attach once it has, or start it with `npusan run`".to_owned(),
        count => format!("but {count} below it did ({}): add --children", pids.join(", ")),
    };
    format!("process {} has not loaded CANN; {cure}", process.pid())
}

impl Source {
    /// A wrong PID is worth more to hear about than a lack of privileges.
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
                    process
                        .modules()
                        .map_err(|error| anyhow!("cannot inspect process {pid}: {error}"))?;
                    if !libraries.has_cann(&process) {
                        bail!(no_cann(&process, &mut libraries));
                    }
                }
                Self::Followed {
                    follower: Follower::pids(pids, *children)?,
                    must_attach: !children,
                }
            }
            Selection::Node { cgroup } => {
                Self::Followed { follower: Follower::node(cgroup.as_deref())?, must_attach: false }
            }
            Selection::Command { words, environment } => Self::Launched {
                launcher: Launcher::start(words, environment)?,
                signals: 0,
                stage: Stage::Held,
                lapsed: false,
            },
        })
    }

    /// Attaches to what is there already.
    pub fn start(&mut self, session: &mut Session, sink: &mut dyn Sink) -> Result<()> {
        match self {
            Self::Followed { follower, must_attach } => {
                for failure in session.apply(follower.poll(), sink) {
                    if *must_attach {
                        return Err(failure);
                    }
                    notice(format_args!("{failure:#}"));
                }
                session.announce_attached();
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
        while let Some((change, hold)) = launcher.next() {
            if *stage == Stage::Watched {
                session.apply_held(change, &hold, sink);
            }
        }
        if launcher.lapses() > 0 && *stage == Stage::Watched && !std::mem::replace(lapsed, true) {
            let why = "npusan was stalled, so what started below it meanwhile may have gone unseen";
            session.admit_unwatched(launcher.command_info(), why.into());
        }
    }

    pub fn poll(&mut self, session: &mut Session, sink: &mut dyn Sink) {
        if let Self::Followed { follower, .. } = self {
            for failure in session.apply(follower.poll(), sink) {
                notice(format_args!("{failure:#}"));
            }
        }
    }

    /// Enough has been seen. A command is no longer watched, but is still waited for.
    pub fn outlast(&mut self, session: &mut Session, sink: &mut dyn Sink) -> bool {
        let Self::Launched { stage, .. } = self else { return false };
        *stage = Stage::Awaited;
        session.release_all(sink);
        true
    }

    /// Hands a signal to the command, whose end will be npusan's. A second one is for npusan.
    pub fn pass_on(&mut self, signal: Signal) -> bool {
        let Self::Launched { launcher, signals, .. } = self else { return false };
        let terminal = std::io::stdin();
        let typed = signal == Signal::SIGINT
            && terminal.is_terminal()
            && tcgetpgrp(terminal) == Ok(getpgrp());
        // Ctrl-C has reached the command by itself.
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

    /// Says what was odd about the command's end, and gives its exit code.
    pub fn conclude(&self, session: &mut Session) -> Option<u8> {
        let Self::Launched { launcher, .. } = self else { return None };
        if launcher.status().is_none() {
            notice("the command is still running, and is no longer watched");
            session.admit_gap("watching ended before the command did");
        } else if !session.has_attached() {
            notice("the command was not seen to load CANN, nor was any process below it");
        }
        launcher.status()
    }
}
