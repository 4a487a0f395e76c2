//! The supervisor's loop: hold what npusan must see first, and pass everything else on at once.
//!
//! It never waits for npusan without a limit. When it exits, the kernel detaches every thread and
//! lets the held ones go, so the end of npusan, or of the supervisor, leaves the command running.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use npusan_activity::limit;
use rustc_hash::FxHashMap;

use super::link::{Answer, Event, Exit, HoldId, Link, Received};
use super::patience::Patience;
use super::tracee::{self, Resume, Stop};

const TICK_MS: u8 = 100;
/// How long the command's descendants get to follow it, as helpers do that wait for its pipes to close.
const LINGER: Duration = Duration::from_secs(2);
limit!(UNSENT = "unread process events": 1 << 16, "forks, execs and loads that wait for a stalled npusan",
    Refuses("The command is reported as not watched throughout"));

pub struct Supervisor<'a> {
    link: &'a Link,
    npusan: u32,
    command: u32,
    /// The process of each living thread.
    threads: FxHashMap<u32, u32>,
    /// The stopped threads, by their tickets' serial numbers.
    held: FxHashMap<u64, (u32, Resume)>,
    unsent: VecDeque<Event>,
    serial: u64,
    patience: Patience,
    /// npusan has stalled, so nothing is held until it answers again.
    has_timed_out: bool,
    /// The processes that are being let go, each with its thread that waits for the others.
    leaving: FxHashMap<u32, (u32, Resume)>,
    all_leaving: bool,
    /// How and when the command ended.
    exit: Option<(Exit, Instant)>,
}

impl<'a> Supervisor<'a> {
    pub fn new(link: &'a Link, npusan: Pid, command: Pid) -> Self {
        let command = command.as_raw().cast_unsigned();
        Self {
            link,
            npusan: npusan.as_raw().cast_unsigned(),
            command,
            threads: FxHashMap::from_iter([(command, command)]),
            held: FxHashMap::default(),
            unsent: VecDeque::new(),
            serial: 0,
            patience: Patience::default(),
            has_timed_out: false,
            leaving: FxHashMap::default(),
            all_leaving: false,
            exit: None,
        }
    }

    /// Returns when npusan has gone, or has been sent the command's end.
    pub fn run(mut self) -> nix::Result<()> {
        let stops = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
        while self.take_answers() {
            stops.read_signal()?;
            while let Some((thread, stop)) = tracee::next_stop() {
                // An answer that came before this stop puts holds in force for it.
                if self.has_timed_out {
                    self.take_answers();
                }
                self.handle(thread, stop);
            }
            self.finish_leaving();
            if !self.held.is_empty() && self.patience.exhausted_by(self.npusan) {
                self.time_out();
            }
            while self.unsent.pop_front_if(|event| self.link.try_send(event)).is_some() {}
            let sent = |exit| self.unsent.is_empty() && self.link.try_send(&Event::Ended(exit));
            if self.ending().is_some_and(sent) {
                break;
            }
            self.wait(&stops)?;
        }
        Ok(())
    }

    /// How the command ended, once its descendants have too or have had their time.
    fn ending(&self) -> Option<Exit> {
        let (exit, time) = self.exit?;
        (!tracee::any_left() || time.elapsed() > LINGER).then_some(exit)
    }

    fn wait(&self, stops: &SignalFd) -> nix::Result<()> {
        let mut wanted = PollFlags::POLLIN;
        wanted.set(PollFlags::POLLOUT, !self.unsent.is_empty() || self.ending().is_some());
        let idle = self.held.is_empty() && self.leaving.is_empty() && self.exit.is_none();
        let timeout = if idle { PollTimeout::NONE } else { TICK_MS.into() };
        let stops = PollFd::new(stops.as_fd(), PollFlags::POLLIN);
        poll(&mut [stops, PollFd::new(self.link.as_fd(), wanted)], timeout).map(drop)
    }

