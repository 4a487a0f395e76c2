//! Attached probes, and their removal.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

/// Probes that stay until this is dropped, or npusan dies.
pub struct Link {
    _open: Box<dyn Any + Send>,
}

impl Link {
    pub(super) fn new(open: impl Any + Send) -> Self {
        Self { _open: Box::new(open) }
    }
}

/// Drops links on a thread of its own: without multi-attach each takes about 100 ms, during which
/// the ring must still be read. Dropping this waits for the rest.
pub struct Reaper {
    links: Option<Sender<Link>>,
    waiting: Arc<AtomicUsize>,
    thread: Option<JoinHandle<()>>,
}

impl Reaper {
    pub fn start() -> Self {
        let (links, queue) = channel();
        let waiting = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&waiting);
        let thread = thread::spawn(move || {
            for link in queue {
                drop(link);
                counter.fetch_sub(1, Ordering::Relaxed);
            }
        });
        Self { links: Some(links), waiting, thread: Some(thread) }
    }

    /// Removes them in the order given.
    pub fn remove(&self, links: impl IntoIterator<Item = Link>) {
        let Some(queue) = &self.links else { return };
        for link in links {
            self.waiting.fetch_add(1, Ordering::Relaxed);
            // The thread outlives the sender, so this cannot fail.
            let _ = queue.send(link);
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.links = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
