//! The blocks that are freed, but that the allocator cannot hand out because of `record_stream`.
//!
//! The thread that frees such a block records one event on each stream that the block was recorded
//! on. The allocator takes the block back once it has seen all of those events done.

use npusan_activity::{Activity, EventId, Kind, Scope, limit};
use rustc_hash::FxHashMap;

limit!(BLOCKS = "delayed blocks": 65_536, "freed blocks of a process that wait for another stream",
    Detail("They are forgotten together, and a report of a shortage lists too few"));

/// `T` is what is remembered of each block.
pub struct Delayed<T> {
    /// By address, each with the number of its events that are not known to be done.
    blocks: FxHashMap<u64, (T, usize)>,
    /// By thread: the block that it has just freed, and how many records are still to come.
    recording: FxHashMap<u32, (u64, usize)>,
    events: FxHashMap<EventId, u64>,
    /// By thread: the event that it is asking about.
    queries: FxHashMap<u32, EventId>,
}

impl<T> Default for Delayed<T> {
    fn default() -> Self {
        let (blocks, recording, events, queries) = Default::default();
        Self { blocks, recording, events, queries }
    }
}

impl<T> Delayed<T> {
    pub fn free(&mut self, thread: u32, address: u64, block: T, guards: usize) {
        if BLOCKS.is_reached(self.blocks.len().max(self.events.len()).max(self.recording.len())) {
            *self = Self::default();
        }
        self.blocks.insert(address, (block, guards));
        self.recording.insert(thread, (address, guards));
    }

    #[inline]
    pub fn observe(&mut self, activity: &Activity) {
        if self.blocks.is_empty() {
            return;
        }
        match activity.kind {
            Kind::Record { event, .. } => {
                if let Some((address, left)) = self.recording.remove(&activity.thread) {
                    self.events.insert(event, address);
                    self.recording
                        .extend((left > 1).then(|| (activity.thread, (address, left - 1))));
                }
            }
            Kind::SyncBegin(Scope::Event(event)) if self.events.contains_key(&event) => {
                BLOCKS.insert(&mut self.queries, activity.thread, event);
            }
            Kind::SyncEnd { done } => {
                if let Some(event) = self.queries.remove(&activity.thread).filter(|_| done) {
                    self.finish(event);
                }
            }
            Kind::FrameworkQuery { event, .. } => self.finish(event),
            Kind::Alloc(block) => _ = self.blocks.remove(&block.span.start),
            _ => {}
        }
    }

    fn finish(&mut self, event: EventId) {
        let Some(address) = self.events.remove(&event) else { return };
        match self.blocks.get_mut(&address) {
            Some((_, pending @ 2..)) => *pending -= 1,
            _ => _ = self.blocks.remove(&address),
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &T> {
        self.blocks.values().map(|(block, _)| block)
    }
}