    /// Lets go of the threads that npusan has finished with. Gives false once npusan has gone.
    fn take_answers(&mut self) -> bool {
        loop {
            let answer = match self.link.receive() {
                Received::Message(answer) => answer,
                Received::Nothing => return true,
                Received::Closed => return false,
            };
            (self.patience, self.has_timed_out) = (Patience::default(), false);
            match answer {
                Answer::Resume(hold_id) => {
                    if let Some((thread, how)) = self.held.remove(&hold_id.serial) {
                        tracee::resume(thread, how);
                    }
                }
                Answer::Release(hold_id) => self.release(hold_id),
                Answer::ReleaseAll => self.release_all(),
            }
        }
    }

    /// Starts to let go of a held thread's process. That thread is the last to be detached.
    fn release(&mut self, hold_id: HoldId) {
        let Some((last, how)) = self.held.remove(&hold_id.serial) else { return };
        let process = self.process_of(last);
        if self.leaving.contains_key(&process) {
            return self.detach(last, how);
        }
        self.leaving.insert(process, (last, how));
        // One that is held now stops again when it is resumed.
        tracee::traced_threads(process).filter(|&it| it != last).for_each(tracee::interrupt);
        self.tell(Event::Released(process));
    }

    fn finish_leaving(&mut self) {
        let is_alone = |process: &u32, (last, _): &mut (u32, Resume)| {
            tracee::traced_threads(*process).all(|thread| thread == *last)
        };
        for (_, (last, how)) in self.leaving.extract_if(is_alone).collect::<Vec<_>>() {
            self.detach(last, how);
        }
    }

    fn release_all(&mut self) {
        self.all_leaving = true;
        self.threads.keys().copied().for_each(tracee::interrupt);
    }

    fn detach(&mut self, thread: u32, how: Resume) {
        self.threads.remove(&thread);
        tracee::detach(thread, how);
    }

    fn handle(&mut self, thread: u32, stop: Stop) {
        // A held thread is heard of again only if it was killed, or replaced by another's exec.
        self.held.retain(|_, (held, _)| *held != thread);
        let is_leaving = self.all_leaving
            || !self.leaving.is_empty() && self.leaving.contains_key(&tracee::process_of(thread));
        match stop {
            Stop::Loader(how) | Stop::Other(how) if is_leaving => self.detach(thread, how),
            Stop::Exec { former } if is_leaving => {
                self.threads.remove(&former);
                self.detach(thread, Resume::Run);
            }
            Stop::Gone(exit) => {
                if self.threads.remove(&thread) == Some(thread) {
                    self.tell(Event::Exited(thread));
                }
                if thread == self.command {
                    self.exit.get_or_insert((exit, Instant::now()));
                }
            }
            Stop::Exec { former } => {
                self.threads.remove(&former);
                self.threads.insert(thread, thread);
                self.hold(thread, Resume::Run, Event::Exec);
            }
            Stop::Loader(how) => self.hold(thread, how, Event::Loaded),
            Stop::Other(how) => {
                if !self.threads.contains_key(&thread) && self.process_of(thread) == thread {
                    self.hold(thread, how, Event::Born);
                } else {
                    tracee::resume(thread, how);
                }
            }
        }
    }

    fn process_of(&mut self, thread: u32) -> u32 {
        *self.threads.entry(thread).or_insert_with(|| tracee::process_of(thread))
    }

    fn hold(&mut self, thread: u32, how: Resume, event: fn(u32, HoldId) -> Event) {
        self.serial += 1;
        let timeouts = (!self.has_timed_out).then(|| self.link.timeouts());
        let event =
            event(self.process_of(thread), HoldId { serial: self.serial, thread, timeouts });
        self.tell(event);
        if self.has_timed_out {
            return tracee::resume(thread, how);
        }
        if self.held.is_empty() {
            self.patience = Patience::default();
        }
        self.held.insert(self.serial, (thread, how));
    }

    fn tell(&mut self, event: Event) {
        if self.unsent.len() < UNSENT.size {
            self.unsent.push_back(event);
        }
    }

    fn time_out(&mut self) {
        // The tickets are voided first, so that npusan never trusts one whose thread has run.
        self.link.time_out();
        self.has_timed_out = true;
        for (_, (thread, how)) in self.held.drain() {
            tracee::resume(thread, how);
        }
    }
}
