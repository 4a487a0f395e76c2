//! The graphs whose capture was wholly seen, and the memory that they borrow. Any other is opaque.

use std::collections::BTreeMap;
use std::rc::Rc;

use npusan_activity::{GraphId, GroupId, Span, limit};
use rustc_hash::FxHashMap;

use super::capture::{Capture, Captured};
use super::captures::Update;
use super::known::Graph;
use crate::case::Case;
use crate::clock::Seq;
use crate::finding::Allocation;
use crate::limits::size;
use crate::part::{GraphName, Part};

limit!(ITEMS = "graphs": 1 << 24, "nodes, accesses and steps of a process's graphs",
    Refuses("Further graphs are opaque"));

#[derive(Default)]
pub struct Graphs {
    graphs: FxHashMap<GraphId, Rc<Graph>>,
    groups: FxHashMap<GroupId, (GraphId, usize)>,
    /// The parts that access each address outside private pools, by that address and their serial.
    borrowed: BTreeMap<(u64, u64), Rc<Part>>,
    items: usize,
}

fn borrowed_addresses(part: &Part) -> impl Iterator<Item = (u64, u64)> {
    let borrowed = (0..part.access_count()).filter(|&index| !part.is_private(index));
    borrowed.map(|index| (part.footprint(index).start, part.serial()))
}

impl Graphs {
    pub fn get(&self, id: GraphId) -> Option<Rc<Graph>> {
        self.graphs.get(&id).cloned()
    }

    /// Makes a graph of the capture, and adds to `cases` the frees in it that nothing protected.
    pub fn add(
        &mut self,
        name: GraphName,
        capture: Capture,
        cases: &mut Vec<Case>,
    ) -> Option<Rc<Graph>> {
        let Captured { plan, drafts, frees, mut unprotected } = capture.finish()?;
        let nodes: usize = drafts.iter().map(|draft| draft.nodes.size()).sum();
        if self.items + nodes + plan.len() > size(&ITEMS) {
            return None;
        }
        let graph = Rc::new(Graph::new(name, drafts, plan, &unprotected));
        self.items += 1 + graph.plan().len();
        self.groups.extend(graph.groups().map(|(group, slot)| (group, (name.0, slot))));
        graph.parts().for_each(|part| self.add_part(&part));
        for (seq, block) in &frees {
            for (part, index) in self.borrowers(block.span) {
                if part.graph() == name && part.position(index).epoch.seq < *seq {
                    part.note_freed(index, *seq, block);
                }
            }
        }
        for used in unprotected.iter_mut().filter_map(|case| case.used.graph.as_mut()) {
            let node = &mut Rc::make_mut(used).node;
            (node.graph, node.graph_number) = name;
        }
        cases.append(&mut unprotected);
        self.graphs.insert(name.0, graph.clone());
        Some(graph)
    }

    /// Gives the part that the update replaces, and the one that takes its place.
    pub fn update(&mut self, update: Update) -> Option<[Rc<Part>; 2]> {
        let &(id, slot) = self.groups.get(&update.group)?;
        let graph = self.get(id)?;
        let nodes = update.nodes.filter(|nodes| self.items + nodes.size() <= size(&ITEMS));
        let old = graph.replace(slot, nodes.unwrap_or_default());
        self.remove_part(&old);
        self.add_part(&graph.part(slot));
        Some([old, graph.part(slot)])
    }

    pub fn remove(&mut self, id: GraphId) -> Option<Rc<Graph>> {
        let graph = self.graphs.remove(&id)?;
        self.items -= 1 + graph.plan().len();
        for (group, _) in graph.groups() {
            if self.groups.get(&group).is_some_and(|(own, _)| *own == id) {
                self.groups.remove(&group);
            }
        }
        graph.parts().for_each(|part| self.remove_part(&part));
        Some(graph)
    }

    fn add_part(&mut self, part: &Rc<Part>) {
        self.items += part.size();
        self.borrowed.extend(borrowed_addresses(part).map(|key| (key, part.clone())));
    }

    fn remove_part(&mut self, part: &Part) {
        self.items -= part.size();
        borrowed_addresses(part).for_each(|key| _ = self.borrowed.remove(&key));
    }

    /// The accesses outside private pools that start in `span`, and whose memory is not yet freed.
    #[inline]
    pub fn borrowers(&self, span: Span) -> Vec<(Rc<Part>, usize)> {
        let mut found = Vec::new();
        for (&(start, _), part) in self.borrowed.range((span.start, 0)..(span.end(), 0)) {
            part.each_access(Span { start, len: 1 }, &mut |index| {
                if part.footprint(index).start == start && !part.is_private(index) {
                    found.push((part.clone(), index));
                }
            });
        }
        found
    }

    /// The graphs that borrow `block` may not be replayed again.
    pub fn note_freed(&mut self, borrowers: &[(Rc<Part>, usize)], seq: Seq, block: &Allocation) {
        for (part, index) in borrowers {
            part.note_freed(*index, seq, block);
            self.borrowed.remove(&(part.footprint(*index).start, part.serial()));
        }
    }
}
