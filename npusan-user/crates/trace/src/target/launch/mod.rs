//! Starts a command for `run`, and pauses its processes wherever probes must be placed first.
//!
//! A thread is held when its process is born, when it calls exec, and when the kernel sends it
//! SIGURG, which the probe in the dynamic loader asks for after each change of libraries. The
//! ptrace work is done by a small supervisor process, so that the command's threads and signals
//! never wait for npusan, and npusan's death or stall only sets the command free.

mod inherited;
mod link;
mod patience;
mod spawn;
mod sudo;
mod supervisor;
mod tracee;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use npusan_activity::CommandFailure;
use rustc_hash::FxHashMap;

pub use self::inherited::was_ignored;
use self::link::{Answer, Event, Exit, HoldId, Link, Received};
pub use self::spawn::CommandLine;
pub use self::sudo::users_environment;
use super::{Change, Error, Process};

pub struct Launcher {
    link: Arc<Link>,
    supervisor: Pid,
    command: Option<Process>,
    processes: FxHashMap<u32, Process>,
    ready: VecDeque<(Change, Hold)>,
    /// The processes that are no longer followed with ptrace, and have not yet exited.
    released: Vec<Process>,
    exit: Option<Exit>,
    finished: bool,
}

impl Launcher {
    /// Starts the command as the invoking user. It is held before its first instruction: its first
    /// changes are `Appeared` and `Mapped`.
    pub fn start(line: &CommandLine) -> Result<Self, Error> {
        let program = line.words.first().ok_or_else(|| Error::CommandNotFound(String::new()))?;
        let command = program.to_string_lossy().into_owned();
        let (link, supervisor) = spawn::supervised(line)
            .map_err(|cause| Error::Start { command: command.clone(), cause })?;
        let launcher = Self {
            link: Arc::new(link),
            supervisor,
            command: None,
            processes: FxHashMap::default(),
            ready: VecDeque::new(),
            released: Vec::new(),
            exit: None,
            finished: false,
        };
        // The verdict stays in the socket, so that it wakes the caller like any other event.
        match launcher.link.peek() {
            Received::Message(Event::Exec(pid, _)) => launcher.adopt(pid),
            Received::Message(Event::CannotExec(libc::ENOENT)) => {
                Err(Error::CommandNotFound(command))
            }
            Received::Message(Event::CannotExec(errno)) => {
                Err(Error::Start { command, cause: io::Error::from_raw_os_error(errno) })
            }
            Received::Message(Event::CannotTrace(errno)) => {
                Err(Error::Ptrace { command, cause: io::Error::from_raw_os_error(errno) })
            }
            _ => Err(Error::Start { command, cause: io::Error::other("it was killed at once") }),
        }
    }

    fn adopt(mut self, pid: u32) -> Result<Self, Error> {
        let process = Process::open(pid).inspect_err(|_| {
            // It has run nothing yet, and must not go on to run unwatched.
            let _ = nix::sys::signal::kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        })?;
        self.command = Some(process);
        Ok(self)
    }

