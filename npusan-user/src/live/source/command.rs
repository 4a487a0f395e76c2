//! The command of `run`, whose threads wait while npusan probes each new library.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;

use anyhow::Result;
use nix::sys::signal::Signal;
use nix::unistd::{getpgrp, tcgetpgrp};
use npusan_activity::{Kind, Sink, UnwatchedCause};
use npusan_ascend::Mode;
use npusan_trace::target::{CommandLine, Launcher};

use super::Source;
use crate::live::notice;
use crate::live::session::Session;

pub struct LaunchedCommand {
    launcher: Launcher,
    stage: Stage,
    has_forwarded_signal: bool,
    has_reported_timeout: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It is stopped at its first instruction.
    Held,
    Watched,
    /// It is no longer watched, but npusan still waits for it.
    Awaited,
}

impl LaunchedCommand {
    pub fn start(line: &CommandLine) -> Result<Self> {
        Ok(Self {
            launcher: Launcher::start(line)?,
            stage: Stage::Held,
            has_forwarded_signal: false,
            has_reported_timeout: false,
        })
    }

    /// Reports, once, that a held thread went on before npusan had answered.
    fn report_timeout(&mut self, session: &mut Session, sink: &mut dyn Sink) {
        if !std::mem::replace(&mut self.has_reported_timeout, true)
            && let Some(command) = self.launcher.command()
        {
            let why = "npusan was stalled, so what started below it meanwhile may have gone unseen";
            session.tracer().report_blind(command, why.into(), sink);
            session.tracer().report_unwatched(command, UnwatchedCause::Interrupted, sink);
        }
    }

    /// Reports the processes that use CANN, or may yet go on to, and that npusan is about to leave.
    fn report_still_running(&self, session: &mut Session, sink: &mut dyn Sink) {
        let cause = match self.launcher.status() {
            Some(_) => UnwatchedCause::OutlivedCommand,
            None => UnwatchedCause::Interrupted,
        };
        // A helper that the command leaves asleep, such as an agent, is not a worker.
        let spares_helpers = cause == UnwatchedCause::OutlivedCommand && session.has_attached();
        for process in self.launcher.running() {
            if session.is_watched_with_cann(&process) || !(spares_helpers && process.is_dormant()) {
                session.tracer().report_unwatched(&process, cause, sink);
            }
        }
    }
}

impl Source for LaunchedCommand {
    fn mode(&self) -> Mode {
        Mode::Run
    }

    fn start(&mut self, _: &mut Session, _: &mut dyn Sink) -> Result<()> {
        self.stage = Stage::Watched;
        Ok(())
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.launcher.fd())
    }

    /// Lets each held thread go on, once the probes that it is about to need are in place.
    fn serve(&mut self, session: &mut Session, sink: &mut dyn Sink) {
        while let Some((change, hold)) = self.launcher.next_change() {
            if self.stage == Stage::Watched {
                session.apply_held(change, &hold, sink);
            }
        }
        if self.stage == Stage::Watched && self.launcher.timeouts() > 0 {
            self.report_timeout(session, sink);
        }
    }

    /// The command is no longer watched, but the run lasts until it exits.
    fn stop_watching(&mut self, session: &mut Session, sink: &mut dyn Sink) -> ControlFlow<()> {
        if std::mem::replace(&mut self.stage, Stage::Awaited) != Stage::Awaited {
            session.release_all(sink);
            self.launcher.stop_following();
        }
        ControlFlow::Continue(())
    }

    /// Forwards the signal to the command. After a second signal, npusan stops waiting for it.
    fn interrupt(&mut self, signal: i32) -> ControlFlow<()> {
        let Ok(signal) = Signal::try_from(signal) else { return ControlFlow::Break(()) };
        let terminal = std::io::stdin();
        let typed = matches!(signal, Signal::SIGINT | Signal::SIGQUIT)
            && terminal.is_terminal()
            && tcgetpgrp(terminal) == Ok(getpgrp());
        // Ctrl-C or Ctrl-\ has reached the command by itself.
        if !typed {
            self.launcher.signal(signal);
        }
        match std::mem::replace(&mut self.has_forwarded_signal, true) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }

    fn finished(&self) -> bool {
        self.launcher.finished()
    }

    fn conclude(&mut self, session: &mut Session, sink: &mut dyn Sink) -> Option<u8> {
        if self.launcher.status().is_none() {
            notice("the command is still running, and is no longer watched");
        } else if !session.has_attached() {
            notice("the command was not seen to load CANN, nor was any process below it");
        }
        if self.stage == Stage::Watched {
            self.report_still_running(session, sink);
        }
        if let Some(failure) = self.launcher.failure() {
            session.tracer().report(Kind::CommandFailed(failure));
        }
        self.launcher.status()
    }
}

impl Drop for LaunchedCommand {
    /// A run that was refused must not leave its command to go on unwatched.
    fn drop(&mut self) {
        if self.stage == Stage::Held {
            self.launcher.signal(Signal::SIGKILL);
        }
    }
}
