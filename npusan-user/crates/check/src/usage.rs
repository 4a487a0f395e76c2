//! One access as the checker keeps it, and when two of them conflict.

use std::rc::Rc;

use npusan_activity::{Access, Extent, Mode, NameId, Span, StreamId};

use super::clock::{Gates, Seq, Stamp};
use super::ledger::Site;
use super::shape::{Bytes, Shape, encloses, overlap};
use super::{Coverage, Doubt, Node, Party, Place};

/// An `Access` that touches something, with its extent worked out.
#[derive(Clone, Debug)]
pub struct Touch {
    pub start: u64,
    pub shape: Rc<Shape>,
    /// Encloses the bytes: a pointer's whole allocation, or the part of an old access that lies in
    /// one block.
    pub hull: Span,
    pub mode: Mode,
    pub extent: Extent,
    /// A pointer into no known allocation, in a process that has unknown ones.
    pub loose: bool,
}

impl Touch {
    pub fn access(&self) -> Access {
        Access { mode: self.mode, extent: self.extent, region: self.shape.at(self.start) }
    }

    fn bytes(&self) -> Bytes<'_> {
        if self.shape.is_dense() {
            Bytes::All(self.hull)
        } else {
            Bytes::Strided { start: self.start, shape: &self.shape }
        }
    }

    /// Why a conflict with it cannot be proved.
    pub fn doubt(&self) -> Option<Doubt> {
        match (self.extent, self.mode) {
            (Extent::Pointer, _) | (_, Mode::Unknown) => Some(Doubt::UntypedKernel),
            (Extent::Indexed, _) => Some(Doubt::Indexed),
            _ => None,
        }
    }

    pub fn conflicts(&self, other: &Self, coverage: &mut Coverage) -> bool {
        // Two equal words that point nowhere known are as likely to be equal numbers.
        let harmless =
            (self.mode == Mode::Read && other.mode == Mode::Read) || (self.loose && other.loose);
        if harmless || !overlap(self.hull, other.hull) {
            return false;
        }
        self.bytes().meet(other.bytes()).unwrap_or_else(|| {
            coverage.count_dropped("overlap tests", 1);
            false
        })
    }

    /// Whether whatever conflicts with `older` is sure to conflict with this too, and as provably.
    pub fn subsumes(&self, older: &Self) -> bool {
        if !encloses(self.hull, older.hull) {
            return false;
        }
        let same_bytes = || self.start == older.start && self.shape.same_bytes(&older.shape);
        if self.doubt().is_some() {
            let alike = (self.mode, self.extent) == (older.mode, older.extent);
            return alike && (self.extent == Extent::Pointer || same_bytes());
        }
        (self.mode == Mode::Write || older.mode == Mode::Read)
            && (self.shape.is_dense() || same_bytes())
    }
}

/// Who did it.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub op: NameId,
    pub stream: Option<StreamId>,
    pub at: Place,
    pub range: NameId,
}

impl Source {
    pub fn site(self) -> Site {
        (self.op, self.at.stack)
    }

    pub fn party(self, access: Access, node: Option<Node>) -> Party {
        Party { op: self.op, stream: self.stream, at: self.at, access, range: self.range, node }
    }
}

/// Which block of a graph's private pool a node was given: the `Seq` of its allocation.
pub type PrivateBlock = Option<Seq>;

/// Whether two nodes share bytes only because their pool was reused, which is what it is for.
pub fn pool_reuse(one: PrivateBlock, other: PrivateBlock) -> bool {
    one.is_some() && other.is_some() && one != other
}

#[derive(Clone, Copy, Debug)]
pub struct InGraph {
    pub node: Node,
    pub private: PrivateBlock,
}

