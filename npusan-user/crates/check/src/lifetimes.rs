//! Allocation and free: missing `record_stream`, and memory that is used when it is gone.
//!
//! Using a freed pool block is not wrong in itself: frameworks launch on a workspace after freeing
//! it, and read a graph's outputs through weak references. Such a use stays in the history, and is
//! reported only if it conflicts with another.

use npusan_activity::{Block, Extent, Guards, Origin, Span, StreamId};

use super::blocks::{Free, PoolBlock};
use super::clock::{Lane, Seq, Stamp};
use super::ledger::Ledger;
use super::process::Process;
use super::schedule::Op;
use super::shape::{between, overlap};
use super::usage::{Use, keep_latest};
use super::verdict::{Against, Case};
use super::{Allocation, Doubt, FindingKind};

fn is_guarded(guards: &Guards, used: &Use) -> bool {
    match guards {
        Guards::Known(streams) => used.source.stream.is_some_and(|own| streams.contains(&own)),
        Guards::Unknown => true,
    }
}

/// The part of `span` that lies in the address space.
fn addressable(span: Span) -> Span {
    between(span.start, span.end())
}

impl Process {
    pub(super) fn allocate(&mut self, block: Block, out: &mut Ledger) {
        let span = addressable(block.span);
        if span.len == 0 {
            return;
        }
        let Some(owner) = block.origin.owner() else {
            self.forget_memory(span);
            return self.blocks.add_runtime_block(span, self.now, &mut out.coverage);
        };
        self.has_pool = true;
        let seq = self.tick();
        let private = self.captures.is_capturing(owner).then_some(seq);
        let block = PoolBlock { owner, allocated: self.now, private, record_streams: Vec::new() };
        self.blocks.add_pool_block(span, block, &mut out.coverage);
        let (host, kept) = (&self.order.host, !self.lifetimes_off);
        self.shadow.retain(span, |old| {
            let was_nothing = old.touch.loose && old.ended == 0;
            old.ended = if old.ended == 0 { seq } else { old.ended };
            let needed = kept && !was_nothing && !old.hidden;
            (needed || old.awaits_owner) && !host.covers(old.stamp)
        });
        self.shadow.make_room(host, &mut out.coverage);
    }

    fn forget_memory(&mut self, span: Span) {
        self.shadow.forget(span);
        self.uploads.overwrite(span);
        self.signals.overwrite(span);
    }

    pub(super) fn free(&mut self, block: Block, guards: &Guards, out: &mut Ledger) {
        // Held work needs the frees that came after it.
        while let (Some(expiring), Some(held)) = (self.blocks.expiring_free(), self.oldest_held())
            && held.seq <= expiring
            && self.give_up_oldest(out)
        {
            out.coverage.count_dropped("waits before their record", 1);
        }
        let span = addressable(block.span);
        match block.origin.owner() {
            Some(_) if span.len == 0 => {}
            Some(owner) => self.free_to_pool(span, owner, guards, out),
            None => self.free_to_runtime(span, block.origin == Origin::Device, out),
        }
    }

    fn free_to_pool(&mut self, span: Span, owner: StreamId, guards: &Guards, out: &mut Ledger) {
        self.has_pool = true;
        let (private, allocated, mut record_streams) = match self.blocks.take_pool_block(span) {
            Ok(block) => (block.private.is_some(), Some(block.allocated), block.record_streams),
            Err(record_streams) => (self.stream(owner).has_captured, None, record_streams),
        };
        if self.lifetimes_off {
            return self.shadow.forget(span);
        }
        // A call does not always show which stream it names, but a sole guard can be no other.
        if let (Guards::Known(guards), [(named @ None, _)]) = (guards, &mut record_streams[..])
            && let [guard] = guards[..]
        {
            *named = Some(guard);
        }
        // Only a capture can be given it again; meanwhile it is still its graph's.
        if private {
            return;
        }
        let lane = self.lane(owner, out);
        let at = self.stamp(lane);
        let freed = Some(self.now);
        let allocation = Allocation { span, owner: Some(owner), allocated, freed, record_streams };
        self.free_under_graphs(&allocation, at.seq, true, out);
        self.blocks.note_free(Free { seq: at.seq, allocation, guards: guards.clone() });

        let (host, mut shared) = (&self.order.host, false);
        self.shadow.retain(span, |old| {
            if old.ended == 0 {
                old.ended = at.seq;
                old.awaits_owner = old.source.stream != Some(owner);
                shared |= old.awaits_owner;
            }
            !host.covers(old.stamp)
        });
        self.shadow.make_room(host, &mut out.coverage);
        if shared || !self.backlog.is_empty() {
            self.submit(at, Op::Free, out);
        }
    }

    /// The owner has reached the free: whatever it has not waited for by now, it never did.
    pub(super) fn check_free(&mut self, at: Stamp, out: &mut Ledger) {
        let Some(free) = self.blocks.frees_from(at.seq).next() else { return };
        let Allocation { span, owner, .. } = free.allocation;
        let view = self.order.view(at.lane);
        let foreign = |old: &Use| old.ended == at.seq && old.source.stream != owner;
        let exposed =
            |old: &Use| foreign(old) && !is_guarded(&free.guards, old) && !view.covers(old.stamp);
        let mut latest = Vec::new();
        self.shadow
            .uses(span)
            .filter(|old| exposed(old))
            .for_each(|old| keep_latest(&mut latest, old));
        self.shadow.retain(span, |old| {
            old.awaits_owner &= old.ended != at.seq;
            if exposed(old) {
                let last = latest.iter().find(|last| last.source.stream == old.source.stream);
                old.blamed = last.map(|last| last.source.site());
            }
            // The allocator sees a guarded use finish before the block is anyone else's.
            !(foreign(old) && is_guarded(&free.guards, old))
        });
        if !latest.is_empty() {
            let allocation = free.allocation.clone();
            latest.iter().for_each(|last| self.report_unrecorded(last, &allocation, at, out));
        }
    }

