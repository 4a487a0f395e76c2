//! Allocations and frees: which rules apply to a block, by where it comes from and who may hold it.

use npusan_activity::{Block, Guards, Origin, Span, StreamId};

use crate::clock::{Clock, View};
use crate::finding::{Place, Uncertainty};
use crate::graph::{Captures, GraphPools, Graphs, OpaqueGraphs};
use crate::host_checks;
use crate::interval::{Interval, Lifetimes};
use crate::memory::{Freed, PoolBlock};
use crate::pinned_pool::PinnedPool;
use crate::results::Results;
use crate::shape::between;
use crate::usage::Source;

/// A process's graphs, which go on using memory after the calls that named it.
pub struct GraphMemory<'a> {
    pub captures: &'a mut Captures,
    pub known: &'a mut Graphs,
    pub opaque: &'a mut OpaqueGraphs,
    pub pools: &'a mut GraphPools,
    /// An opaque graph has been replayed at some time.
    pub has_replayed_opaque: bool,
}

/// Whether freed memory can come back under the same blocks.
#[derive(Clone, Copy, PartialEq)]
enum Release {
    Permanent,
    /// A pool's memory can, as when a service sleeps and wakes.
    MayBeRemapped,
}

#[derive(Default)]
pub struct Allocations {
    /// A block of a stream-ordered allocator has been seen at some time.
    has_pools: bool,
    pinned_pool: PinnedPool,
}

impl Allocations {
    pub fn cut(&mut self) {
        self.pinned_pool = PinnedPool::default();
    }

    pub fn allocate(
        &mut self,
        block: Block,
        graphs: GraphMemory,
        interval: &mut Interval,
        results: &mut Results,
    ) {
        let (Block { span, origin, .. }, now) = (addressable(block), interval.now());
        if span.len == 0 {
            return;
        }
        let Some(owner) = origin.owner() else {
            change_hands(span, interval);
            return interval.memory_mut().allocate_in_runtime(span, now, results.overflows());
        };
        self.has_pools = true;
        let is_private = graphs.pools.allocate(origin, graphs.captures.is_capturing(owner));
        // The allocator gives a capturing stream blocks of its graph's pool only.
        if matches!(origin, Origin::KnownPool { private: None, .. })
            && interval.lanes().is_after_cut()
        {
            let lane = interval.lane(owner);
            interval.lanes_mut().note_not_capturing(lane);
        }
        let Lifetimes { memory, lanes, .. } = interval.lifetimes();
        let seq = lanes.tick();
        let pool_block = PoolBlock::new(owner, now, is_private.then_some(seq));
        memory.allocate_in_pool(span, pool_block, seq, lanes.finished(), results.overflows());
    }

    /// The pinned pool hands out `span`. Reports the copies that may still use it, and then forgets
    /// its history.
    pub fn allocate_pinned(
        &mut self,
        span: Span,
        source: Source,
        mut graphs: GraphMemory,
        interval: &mut Interval,
        results: &mut Results,
    ) {
        let span = between(span.start, span.end());
        if span.len == 0 {
            return;
        }
        interval.make_room_for_free(results);
        let last = Freed {
            seq: interval.tick(),
            allocation: self.pinned_pool.allocate(span, interval.now()),
            origin: Origin::Pinned,
            private: None,
            guards: Guards::Unknown,
            uncertainty: None,
        };
        host_checks::reuse_pinned(&last, source, interval, results);
        graphs.free(&last, Release::Permanent, interval, results);
        change_hands(span, interval);
        interval.memory_mut().forget(span);
    }

    pub fn free_pinned(&mut self, address: u64, at: Place) {
        self.pinned_pool.free(address, at);
    }

    pub fn free(
        &mut self,
        block: Block,
        guards: &Guards,
        graphs: GraphMemory,
        interval: &mut Interval,
        results: &mut Results,
    ) {
        let block = addressable(block);
        if block.origin.owner().is_some() && block.span.len == 0 {
            return;
        }
        interval.make_room_for_free(results);
        let (seq, now) = (interval.tick(), interval.now());
        let freed = interval.memory_mut().take_block(block, guards, seq, now);
        match block.origin.owner() {
            Some(owner) => {
                self.has_pools = true;
                free_to_pool(freed, owner, graphs, interval, results);
            }
            None => self.free_to_runtime(freed, graphs, interval, results),
        }
    }

    fn free_to_runtime(
        &self,
        freed: Freed,
        mut graphs: GraphMemory,
        interval: &mut Interval,
        results: &mut Results,
    ) {
        let span = freed.allocation.span;
        let may_hold_pool = interval.memory().blocks().holds_pool(span)
            || freed.allocation.allocated.is_none() && self.has_pools;
        let release = if may_hold_pool { Release::MayBeRemapped } else { Release::Permanent };
        graphs.free(&freed, release, interval, results);
        graphs.opaque.release(span);
        interval.overwrite(span);
        let Lifetimes { memory, lanes, .. } = interval.lifetimes();
        let cases = memory.free_to_runtime(freed, lanes.host(), results.overflows());
        interval.report(cases, results);
    }
}

fn free_to_pool(
    mut freed: Freed,
    owner: StreamId,
    mut graphs: GraphMemory,
    interval: &mut Interval,
    results: &mut Results,
) {
    if graphs.pools.holds(&freed) && interval.memory().checks_lifetimes() {
        return graphs.captures.free_private(&freed, results.overflows());
    }
    graphs.free(&freed, Release::Permanent, interval, results);
    let lane = interval.lane(owner);
    let Lifetimes { memory, lanes, covered } = interval.lifetimes();
    // An old block may be the output of a graph that has not been replayed since the cut.
    let may_belong_to_graph = match freed.origin {
        Origin::Pool { .. } => graphs.has_replayed_opaque && lanes.launches(lane).latest == 0,
        _ => freed.pool().is_some(),
    };
    freed.uncertainty = (may_belong_to_graph && freed.allocation.allocated.is_none())
        .then_some(Uncertainty::GraphPool);
    let mut before_guards = Clock::default();
    if let Guards::Known(streams) = &freed.guards {
        let guards = streams.iter().filter_map(|&stream| lanes.find(stream, 0));
        guards.for_each(|guard| before_guards.join_seen(lanes.view(guard).own));
    }
    let view = View { host: lanes.host(), ..lanes.view(lane) };
    memory.free_to_pool(freed, view, &before_guards, covered, results);
}

impl GraphMemory<'_> {
    /// The block's uses by running graphs become ordinary history, for the rules of a free to see.
    /// After a permanent release, those graphs may not be replayed again.
    fn free(
        &mut self,
        freed: &Freed,
        release: Release,
        interval: &mut Interval,
        results: &mut Results,
    ) {
        let Lifetimes { memory, lanes, .. } = interval.lifetimes();
        if !memory.checks_lifetimes() {
            return;
        }
        let (span, history) = (freed.allocation.span, memory.history_mut());
        for (part, address) in self.known.borrowers(span) {
            history.restore_borrowings(part, address, lanes.finished(), results.overflows());
        }
        if release == Release::Permanent {
            self.known.note_freed(span, || (freed.seq, freed.allocation.clone()));
            self.captures.free_borrowed(freed);
        }
    }
}

/// What was known of the contents of `span`, and of how the host uses it, is true no longer.
fn change_hands(span: Span, interval: &mut Interval) {
    interval.overwrite(span);
    interval.host().touches().forget_polls(span);
}

/// The part of `block` that lies in the address space.
fn addressable(block: Block) -> Block {
    Block { span: between(block.span.start, block.span.end()), ..block }
}
