//! Runs a source of activities on a thread of its own, so that reading and checking each have a core.
//! When the checking falls behind, the source waits. In a live run the ring takes up the slack.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{io, panic, thread};

use crate::{Activity, Sink};

/// A batch is small enough for the allocator to reuse its memory.
const BATCH: usize = 256;
const BATCHES_IN_FLIGHT: usize = 32;

enum Message {
    Activities(Vec<Activity>),
    Tick,
    ReportSoFar,
}

/// Calls `source` on another thread, and gives `sink` on this one all that it produces.
pub fn run<T: Send>(
    sink: &mut dyn Sink,
    source: impl FnOnce(&mut dyn Sink) -> T + Send,
) -> io::Result<T> {
    let has_enough = &AtomicBool::new(false);
    thread::scope(|scope| {
        let (sender, messages) = sync_channel(BATCHES_IN_FLIGHT);
        let mut relay = Relay { batch: Vec::new(), sender, has_enough };
        let thread = thread::Builder::new().name("capture".into());
        let thread = thread.spawn_scoped(scope, move || source(&mut relay))?;
        for message in messages {
            match message {
                Message::Activities(batch) => batch.iter().for_each(|it| sink.activity(it)),
                Message::Tick => _ = has_enough.fetch_or(sink.tick().is_break(), Ordering::Relaxed),
                Message::ReportSoFar => sink.report_so_far(),
            }
        }
        Ok(thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}

struct Relay<'a> {
    batch: Vec<Activity>,
    sender: SyncSender<Message>,
    has_enough: &'a AtomicBool,
}

impl Relay<'_> {
    fn flush(&mut self) {
        if !self.batch.is_empty() {
            let batch = std::mem::replace(&mut self.batch, Vec::with_capacity(BATCH));
            self.send(Message::Activities(batch));
        }
    }

    /// The other end is gone only if the sink has panicked.
    fn send(&self, message: Message) {
        self.has_enough.fetch_or(self.sender.send(message).is_err(), Ordering::Relaxed);
    }
}

impl Sink for Relay<'_> {
    fn activity(&mut self, activity: &Activity) {
        self.take(activity.clone());
    }

    #[inline]
    fn take(&mut self, activity: Activity) {
        self.batch.push(activity);
        if self.batch.len() == BATCH {
            self.flush();
        }
    }

    fn tick(&mut self) -> ControlFlow<()> {
        self.flush();
        self.send(Message::Tick);
        match self.has_enough.load(Ordering::Relaxed) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }

    fn report_so_far(&mut self) {
        self.flush();
        self.send(Message::ReportSoFar);
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}
