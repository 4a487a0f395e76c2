//! One access as the checker keeps it, and the earlier accesses that it conflicts with.

use std::cell::Cell;
use std::rc::Rc;

use npusan_activity::{Access, Mode, NameId, Overflows, StackId, StreamId};

use crate::clock::{Epoch, HiddenOrder, Seq};
use crate::finding::{Node, Place, ReportedAccess};
use crate::footprint::Footprint;

/// A place in the program: the operator, and the stack that issued it.
pub type Site = (NameId, StackId);

/// Who made an access.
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

    pub fn reported(self, access: Access, node: Option<Node>) -> ReportedAccess {
        ReportedAccess {
            op: self.op,
            stream: self.stream,
            at: self.at,
            access,
            range: self.range,
            node,
        }
    }
}

/// Which block of a graph's private pool a node was given: the `Seq` of its allocation.
pub type PrivateBlock = Option<Seq>;

/// The graph number of every graph whose capture was not seen.
pub const OPAQUE_GRAPH: u32 = 0;

#[derive(Clone, Copy, Debug)]
pub struct InGraph {
    pub node: Node,
    pub private: PrivateBlock,
}

/// The site that a missing `record_stream` was reported at, once it has been.
pub type Blame = Rc<Cell<Option<Site>>>;

#[derive(Clone, Debug)]
pub struct Use {
    pub epoch: Epoch,
    pub footprint: Footprint,
    pub source: Source,
    pub hidden_order: HiddenOrder,
    pub graph: Option<Rc<InGraph>>,
    /// When its allocation ended, or 0 while that is alive. Marking uses at the end, rather than
    /// looking their block up at the start, also serves blocks whose allocation was not seen.
    pub ended: Seq,
    /// Set if its block was freed while nothing protected this use.
    pub blame: Option<Blame>,
    /// A later use on another lane subsumes it. It stays only as its stream's last use.
    pub superseded: bool,
}

impl Use {
    pub fn new(epoch: Epoch, footprint: Footprint, source: Source) -> Self {
        let (hidden_order, graph, ended, blame, superseded) = Default::default();
        Self { epoch, footprint, source, hidden_order, graph, ended, blame, superseded }
    }

    /// Whether the allocation that it used is still alive.
    pub fn is_live(&self) -> bool {
        self.ended == 0
    }

    /// Notes that its allocation ends at `seq`. Returns false if that has ended before.
    pub fn end_allocation(&mut self, seq: Seq) -> bool {
        let was_live = self.is_live();
        if was_live {
            self.ended = seq;
        }
        was_live
    }

    pub fn reported(&self) -> ReportedAccess {
        let node = self.node().filter(|node| node.graph_number != OPAQUE_GRAPH);
        self.source.reported(self.footprint.access(), node)
    }

    fn node(&self) -> Option<Node> {
        self.graph.as_ref().map(|graph| graph.node)
    }

    pub fn private_block(&self) -> PrivateBlock {
        self.graph.as_ref()?.private
    }

    pub fn blamed_site(&self) -> Option<Site> {
        self.blame.as_ref()?.get()
    }

    /// Its place in program order. The nodes of a replay can share an epoch.
    pub fn position(&self) -> (Seq, u32) {
        (self.epoch.seq, self.node().map_or(0, |node| node.index))
    }

    /// Whether it is a node as captured. Its epoch and hidden order are then the capture's own.
    pub fn is_captured(&self) -> bool {
        self.node().is_some_and(|node| node.replay.is_none())
    }

    pub fn is_of_opaque_graph(&self) -> bool {
        self.node().is_some_and(|node| node.graph_number == OPAQUE_GRAPH)
    }

    /// Whether the two were given the same bytes as different allocations.
    pub fn is_reused_by(&self, other: &Self) -> bool {
        let blocks = self.private_block().zip(other.private_block());
        self.ended != other.ended || blocks.is_some_and(|(own, theirs)| own != theirs)
    }

    /// A graph is checked against itself once, not at each replay. Replays on one stream take
    /// turns, though their branches have lanes of their own.
    fn is_checked_with(&self, other: &Self) -> bool {
        self.node().zip(other.node()).is_some_and(|(own, theirs)| {
            own.replay.is_some()
                && own.graph_number == theirs.graph_number
                && self.source.stream == other.source.stream
        })
    }
}

struct Conflict {
    old: Use,
    proved: bool,
}

/// The unordered uses that one use conflicts with. Of each lane only the latest matter, one proved
/// and one not, because the wait that covers those covers the rest.
#[derive(Default)]
pub struct Conflicts(Vec<Conflict>);

impl Conflicts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `old` must not be ordered before `new`.
    pub fn offer(&mut self, old: &Use, new: &Use, overflows: &mut Overflows) {
        let exempt = old.superseded || old.is_checked_with(new);
        if exempt || !old.footprint.conflicts(&new.footprint, overflows) {
            return;
        }
        let proved = old.footprint.uncertainty_against(&new.footprint).is_none();
        let rank = |own: &Use| (own.position(), own.footprint.mode == Mode::Write);
        let alike =
            |own: &&mut Conflict| (own.old.epoch.lane, own.proved) == (old.epoch.lane, proved);
        match self.0.iter_mut().find(alike) {
            Some(kept) if rank(&kept.old) < rank(old) => kept.old = old.clone(),
            Some(_) => {}
            None => self.0.push(Conflict { old: old.clone(), proved }),
        }
    }

    /// Those that would still be a bug once the others were fixed.
    pub fn distinct(&self, new: &Use) -> impl Iterator<Item = &Use> {
        let follows_from = move |one: &Conflict, other: &Conflict| {
            let outrun = other.old.epoch.lane == one.old.epoch.lane
                && !one.proved
                && other.old.position() >= one.old.position();
            // Every byte that `new` touches was written since, in its own allocation.
            let overwritten = one.old.ended != new.ended
                && other.old.ended == new.ended
                && other.old.footprint.mode == Mode::Write
                && other.old.footprint.subsumes(&new.footprint);
            other.proved && (outrun || overwritten)
        };
        let stands = move |one: &&Conflict| !self.0.iter().any(|other| follows_from(one, other));
        self.0.iter().filter(stands).map(|conflict| &conflict.old)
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
