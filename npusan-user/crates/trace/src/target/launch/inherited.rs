//! The state that npusan was started with, which the command must get in its turn.
//!
//! npusan raises its limits and handles signals, and Rust's runtime ignores SIGPIPE and opens any
//! closed standard stream. So the state is noted before `main`, and put back just before exec.

use std::sync::OnceLock;
use std::{io, mem, ptr};

use nix::errno::Errno;

/// Linux numbers its resource limits from 0 to 15.
const RESOURCES: usize = 16;

struct Inherited {
    limits: [libc::rlimit; RESOURCES],
    ignored_signals: libc::sigset_t,
    blocked_signals: libc::sigset_t,
    /// For standard input, output and error.
    closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
// SAFETY: the loader calls each function of this section before `main`, and `note` needs nothing
// that Rust's runtime sets up.
#[unsafe(link_section = ".init_array")]
static NOTE_BEFORE_MAIN: extern "C" fn() = note;

extern "C" fn note() {
    // SAFETY: all zeros is valid for these plain structures, and each call only fills one in.
    INHERITED.get_or_init(|| unsafe {
        let mut state: Inherited = mem::zeroed();
        for (resource, limit) in (0..).zip(&mut state.limits) {
            libc::getrlimit(resource, limit);
        }
        for signal in 1..=libc::SIGRTMAX() {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            if action.sa_sigaction == libc::SIG_IGN {
                libc::sigaddset(&raw mut state.ignored_signals, signal);
            }
        }
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &raw mut state.blocked_signals);
        state.closed = [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) == -1);
        state
    });
}

/// Whether npusan was started with this signal ignored, as `nohup` starts it with SIGHUP.
pub fn was_ignored(signal: i32) -> bool {
    // SAFETY: the set is a valid one.
    let is_member = |set| unsafe { libc::sigismember(set, signal) == 1 };
    INHERITED.get().is_some_and(|state| is_member(&raw const state.ignored_signals))
}

/// Puts the state back, in a process that is about to call exec.
pub fn restore() -> io::Result<()> {
    let state = INHERITED.get().ok_or(io::ErrorKind::NotFound)?;
    let mut blocked = state.blocked_signals;
    // SAFETY: every pointer is to a live value, and neither action runs any code. The standard
    // streams are closed only by exec.
    unsafe {
        for (resource, limit) in (0..).zip(&state.limits) {
            Errno::result(libc::setrlimit(resource, limit))?;
        }
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, if was_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL });
        }
        for (fd, _) in (0..).zip(state.closed).filter(|(_, closed)| *closed) {
            libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
        }
        // If SIGURG stayed blocked, the probe in the loader would not be heard.
        libc::sigdelset(&raw mut blocked, libc::SIGURG);
        Errno::result(libc::sigprocmask(libc::SIG_SETMASK, &raw const blocked, ptr::null_mut()))?;
    }
    Ok(())
}
