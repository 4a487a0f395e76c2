//! Runs one job at a time on a thread of its own.
//!
//! A read of the target's memory can take as long as the target likes, for instance on a page that
//! it serves itself. So long reads run here, and not on the thread that reads the ring. A job that
//! hangs costs one thread, since no other starts until it has ended.

use std::task::Poll;
use std::time::{Duration, Instant};

use super::Task;

/// Over time, jobs take at most one part in this many of a core.
const SHARE: u32 = 10;
/// No job counts as shorter than this, so that one that fails at once is not repeated at once.
const LEAST: Duration = Duration::from_millis(5);
/// How far the jobs may run ahead of that share.
const BURST: Duration = Duration::from_secs(5);

pub struct Jobs<T> {
    running: Option<Task<(T, Duration)>>,
    /// When the time that the jobs have taken will have been earned.
    paid_at: Instant,
}

impl<T> Default for Jobs<T> {
    fn default() -> Self {
        Self { running: None, paid_at: Instant::now() }
    }
}

impl<T: Send + 'static> Jobs<T> {
    /// Starts `job` and says so, unless another is running or the earlier ones took too long.
    /// An earlier result that nobody took is dropped.
    pub fn start(&mut self, job: impl FnOnce() -> T + Send + 'static) -> bool {
        if self.finish(Duration::ZERO).is_pending() || self.paid_at > Instant::now() + BURST {
            return false;
        }
        let timed = move || {
            let start = Instant::now();
            (job(), start.elapsed())
        };
        self.running = Task::spawn(timed).ok();
        self.running.is_some()
    }

    /// Waits up to `patience` for the job's result. There is none if no job was running.
    pub fn finish(&mut self, patience: Duration) -> Poll<Option<T>> {
        let Some(task) = &self.running else { return Poll::Ready(None) };
        let Poll::Ready(outcome) = task.wait(patience) else { return Poll::Pending };
        self.running = None;
        Poll::Ready(outcome.map(|(result, time)| {
            self.paid_at = self.paid_at.max(Instant::now()) + time.max(LEAST) * SHARE;
            result
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_job_that_hangs_holds_up_nobody_and_gets_no_successor() {
        let (release, gate) = channel();
        let mut jobs = Jobs::default();
        assert!(jobs.start(move || gate.recv().unwrap()));
        assert_eq!(jobs.finish(Duration::ZERO), Poll::Pending);
        assert!(!jobs.start(|| 2));
        release.send(1).unwrap();
        assert_eq!(jobs.finish(Duration::from_secs(60)), Poll::Ready(Some(1)));
    }

    #[test]
    fn no_job_starts_while_the_earlier_ones_have_had_their_share() {
        let mut jobs = Jobs { running: Task::spawn(|| (1, BURST)).ok(), ..Jobs::default() };
        assert_eq!(jobs.finish(Duration::from_secs(60)), Poll::Ready(Some(1)));
        assert!(!jobs.start(|| 2));
    }
}
