//! Which memory is allocated, and what was freed lately. It decides nothing.

use std::collections::VecDeque;

use npusan_activity::{Guards, Overflows, Span, SpanMap, StreamId, limit};
use rustc_hash::FxHashMap;

use crate::clock::Seq;
use crate::finding::{Allocation, Place};
use crate::limits::size;
use crate::shape::overlap;
use crate::usage::PrivateBlock;

limit!(POOL_BLOCKS = "live blocks": 1 << 20, "blocks of a process's pools",
    Hides("They become as if allocated before a cut"));
limit!(RUNTIME_BLOCKS = "live runtime allocations": 1 << 17, "device and pinned allocations of a process",
    Hides("They become as if allocated before a cut"));
limit!(RETURNED = "freed device memory": 1 << 14, "ranges of a process that went back to the runtime",
    Hides("Their use is not reported"));
limit!(FREES = "frees kept to explain a finding": 4096, "latest frees of a process",
    Detail("Older ones are not shown, and a wait that is older than they are counts as unseen"));
limit!(RECORD_STREAMS = "record_stream calls of a block": 64, "streams",
    Detail("`--check-live` takes the block to be recorded on every stream"));
limit!(UNPLACED = "record_stream calls on old blocks": 4096, "blocks from before a cut",
    Detail("A finding does not show the calls"));

type RecordStreams = Vec<(Option<StreamId>, Place)>;

pub struct PoolBlock {
    pub owner: StreamId,
    pub allocated: Place,
    pub private: PrivateBlock,
    record_streams: RecordStreams,
}

impl PoolBlock {
    pub fn new(owner: StreamId, allocated: Place, private: PrivateBlock) -> Self {
        Self { owner, allocated, private, record_streams: Vec::new() }
    }

    /// Whether `record_stream` has named the stream, or one that is not known.
    pub fn is_recorded(&self, stream: Option<StreamId>) -> bool {
        self.record_streams.iter().any(|(named, _)| named.is_none() || *named == stream)
    }

    pub fn allocation(&self, span: Span) -> Allocation {
        let (owner, allocated) = (Some(self.owner), Some(self.allocated));
        let record_streams = self.record_streams.clone();
        Allocation { span, owner, allocated, freed: None, record_streams }
    }
}

pub struct Free {
    pub seq: Seq,
    pub allocation: Allocation,
    pub guards: Guards,
}

/// What an address lies in.
pub enum Holder {
    Block(Span),
    /// A pool, but none of its live blocks.
    Pool,
    /// Device memory that went back to the runtime.
    Freed,
    Unknown,
}

#[derive(Default)]
pub struct Blocks {
    /// `None` where a block was freed. Pools hand the same ranges out again and again, and a
    /// range that is still in the map needs no change to its tree.
    pool: SpanMap<Option<PoolBlock>>,
    /// Device and pinned memory, with where it was allocated.
    runtime: SpanMap<Place>,
    /// Device memory that was freed and has not been allocated since.
    returned: SpanMap<Allocation>,
    last_return: Seq,
    /// Oldest first.
    frees: VecDeque<Free>,
    /// The `record_stream` calls on blocks whose allocation was not seen.
    unplaced: FxHashMap<u64, RecordStreams>,
}

impl Blocks {
    /// Returns false if other live blocks had to be forgotten.
    pub fn add_pool_block(
        &mut self,
        span: Span,
        block: PoolBlock,
        overflows: &mut Overflows,
    ) -> bool {
        if !self.returned.is_empty() {
            self.returned.punch(span);
        }
        if let Some(slot) = self.pool.exact_mut(span) {
            *slot = Some(block);
            return true;
        }
        self.pool.take(span);
        let mut fits = true;
        if self.pool.len() >= size(&POOL_BLOCKS) {
            self.pool.retain(|slot| slot.is_some());
            fits = self.pool.len() <= size(&POOL_BLOCKS) * 3 / 4;
            if !fits {
                overflows.count(&POOL_BLOCKS, std::mem::take(&mut self.pool).len());
            }
        }
        self.pool.insert(span, Some(block));
        fits
    }

    /// Ends a pool block's life, whether or not its allocation was seen.
    pub fn take_pool_block(
        &mut self,
        span: Span,
        owner: StreamId,
        guards: &Guards,
        freed: Place,
    ) -> (Allocation, PrivateBlock) {
        let (allocated, private, mut record_streams) =
            match self.pool.exact_mut(span).and_then(Option::take) {
                Some(block) => (Some(block.allocated), block.private, block.record_streams),
                None => {
                    self.pool.take(span);
                    self.returned.punch(span);
                    if self.pool.len() < size(&POOL_BLOCKS) {
                        self.pool.insert(span, None);
                    }
                    (None, None, self.unplaced.remove(&span.start).unwrap_or_default())
                }
            };
        // A call does not always show which stream it names, but a sole guard can be no other.
        if let (Guards::Known(guards), [(named @ None, _)]) = (guards, &mut record_streams[..])
            && let [guard] = guards[..]
        {
            *named = Some(guard);
        }
        let (owner, freed) = (Some(owner), Some(freed));
        (Allocation { span, owner, allocated, freed, record_streams }, private)
    }

    /// Returns false if other allocations had to be forgotten.
    pub fn add_runtime_block(&mut self, span: Span, at: Place, overflows: &mut Overflows) -> bool {
        self.returned.punch(span);
        self.runtime.punch(span);
        // Live pool blocks stay: their memory can be unmapped and mapped again under them.
        self.pool.take_if(span, Option::is_none);
        let fits = self.runtime.len() < size(&RUNTIME_BLOCKS);
        if !fits {
            overflows.count(&RUNTIME_BLOCKS, std::mem::take(&mut self.runtime).len());
        }
        self.runtime.insert(span, at);
        fits
    }