    fn report_unrecorded(&mut self, last: &Use, block: &Allocation, at: Stamp, out: &mut Ledger) {
        // An old block of a stream that runs nothing may well be an opaque graph's output.
        let owner_idle = self.order.track(at.lane).launches[0] == 0;
        let maybe_private = self.replayed_opaque && block.allocated.is_none() && owner_idle;
        let doubt = maybe_private.then_some(Doubt::UnseenOrdering);
        let against = Against::Free { block, at };
        self.report(
            Case { kind: FindingKind::MissingRecordStream, doubt, used: last, against },
            out,
        );
    }

    fn free_to_runtime(&mut self, span: Span, device: bool, out: &mut Ledger) {
        let block = self.blocks.take_runtime_block(span, self.now);
        let span = block.span;
        if self.lifetimes_off {
            return self.forget_memory(span);
        }
        let at = self.stamp(Lane::HOST);
        // A pool's memory can come back under the same blocks, as when a service sleeps and wakes.
        let pooled = self.blocks.holds_pool(span) || (block.allocated.is_none() && self.has_pool);
        self.free_under_graphs(&block, at.seq, !pooled, out);

        let mut latest = Vec::new();
        let running = self.shadow.uses(span).filter(|old| !self.order.host.covers(old.stamp));
        for old in running.filter(|old| old.blamed.is_none() && !old.hidden) {
            keep_latest(&mut latest, old);
        }
        latest.iter().for_each(|last| self.report_freed_under(last, &block, at.seq, out));
        self.forget_memory(span);
        // Pinned memory may come back as ordinary memory, with no allocation seen.
        if device {
            self.blocks.note_returned(at.seq, block.clone(), &mut out.coverage);
        }
        self.blocks.note_free(Free { seq: at.seq, allocation: block, guards: Guards::Unknown });
    }

    fn report_freed_under(&mut self, used: &Use, block: &Allocation, seq: Seq, out: &mut Ledger) {
        let against = Against::Free { block, at: Stamp { lane: Lane::HOST, seq } };
        self.report(Case { kind: FindingKind::UseAfterFree, doubt: None, used, against }, out);
    }

    /// Catches a held use up with the free of its block, if that has come meanwhile. Returns
    /// whether the use still belongs in the history.
    pub(super) fn outlive_block(&mut self, late: &mut Use, out: &mut Ledger) -> bool {
        let its_own = |free: &&Free| overlap(free.allocation.span, late.touch.hull);
        let Some(free) = self.blocks.frees_from(late.stamp.seq).find(its_own) else { return true };
        let (seq, block) = (free.seq, free.allocation.clone());
        late.ended = seq;
        let Some(owner) = block.owner else {
            self.report_freed_under(late, &block, seq, out);
            return false;
        };
        if late.source.stream == Some(owner) {
            return true;
        }
        if is_guarded(&free.guards, late) {
            return false;
        }
        // An owner that is held too will check it on reaching the free.
        let at = self.order.lane(owner, 0).map(|lane| Stamp { lane, seq });
        if let Some(at) = at.filter(|at| self.order.has_reached(*at)) {
            late.blamed = Some(late.source.site());
            self.report_unrecorded(late, &block, at, out);
        } else {
            late.awaits_owner = true;
        }
        true
    }

    pub(super) fn uses_freed_memory(&mut self, used: &Use, out: &mut Ledger) -> bool {
        let Some(block) = self.blocks.returned(used.touch.start).cloned() else { return false };
        let doubt = (used.touch.extent == Extent::Pointer).then_some(Doubt::UntypedKernel);
        let against = Against::Freed(&block);
        self.report(Case { kind: FindingKind::UseAfterFree, doubt, used, against }, out);
        true
    }

    /// The `record_stream` rule, as if every live block were freed now. That is a fair demand only
    /// of a program that was watched from its start to its exit.
    pub(super) fn check_live(&mut self, exited: bool, out: &mut Ledger) {
        self.restore_all_runs(out);
        let mut exposed = Vec::new();
        for (span, block) in self.blocks.live_pool_blocks() {
            let lane = self.order.lane(block.owner, 0).unwrap_or(Lane::HOST);
            let recorded = |old: &Use| {
                let mut streams = block.record_streams.iter().map(|(stream, _)| *stream);
                streams.any(|stream| stream.is_none() || stream == old.source.stream)
            };
            let mut latest = Vec::new();
            for old in self.shadow.uses(span).filter(|old| old.ended == 0) {
                let foreign = block.private.is_none() && old.source.stream != Some(block.owner);
                if foreign && !recorded(old) && !self.order.view(lane).covers(old.stamp) {
                    keep_latest(&mut latest, old);
                }
            }
            exposed.extend(latest.into_iter().map(|last| (last, block.allocation(span), lane)));
        }
        let doubt = (!exited || self.after_cut).then_some(Doubt::StillAlive);
        for (used, block, lane) in &exposed {
            // Each block is a hit of its own.
            out.next_activity();
            let against = Against::Free { block, at: self.stamp(*lane) };
            self.report(Case { kind: FindingKind::MissingRecordStream, doubt, used, against }, out);
        }
    }
}
