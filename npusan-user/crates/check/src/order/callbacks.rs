//! Host callbacks, which order the host's work with their stream's.
//!
//! When a callback starts, the work before it is done. If it blocks its stream, whatever it sees
//! finish before it returns also comes before the stream's later work.

use std::rc::Rc;

use npusan_activity::{CallbackRun, limit};
use rustc_hash::FxHashMap;

use super::lanes::Mark;
use super::schedule::Schedule;
use crate::clock::{Cause, Clock, Epoch, Lane, UnseenWait};
use crate::finding::Place;

limit!(QUEUED = "queued callbacks": 1 << 17, "callbacks of a process that have not started",
    Refuses("Conflicts with the work of further ones are warnings"));
limit!(THREADS = "callback threads": 4096, "threads of a process that run callbacks",
    Detail("They are forgotten until their next callback"));

/// What is known of the callback that a thread runs.
#[derive(Clone, Copy)]
pub enum CallbackThread {
    /// It was queued unseen, so its place among the other work is not known.
    Unplaced,
    /// The work that follows this wait starts after the callback returns.
    Blocking(UnseenWait),
    Detached,
}

#[derive(Default)]
pub struct Callbacks {
    /// The point before each callback that has not started.
    queued: FxHashMap<CallbackRun, (Rc<Mark>, CallbackThread)>,
    threads: FxHashMap<u32, CallbackThread>,
    /// Covers the work that callbacks have launched.
    launched: Clock,
    has_begun_any: bool,
}

impl Callbacks {
    /// A callback comes next in the lane.
    pub fn queue<T>(
        &mut self,
        run: CallbackRun,
        lane: Lane,
        blocks: bool,
        place: Place,
        schedule: &mut Schedule<T>,
    ) {
        QUEUED.clear_if_full(&mut self.queued);
        let (before, cause) = (schedule.mark(lane, place), Cause::Callback);
        let wait = blocks.then(|| UnseenWait { at: schedule.wait_unseen(lane, cause), cause });
        let thread = wait.map_or(CallbackThread::Detached, CallbackThread::Blocking);
        self.queued.insert(run, (before, thread));
    }

    /// Whether some thread has been seen to run callbacks.
    pub fn are_in_use(&self) -> bool {
        self.has_begun_any
    }

    /// The thread starts a callback. Gives the point that its stream has thus reached.
    pub fn begin(&mut self, thread: u32, run: Option<CallbackRun>) -> Option<Rc<Mark>> {
        self.has_begun_any = true;
        THREADS.clear_if_full(&mut self.threads);
        let (before, state) = run.and_then(|run| self.queued.remove(&run)).unzip();
        self.threads.insert(thread, state.unwrap_or(CallbackThread::Unplaced));
        before
    }

    pub fn end(&mut self, thread: u32) {
        self.threads.remove(&thread);
    }

    #[inline]
    pub fn on_thread(&self, thread: u32) -> Option<CallbackThread> {
        if self.threads.is_empty() { None } else { self.threads.get(&thread).copied() }
    }

    #[inline]
    pub fn note_launch(&mut self, thread: u32, at: Epoch) {
        if self.on_thread(thread).is_some() {
            self.launched.advance(at);
        }
    }

    /// A sync of a whole context may or may not wait for what a callback launches meanwhile.
    pub fn launched(&self) -> &Clock {
        &self.launched
    }
}