    /// A length of 0 stands for the allocation's own. Failing that, one byte is sure to be in it.
    pub fn take_runtime_block(&mut self, span: Span, freed: Place) -> Allocation {
        let known = self.runtime.holding(span.start).map(|(own, at)| (own, *at));
        let whole = known.filter(|(own, _)| own.start == span.start).map_or(1, |(own, _)| own.len);
        let span = Span { len: if span.len == 0 { whole } else { span.len }, ..span };
        // Punching a hole adds a range, so at the limit the whole allocation is forgotten instead.
        if self.runtime.len() < size(&RUNTIME_BLOCKS) {
            self.runtime.punch(span);
        } else {
            self.runtime.take(span);
        }
        let allocated = known.map(|(_, at)| at);
        Allocation { span, owner: None, allocated, freed: Some(freed), record_streams: Vec::new() }
    }

    pub fn note_returned(&mut self, seq: Seq, allocation: Allocation, overflows: &mut Overflows) {
        self.last_return = seq;
        self.returned.punch(allocation.span);
        if self.returned.len() >= size(&RETURNED) {
            overflows.count(&RETURNED, std::mem::take(&mut self.returned).len());
        }
        self.returned.insert(allocation.span, allocation);
    }

    /// When device memory last went back to the runtime.
    pub fn last_return(&self) -> Seq {
        self.last_return
    }

    #[inline]
    pub fn returned(&self, address: u64) -> Option<&Allocation> {
        if self.returned.is_empty() {
            return None;
        }
        self.returned.holding(address).map(|(_, allocation)| allocation)
    }

    pub fn returned_within(&self, span: Span) -> impl Iterator<Item = Span> {
        self.returned.overlapping(span).map(|(returned, _)| returned)
    }

    pub fn holds_pool(&self, span: Span) -> bool {
        self.pool.overlapping(span).next().is_some()
    }

    pub fn holder(&self, address: u64) -> Holder {
        match (self.pool.holding(address), self.runtime.holding(address)) {
            (Some((block, Some(_))), _) => Holder::Block(block),
            _ if self.returned(address).is_some() => Holder::Freed,
            (Some(_), _) => Holder::Pool,
            (None, Some((segment, _))) if self.holds_pool(segment) => Holder::Pool,
            (None, Some((block, _))) => Holder::Block(block),
            (None, None) => Holder::Unknown,
        }
    }

    pub fn pool_block(&self, address: u64) -> Option<(Span, &PoolBlock)> {
        let (span, slot) = self.pool.holding(address)?;
        Some((span, slot.as_ref()?))
    }

    pub fn live_pool_blocks(&self) -> impl Iterator<Item = (Span, &PoolBlock)> {
        self.pool.iter().filter_map(|(span, slot)| Some((span, slot.as_ref()?)))
    }

    /// The allocation that holds `address` now, or the one there that ended at `ended`.
    pub fn allocation(&self, address: u64, ended: Seq) -> Option<Allocation> {
        let byte = Span { start: address, len: 1 };
        if ended != 0 {
            // A use of a block already freed ends with the next allocation, not with the free.
            let mut earlier = self.frees.iter().rev().skip_while(|free| free.seq > ended);
            let free = earlier.find(|free| overlap(free.allocation.span, byte))?;
            return Some(free.allocation.clone());
        }
        if let Some((span, Some(block))) = self.pool.holding(address) {
            return Some(block.allocation(span));
        }
        let (span, at) =
            self.runtime.holding(address).filter(|(span, _)| !self.holds_pool(*span))?;
        let allocated = Some(*at);
        Some(Allocation { span, owner: None, allocated, freed: None, record_streams: Vec::new() })
    }

    fn record_streams(&mut self, address: u64) -> &mut RecordStreams {
        let start = self.pool.holding(address).map_or(address, |(span, _)| span.start);
        if let Some((_, Some(block))) = self.pool.starting_mut(start) {
            return &mut block.record_streams;
        }
        UNPLACED.clear_if_full(&mut self.unplaced);
        self.unplaced.entry(address).or_default()
    }

    pub fn record_stream(&mut self, address: u64, stream: Option<StreamId>, at: Place) {
        let calls = self.record_streams(address);
        // Past the limit it counts as a stream that is not known, which silences the block.
        let stream = stream.filter(|_| !RECORD_STREAMS.is_reached(calls.len()));
        calls.retain(|(own, _)| *own != stream);
        calls.push((stream, at));
    }

    pub fn erase_stream(&mut self, address: u64, stream: Option<StreamId>) {
        if stream.is_some() {
            self.record_streams(address).retain(|(own, _)| *own != stream);
        }
    }

    /// The free that the next one will push out.
    pub fn expiring_free(&self) -> Option<Seq> {
        self.frees.front().filter(|_| FREES.is_reached(self.frees.len())).map(|free| free.seq)
    }

    pub fn note_free(&mut self, free: Free) {
        FREES.push_back(&mut self.frees, free);
    }

    pub fn freed_since(&self, seq: Seq) -> bool {
        self.frees.back().is_some_and(|free| free.seq > seq)
    }

    /// Oldest first.
    pub fn frees_from(&self, seq: Seq) -> impl Iterator<Item = &Free> {
        self.frees.range(self.frees.partition_point(|free| free.seq < seq)..)
    }
}
