//! Nodes of a graph that run as one piece of work, and the index of what they access.
//!
//! Between two waits or records that reach outside a graph, nothing can tell its nodes apart. So
//! they form one part, and a plain graph is one part.

mod nodes;
mod packing;
mod storage;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use npusan_activity::{Gap, GraphId, LaunchKind, NameId, Overflows, Span, limit};

pub use self::nodes::{CapturedLaunch, NodeAccess, Nodes, Position};
use self::nodes::{Entry, Indexed, merged};
use self::storage::Storage;
use crate::clock::Seq;
use crate::coverage::{Coverage, Unchecked};
use crate::finding::{Allocation, Node, Place};
use crate::footprint::Footprint;
use crate::usage::{InGraph, PrivateBlock, Use};

limit!(DANGLING = "freed blocks of one graph": 64, "blocks in each part of a graph",
    Detail("The rest show once those are fixed"));

/// Which graph: its handle, and its number in the order of capture.
pub type GraphName = (GraphId, u32);

/// The earliest accesses of a part that conflict with something: provably, and not.
#[derive(Clone, Copy, Default)]
pub struct FirstConflicts {
    proved: Option<usize>,
    unproved: Option<usize>,
}

impl FirstConflicts {
    pub fn note(&mut self, index: usize, proved: bool) {
        let slot = if proved { &mut self.proved } else { &mut self.unproved };
        *slot = Some(slot.map_or(index, |earliest| earliest.min(index)));
    }

    pub fn has_proved(self) -> bool {
        self.proved.is_some()
    }

    pub fn indexes(self) -> impl Iterator<Item = usize> {
        self.proved.into_iter().chain(self.unproved)
    }
}

pub struct Part {
    serial: u64,
    graph: GraphName,
    storage: Rc<Storage>,
    node_count: usize,
    access_count: usize,
    span_count: usize,
    /// How many nodes have no gap, and how many have each.
    whole: u64,
    gaps: BTreeMap<Unchecked, u64>,
    writes_host_unseen: bool,
    filled: Vec<Span>,
    /// When the memory of an access was freed, by its index. From then on it conflicts with nothing:
    /// the one bug is that the graph is replayed at all.
    freed: RefCell<BTreeMap<usize, Seq>>,
    /// The frees whose accesses have not been looked up, since the part may never run again. Each
    /// has the address at which those accesses start.
    recent_frees: RefCell<Vec<(u64, Rc<FreedBlock>)>>,
    /// The first access to each block that was freed.
    dangling: RefCell<Vec<(usize, Allocation)>>,
    checked_for_frees_at: Cell<Seq>,
}

pub type FreedBlock = (Seq, Allocation);

