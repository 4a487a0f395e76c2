//! What is known of torch_npu's caching allocator, and of the streams that guard its blocks.

use npusan_activity::{Block, EventId, Guards, Kind, Origin, StreamId};
use smallvec::SmallVec;

use super::HandleMap;
use crate::output::{Output, Provenance, Ticket};

/// An `NPUStream`, which names a stream by its device and an id rather than by its handle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TorchStream {
    pub device: u8,
    pub id: u64,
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

    /// Emits a free at its place, with the guards that have been seen for it.
    pub fn finish_free(
        &mut self,
        free: PendingFree,
        recorded: &mut RecordedStreams,
        events: &mut GuardEvents,
        has_graphs: bool,
        out: &mut Output,
    ) {
        let PendingFree { ticket, provenance, block, expected, guards, guard_events } = free;
        let was_deferring = std::mem::replace(&mut self.defers_records, guards.is_none());
        let guards = guards.filter(|guards| !was_deferring && guards.len() == expected);
        if let (Some(named), Some([stream])) = (recorded.take(block.span.start), guards.as_deref())
        {
            self.identify(named, *stream);
        }
        // The history of a graph's block outlasts its free, so there the queries must still count.
        let may_be_a_graphs = match block.origin {
            Origin::KnownPool { private, .. } => private.is_some(),
            _ => has_graphs,
        };
        if guards.is_some() && !may_be_a_graphs {
            guard_events.into_iter().for_each(|event| events.0.insert(event, ()));
        }
        let guards = guards.map_or(Guards::Unknown, Guards::Known);
        out.add_at(ticket, provenance, Kind::Free { block, guards });
        out.close(ticket);
    }
}

/// By block, the one stream that `recordStream` has named, or `None` if there may be several.
#[derive(Default)]
pub struct RecordedStreams(HandleMap<u64, Option<TorchStream>>);

impl RecordedStreams {
    pub fn record(&mut self, block: u64, named: TorchStream) {
        let alone = self.0.get(&block).is_none_or(|earlier| *earlier == Some(named));
        self.0.insert(block, alone.then_some(named));
    }

    pub fn erase(&mut self, block: u64) {
        self.0.insert(block, None);
    }

    /// Forgets a block, and gives its stream if it had exactly one.
    pub fn take(&mut self, block: u64) -> Option<TorchStream> {
        self.0.remove(&block).flatten()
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
