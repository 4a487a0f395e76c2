//! Nodes of a graph that run as one piece of work, and the index of what they touch.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use npusan_activity::{Gap, GraphId, LaunchKind, Mode, NameId, Span};
use smallvec::SmallVec;

use crate::clock::{Clock, Seq, Stamp};
use crate::shape::{between, overlap};
use crate::usage::{InGraph, PrivateBlock, Source, Touch, Use, pool_reuse};
use crate::{Allocation, Coverage, Node, Place};

const MAX_DANGLING: usize = 64;

/// A place in a capture. Its lanes are the capture's branches.
#[derive(Clone)]
pub struct Position {
    pub stamp: Stamp,
    /// What comes before it on other branches.
    pub clock: Rc<Clock>,
    /// How many launches were captured before it.
    pub index: u32,
}

pub struct Captured {
    pub id: u64,
    pub kind: LaunchKind,
    pub gap: Option<Gap>,
    pub source: Source,
    pub position: Position,
    pub writes_host_unseen: bool,
}

pub struct NodeTouch {
    /// Among its part's nodes.
    pub node: usize,
    pub touch: Touch,
    pub private: PrivateBlock,
    /// When its memory was freed, or 0. From then on it conflicts with nothing: the one bug is
    /// that the graph is replayed at all.
    pub freed: Cell<Seq>,
}

/// Nodes, with their touches in the same order.
#[derive(Default)]
pub struct Nodes {
    pub nodes: Vec<Captured>,
    pub touches: Vec<NodeTouch>,
}

impl Nodes {
    pub fn size(&self) -> usize {
        self.nodes.len() + self.touches.len()
    }

    pub fn append(&mut self, other: Self) {
        let base = self.nodes.len();
        self.nodes.extend(other.nodes);
        let moved = other.touches.into_iter().map(|own| NodeTouch { node: base + own.node, ..own });
        self.touches.extend(moved);
    }
}

/// Which graph: its handle, and its number in the order of capture.
pub type Name = (GraphId, u32);

/// The earliest touches of a part that conflict with something: provably, and not.
pub type FirstConflicts = [Option<usize>; 2];

pub struct Part {
    /// No other part of the process has it.
    pub serial: Seq,
    pub graph: Name,
    pub content: Nodes,
    /// How many nodes have no gap, and how many have each.
    pub whole: u64,
    pub gaps: BTreeMap<(LaunchKind, NameId, Gap), u64>,
    pub writes_host_unseen: bool,
    /// What its copies and fills write, which may be a pinned buffer or a value.
    pub filled: Vec<Span>,
    /// Disjoint, and together the hulls of all touches.
    pub spans: Vec<Span>,
    /// An interval tree laid out in a sorted array: each range's middle entry holds a touch, and
    /// the greatest end in the range.
    tree: Vec<(usize, u64)>,
    /// The first touch of each block that was freed.
    pub dangling: RefCell<Vec<(usize, Allocation)>>,
    /// None of the memory that had gone back to the runtime by then is its own.
    pub mapped_at: Cell<Seq>,
    /// Its latest run on each lane.
    pub runs: RefCell<SmallVec<[Stamp; 1]>>,
}

impl Part {
    pub fn new(serial: Seq, graph: Name, content: Nodes) -> Self {
        let Nodes { nodes, touches } = &content;
        let mut gaps = BTreeMap::new();
        for (node, gap) in nodes.iter().filter_map(|node| Some((node, node.gap?))) {
            *gaps.entry((node.kind, node.source.op, gap)).or_default() += 1;
        }
        let fills = |own: &&NodeTouch| {
            let copies = matches!(nodes[own.node].kind, LaunchKind::Copy | LaunchKind::Fill);
            copies && own.touch.mode != Mode::Read
        };
        let mut tree: Vec<_> = touches.iter().map(|own| own.touch.hull.end()).enumerate().collect();
        tree.sort_unstable_by_key(|&(touch, _)| touches[touch].touch.hull.start);
        raise_ends(&mut tree);
        Self {
            serial,
            graph,
            whole: nodes.iter().filter(|node| node.gap.is_none()).count() as u64,
            gaps,
            writes_host_unseen: nodes.iter().any(|node| node.writes_host_unseen),
            filled: merged(touches.iter().filter(fills)),
            spans: merged(touches.iter()),
            tree,
            content,
            dangling: RefCell::default(),
            mapped_at: Cell::new(0),
            runs: RefCell::default(),
        }
    }

