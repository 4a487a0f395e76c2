//! The graphs whose capture was wholly seen, and the memory that they borrow. Any other is opaque.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use npusan_activity::{GraphId, GroupId, Span, limit};
use rustc_hash::FxHashMap;

use super::capture::{Capture, Captured};
use super::captures::Update;
use super::known::Graph;
use crate::case::Case;
use crate::limits::size;
use crate::part::{FreedBlock, GraphName, Part};

limit!(ITEMS = "graphs": 1 << 24, "nodes, accesses and steps of a process's graphs",
    Refuses("Further graphs are opaque"));

#[derive(Default)]
pub struct Graphs {
    graphs: FxHashMap<GraphId, Rc<Graph>>,
    groups: FxHashMap<GroupId, (GraphId, usize)>,
    /// The parts that access each address outside private pools, oldest first.
    borrowed: BTreeMap<u64, Vec<Rc<Part>>>,
    items: usize,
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
            for (part, address) in self.borrowers(block.span).filter(|it| it.0.graph() == name) {
                let earlier = |index: &usize| part.position(*index).epoch.seq < *seq;
                let earlier = part.borrowings(address).into_iter().filter(earlier);
                earlier.for_each(|index| part.note_freed(index, *seq, block));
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

    /// Makes the graphs with no steps opaque. A recording may announce a capture between two windows
    /// with nothing in it.
    pub fn forget_empty(&mut self) {
        self.items -= self.graphs.extract_if(|_, graph| graph.plan().is_empty()).count();
    }

    fn add_part(&mut self, part: &Rc<Part>) {
        self.items += part.size();
        for address in part.borrowed_addresses() {
            let parts = self.borrowed.entry(address).or_insert_with(|| Vec::with_capacity(1));
            parts.push(part.clone());
        }
    }

    fn remove_part(&mut self, part: &Rc<Part>) {
        self.items -= part.size();
        for address in part.borrowed_addresses() {
            if let Entry::Occupied(mut parts) = self.borrowed.entry(address) {
                parts.get_mut().retain(|other| !Rc::ptr_eq(other, part));
                if parts.get().is_empty() {
                    parts.remove();
                }
            }
        }
    }

    /// The parts with accesses outside private pools that start in `span`, each with that address.
    #[inline]
    pub fn borrowers(&self, span: Span) -> impl Iterator<Item = (&Part, u64)> {
        let addresses = self.borrowed.range(span.start..span.end());
        addresses.flat_map(|(&address, parts)| parts.iter().map(move |part| (&**part, address)))
    }

    /// The graphs that borrow the block may not be replayed again.
    #[inline]
    pub fn note_freed(&mut self, span: Span, block: impl Fn() -> FreedBlock) {
        for (address, parts) in self.borrowed.extract_if(span.start..span.end(), |_, _| true) {
            let block = Rc::new(block());
            parts.iter().for_each(|part| part.note_block_freed(address, block.clone()));
        }
    }
}