    /// Readable when `next_change` has something. Call that until it gives `None` before waiting again.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.link.as_fd()
    }

    /// Never blocks. The thread concerned stays stopped until the `Hold` is dropped.
    pub fn next_change(&mut self) -> Option<(Change, Hold)> {
        for process in self.released.extract_if(.., |it| !it.alive()).collect::<Vec<_>>() {
            self.take(Event::Exited(process.pid()));
        }
        while self.ready.is_empty() && !self.finished {
            match self.link.receive() {
                Received::Message(event) => self.take(event),
                Received::Nothing => break,
                Received::Closed => self.finished = true,
            }
        }
        self.ready.pop_front()
    }

    /// The command's exit code, or 128 plus its fatal signal, once it has ended.
    pub fn status(&self) -> Option<u8> {
        self.exit.map(|exit| match exit {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
        })
    }

    pub fn failure(&self) -> Option<CommandFailure> {
        match self.exit? {
            Exit::Code(0) => None,
            Exit::Code(code) => Some(CommandFailure::ExitCode(code.into())),
            Exit::Signal(signal) => Some(CommandFailure::Signal(signal.into())),
        }
    }

    /// The command, if it still runs, and those of its descendants that do, by PID.
    pub fn running(&self) -> Vec<Process> {
        let mut running: Vec<_> =
            self.processes.values().filter(|it| it.alive()).cloned().collect();
        running.sort_by_key(Process::pid);
        running
    }

    /// Lets go of every process, so that nothing is held or traced any more.
    pub fn stop_following(&self) {
        self.link.send(&Answer::ReleaseAll);
    }

    /// The command has ended, and any descendants have been let go. With no `status`, it is the
    /// supervisor that was killed, and the command runs on unwatched.
    pub fn finished(&self) -> bool {
        self.finished
    }

    /// How often the supervisor gave up waiting for npusan. Unless zero, whole processes may have
    /// come and gone unseen.
    pub fn timeouts(&self) -> u32 {
        self.link.timeouts()
    }

    pub fn command(&self) -> Option<&Process> {
        self.command.as_ref()
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(command) = &self.command {
            command.signal(signal);
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Born(pid, hold_id) => {
                let hold = self.hold(hold_id);
                self.meet(pid, &hold);
            }
            Event::Exec(pid, hold_id) | Event::Loaded(pid, hold_id) => {
                let hold = self.hold(hold_id);
                if let Some(process) = self.meet(pid, &hold) {
                    self.ready.push_back((Change::Mapped(process), hold));
                }
            }
            Event::Exited(pid) => {
                if self.processes.remove(&pid).is_some() {
                    self.ready.push_back((Change::Exited(pid), Hold(None)));
                }
            }
            Event::Released(pid) => self.released.extend(self.processes.get(&pid).cloned()),
            Event::Ended(exit) => (self.exit, self.finished) = (Some(exit), true),
            Event::CannotExec(_) | Event::CannotTrace(_) => self.finished = true,
        }
    }

    fn hold(&self, hold_id: HoldId) -> Hold {
        Hold(Some(Arc::new(Held { link: Arc::clone(&self.link), hold_id, release: false.into() })))
    }

    /// The process `pid`, which is announced if it is new.
    fn meet(&mut self, pid: u32, hold: &Hold) -> Option<Process> {
        if let Some(process) = self.processes.get(&pid) {
            return Some(process.clone());
        }
        let process = match &self.command {
            Some(command) if command.pid() == pid => command.clone(),
            // If it was let go long ago, the PID may be a stranger's by now.
            _ => Process::open(pid).ok().filter(|_| tracee::traced_by(pid, self.supervisor))?,
        };
        self.processes.insert(pid, process.clone());
        self.ready.push_back((Change::Appeared(process.clone()), Hold(hold.0.clone())));
        Some(process)
    }
}

impl Drop for Launcher {
    /// Lets go of whatever still runs.
    fn drop(&mut self) {
        self.link.close();
        // A stopped supervisor would never see the end of the socket.
        let _ = nix::sys::signal::kill(self.supervisor, Signal::SIGCONT);
        let _ = waitpid(self.supervisor, None);
    }
}

/// Keeps a thread of the command stopped until it is dropped.
pub struct Hold(Option<Arc<Held>>);

impl Hold {
    /// Whether the thread has stayed stopped so far. Ask after placing probes: if not, npusan was
    /// too slow, and the process has run unseen.
    pub fn kept(&self) -> bool {
        self.0.as_ref().is_none_or(|held| held.link.honours(held.hold_id))
    }

    /// Where the held thread is.
    pub fn program_counter(&self) -> Option<u64> {
        tracee::program_counter(self.0.as_ref()?.hold_id.thread)
    }

    /// Has ptrace let go of the thread's whole process before the thread goes on.
    pub fn release_process(&self) {
        self.0.iter().for_each(|held| held.release.store(true, Ordering::Relaxed));
    }
}

struct Held {
    link: Arc<Link>,
    hold_id: HoldId,
    release: AtomicBool,
}

impl Drop for Held {
    fn drop(&mut self) {
        let answer = if *self.release.get_mut() { Answer::Release } else { Answer::Resume };
        self.link.send(&answer(self.hold_id));
    }
}
