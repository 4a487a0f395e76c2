//! Launches and host accesses: from what they name to the race check.

use std::collections::VecDeque;

use npusan_activity::{Access, Extent, Launch, LaunchKind, Mode, NameId, Region, Span, StreamId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Party;
use super::blocks::Holder;
use super::clock::{Lane, Stamp};
use super::ledger::Ledger;
use super::process::Process;
use super::schedule::Op;
use super::shape::between;
use super::usage::{Rivals, Source, Touch, Use};

const MAX_RECENT: usize = 256;
const MAX_RANGE_DEPTH: usize = 64;
const MAX_THREADS_IN_RANGES: usize = 4096;

/// The latest launches, each with the first thing it writes, or else reads.
#[derive(Default)]
pub struct Recent(VecDeque<(Stamp, Source, Option<Touch>)>);

impl Recent {
    pub fn push(&mut self, stamp: Stamp, source: Source, touch: Option<Touch>) {
        if self.0.len() == MAX_RECENT {
            self.0.pop_front();
        }
        self.0.push_back((stamp, source, touch));
    }
}

/// Each thread's open ranges, innermost last.
#[derive(Default)]
pub struct Ranges(FxHashMap<u32, SmallVec<[NameId; 4]>>);

impl Ranges {
    pub fn begin(&mut self, thread: u32, name: NameId) {
        if self.0.len() == MAX_THREADS_IN_RANGES && !self.0.contains_key(&thread) {
            self.0.clear();
        }
        let open = self.0.entry(thread).or_default();
        if open.len() == MAX_RANGE_DEPTH {
            open.remove(0);
        }
        open.push(name);
    }

    pub fn end(&mut self, thread: u32, name: NameId) {
        let Some(open) = self.0.get_mut(&thread) else { return };
        if let Some(innermost) = open.iter().rposition(|own| *own == name) {
            open.remove(innermost);
        }
        if open.is_empty() {
            self.0.remove(&thread);
        }
    }

    fn innermost(&self, thread: u32) -> NameId {
        self.0.get(&thread).and_then(|open| open.last().copied()).unwrap_or(NameId::NONE)
    }
}

pub fn is_callback(kind: LaunchKind) -> bool {
    matches!(kind, LaunchKind::Callback | LaunchKind::DetachedCallback)
}

/// Whether it may change host memory that its accesses do not name.
pub fn writes_host_unseen(launch: &Launch) -> bool {
    is_callback(launch.kind) || (launch.kind == LaunchKind::Copy && launch.gap.is_some())
}

/// A launch's first conflict is the one described, and work in place is best shown as a write.
pub fn writes_first(launch: &Launch) -> impl Iterator<Item = &Access> {
    let is_write = |access: &&Access| access.mode == Mode::Write;
    let others = launch.accesses.iter().filter(move |access| !is_write(access));
    launch.accesses.iter().filter(is_write).chain(others)
}

impl Process {
    pub(super) fn source(&self, op: NameId, stream: Option<StreamId>) -> Source {
        Source { op, stream, at: self.now, range: self.ranges.innermost(self.now.thread) }
    }

    /// `None` if it touches nothing.
    pub(super) fn touch(&mut self, access: &Access, out: &mut Ledger) -> Option<Touch> {
        let Access { mode, extent, ref region } = *access;
        let start = region.start;
        let fits = |len| start.checked_add(len).is_some();
        let Some(shape) = self.shapes.of(region).filter(|shape| fits(shape.len)) else {
            out.coverage.count_dropped("impossible tensors", 1);
            return None;
        };
        let hull = Span { start, len: shape.len };
        let mut touch = Touch { start, shape, hull, mode, extent, loose: false };
        if matches!(extent, Extent::Pointer | Extent::ToEnd) {
            match (self.blocks.holder(start), extent) {
                (Holder::Block(block), Extent::Pointer) => touch.hull = block,
                (Holder::Block(block), _) => touch.hull = between(start, block.end()),
                (Holder::Freed, Extent::Pointer) => touch.loose = true,
                (Holder::Unknown, Extent::Pointer) if self.after_cut || self.lifetimes_off => {
                    touch.loose = true;
                }
                (_, Extent::Pointer) => return None,
                _ => {}
            }
        }
        (hull.len > 0).then_some(touch)
    }

    pub(super) fn launch(&mut self, launch: &Launch, out: &mut Ledger) {
        let sample = self.uploads.unstage(launch.stream);
        if self.captures.diverts(launch.stream) {
            return self.capture_launch(launch, out);
        }
        match launch.gap {
            None => out.coverage.count_whole(1, !self.races_off),
            Some(gap) => out.coverage.count_gap((launch.kind, launch.name, gap), 1),
        }
        self.shadow.warm(launch.accesses.iter().map(|access| access.region.start));
        let lane = self.lane(launch.stream, out);
        let stamp = self.stamp(lane);
        let source = self.source(launch.name, Some(launch.stream));
        self.submit(stamp, Op::Launch, out);
        if writes_host_unseen(launch) {
            self.uploads.distrust_until(stamp);
        }
        let mut shown: Option<Touch> = None;
        for access in writes_first(launch) {
            let Some(touch) = self.touch(access, out) else { continue };
            shown.get_or_insert_with(|| touch.clone());
            let new = Use::new(stamp, touch, source);
            if sample && access.mode == Mode::Read {
                self.compare_sample(&new, out);
            }
            self.issue(new, launch.kind, out);
        }
        self.recent.push(stamp, source, shown);
    }

    pub(super) fn host_access(&mut self, name: NameId, accesses: &[Access], out: &mut Ledger) {
        let (stamp, source) = (self.stamp(Lane::HOST), self.source(name, None));
        for access in accesses {
            if let Some(touch) = self.touch(access, out) {
                self.issue(Use::new(stamp, touch, source), LaunchKind::Copy, out);
            }
        }
    }

    /// Does what belongs to the moment of issue, and leaves the rest to the lane's turn.
    pub(super) fn issue(&mut self, new: Use, kind: LaunchKind, out: &mut Ledger) {
        if self.uses_freed_memory(&new, out) {
            return;
        }
        if new.touch.mode != Mode::Read {
            self.uploads.overwrite(new.touch.hull);
        }
        let lasting = match kind {
            // Nothing says when it ends.
            LaunchKind::DetachedCallback => false,
            // Its own buffers come from the heap, and change hands unseen.
            LaunchKind::Callback => match self.blocks.holder(new.touch.start) {
                Holder::Block(_) => true,
                // After a cut, the producer leaves them out.
                Holder::Unknown => self.after_cut,
                _ => false,
            },
            _ => new.stamp.lane != Lane::HOST,
        };
        if self.is_held(new.stamp.lane) {
            self.submit(new.stamp, Op::Use { new: Box::new(new), lasting }, out);
        } else {
            self.access(new, lasting, out);
        }
    }

    /// Checks a use whose turn has come, and if `lasting` remembers it.
    pub(super) fn access(&mut self, mut new: Use, mut lasting: bool, out: &mut Ledger) {
        new.gates = self.order.gates(new.stamp.lane);
        if self.blocks.freed_since(new.stamp.seq) {
            lasting &= self.outlive_block(&mut new, out);
        }
        if new.touch.mode != Mode::Read {
            self.signals.overwrite(new.touch.hull);
        }
        self.check(&new, lasting, out);
    }

    pub(super) fn check(&mut self, new: &Use, lasting: bool, out: &mut Ledger) {
        let mut rivals = Rivals::default();
        let view = self.order.view(new.stamp.lane);
        self.runs.check(new, view, &mut rivals, &mut out.coverage);
        if lasting {
            self.shadow.record(new, view, &mut rivals, &mut out.coverage);
            self.order.log(new.stamp, new.touch.hull);
        } else {
            self.shadow.check(new, view, &mut rivals, &mut out.coverage);
        }
        for rival in rivals.distinct(new) {
            self.report_conflict(rival, new, out);
        }
    }

    pub fn pending(&self) -> Vec<Party> {
        let region = Region::bytes(Span::default());
        let nothing = Access { mode: Mode::Unknown, extent: Extent::Exact, region };
        let running = self.recent.0.iter().filter(|(stamp, ..)| !self.order.host.covers(*stamp));
        let party = |(_, source, touch): &(_, Source, Option<Touch>)| {
            source.party(touch.as_ref().map_or_else(|| nothing.clone(), Touch::access), None)
        };
        running.map(party).collect()
    }
}
