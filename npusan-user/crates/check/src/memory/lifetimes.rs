//! Allocation and free, and what they mean for the uses of a block.
//!
//! Using a freed pool block is not wrong in itself: frameworks launch on a workspace after freeing
//! it, and read a graph's outputs through weak references. Such a use stays in the history, and is
//! reported only if it conflicts with another.

use npusan_activity::{
    Access, Asker, Block, Extent, Guards, Mode, Origin, Overflows, PoolId, Region, Span,
};

use super::blocks::{Blocks, Free, Holder, PoolBlock};
use super::history::History;
use super::runs::Run;
use crate::case::{Against, Case};
use crate::clock::{Clock, Epoch, Lane, Seq, View};
use crate::finding::{Allocation, FindingKind, Place, Uncertainty};
use crate::footprint::{Footprint, Guess};
use crate::frees::{CoveredFrees, PendingFrees, UnprotectedFree};
use crate::order::Lanes;
use crate::results::Results;
use crate::shape::{RANK, Shapes, between, overlap};
use crate::usage::{PrivateBlock, Use, keep_latest};

/// A block that has just been freed, whose uses are still to be judged.
pub struct Freed {
    pub seq: Seq,
    pub allocation: Allocation,
    pub origin: Origin,
    pub private: PrivateBlock,
    pub guards: Guards,
    /// Why a missing `record_stream` on it could not be proved.
    pub uncertainty: Option<Uncertainty>,
}

impl Freed {
    pub fn pool(&self) -> Option<PoolId> {
        match self.origin {
            Origin::KnownPool { private, .. } => private,
            _ => None,
        }
    }

    pub fn is_guarded(&self, used: &Use) -> bool {
        is_guarded(&self.guards, used)
    }

    /// `view` is that of the block's owner, and `queried` covers what a watchdog has seen finish.
    fn protection(&self, used: &Use, view: View, queried: &Clock) -> Protection {
        if used.source.stream == self.allocation.owner {
            Protection::OwnStream
        } else if self.is_guarded(used) {
            Protection::Recorded
        } else if view.own.covers(used.epoch) {
            Protection::OwnerWaited
        } else if view.host.covers(used.epoch) || queried.covers(used.epoch) {
            Protection::HostSynced
        } else {
            Protection::None
        }
    }
}

/// What keeps a use safe from the next owner of its freed block. model.md lists the same cases.
enum Protection {
    OwnStream,
    Recorded,
    OwnerWaited,
    HostSynced,
    /// Nothing does so far. The owner may still wait before it works again.
    None,
}

fn is_guarded(guards: &Guards, used: &Use) -> bool {
    match guards {
        Guards::Known(streams) => used.source.stream.is_some_and(|own| streams.contains(&own)),
        Guards::Unknown => true,
    }
}

/// The work that each of the framework's own queries has seen finish.
#[derive(Default)]
pub struct Queried {
    /// A block of a graph's pool that only this work has used may be handed out again. Other blocks
    /// need no query, since their guards end their history at the free.
    pub allocator: Clock,
    /// Pinned memory that only this work has used may change hands.
    pub pinned_pool: Clock,
    /// Device memory that only this work has used may be freed.
    pub watchdog: Clock,
}

impl Queried {
    pub fn by(&mut self, asker: Asker) -> &mut Clock {
        match asker {
            Asker::Allocator => &mut self.allocator,
            Asker::PinnedPool => &mut self.pinned_pool,
            Asker::Watchdog => &mut self.watchdog,
        }
    }
}

#[derive(Default)]
pub struct Memory {
    shapes: Shapes,
    blocks: Blocks,
    history: History,
    frees: PendingFrees,
    queried: Queried,
    /// Some live blocks may be unknown: they are older than a cut, or their allocator is not followed.
    has_unknown_blocks: bool,
    /// Memory may change hands unseen, so a block's history ends with it.
    lifetimes_off: bool,
}

impl Memory {
    pub fn after_cut(&self) -> Self {
        Self { has_unknown_blocks: true, lifetimes_off: self.lifetimes_off, ..Self::default() }
    }

    pub fn switch_lifetimes_off(&mut self) {
        (self.has_unknown_blocks, self.lifetimes_off) = (true, true);
    }