#[derive(Clone, Debug)]
pub struct Use {
    pub stamp: Stamp,
    pub touch: Touch,
    pub source: Source,
    pub gates: Gates,
    pub graph: Option<Rc<InGraph>>,
    /// When its allocation ended, or 0 while that is alive. Marking uses at the end, rather than
    /// looking their block up at the start, also serves blocks whose allocation was not seen.
    pub ended: Seq,
    /// Its block was freed without `record_stream`, and that was reported at this site.
    pub blamed: Option<Site>,
    /// A later use on another lane subsumes it. It stays only as its stream's last use.
    pub hidden: bool,
    /// Its block is freed, and the owner has yet to reach that point. It must stay to be judged.
    pub awaits_owner: bool,
}

impl Use {
    pub fn new(stamp: Stamp, touch: Touch, source: Source) -> Self {
        let (gates, graph, ended, blamed, hidden, awaits_owner) = Default::default();
        Self { stamp, touch, source, gates, graph, ended, blamed, hidden, awaits_owner }
    }

    pub fn party(&self) -> Party {
        self.source.party(self.touch.access(), self.graph.as_ref().map(|graph| graph.node))
    }

    /// Program order. The nodes of a replay can share a stamp.
    pub fn position(&self) -> (Seq, u32) {
        (self.stamp.seq, self.graph.as_ref().map_or(0, |graph| graph.node.index))
    }

    /// A node as captured. Its stamp and gates are then the capture's own.
    pub fn is_captured(&self) -> bool {
        self.graph.as_ref().is_some_and(|graph| graph.node.replay.is_none())
    }

    fn exempt_from(&self, other: &Self) -> bool {
        let stream = other.source.stream;
        let (Some(one), Some(other)) = (&self.graph, &other.graph) else { return false };
        // A graph is checked against itself once, not at each replay. Replays on one stream take
        // turns, though their branches have lanes of their own.
        let checked = one.node.replay.is_some() && one.node.graph_number == other.node.graph_number;
        checked && self.source.stream == stream || pool_reuse(one.private, other.private)
    }
}

/// The unordered uses that one use conflicts with. Of each lane only the latest matter, one proved
/// and one not: the wait that covers those covers the rest.
#[derive(Default)]
pub struct Rivals(Vec<Use>);

impl Rivals {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `old` must not be ordered before `new`.
    pub fn offer(&mut self, old: &Use, new: &Use, coverage: &mut Coverage) {
        if old.hidden || old.exempt_from(new) || !old.touch.conflicts(&new.touch, coverage) {
            return;
        }
        let class = |rival: &Use| (rival.stamp.lane, rival.touch.doubt().is_some());
        let rank = |rival: &Use| (rival.position(), rival.touch.mode == Mode::Write);
        match self.0.iter_mut().find(|rival| class(rival) == class(old)) {
            Some(rival) if rank(rival) < rank(old) => *rival = old.clone(),
            Some(_) => {}
            None => self.0.push(old.clone()),
        }
    }

    /// Those that would be a bug still, once the others were fixed.
    pub fn distinct(&self, new: &Use) -> impl Iterator<Item = &Use> {
        let follows_from = move |rival: &Use, other: &Use| {
            if other.touch.doubt().is_some() {
                return false;
            }
            let outrun = other.stamp.lane == rival.stamp.lane
                && rival.touch.doubt().is_some()
                && other.position() >= rival.position();
            // Every byte that `new` touches was written since, in its own allocation.
            let overwritten = rival.ended != new.ended
                && other.ended == new.ended
                && other.touch.mode == Mode::Write
                && other.touch.subsumes(&new.touch);
            outrun || overwritten
        };
        self.0.iter().filter(move |rival| !self.0.iter().any(|other| follows_from(rival, other)))
    }
}

/// Adds `candidate` to a list that keeps each stream's latest use.
pub fn keep_latest(latest: &mut Vec<Use>, candidate: &Use) {
    match latest.iter_mut().find(|kept| kept.source.stream == candidate.source.stream) {
        Some(kept) if kept.position() < candidate.position() => *kept = candidate.clone(),
        Some(_) => {}
        None => latest.push(candidate.clone()),
    }
}
