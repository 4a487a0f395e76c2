//! Attached probes, and their removal.

use std::any::Any;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

/// Closing a link is nearly all waiting, and the waits of several threads overlap.
const THREADS: usize = 32;

/// Probes that stay until this is dropped, or npusan dies.
pub struct Link {
    _open: Box<dyn Any + Send>,
}

impl Link {
    pub(super) fn new(open: impl Any + Send) -> Self {
        Self { _open: Box::new(open) }
    }
}

/// Counts the links that one owner has given to the reaper, and that still fire.
#[derive(Default)]
pub struct Removals(Arc<()>);

impl Removals {
    pub fn pending(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// A tuple's fields are dropped in order, so the link counts until it is closed.
type Job = (Link, [Arc<()>; 2]);

/// Drops links on other threads: each takes up to 100 ms, during which the ring must still be read.
/// Dropping this waits for the rest.
pub struct Reaper {
    jobs: Option<Sender<Job>>,
    queue: Arc<Mutex<Receiver<Job>>>,
    all: Removals,
    threads: Vec<JoinHandle<()>>,
}

impl Reaper {
    /// Without multi-attach, closing holds a lock that attaching needs too. So there is one thread
    /// until the end, or each new probe would wait behind all of them.
    pub fn start(multi_attach: bool) -> Self {
        let (jobs, queue) = channel();
        let (jobs, queue) = (Some(jobs), Arc::new(Mutex::new(queue)));
        let mut reaper = Self { jobs, queue, all: Removals::default(), threads: Vec::new() };
        reaper.grow(if multi_attach { THREADS } else { 1 });
        reaper
    }

    /// Starts on them in the order given.
    pub fn remove(&self, links: impl IntoIterator<Item = Link>, owner: &Removals) {
        let Some(jobs) = self.jobs.as_ref().filter(|_| !self.threads.is_empty()) else { return };
        for link in links {
            // The queue outlives the sender, so this cannot fail.
            let _ = jobs.send((link, [Arc::clone(&owner.0), Arc::clone(&self.all.0)]));
        }
    }

    pub fn pending(&self) -> usize {
        self.all.pending()
    }

    /// With no thread to be had, `remove` closes the links itself, by dropping them.
    fn grow(&mut self, count: usize) {
        for _ in self.threads.len()..count {
            let queue = Arc::clone(&self.queue);
            let next = move || queue.lock().ok()?.recv().ok();
            let work = move || std::iter::from_fn(next).for_each(drop);
            self.threads.extend(thread::Builder::new().spawn(work));
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.grow(self.pending().min(THREADS));
        self.jobs = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