    pub fn touches(&self) -> &[NodeTouch] {
        &self.content.touches
    }

    /// Calls `visit` with each touch whose hull overlaps `span`, and whose memory is not freed.
    pub fn each_touch(&self, span: Span, visit: &mut impl FnMut(usize)) {
        self.descend(0..self.tree.len(), span, visit);
    }

    fn descend(&self, range: Range<usize>, span: Span, visit: &mut impl FnMut(usize)) {
        let middle = range.start + range.len() / 2;
        if range.is_empty() || self.tree[middle].1 <= span.start {
            return;
        }
        self.descend(range.start..middle, span, visit);
        let index = self.tree[middle].0;
        let own = &self.touches()[index];
        if overlap(own.touch.hull, span) && own.freed.get() == 0 {
            visit(index);
        }
        if own.touch.hull.start < span.end() {
            self.descend(middle + 1..range.end, span, visit);
        }
    }

    /// Calls `found` with each touch that conflicts with `other`. Returns how many it looked at.
    pub fn each_conflict(
        &self,
        other: &Touch,
        private: PrivateBlock,
        coverage: &mut Coverage,
        mut found: impl FnMut(usize),
    ) -> usize {
        let mut visited = 0;
        self.each_touch(other.hull, &mut |index| {
            let own = &self.touches()[index];
            visited += 1;
            if !pool_reuse(own.private, private) && own.touch.conflicts(other, coverage) {
                found(index);
            }
        });
        visited
    }

    /// Notes in `first` that the touch at `index` conflicts with `other`.
    pub fn note_conflict(&self, first: &mut FirstConflicts, index: usize, other: &Touch) {
        let unproved = self.touches()[index].touch.doubt().or(other.doubt()).is_some();
        let slot = &mut first[usize::from(unproved)];
        *slot = Some(slot.map_or(index, |earliest| earliest.min(index)));
    }

    pub fn note_freed(&self, index: usize, seq: Seq, block: &Allocation) {
        self.touches()[index].freed.set(seq);
        let mut dangling = self.dangling.borrow_mut();
        let same_free = |(own, _): &&mut (usize, _)| self.touches()[*own].freed.get() == seq;
        if let Some((first, _)) = dangling.last_mut().filter(same_free) {
            *first = index.min(*first);
        } else if dangling.len() < MAX_DANGLING {
            dangling.push((index, block.clone()));
        }
    }

    pub fn node(&self, node: &Captured, replay: Option<Place>) -> Node {
        let (graph, graph_number) = self.graph;
        Node { graph, graph_number, index: node.position.index, replay }
    }

    /// The touch at `index`, as captured.
    pub fn captured_use(&self, index: usize) -> Use {
        let NodeTouch { node, ref touch, private, .. } = self.touches()[index];
        let node = &self.content.nodes[node];
        let mut used = Use::new(node.position.stamp, touch.clone(), node.source);
        used.gates = node.position.clock.gates.clone();
        used.graph = Some(Rc::new(InGraph { node: self.node(node, None), private }));
        used
    }
}

/// Sets each middle entry's end to the greatest in its range, and returns the greatest of all.
fn raise_ends(tree: &mut [(usize, u64)]) -> u64 {
    let (before, rest) = tree.split_at_mut(tree.len() / 2);
    let Some(((_, end), after)) = rest.split_first_mut() else { return 0 };
    *end = raise_ends(before).max(raise_ends(after)).max(*end);
    *end
}

fn merged<'a>(touches: impl Iterator<Item = &'a NodeTouch>) -> Vec<Span> {
    let mut spans: Vec<Span> = touches.map(|own| own.touch.hull).collect();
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