    pub fn checks_lifetimes(&self) -> bool {
        !self.lifetimes_off
    }

    pub fn blocks(&self) -> &Blocks {
        &self.blocks
    }

    pub fn blocks_mut(&mut self) -> &mut Blocks {
        &mut self.blocks
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn history_mut(&mut self) -> &mut History {
        &mut self.history
    }

    pub fn queried(&self) -> &Queried {
        &self.queried
    }

    pub fn queried_mut(&mut self) -> &mut Queried {
        &mut self.queried
    }

    pub fn pending_frees(&mut self) -> &mut PendingFrees {
        &mut self.frees
    }

    /// `None` if it touches nothing.
    #[inline]
    pub fn footprint(&mut self, access: &Access, overflows: &mut Overflows) -> Option<Footprint> {
        let Access { mode, extent, ref region } = *access;
        let shape = self.shapes.of(region);
        let Some(mut footprint) =
            shape.and_then(|it| Footprint::new(region.start, it, mode, extent))
        else {
            overflows.count(&RANK, 1);
            return None;
        };
        let is_empty = footprint.hull.len == 0;
        if matches!(extent, Extent::Pointer | Extent::ToEnd) {
            let stray = Some(Guess::StrayPointer);
            match (self.blocks.holder(region.start), extent) {
                (Holder::Block(block), Extent::Pointer) => footprint.hull = block,
                (Holder::Block(block), _) => footprint.hull = between(region.start, block.end()),
                (Holder::Freed, Extent::Pointer) => footprint.guess = stray,
                (Holder::Unknown, Extent::Pointer) if self.has_unknown_blocks => {
                    footprint.guess = stray;
                }
                (_, Extent::Pointer) => return None,
                _ => {}
            }
        }
        (!is_empty).then_some(footprint)
    }

    /// A write of one word at no address, for a step that is ordered like an access but makes none.
    pub fn word(&mut self, overflows: &mut Overflows) -> Option<Footprint> {
        let region = Region::bytes(Span { start: 0, len: 8 });
        self.footprint(&Access { mode: Mode::Write, extent: Extent::Exact, region }, overflows)
    }

    /// Whether the use is of a callback's own buffer. Those come from the heap, and change hands
    /// unseen. After a cut, the producer leaves them out.
    pub fn is_on_heap(&self, address: u64) -> bool {
        match self.blocks.holder(address) {
            Holder::Block(_) => false,
            Holder::Unknown => !self.has_unknown_blocks,
            _ => true,
        }
    }

    pub fn allocate_in_pool(
        &mut self,
        span: Span,
        block: PoolBlock,
        seq: Seq,
        finished: &Clock,
        overflows: &mut Overflows,
    ) {
        let queried = block.private.map(|_| &self.queried.allocator);
        let is_over = |old: &Use| {
            finished.covers(old.epoch) || queried.is_some_and(|it| it.covers(old.epoch))
        };
        self.has_unknown_blocks |= !self.blocks.add_pool_block(span, block, overflows);
        let (shadow, kept) = (self.history.shadow_mut(), !self.lifetimes_off);
        shadow.retain(span, |old| {
            let was_nothing =
                old.end_allocation(seq) && old.footprint.guess == Some(Guess::StrayPointer);
            kept && !was_nothing && !old.superseded && !is_over(old)
        });
        shadow.make_room(finished, overflows);
    }

    /// Drops the history of these bytes.
    pub fn forget(&mut self, span: Span) {
        self.history.shadow_mut().forget(span);
    }

    pub fn allocate_in_runtime(&mut self, span: Span, at: Place, overflows: &mut Overflows) {
        self.history.shadow_mut().forget(span);
        self.has_unknown_blocks |= !self.blocks.add_runtime_block(span, at, overflows);
    }

    /// Ends a block's life. Give the result to `free_to_pool` or `free_to_runtime`, unless the block
    /// is a graph's, whose history goes on.
    pub fn take_block(&mut self, block: Block, guards: &Guards, seq: Seq, at: Place) -> Freed {
        let (allocation, private) = match block.origin.owner() {
            Some(owner) => self.blocks.take_pool_block(block.span, owner, guards, at),
            None => (self.blocks.take_runtime_block(block.span, at), None),
        };
        Freed {
            seq,
            allocation,
            origin: block.origin,
            private,
            guards: guards.clone(),
            uncertainty: None,
        }
    }

    /// Sets aside each other stream's last use that nothing protects. `view` is the owner's, and
    /// `before_guards` covers all that the allocator will see finish before it reuses the block.
    pub fn free_to_pool(
        &mut self,
        freed: Freed,
        view: View,
        before_guards: &Clock,
        covered: &mut CoveredFrees,
        results: &mut Results,
    ) {
        let (lines, overflows) = (&results.lines, &mut results.coverage.overflows);
        let Allocation { span, owner, .. } = freed.allocation;
        let (shadow, queried) = (self.history.shadow_mut(), &self.queried.watchdog);
        let Some(stream) = owner.filter(|_| !self.lifetimes_off) else {
            return shadow.forget(span);
        };
        let mut exposed = Vec::new();
        shadow.retain(span, |old| {
            if old.end_allocation(freed.seq) {
                match freed.protection(old, view, queried) {
                    // The allocator sees this use finish before the block is anyone else's.
                    Protection::Recorded => return false,
                    Protection::OwnerWaited => covered.note_early(old, &freed.allocation, lines),
                    Protection::OwnStream | Protection::HostSynced => {}
                    Protection::None => keep_latest(&mut exposed, old),
                }
            }
            let needs_own_record = old.ended == freed.seq && old.source.stream != owner;
            !view.finished.covers(old.epoch)
                && !queried.covers(old.epoch)
                && (needs_own_record || !before_guards.covers(old.epoch))
        });
        for last in exposed {
            let user = last.source.stream;
            let mut free =
                UnprotectedFree::new(last, freed.allocation.clone(), freed.pool(), freed.seq);
            free.uncertainty = freed.uncertainty;
            self.frees
                .drop_earlier(stream, &free, |earlier| covered.judge(earlier, view.own, lines));
            let blame = self.frees.add(stream, free, overflows);
            shadow.retain(span, |old| {
                if old.ended == freed.seq && old.source.stream == user && !view.covers(old.epoch) {
                    old.blame = Some(blame.clone());
                }
                true
            });
        }
        shadow.make_room(view.finished, overflows);
        self.blocks.note_free(Free {
            seq: freed.seq,
            allocation: freed.allocation,
            guards: freed.guards,
        });
    }

    /// Gives the uses that may still be running, each stream's last.
    pub fn free_to_runtime(
        &mut self,
        freed: Freed,
        host: &Clock,
        overflows: &mut Overflows,
    ) -> Vec<Case> {
        let Freed { seq, allocation, origin, .. } = freed;
        let mut latest = Vec::new();
        let queried = if origin == Origin::Pinned {
            &self.queried.pinned_pool
        } else {
            &self.queried.watchdog
        };
        let is_over = |old: &Use| host.covers(old.epoch) || queried.covers(old.epoch);
        // A use whose pool block was freed under it has a finding of its own.
        let is_running = |old: &&Use| {
            !is_over(old) && old.blame.is_none() && !old.superseded && !self.lifetimes_off
        };
        for old in self.history.shadow().uses(allocation.span).filter(is_running) {
            keep_latest(&mut latest, old);
        }
        let cases = latest.into_iter().map(|used| freed_under(used, &allocation, seq)).collect();
        self.history.shadow_mut().forget(allocation.span);
        if !self.lifetimes_off {
            // Pinned memory may come back as ordinary memory, with no allocation seen.
            if origin == Origin::Device {
                self.blocks.note_returned(seq, allocation.clone(), overflows);
            }
            self.blocks.note_free(Free { seq, allocation, guards: Guards::Unknown });
        }
        cases
    }

    /// Keeps the last owner of a pinned block that is reused too soon, for the finding to show.
    pub fn note_pinned_reuse(&mut self, last: &Freed) {
        let (seq, allocation) = (last.seq, last.allocation.clone());
        self.blocks.note_free(Free { seq, allocation, guards: Guards::Unknown });
    }

    /// A use that was held may be checked after its block was freed. This applies the rules of that
    /// free to it, and returns whether the use still belongs in the history.
    pub fn catch_up_with_free(
        &mut self,
        late: &mut Use,
        lanes: &Lanes,
        cases: &mut Vec<Case>,
        overflows: &mut Overflows,
    ) -> bool {
        let its_own = |free: &&Free| overlap(free.allocation.span, late.footprint.hull);
        let Some(free) = self.blocks.frees_from(late.epoch.seq).find(its_own) else { return true };
        late.ended = free.seq;
        let Some(owner) = free.allocation.owner else {
            cases.push(freed_under(late.clone(), &free.allocation, free.seq));
            return false;
        };
        if late.source.stream == Some(owner) {
            return true;
        }
        if is_guarded(&free.guards, late) {
            return false;
        }
        let unprotected =
            UnprotectedFree::new(late.clone(), free.allocation.clone(), None, free.seq);
        let lane = lanes.find(owner, 0).unwrap_or(Lane::HOST);
        // An owner that has worked since the free cannot have waited for work that was still held.
        late.blame = Some(match lanes.launches(lane).latest {
            seq if seq > free.seq => {
                let blame = unprotected.blame();
                cases.push(unprotected.into_case(Epoch { lane, seq }));
                blame
            }
            _ => self.frees.add(owner, unprotected, overflows),
        });
        true
    }

    /// The case, if the use is of memory that has gone back to the runtime.
    #[inline]
    pub fn use_of_freed(&self, used: &Use) -> Option<Case> {
        let block = self.blocks.returned(used.footprint.start)?.clone();
        let uncertainty =
            (used.footprint.extent == Extent::Pointer).then_some(Uncertainty::UntypedKernel);
        let case = Case::new(FindingKind::UseAfterFree, used.clone(), Against::Freed(block));
        Some(case.with_uncertainty(uncertainty))
    }

    /// A pool's blocks outlive their frees for a graph, but not the release of the pool's memory.
    pub fn replay_of_freed(&self, run: &Run) -> Option<Case> {
        let part = &run.part;
        if part.checked_for_frees_at().get() >= self.blocks.last_return() {
            return None;
        }
        let mut gone = Vec::new();
        for returned in part.spans().flat_map(|span| self.blocks.returned_within(span)) {
            part.each_access(returned, &mut |index| gone.push(index));
        }
        let Some(first) = gone.into_iter().min() else {
            part.checked_for_frees_at().set(self.blocks.last_return());
            return None;
        };
        self.use_of_freed(&run.use_at(first))
    }

    /// The `record_stream` rule, as if every live block were freed now and given out again.
    pub fn exposed_live_blocks(
        &mut self,
        lanes: &mut Lanes,
        overflows: &mut Overflows,
    ) -> Vec<Case> {
        self.history.retire_all(lanes.finished(), overflows);
        let mut cases = Vec::new();
        for (span, block) in self.blocks.live_pool_blocks().filter(|(_, it)| it.private.is_none()) {
            let lane = lanes.find(block.owner, 0).unwrap_or(Lane::HOST);
            let is_exposed = |old: &&Use| {
                let foreign = old.is_live() && old.source.stream != Some(block.owner);
                foreign
                    && !block.is_recorded(old.source.stream)
                    && !lanes.view(lane).covers(old.epoch)
            };
            let mut latest = Vec::new();
            for old in self.history.shadow().uses(span).filter(is_exposed) {
                keep_latest(&mut latest, old);
            }
            for used in latest {
                let free = UnprotectedFree::new(used, block.allocation(span), None, 0);
                cases.push(free.into_case(lanes.next_epoch(lane)));
            }
        }
        cases
    }
}

fn freed_under(used: Use, block: &Allocation, seq: Seq) -> Case {
    let uncertainty =
        used.footprint.uncertainty().filter(|uncertainty| *uncertainty == Uncertainty::GraphPool);
    let against = Against::Free { block: block.clone(), at: Epoch { lane: Lane::HOST, seq } };
    Case::new(FindingKind::UseAfterFree, used, against).with_uncertainty(uncertainty)
}
