//! Nodes of a graph that run as one piece of work, and the index of what they access.
//!
//! Between two waits or records that reach outside a graph, nothing can tell its nodes apart. So
//! they form one part, and a plain graph is one part.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use npusan_activity::{Gap, GraphId, LaunchKind, NameId, Overflows, Span, limit};

use crate::clock::{Clock, Epoch, Seq};
use crate::coverage::{Coverage, Unchecked};
use crate::finding::{Allocation, Node, Place};
use crate::footprint::Footprint;
use crate::shape::{between, overlap};
use crate::usage::{InGraph, PrivateBlock, Source, Use};

limit!(DANGLING = "freed blocks of one graph": 64, "blocks in each part of a graph",
    Detail("The rest show once those are fixed"));

/// A place in a capture. Its lanes are the capture's branches.
#[derive(Clone)]
pub struct Position {
    pub epoch: Epoch,
    /// What comes before it on other branches.
    pub clock: Rc<Clock>,
    /// How many launches were captured before it.
    pub index: u32,
}

pub struct CapturedLaunch {
    pub id: u64,
    pub kind: LaunchKind,
    pub gap: Option<Gap>,
    pub source: Source,
    pub position: Position,
}

/// One access of a node, as it is handed to `Nodes::push`.
pub struct NodeAccess {
    pub footprint: Footprint,
    pub private: PrivateBlock,
}

struct Entry {
    node: u32,
    access: NodeAccess,
    /// When its memory was freed, or 0. From then on it conflicts with nothing: the one bug is that
    /// the graph is replayed at all.
    freed: Cell<Seq>,
}

/// Nodes that are being gathered, with their accesses in the same order.
#[derive(Default)]
pub struct Nodes {
    nodes: Vec<CapturedLaunch>,
    entries: Vec<Entry>,
}

impl Nodes {
    /// Nodes and accesses together.
    pub fn size(&self) -> usize {
        self.nodes.len() + self.entries.len()
    }

    pub fn push(&mut self, launch: CapturedLaunch, accesses: Vec<NodeAccess>) {
        let node = self.nodes.len() as u32;
        self.nodes.push(launch);
        let entry = |access| Entry { node, access, freed: Cell::new(0) };
        self.entries.extend(accesses.into_iter().map(entry));
    }

    pub fn append(&mut self, other: Self) {
        let base = self.nodes.len() as u32;
        self.nodes.extend(other.nodes);
        let moved = other.entries.into_iter().map(|own| Entry { node: base + own.node, ..own });
        self.entries.extend(moved);
    }

    /// Makes these the nodes that replace `old`, whose first node is at `position`. Returns whether
    /// they access anything that it did not.
    pub fn succeed(&mut self, old: &Part, position: &Position) -> bool {
        for (index, node) in (position.index..).zip(&mut self.nodes) {
            node.position = Position { index, ..position.clone() };
        }
        let mut changed = self.entries.len() != old.content.entries.len();
        for (new, old) in self.entries.iter_mut().zip(&old.content.entries) {
            let (new, old) = (&mut new.access, &old.access);
            // An update is given weak references, to pool blocks that were freed long ago.
            if new.footprint.start == old.footprint.start {
                new.private = old.private;
            }
            changed |= !old.footprint.subsumes(&new.footprint);
        }
        changed
    }
}

/// Which graph: its handle, and its number in the order of capture.
pub type GraphName = (GraphId, u32);

/// The earliest accesses of a part that conflict with something: provably, and not.
#[derive(Clone, Copy, Default)]
pub struct FirstConflicts([Option<usize>; 2]);

impl FirstConflicts {
    pub fn note(&mut self, index: usize, proved: bool) {
        let slot = &mut self.0[usize::from(!proved)];
        *slot = Some(slot.map_or(index, |earliest| earliest.min(index)));
    }

    pub fn has_proved(self) -> bool {
        self.0[0].is_some()
    }

    pub fn indexes(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().flatten()
    }
}

pub struct Part {
    serial: u64,
    graph: GraphName,
    content: Nodes,
    /// How many nodes have no gap, and how many have each.
    whole: u64,
    gaps: BTreeMap<Unchecked, u64>,
    writes_host_unseen: bool,
    filled: Vec<Span>,
    spans: Vec<Span>,
    /// An interval tree laid out in a sorted array: each range's middle entry holds an access, and
    /// the greatest end in the range.
    tree: Vec<(usize, u64)>,
    /// The first access to each block that was freed.
    dangling: RefCell<Vec<(usize, Allocation)>>,
    mapped_at: Cell<Seq>,
}

impl Part {
    pub fn new(graph: GraphName, mut content: Nodes) -> Self {
        content.nodes.shrink_to_fit();
        content.entries.shrink_to_fit();
        let Nodes { nodes, entries } = &content;
        let mut gaps = BTreeMap::new();
        for (node, gap) in nodes.iter().filter_map(|node| Some((node, node.gap?))) {
            *gaps.entry((node.kind, node.source.op, gap)).or_default() += 1;
        }
        let fills = |own: &&Entry| {
            let kind = nodes[own.node as usize].kind;
            matches!(kind, LaunchKind::Copy | LaunchKind::Fill) && own.access.footprint.writes()
        };
        let hull = |index: usize| entries[index].access.footprint.hull;
        let mut tree: Vec<_> = (0..entries.len()).map(|index| (index, hull(index).end())).collect();
        tree.sort_unstable_by_key(|&(index, _)| hull(index).start);
        raise_ends(&mut tree);
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: SERIALS.fetch_add(1, Relaxed),
            graph,
            whole: nodes.iter().filter(|node| node.gap.is_none()).count() as u64,
            gaps,
            writes_host_unseen: nodes.iter().any(|node| writes_host_unseen(node.kind, node.gap)),
            filled: merged(entries.iter().filter(fills)),
            spans: merged(entries.iter()),
            tree,
            content,
            dangling: RefCell::default(),
            mapped_at: Cell::new(0),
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
        self.content.size()
    }

