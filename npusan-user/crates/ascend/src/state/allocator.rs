//! What is known of torch_npu's caching allocator, and of the streams that guard its blocks.

use npusan_activity::{Block, EventId, Guards, Kind, StreamId, limit};
use smallvec::SmallVec;

use super::HandleMap;
use crate::output::{Output, Provenance, Ticket};

limit!(NAMED = "named streams of a block": 64, "streams that `record_stream` has named for one block",
    Detail("If the allocator puts off its records, the block counts as recorded on all streams"));

/// An `NPUStream`, which names a stream by its device and an id rather than by its handle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TorchStream {
    pub device: u8,
    pub id: u64,
}

/// A stream that is about to wait for an `NPUEvent`. It makes no call if that was never recorded.
pub struct Waiter {
    stream: TorchStream,
    /// The event's first words. Which of them is its handle depends on the release.
    event: [u64; 3],
}

impl Waiter {
    pub fn new(stream: TorchStream, event: [u64; 3]) -> Self {
        Self { stream, event }
    }

    /// Gives the stream, if a wait for `event` is the one that it was about to make.
    pub fn of(self, event: EventId) -> Option<TorchStream> {
        self.event.contains(&event.0).then_some(self.stream)
    }
}

#[derive(Default)]
pub struct Allocator {
    has_allocated: bool,
    /// The last free that needed records got none, so the next records may be for that free.
    defers_records: bool,
    streams: HandleMap<TorchStream, StreamId>,
    /// By a `BlockPool`'s address, the private pool that it was last seen to belong to, or 0.
    private_pools: HandleMap<u64, u64>,
}

impl Allocator {
    pub fn has_allocated(&self) -> bool {
        self.has_allocated
    }

    pub fn note_allocation(&mut self) {
        self.has_allocated = true;
    }

    /// Gives the private pool of a `BlockPool`. `read` is `None` if its page was unmapped, which is
    /// likely at a free, since the allocator touches that page only afterwards.
    pub fn private_pool(&mut self, block_pool: u64, read: Option<u64>) -> Option<u64> {
        if let Some(private) = read {
            self.private_pools.insert(block_pool, private);
        }
        read.or_else(|| self.private_pools.get(&block_pool).copied())
    }

    pub fn stream(&self, named: TorchStream) -> Option<StreamId> {
        self.streams.get(&named).copied()
    }

    pub fn identify(&mut self, named: TorchStream, stream: StreamId) {
        self.streams.insert(named, stream);
    }

    /// The guards of a block for which no records follow at once. They are the streams that
    /// `recordStream` has `named`, if the allocator holds as many as that.
    pub fn named_guards(&self, named: &[TorchStream], expected: usize) -> Guards {
        let streams = named.iter().map(|&named| self.stream(named));
        match streams.collect::<Option<SmallVec<_>>>() {
            Some(guards) if guards.len() == expected => Guards::Known(guards),
            _ => Guards::Unknown,
        }
    }

    /// Emits a free at its place, with the guards that have been seen for it.
    pub fn finish_free(
        &mut self,
        free: PendingFree,
        recorded: &mut RecordedStreams,
        events: &mut GuardEvents,
        out: &mut Output,
    ) {
        let PendingFree { ticket, provenance, block, expected, guards, guard_events } = free;
        let was_deferring = std::mem::replace(&mut self.defers_records, guards.is_none());
        let guards = guards.filter(|guards| !was_deferring && guards.len() == expected);
        let named = recorded.take(block.span.start);
        if let ([named], Some([stream])) = (&named[..], guards.as_deref()) {
            self.identify(*named, *stream);
        }
        guard_events.into_iter().for_each(|event| events.0.insert(event, ()));
        let guards = guards.map_or_else(|| self.named_guards(&named, expected), Guards::Known);
        out.add_at(ticket, provenance, Kind::Free { block, guards });
        out.close(ticket);
    }
}

type NamedStreams = SmallVec<[TorchStream; 2]>;

/// By block, the streams that `recordStream` has named. It is `None` once `eraseStream` may have
/// removed one, or if there are too many.
#[derive(Default)]
pub struct RecordedStreams(HandleMap<u64, Option<NamedStreams>>);

impl RecordedStreams {
    pub fn record(&mut self, block: u64, named: TorchStream) {
        let mut streams = self.0.remove(&block).unwrap_or(Some(NamedStreams::new()));
        if let Some(streams) = streams.as_mut().filter(|it| !it.contains(&named)) {
            streams.push(named);
        }
        self.0.insert(block, streams.filter(|it| !NAMED.is_passed(it.len() as u64)));
    }

    pub fn erase(&mut self, block: u64) {
        self.0.insert(block, None);
    }

    /// Forgets a block, and gives its streams as far as they are known.
    pub fn take(&mut self, block: u64) -> NamedStreams {
        self.0.remove(&block).flatten().unwrap_or_default()
    }
}

/// The events whose latest record is the allocator's own, for a freed block. It queries them at each
/// allocation.
#[derive(Default)]
pub struct GuardEvents(HandleMap<EventId, ()>);

impl GuardEvents {
    pub fn contains(&self, event: EventId) -> bool {
        self.0.contains(&event)
    }

    pub fn forget(&mut self, event: EventId) {
        self.0.remove(&event);
    }

    pub fn take_forgotten(&mut self) -> usize {
        self.0.take_forgotten()
    }
}

/// A free whose guards are still to come.
pub struct PendingFree {
    ticket: Ticket,
    provenance: Provenance,
    block: Block,
    expected: usize,
    /// It is `None` until the allocator starts on its records.
    guards: Option<SmallVec<[StreamId; 2]>>,
    guard_events: SmallVec<[EventId; 2]>,
}

impl PendingFree {
    pub fn new(ticket: Ticket, provenance: Provenance, block: Block, expected: usize) -> Self {
        Self { ticket, provenance, block, expected, guards: None, guard_events: SmallVec::new() }
    }

    pub fn begin_records(&mut self) {
        self.guards.get_or_insert_default();
    }

    /// Notes a record on `stream`, and tells whether the allocator will make no more.
    pub fn add_record(&mut self, event: EventId, stream: StreamId) -> bool {
        let Some(guards) = &mut self.guards else { return true };
        guards.push(stream);
        self.guard_events.push(event);
        guards.len() == self.expected
    }
}
