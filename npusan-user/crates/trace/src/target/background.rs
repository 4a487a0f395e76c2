//! Work that a target can make slow, or block for good, such as reading one of its libraries.
//!
//! It runs on a thread of its own, and the caller goes on reading the ring until it is done.

use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::time::ClockId;

/// Work that gets no CPU time for this long is blocked. Slow work, as under an emulator, is not.
const BLOCKED_AFTER: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(2);

pub enum Outcome<T> {
    Done(T),
    /// The work was given up. Its thread ends if the file system ever answers.
    Stalled(JoinHandle<()>),
}

/// Calls `meanwhile` again and again while `work` runs.
pub fn run<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    meanwhile: &mut dyn FnMut(),
) -> io::Result<Outcome<T>> {
    let (sender, result) = channel();
    let thread =
        thread::Builder::new().name("inspect".into()).spawn(move || _ = sender.send(work()))?;
    let started = Instant::now();
    let (mut cpu_time_seen, mut progressed) = (None, started);
    loop {
        match result.recv_timeout(POLL) {
            Ok(value) => return Ok(Outcome::Done(value)),
            Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("a thread failed")),
            Err(RecvTimeoutError::Timeout) => {}
        }
        let (now, cpu_time) = (Instant::now(), cpu_time(&thread));
        if cpu_time != cpu_time_seen {
            (cpu_time_seen, progressed) = (cpu_time, now);
        } else if now - progressed > BLOCKED_AFTER || now - started > LONGEST {
            return Ok(Outcome::Stalled(thread));
        }
        meanwhile();
    }
}

fn cpu_time(thread: &JoinHandle<()>) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: the thread has not been joined, so its id is valid, and `clock` outlives the call.
    let found = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t() as _, &raw mut clock) };
    (found == 0).then(|| ClockId::from_raw(clock).now().ok().map(Duration::from))?
}