    /// A part with no nodes stands for an update whose nodes were not seen.
    pub fn is_unseen(&self) -> bool {
        self.content.nodes.is_empty()
    }

    pub fn nodes(&self) -> &[CapturedLaunch] {
        &self.content.nodes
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
        self.spans.iter().copied()
    }

    pub fn span_count(&self) -> usize {
        self.spans.len()
    }

    pub fn access_count(&self) -> usize {
        self.content.entries.len()
    }

    pub fn footprint(&self, index: usize) -> &Footprint {
        &self.content.entries[index].access.footprint
    }

    pub fn private_block(&self, index: usize) -> PrivateBlock {
        self.content.entries[index].access.private
    }

    pub fn is_private(&self, index: usize) -> bool {
        self.private_block(index).is_some()
    }

    /// Where the node that makes the access at `index` was captured.
    pub fn position(&self, index: usize) -> &Position {
        &self.content.nodes[self.content.entries[index].node as usize].position
    }

    /// When the memory of the access at `index` was freed.
    pub fn freed_at(&self, index: usize) -> Option<Seq> {
        Some(self.content.entries[index].freed.get()).filter(|&seq| seq != 0)
    }

    /// Calls `visit` with each access whose hull overlaps `span`, and whose memory is not freed.
    pub fn each_access(&self, span: Span, visit: &mut impl FnMut(usize)) {
        self.descend(0..self.tree.len(), span, visit);
    }

    fn descend(&self, range: Range<usize>, span: Span, visit: &mut impl FnMut(usize)) {
        let middle = range.start + range.len() / 2;
        if range.is_empty() || self.tree[middle].1 <= span.start {
            return;
        }
        self.descend(range.start..middle, span, visit);
        let index = self.tree[middle].0;
        let hull = self.footprint(index).hull;
        if overlap(hull, span) && self.freed_at(index).is_none() {
            visit(index);
        }
        if hull.start < span.end() {
            self.descend(middle + 1..range.end, span, visit);
        }
    }

    /// Calls `found` with each access that conflicts with `other`, and with whether that is proved.
    /// Returns how many accesses it looked at.
    pub fn each_conflict(
        &self,
        other: &Footprint,
        overflows: &mut Overflows,
        mut found: impl FnMut(usize, bool),
    ) -> usize {
        let mut visited = 0;
        self.each_access(other.hull, &mut |index| {
            visited += 1;
            let own = self.footprint(index);
            if own.conflicts(other, overflows) {
                found(index, own.uncertainty_against(other).is_none());
            }
        });
        visited
    }

    pub fn note_freed(&self, index: usize, seq: Seq, block: &Allocation) {
        self.content.entries[index].freed.set(seq);
        let mut dangling = self.dangling.borrow_mut();
        let same_free = |(own, _): &&mut (usize, _)| self.freed_at(*own) == Some(seq);
        if let Some((first, _)) = dangling.last_mut().filter(same_free) {
            *first = index.min(*first);
        } else if !DANGLING.is_reached(dangling.len()) {
            dangling.push((index, block.clone()));
        }
    }

    /// The first access to each block that was freed, with that block.
    pub fn dangling(&self) -> Vec<(usize, Allocation)> {
        self.dangling.borrow().clone()
    }

    /// None of the memory that had gone back to the runtime by this point is the part's.
    pub fn mapped_at(&self) -> &Cell<Seq> {
        &self.mapped_at
    }

    /// The access at `index` as it was captured, or as the replay at `replay` names it.
    pub fn use_at(&self, index: usize, replay: Option<Place>) -> Use {
        let Entry { node, access, .. } = &self.content.entries[index];
        self.use_by(*node as usize, access.footprint.clone(), access.private, replay)
    }

    pub fn use_by(
        &self,
        node: usize,
        footprint: Footprint,
        private: PrivateBlock,
        replay: Option<Place>,
    ) -> Use {
        let CapturedLaunch { source, position, .. } = &self.content.nodes[node];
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
    is_callback(kind) || (kind == LaunchKind::Copy && gap.is_some())
}

/// Sets each middle entry's end to the greatest in its range, and returns the greatest of all.
fn raise_ends(tree: &mut [(usize, u64)]) -> u64 {
    let (before, rest) = tree.split_at_mut(tree.len() / 2);
    let Some(((_, end), after)) = rest.split_first_mut() else { return 0 };
    *end = raise_ends(before).max(raise_ends(after)).max(*end);
    *end
}

fn merged<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Span> {
    let mut spans: Vec<Span> = entries.map(|own| own.access.footprint.hull).collect();
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let joins = next.start <= kept.end();
        if joins {
            *kept = between(kept.start, kept.end().max(next.end()));
        }
        joins
    });
    spans.shrink_to_fit();
    spans
}
