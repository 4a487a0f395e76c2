//! The ptrace calls, and what each kind of stop means.
//!
//! Signals are plain numbers here, since real-time signals must pass through like any other.

use std::ffi::c_void;
use std::ptr;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::link::Exit;
use crate::target::modules;
use crate::target::procfs::{self, Stat, Status};

pub enum Stop {
    Gone(Exit),
    /// It has called exec, and had this id before.
    Exec {
        former: u32,
    },
    /// The probe in the dynamic loader has asked for it to be held.
    Loader(Resume),
    Other(Resume),
}

/// How a thread goes on as it would have without a tracer.
#[derive(Clone, Copy)]
pub enum Resume {
    Run,
    Deliver(i32),
    /// Job control has stopped it, and it stays so until SIGCONT.
    Listen,
}

pub fn seize(pid: Pid) -> nix::Result<()> {
    let births =
        Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    ptrace::seize(pid, births | Options::PTRACE_O_TRACEEXEC)
}

pub fn traced_by(pid: u32, tracer: Pid) -> bool {
    let found = Status::of(pid).ok().and_then(|status| status.number("TracerPid"));
    found == Some(tracer.as_raw().cast_unsigned())
}

pub fn process_of(thread: u32) -> u32 {
    Status::of(thread).ok().and_then(|status| status.number("Tgid")).unwrap_or(thread)
}

/// The next thread that has stopped or ended, if there is one. Never blocks.
pub fn next_stop() -> Option<(u32, Stop)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let thread = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) };
    (thread > 0).then(|| (thread.cast_unsigned(), classify(Pid::from_raw(thread), status)))
}

/// Whether any thread is traced, which includes a new child that has not yet come to its first stop.
pub fn any_left() -> bool {
    let look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, look | WaitPidFlag::__WALL) != Err(Errno::ECHILD)
}

fn classify(thread: Pid, status: i32) -> Stop {
    if libc::WIFEXITED(status) {
        return Stop::Gone(Exit::Code(libc::WEXITSTATUS(status) as u8));
    }
    if libc::WIFSIGNALED(status) {
        return Stop::Gone(Exit::Signal(libc::WTERMSIG(status) as u8));
    }
    let from_kernel = || ptrace::getsiginfo(thread).is_ok_and(|it| it.si_code == libc::SI_KERNEL);
    match (status >> 16, libc::WSTOPSIG(status)) {
        (0, libc::SIGURG) if from_kernel() => {
            let theirs = awaits_urgent_data(thread.as_raw().cast_unsigned());
            Stop::Loader(if theirs { Resume::Deliver(libc::SIGURG) } else { Resume::Run })
        }
        (0, signal) => Stop::Other(Resume::Deliver(signal)),
        (libc::PTRACE_EVENT_EXEC, _) => {
            Stop::Exec { former: ptrace::getevent(thread).map_or(0, |former| former as u32) }
        }
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Stop::Other(Resume::Listen),
        _ => Stop::Other(Resume::Run),
    }
}

/// A socket's urgent data brings the very same signal as the probe. It is taken for that when the
/// program has a handler, and the thread is not in the dynamic loader.
fn awaits_urgent_data(thread: u32) -> bool {
    let handled = Status::of(thread).map_or(0, |status| status.mask("SigCgt"));
    handled >> (libc::SIGURG - 1) & 1 == 1 && in_loader(thread) == Some(false)
}

/// Where a stopped thread is.
pub fn program_counter(thread: u32) -> Option<u64> {
    procfs::blocked_registers(thread, thread).map(|(_, counter)| counter)
}

fn in_loader(thread: u32) -> Option<bool> {
    let counter = program_counter(thread)?;
    let modules = modules::of(&procfs::directory(thread)).ok()?;
    let module = modules.iter().find(|module| module.offset_of(counter).is_some());
    let name = module.and_then(|module| module.path.file_name()?.to_str());
    Some(name.is_some_and(|name| name.starts_with("ld-")))
}

/// Fails only if the thread has been killed meanwhile, which `next_stop` then reports.
pub fn resume(thread: u32, how: Resume) {
    let (request, signal) = match how {
        Resume::Run => (libc::PTRACE_CONT, 0),
        Resume::Deliver(signal) => (libc::PTRACE_CONT, signal),
        Resume::Listen => (libc::PTRACE_LISTEN, 0),
    };
    send(request, thread, signal);
}

/// Lets go of a stopped thread for good. One that job control has stopped stays so.
pub fn detach(thread: u32, how: Resume) {
    send(libc::PTRACE_DETACH, thread, if let Resume::Deliver(signal) = how { signal } else { 0 });
}

/// Makes a running thread stop soon, which it must do before it can be detached.
pub fn interrupt(thread: u32) {
    send(libc::PTRACE_INTERRUPT, thread, 0);
}

/// The living threads of a process that the caller still traces.
pub fn traced_threads(process: u32) -> impl Iterator<Item = u32> {
    let lives = |thread| Stat::of(thread).is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X'));
    procfs::threads(process).filter(move |&thread| traced_by(thread, Pid::this()) && lives(thread))
}

fn send(request: ptrace::RequestType, thread: u32, signal: i32) {
    // SAFETY: none of these requests reads or writes through its arguments.
    unsafe { libc::ptrace(request, thread, ptr::null_mut::<c_void>(), signal as usize) };
}
