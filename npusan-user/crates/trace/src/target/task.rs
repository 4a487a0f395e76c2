//! Work on a thread of its own, for which the caller waits only as long as it chooses.
//!
//! A target can block a read of its memory or its files for good. The thread is then left behind,
//! and ends if the read ever returns.

use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::time::ClockId;

pub struct Task<T> {
    thread: JoinHandle<()>,
    result: Receiver<T>,
}

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (sender, result) = channel();
        // Nobody receives the result of a task that has been given up.
        let run = move || _ = sender.send(work());
        Ok(Self { thread: thread::Builder::new().name("inspect".into()).spawn(run)?, result })
    }

    /// Waits up to `timeout` for the result. There is none if the work has panicked.
    pub fn wait(&self, timeout: Duration) -> Poll<Option<T>> {
        match self.result.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => Poll::Pending,
            result => Poll::Ready(result.ok()),
        }
    }

    /// The CPU time that the work has used so far. It is `None` once the work has ended.
    pub(super) fn cpu_time(&self) -> Option<Duration> {
        let (thread, mut clock) = (self.thread.as_pthread_t(), 0);
        // SAFETY: the thread has not been joined, so its id is valid, and `clock` outlives the call.
        let found = unsafe { libc::pthread_getcpuclockid(thread as _, &raw mut clock) };
        (found == 0).then(|| ClockId::from_raw(clock).now().ok().map(Duration::from))?
    }

    pub(super) fn give_up(self) -> JoinHandle<()> {
        self.thread
    }
}
