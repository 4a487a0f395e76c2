//! The nodes of a part with their accesses, and the index that finds an access by its address.

use std::ops::Range;
use std::rc::Rc;

use npusan_activity::{Gap, LaunchKind, Span};

use crate::clock::{Clock, Epoch};
use crate::footprint::Footprint;
use crate::shape::{between, overlap};
use crate::usage::{PrivateBlock, Source};

/// A place in a capture. Its lanes are the capture's branches.
#[derive(Clone)]
pub struct Position {
    pub epoch: Epoch,
    /// What comes before it on other branches.
    pub clock: Rc<Clock>,
    /// How many launches were captured before it.
    pub index: u32,
}

#[derive(Clone)]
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

pub(super) struct Entry {
    pub node: u32,
    pub access: NodeAccess,
}

/// Nodes that are being gathered, with their accesses in the same order.
#[derive(Default)]
pub struct Nodes {
    pub(super) nodes: Vec<CapturedLaunch>,
    pub(super) entries: Vec<Entry>,
}

impl Nodes {
    /// Nodes and accesses together.
    pub fn size(&self) -> usize {
        self.nodes.len() + self.entries.len()
    }

    pub fn push(&mut self, launch: CapturedLaunch, accesses: Vec<NodeAccess>) {
        let node = self.nodes.len() as u32;
        self.nodes.push(launch);
        let entry = |access| Entry { node, access };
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
    pub(super) fn succeed(&mut self, old: &Self, position: &Position) -> bool {
        for (index, node) in (position.index..).zip(&mut self.nodes) {
            node.position = Position { index, ..position.clone() };
        }
        let mut changed = self.entries.len() != old.entries.len();
        for (new, old) in self.entries.iter_mut().zip(&old.entries) {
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

pub(super) struct Indexed {
    pub content: Nodes,
    /// Disjoint spans that together are the hulls of all the accesses.
    pub spans: Vec<Span>,
    /// An interval tree laid out in a sorted array: each range's middle entry holds an access, and
    /// the greatest end in the range.
    tree: Vec<(usize, u64)>,
}

impl Indexed {
    pub fn new(mut content: Nodes) -> Self {
        content.nodes.shrink_to_fit();
        content.entries.shrink_to_fit();
        let entries = &content.entries;
        let hull = |index: usize| entries[index].access.footprint.hull;
        let mut tree: Vec<_> = (0..entries.len()).map(|index| (index, hull(index).end())).collect();
        tree.sort_unstable_by_key(|&(index, _)| hull(index).start);
        raise_ends(&mut tree);
        Self { spans: merged(entries.iter()), tree, content }
    }

    pub fn access(&self, index: usize) -> &NodeAccess {
        &self.content.entries[index].access
    }

    /// Calls `visit` with each access whose hull overlaps `span`.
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
        let hull = self.access(index).footprint.hull;
        if overlap(hull, span) {
            visit(index);
        }
        if hull.start < span.end() {
            self.descend(middle + 1..range.end, span, visit);
        }
    }
}

/// Sets each middle entry's end to the greatest in its range, and returns the greatest of all.
fn raise_ends(tree: &mut [(usize, u64)]) -> u64 {
    let (before, rest) = tree.split_at_mut(tree.len() / 2);
    let Some(((_, end), after)) = rest.split_first_mut() else { return 0 };
    *end = raise_ends(before).max(raise_ends(after)).max(*end);
    *end
}

pub(super) fn merged<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Span> {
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
