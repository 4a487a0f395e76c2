//! The host against the copies that may still be running.
//!
//! The host's own accesses show in three ways: a watchpoint sees a load or store, the digest of an
//! upload's source changes, or the pinned pool hands a block to a new owner. Each method here gives
//! the cases that one of those reveals.

mod touches;
mod uploads;

use npusan_activity::{Access, Extent, Mode, Overflows, Region, Span, WordChange};

pub use self::touches::HostTouches;
pub use self::uploads::Uploads;
use crate::case::{Against, Case};
use crate::clock::{Clock, Lane};
use crate::finding::FindingKind;
use crate::memory::{Freed, Memory};
use crate::order::Lanes;
use crate::shape::encloses;
use crate::usage::{Source, Use};

#[derive(Default)]
pub struct HostBuffers {
    uploads: Uploads,
    touches: HostTouches,
}

/// An access that the host makes now, and the pending uses that are sure to conflict with it.
pub struct HostAccess {
    own: Use,
    pending: Vec<Use>,
}

impl HostAccess {
    /// Gives `None` if no pending use conflicts with it.
    pub fn new(
        (span, mode): (Span, Mode),
        source: Source,
        memory: &mut Memory,
        lanes: &mut Lanes,
        overflows: &mut Overflows,
    ) -> Option<Self> {
        let access = Access { mode, extent: Extent::Exact, region: Region::bytes(span) };
        let footprint = memory.footprint(&access, overflows)?;
        let own = Use::new(lanes.next_epoch(Lane::HOST), footprint, source);
        let conflicts = memory.history().conflicts(&own, lanes.view(Lane::HOST), overflows);
        let is_sure = |used: &&Use| used.footprint.uncertainty().is_none();
        let pending: Vec<_> = conflicts.distinct(&own).filter(is_sure).cloned().collect();
        (!pending.is_empty()).then_some(Self { own, pending })
    }

    /// Leaves out the uses that `finished` covers. Gives `None` if no other is left.
    pub fn without(mut self, finished: &Clock) -> Option<Self> {
        self.pending.retain(|used| !finished.covers(used.epoch));
        (!self.pending.is_empty()).then_some(self)
    }
}

impl HostBuffers {
    pub fn after_cut(self) -> Self {
        Self { uploads: Uploads::default(), touches: self.touches.after_cut() }
    }

    pub fn uploads(&mut self) -> &mut Uploads {
        &mut self.uploads
    }

    pub fn touches(&mut self) -> &mut HostTouches {
        &mut self.touches
    }

    /// The access is a load or store that has hit a watchpoint. `host` is the host's clock.
    pub fn touch(
        &mut self,
        HostAccess { own, pending }: HostAccess,
        change: WordChange,
        host: &Clock,
    ) -> Vec<Case> {
        // A watchpoint does not tell which bytes of its word were touched.
        let copies = pending.iter().filter(|it| encloses(it.footprint.hull, own.footprint.hull));
        copies.filter_map(|copy| self.touches.judge(copy, &own, change, host)).collect()
    }

    /// The access is that of the new owner to whom the pinned pool has given the bytes of `last`.
    pub fn reuse(&self, HostAccess { own, pending }: HostAccess, last: &Freed) -> Vec<Case> {
        let case = |mut copy: Use| {
            copy.ended = last.seq;
            Case::new(FindingKind::UseAfterFree, copy, Against::HostAction(own.clone()))
        };
        pending.into_iter().filter_map(|copy| self.touches.allow_for_polls(case(copy))).collect()
    }

    /// Compares the staged sample of `source` with those of earlier uploads. It is `steady` if
    /// nothing but the host can have changed those bytes.
    pub fn compare_sample(
        &mut self,
        source: &Use,
        steady: bool,
        host: &Clock,
        overflows: &mut Overflows,
    ) -> Vec<Case> {
        let changed = self.uploads.compare(source, steady, host, overflows);
        let case = |upload| {
            Case::new(FindingKind::HostBufferRace, upload, Against::HostAction(source.clone()))
        };
        changed
            .into_iter()
            .filter_map(|upload| self.touches.allow_for_polls(case(upload)))
            .collect()
    }
}
