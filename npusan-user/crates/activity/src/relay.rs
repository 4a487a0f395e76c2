//! Runs a source of activities on a thread of its own, so that reading and checking each have a core.
//! When the checking falls behind, the source waits. In a live run the ring takes up the slack.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::{io, panic, thread};

use crate::{Activity, Sink};

/// Each batch can cost a switch of threads, which takes as long as checking a hundred activities.
const BATCH: usize = 1024;
const BATCHES_IN_FLIGHT: usize = 16;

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
        let (give_back, spent) = channel();
        let mut relay = Relay { batch: Vec::new(), filled: 0, sender, spent, has_enough };
        let thread = thread::Builder::new().name("capture".into());
        let thread = thread.spawn_scoped(scope, move || source(&mut relay))?;
        for message in messages {
            match message {
                Message::Activities(batch) => {
                    batch.iter().for_each(|it| sink.activity(it));
                    // This fails only once the source has ended.
                    _ = give_back.send(batch);
                }
                Message::Tick => _ = has_enough.fetch_or(sink.tick().is_break(), Ordering::Relaxed),
                Message::ReportSoFar => sink.report_so_far(),
            }
        }
        Ok(thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}

struct Relay<'a> {
    /// Past the first `filled`, it holds spent activities. To free each of those just as a new one
    /// is made, and on the thread that made it, keeps the allocator on its fast path.
    batch: Vec<Activity>,
    filled: usize,
    sender: SyncSender<Message>,
    spent: Receiver<Vec<Activity>>,
    has_enough: &'a AtomicBool,
}

impl Relay<'_> {
    fn flush(&mut self) {
        if self.filled > 0 {
            let mut batch =
                std::mem::replace(&mut self.batch, self.spent.try_recv().unwrap_or_default());
            batch.truncate(std::mem::take(&mut self.filled));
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
        match self.batch.get_mut(self.filled) {
            Some(spent) => *spent = activity,
            None => self.batch.push(activity),
        }
        self.filled += 1;
        if self.filled == BATCH {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, ProcessId, StackId};

    #[test]
    fn reused_batches_of_any_length_pass_each_activity_once() {
        let activity = |time| {
            let (process, stack) = (ProcessId(1), StackId::NONE);
            Activity { time, process, thread: 1, stack, kind: Kind::CallbackEnd }
        };
        let (mut received, mut sent) = (Vec::new(), 0);
        let source = |sink: &mut dyn Sink| {
            for len in [BATCH + 1, 3, 0, 2 * BATCH, 1].repeat(BATCHES_IN_FLIGHT) {
                (sent..sent + len as u64).for_each(|time| sink.take(activity(time)));
                sent += len as u64;
                _ = sink.tick();
            }
        };
        run(&mut received, source).unwrap();
        assert!(received.iter().map(|it| it.time).eq(0..sent));
    }
}
