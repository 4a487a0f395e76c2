//! Starts a command for `run`, and pauses its processes wherever probes must be placed first.
//!
//! A thread is held when its process is born, when it calls exec, and when the kernel sends it
//! SIGURG, which the probe in the dynamic loader asks for after each change of libraries. The
//! ptrace work is done by a small supervisor process, so that the command's threads and signals
//! never wait for npusan, and npusan's death or stall only sets the command free.

mod link;
mod patience;
mod spawn;
mod sudo;
mod supervisor;
mod tracee;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use npusan_activity::ProcessInfo;
use rustc_hash::FxHashMap;

use self::link::{Event, Link, Received, Ticket};
pub use self::sudo::Invoker;
use super::{Change, Error, Process};

pub struct Launcher {
    link: Arc<Link>,
    supervisor: Pid,
    command: Option<Process>,
    processes: FxHashMap<u32, Process>,
    ready: VecDeque<(Change, Hold)>,
    status: Option<u8>,
    finished: bool,
}

impl Launcher {
    /// Starts `words` as the invoking user, with that user's environment plus `environment`. The
    /// command is held before its first instruction: its first changes are `Appeared` and `Mapped`.
    pub fn start(words: &[OsString], environment: &[(OsString, OsString)]) -> Result<Self, Error> {
        let (program, arguments) =
            words.split_first().ok_or_else(|| Error::CommandNotFound(String::new()))?;
        let command = program.to_string_lossy().into_owned();
        let mut invoker = Invoker::find();
        invoker.environment.extend(environment.iter().cloned());
        let (link, supervisor) = spawn::supervised(program, arguments, &invoker)
            .map_err(|cause| Error::Start { command: command.clone(), cause })?;
        let launcher = Self {
            link: Arc::new(link),
            supervisor,
            command: None,
            processes: FxHashMap::default(),
            ready: VecDeque::new(),
            status: None,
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

    /// Readable when `next` has something. Call that until it gives `None` before waiting again.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.link.as_fd()
    }

    /// Never blocks. The thread concerned stays stopped until the `Hold` is dropped.
    pub fn next(&mut self) -> Option<(Change, Hold)> {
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
        self.status
    }

    /// The command has ended, and any descendants have been let go. With no `status`, it is the
    /// supervisor that was killed, and the command runs on unwatched.
    pub fn finished(&self) -> bool {
        self.finished
    }

    /// How often the supervisor gave up waiting for npusan. Unless zero, whole processes may have
    /// come and gone unseen.
    pub fn lapses(&self) -> u32 {
        self.link.lapses()
    }

    pub fn command_info(&self) -> ProcessInfo {
        self.command.as_ref().map(Process::info).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(command) = &self.command {
            command.signal(signal);
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Born(pid, ticket) => {
                let hold = self.hold(ticket);
                self.meet(pid, &hold);
            }
            Event::Exec(pid, ticket) | Event::Loaded(pid, ticket) => {
                let hold = self.hold(ticket);
                if let Some(process) = self.meet(pid, &hold) {
                    self.ready.push_back((Change::Mapped(process), hold));
                }
            }
            Event::Exited(pid) => {
                if self.processes.remove(&pid).is_some() {
                    self.ready.push_back((Change::Exited(pid), Hold(None)));
                }
            }
            Event::Ended(status) => (self.status, self.finished) = (Some(status), true),
            Event::CannotExec(_) | Event::CannotTrace(_) => self.finished = true,
        }
    }

    fn hold(&self, ticket: Ticket) -> Hold {
        Hold(Some(Arc::new(Held { link: Arc::clone(&self.link), ticket })))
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
        self.0.as_ref().is_none_or(|held| held.link.honours(held.ticket))
    }
}

struct Held {
    link: Arc<Link>,
    ticket: Ticket,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.link.send(&self.ticket);
    }
}