impl Part {
    pub fn new(graph: GraphName, content: Nodes) -> Self {
        let indexed = Indexed::new(content);
        let Nodes { nodes, entries } = &indexed.content;
        let mut gaps = BTreeMap::new();
        for (node, gap) in nodes.iter().filter_map(|node| Some((node, node.gap?))) {
            *gaps.entry((node.kind, node.source.op, gap)).or_default() += 1;
        }
        let fills = |own: &&Entry| {
            let kind = nodes[own.node as usize].kind;
            matches!(kind, LaunchKind::Copy | LaunchKind::Fill) && own.access.footprint.writes()
        };
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: SERIALS.fetch_add(1, Relaxed),
            graph,
            whole: nodes.iter().filter(|node| node.gap.is_none()).count() as u64,
            gaps,
            writes_host_unseen: nodes.iter().any(|node| writes_host_unseen(node.kind, node.gap)),
            filled: merged(entries.iter().filter(fills)),
            node_count: nodes.len(),
            access_count: entries.len(),
            span_count: indexed.spans.len(),
            storage: Storage::new(indexed),
            freed: RefCell::default(),
            recent_frees: RefCell::default(),
            dangling: RefCell::default(),
            checked_for_frees_at: Cell::new(0),
        }
    }

    /// No other part has the same.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn graph(&self) -> GraphName {
        self.graph
    }

    pub fn size(&self) -> usize {
        self.node_count + self.access_count
    }

    /// A part with no nodes stands for an update whose nodes were not seen.
    pub fn is_unseen(&self) -> bool {
        self.node_count == 0
    }

    /// Keeps it unpacked while the result lives. Work that goes back and forth between parts needs
    /// this, or large ones would push each other out at every step.
    pub fn hold(&self) -> impl Sized + use<> {
        self.storage.open()
    }

    pub fn nodes(&self) -> impl Iterator<Item = CapturedLaunch> + use<> {
        let open = self.storage.open();
        (0..self.node_count).map(move |index| open.content.nodes[index].clone())
    }

    pub fn node(&self, index: usize) -> Option<CapturedLaunch> {
        self.storage.open().content.nodes.get(index).cloned()
    }

    /// The part that an update puts in its place, whose first node is at `position`. It comes with
    /// whether it accesses anything that this one did not.
    pub fn successor(&self, mut nodes: Nodes, position: &Position) -> (Self, bool) {
        let differs = nodes.succeed(&self.storage.open().content, position);
        (Self::new(self.graph, nodes), differs)
    }

    /// Counts one run of its nodes.
    pub fn count(&self, checked: bool, coverage: &mut Coverage) {
        coverage.count_whole(self.whole, checked);
        self.gaps.iter().for_each(|(&what, &nodes)| coverage.count_gap(what, nodes));
    }

    /// The name and the gap of each kind of node that is not fully checked.
    pub fn gaps(&self) -> impl Iterator<Item = (NameId, Gap)> {
        self.gaps.keys().map(|&(_, name, gap)| (name, gap))
    }

    pub fn writes_host_unseen(&self) -> bool {
        self.writes_host_unseen || self.is_unseen()
    }

    /// What its copies and fills write, which may be a pinned buffer or a value.
    pub fn filled(&self) -> impl Iterator<Item = Span> {
        self.filled.iter().copied()
    }

    /// Disjoint spans that together are the hulls of all its accesses.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let open = self.storage.open();
        (0..self.span_count).map(move |index| open.spans[index])
    }

    pub fn span_count(&self) -> usize {
        self.span_count
    }

    pub fn access_count(&self) -> usize {
        self.access_count
    }

    pub fn footprint(&self, index: usize) -> Footprint {
        self.storage.open().access(index).footprint.clone()
    }

    pub fn private_block(&self, index: usize) -> PrivateBlock {
        self.storage.open().access(index).private
    }

    /// Where the node that makes the access at `index` was captured.
    pub fn position(&self, index: usize) -> Position {
        let Nodes { nodes, entries } = &self.storage.open().content;
        nodes[entries[index].node as usize].position.clone()
    }

    /// The addresses at which its accesses outside private pools start.
    pub fn borrowed_addresses(&self) -> Vec<u64> {
        let open = self.storage.open();
        let borrowed = open.content.entries.iter().filter(|it| it.access.private.is_none());
        let mut addresses: Vec<_> = borrowed.map(|it| it.access.footprint.start).collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// Its accesses outside private pools that start at `address`, and whose memory is not freed.
    pub fn borrowings(&self, address: u64) -> Vec<usize> {
        let (open, mut found) = (self.storage.open(), Vec::new());
        self.each_access(Span { start: address, len: 1 }, &mut |index| {
            let NodeAccess { footprint, private } = open.access(index);
            found.extend((footprint.start == address && private.is_none()).then_some(index));
        });
        found
    }

    /// When the memory of the access at `index` was freed.
    pub fn freed_at(&self, index: usize) -> Option<Seq> {
        self.apply_recent_frees();
        self.freed.borrow().get(&index).copied()
    }

    /// Calls `visit` with each access whose hull overlaps `span`, and whose memory is not freed.
    pub fn each_access(&self, span: Span, visit: &mut impl FnMut(usize)) {
        self.storage.open().each_access(span, &mut |index| {
            if self.freed_at(index).is_none() {
                visit(index);
            }
        });
    }

    /// Calls `found` with each access that conflicts with `other`, and with whether that is proved.
    /// Returns how many accesses it looked at.
    pub fn each_conflict(
        &self,
        other: &Footprint,
        overflows: &mut Overflows,
        mut found: impl FnMut(usize, bool),
    ) -> usize {
        let (open, mut visited) = (self.storage.open(), 0);
        self.each_access(other.hull, &mut |index| {
            visited += 1;
            let own = &open.access(index).footprint;
            if own.conflicts(other, overflows) {
                found(index, own.uncertainty_against(other).is_none());
            }
        });
        visited
    }

    /// The memory of its borrowings at `address` has been freed.
    pub fn note_block_freed(&self, address: u64, block: Rc<FreedBlock>) {
        self.recent_frees.borrow_mut().push((address, block));
    }

    #[inline]
    fn apply_recent_frees(&self) {
        if self.recent_frees.borrow().is_empty() {
            return;
        }
        for (address, freed) in self.recent_frees.take() {
            let (seq, block) = &*freed;
            self.borrowings(address)
                .into_iter()
                .for_each(|index| self.note_freed(index, *seq, block));
        }
    }

    pub fn note_freed(&self, index: usize, seq: Seq, block: &Allocation) {
        self.freed.borrow_mut().insert(index, seq);
        let (freed, mut dangling) = (self.freed.borrow(), self.dangling.borrow_mut());
        let same_free = |(own, _): &&mut (usize, _)| freed.get(own) == Some(&seq);
        if let Some((first, _)) = dangling.last_mut().filter(same_free) {
            *first = index.min(*first);
        } else if !DANGLING.is_reached(dangling.len()) {
            dangling.push((index, block.clone()));
        }
    }

    /// The first access to each block that was freed, with that block.
    pub fn dangling(&self) -> Vec<(usize, Allocation)> {
        self.apply_recent_frees();
        self.dangling.borrow().clone()
    }

    /// When the part was last found to use no memory that had gone back to the runtime.
    pub fn checked_for_frees_at(&self) -> &Cell<Seq> {
        &self.checked_for_frees_at
    }

    /// The access at `index` as it was captured, or as the replay at `replay` names it.
    pub fn use_at(&self, index: usize, replay: Option<Place>) -> Use {
        let Entry { node, access } = &self.storage.open().content.entries[index];
        self.use_by(*node as usize, access.footprint.clone(), access.private, replay)
    }

    pub fn use_by(
        &self,
        node: usize,
        footprint: Footprint,
        private: PrivateBlock,
        replay: Option<Place>,
    ) -> Use {
        let CapturedLaunch { source, position, .. } = &self.storage.open().content.nodes[node];
        let (graph, graph_number) = self.graph;
        let node = Node { graph, graph_number, index: position.index, replay };
        let mut used = Use::new(position.epoch, footprint, *source);
        used.hidden_order = position.clock.hidden.clone();
        used.graph = Some(Rc::new(InGraph { node, private }));
        used
    }
}

pub fn is_callback(kind: LaunchKind) -> bool {
    matches!(kind, LaunchKind::Callback | LaunchKind::DetachedCallback)
}

/// Whether such a launch may change host memory that its accesses do not name.
pub fn writes_host_unseen(kind: LaunchKind, gap: Option<Gap>) -> bool {
    is_callback(kind) || gap == Some(Gap::UnknownCall) || kind == LaunchKind::Copy && gap.is_some()
}
