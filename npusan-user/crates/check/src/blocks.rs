//! Which memory is allocated, and what was freed lately. It decides nothing.

use std::collections::VecDeque;

use npusan_activity::{Guards, Span, StreamId};
use rustc_hash::FxHashMap;

use super::clock::Seq;
use super::shape::overlap;
use super::span_map::SpanMap;
use super::usage::PrivateBlock;
use super::{Allocation, Coverage, Place};

const MAX_POOL_BLOCKS: usize = 1 << 18;
const MAX_RUNTIME_BLOCKS: usize = 1 << 16;
const MAX_RETURNED: usize = 4096;
const MAX_FREES: usize = 4096;
const MAX_RECORD_STREAMS: usize = 64;
const MAX_UNPLACED_RECORDS: usize = 4096;

type RecordStreams = Vec<(Option<StreamId>, Place)>;

pub struct PoolBlock {
    pub owner: StreamId,
    pub allocated: Place,
    pub private: PrivateBlock,
    pub record_streams: RecordStreams,
}

impl PoolBlock {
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
    /// When `returned` last grew.
    pub last_return: Seq,
    /// Oldest first.
    frees: VecDeque<Free>,
    /// The `record_stream` calls on blocks whose allocation was not seen.
    unplaced: FxHashMap<u64, RecordStreams>,
}

impl Blocks {
    pub fn add_pool_block(&mut self, span: Span, block: PoolBlock, coverage: &mut Coverage) {
        if !self.returned.is_empty() {
            self.returned.punch(span);
        }
        if let Some(slot) = self.pool.exact_mut(span) {
            *slot = Some(block);
            return;
        }
        self.pool.take(span);
        if self.pool.len() >= MAX_POOL_BLOCKS {
            self.pool.retain(|slot| slot.is_some());
            if self.pool.len() > MAX_POOL_BLOCKS * 3 / 4 {
                coverage.count_dropped("live blocks", self.pool.len());
                self.pool = SpanMap::default();
            }
        }
        self.pool.insert(span, Some(block));
    }

    /// The block, if its allocation was seen; and the `record_stream` calls seen in any case.
    pub fn take_pool_block(&mut self, span: Span) -> Result<PoolBlock, RecordStreams> {
        if let Some(block) = self.pool.exact_mut(span).and_then(Option::take) {
            return Ok(block);
        }
        self.pool.take(span);
        self.returned.punch(span);
        if self.pool.len() < MAX_POOL_BLOCKS {
            self.pool.insert(span, None);
        }
        Err(self.unplaced.remove(&span.start).unwrap_or_default())
    }

    pub fn add_runtime_block(&mut self, span: Span, at: Place, coverage: &mut Coverage) {
        self.returned.punch(span);
        self.runtime.punch(span);
        // Live pool blocks stay: their memory can be unmapped and mapped again under them.
        self.pool.take_if(span, Option::is_none);
        if self.runtime.len() >= MAX_RUNTIME_BLOCKS {
            coverage.count_dropped("live blocks", self.runtime.len());
            self.runtime = SpanMap::default();
        }
        self.runtime.insert(span, at);
    }

    /// A length of 0 stands for the allocation's own. Failing that, one byte is sure to be in it.
    pub fn take_runtime_block(&mut self, span: Span, freed: Place) -> Allocation {
        let known = self.runtime.holding(span.start).map(|(own, at)| (own, *at));
        let whole = known.filter(|(own, _)| own.start == span.start).map_or(1, |(own, _)| own.len);
        let span = Span { len: if span.len == 0 { whole } else { span.len }, ..span };
        self.runtime.punch(span);
        if self.runtime.len() > MAX_RUNTIME_BLOCKS {
            self.runtime = SpanMap::default();
        }
        let allocated = known.map(|(_, at)| at);
        Allocation { span, owner: None, allocated, freed: Some(freed), record_streams: Vec::new() }
    }

    pub fn note_returned(&mut self, seq: Seq, allocation: Allocation, coverage: &mut Coverage) {
        self.last_return = seq;
        self.returned.punch(allocation.span);
        if self.returned.len() >= MAX_RETURNED {
            coverage.count_dropped("freed device memory", self.returned.len());
            self.returned = SpanMap::default();
        }
        self.returned.insert(allocation.span, allocation);
    }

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

    pub fn private_block(&self, address: u64) -> PrivateBlock {
        self.pool.holding(address)?.1.as_ref()?.private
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
        if self.unplaced.len() >= MAX_UNPLACED_RECORDS {
            self.unplaced.clear();
        }
        self.unplaced.entry(address).or_default()
    }

    pub fn record_stream(&mut self, address: u64, stream: Option<StreamId>, at: Place) {
        let calls = self.record_streams(address);
        // Past the cap it counts as a stream that is not known, which silences the block.
        let stream = stream.filter(|_| calls.len() < MAX_RECORD_STREAMS);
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
        self.frees.front().filter(|_| self.frees.len() == MAX_FREES).map(|free| free.seq)
    }

    pub fn note_free(&mut self, free: Free) {
        if self.frees.len() == MAX_FREES {
            self.frees.pop_front();
        }
        self.frees.push_back(free);
    }

    pub fn freed_since(&self, seq: Seq) -> bool {
        self.frees.back().is_some_and(|free| free.seq > seq)
    }

    /// Oldest first.
    pub fn frees_from(&self, seq: Seq) -> impl Iterator<Item = &Free> {
        self.frees.range(self.frees.partition_point(|free| free.seq < seq)..)
    }
}
