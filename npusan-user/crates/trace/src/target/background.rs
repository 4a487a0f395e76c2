//! Work that a target can make slow, or block for good, such as reading one of its libraries.
//!
//! It runs on a thread of its own, and the caller goes on reading the ring until it is done.

use std::io;
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Task;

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
    let (task, started) = (Task::spawn(work)?, Instant::now());
    let (mut cpu_time_seen, mut progressed) = (None, started);
    loop {
        if let Poll::Ready(result) = task.wait(POLL) {
            return result.map(Outcome::Done).ok_or_else(|| io::Error::other("a thread failed"));
        }
        let (now, cpu_time) = (Instant::now(), task.cpu_time());
        if cpu_time != cpu_time_seen {
            (cpu_time_seen, progressed) = (cpu_time, now);
        }
        if now - progressed > BLOCKED_AFTER || now - started > LONGEST {
            return Ok(Outcome::Stalled(task.give_up()));
        }
        meanwhile();
    }
}
