//! The two forks: npusan makes the supervisor, and the supervisor makes the command.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, getpid};
use npusan_files::credentials::Credentials;
use npusan_files::user::User;

use super::link::{Event, Link};
use super::sudo::users_environment;
use super::supervisor::Supervisor;
use super::{inherited, tracee};
use crate::target::process::SUPERVISOR_NAME;

/// What to start, and how it differs from what the invoking user's shell would have started.
pub struct CommandLine {
    pub words: Vec<OsString>,
    /// Variables to add to the user's own.
    pub environment: Vec<(OsString, OsString)>,
    /// Standard output carries a report, so the command's own output goes to standard error.
    pub output_to_stderr: bool,
}

/// Starts the supervisor, and gives the link to it and its PID.
pub fn supervised(line: &CommandLine) -> io::Result<(Link, Pid)> {
    let mut command = prepare(line)?;
    let (ours, theirs) = Link::pair()?;
    let npusan = getpid();
    // The supervisor keeps every signal blocked for life: Ctrl-C and Ctrl-Z are not meant for it.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let supervisor = fork(|| {
        let _ = nix::sys::prctl::set_name(SUPERVISOR_NAME);
        let exec = || command.exec();
        match start_traced(&theirs, exec) {
            Ok(command) => {
                close_all_but(theirs.as_fd().as_raw_fd());
                let _ = Supervisor::new(&theirs, npusan, command).run();
            }
            Err(error) => theirs.send(&Event::CannotTrace(errno(&error))),
        }
    });
    mask.thread_set_mask()?;
    Ok((ours, supervisor?))
}

/// Forks a child that calls `exec` once it is traced, and never if it cannot be.
fn start_traced(link: &Link, exec: impl FnOnce() -> io::Error) -> io::Result<Pid> {
    let (mut gate, mut opener) = io::pipe()?;
    let opener_fd = opener.as_raw_fd();
    let child = fork(|| {
        // SAFETY: the child never uses or drops its copy of `opener`.
        unsafe { libc::close(opener_fd) };
        if gate.read_exact(&mut [0]).is_ok() {
            link.send(&Event::CannotExec(errno(&exec())));
        }
    })?;
    // SAFETY: the default action runs no code of ours. Ignored, SIGCHLD would never be sent.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    if let Err(error) = tracee::seize(child) {
        drop(opener);
        let _ = waitpid(child, None);
        return Err(error.into());
    }
    opener.write_all(&[0])?;
    Ok(child)
}

fn prepare(line: &CommandLine) -> io::Result<Command> {
    let (program, arguments) = line.words.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(users_environment()).envs(line.environment.clone());
    if line.output_to_stderr {
        command.stdout(io::stderr());
    }
    let credentials = User::invoking().credentials();
    // The program is looked up after this, so as the user and on the user's PATH.
    let become_user = move || {
        inherited::restore()?;
        Ok(credentials.map_or(Ok(()), Credentials::assume_in_process)?)
    };
    // SAFETY: `fork` says which locks the child may take, and this closure takes no others.
    unsafe { command.pre_exec(become_user) };
    Ok(command)
}

/// Runs `child` in a new process, which ends with it.
fn fork(child: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: of the locks that another thread may hold, the child takes only malloc's, which libc
    // resets, and the environment's, which npusan never takes for writing.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let _ = panic::catch_unwind(AssertUnwindSafe(child));
            // SAFETY: it ends the process without running the parent's destructors a second time.
            unsafe { libc::_exit(0) }
        }
    }
}

/// Otherwise the supervisor would keep npusan's probes attached, and its pipes from ending.
fn close_all_but(kept: RawFd) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd != kept) {
        // SAFETY: their owners are in frames that this process never returns to.
        unsafe { libc::close(fd) };
    }
}

fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}
