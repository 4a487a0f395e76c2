//! The graphs whose capture was wholly seen: their making, updating and end, and the memory that
//! they depend on. Any other graph is opaque.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use npusan_activity::{GraphId, GroupId, Span, StreamId};
use rustc_hash::FxHashMap;

use super::capture::{Capture, Draft, Step};
use super::part::{Name, Nodes, Part, Position};
use crate::Allocation;
use crate::clock::{Clock, Seq, View};
use crate::launches::is_callback;
use crate::ledger::Ledger;
use crate::process::Process;
use crate::shadow::Shadow;
use crate::usage::Rivals;

/// Nodes, touches and steps of all graphs.
const MAX_ITEMS: usize = 1 << 20;

pub struct Slot {
    pub part: RefCell<Rc<Part>>,
    position: Position,
    group: Option<GroupId>,
}

pub struct Graph {
    name: Name,
    pub slots: Vec<Slot>,
    /// Each step with its branch, in the order of capture.
    pub plan: Vec<(u32, Step)>,
    /// The slot and the node of each callback, by its launch.
    pub callbacks: FxHashMap<u64, (usize, usize)>,
    /// It has nodes on several branches, which may race.
    pub forked: bool,
    /// It has changed since it was last checked against itself.
    unchecked: Cell<bool>,
}

impl Graph {
    pub fn parts(&self) -> impl Iterator<Item = Rc<Part>> {
        self.slots.iter().map(|slot| slot.part.borrow().clone())
    }
}

#[derive(Default)]
pub struct Graphs {
    graphs: FxHashMap<GraphId, Rc<Graph>>,
    groups: FxHashMap<GroupId, (GraphId, usize)>,
    /// The touches outside private pools, by address, part and index, for a free to find.
    borrowed: BTreeMap<(u64, Seq, usize), Rc<Part>>,
    items: usize,
}

impl Graphs {
    pub fn get(&self, id: GraphId) -> Option<Rc<Graph>> {
        self.graphs.get(&id).cloned()
    }

    fn add_part(&mut self, part: &Rc<Part>) {
        self.items += part.content.size();
        for (index, own) in part.touches().iter().enumerate() {
            if own.private.is_none() {
                self.borrowed.insert((own.touch.start, part.serial, index), part.clone());
            }
        }
    }

    fn remove_part(&mut self, part: &Part) {
        self.items -= part.content.size();
        for (index, own) in part.touches().iter().enumerate() {
            self.borrowed.remove(&(own.touch.start, part.serial, index));
        }
    }

    fn borrowers(&self, span: Span) -> Vec<(Rc<Part>, usize)> {
        let within = self.borrowed.range((span.start, 0, 0)..(span.end(), 0, 0));
        within.map(|(&(_, _, index), part)| (part.clone(), index)).collect()
    }

    fn note_freed(&mut self, part: &Part, index: usize, seq: Seq, block: &Allocation) {
        part.note_freed(index, seq, block);
        self.borrowed.remove(&(part.touches()[index].touch.start, part.serial, index));
    }
}

/// With no step that reaches outside, the graph's own order shows to nobody: all but the groups
/// become one part, and all parts run on the stream itself.
fn flatten(drafts: Vec<Draft>) -> (Vec<Draft>, Vec<(u32, Step)>) {
    let (mut kept, fixed): (Vec<_>, Vec<_>) =
        drafts.into_iter().partition(|draft| draft.group.is_some());
    kept.extend(fixed.into_iter().reduce(|mut all, draft| {
        all.nodes.append(draft.nodes);
        all
    }));
    let plan = (0..kept.len()).map(|slot| (0, Step::Run(slot))).collect();
    (kept, plan)
}

impl Process {
    pub(crate) fn end_capture(&mut self, stream: StreamId, id: Option<GraphId>, out: &mut Ledger) {
        if !self.captures.is_capturing(stream) {
            self.stream_mut(stream).has_captured = true;
            self.retract(out);
        }
        let capture = self.captures.take_capture(stream);
        if capture.as_ref().is_some_and(|capture| capture.interrupted) {
            self.retract(out);
        }
        let Some(id) = id else { return };
        self.destroy_graph(id, out);
        self.graphs_captured = self.graphs_captured.saturating_add(1);
        // Between two windows a capture is announced with nothing in it.
        let Some(capture) = capture.filter(|own| own.whole && !own.plan.is_empty()) else { return };
        let size: usize = capture.drafts.iter().map(|draft| draft.nodes.size()).sum();
        if self.graphs.items + size + capture.plan.len() > MAX_ITEMS {
            return out.coverage.count_dropped("graphs", 1);
        }
        let graph = self.add_graph((id, self.graphs_captured), capture);
        self.check_within(&graph, out);
    }

    fn add_graph(&mut self, name: Name, capture: Capture) -> Rc<Graph> {
        let Capture { drafts, plan, frees, .. } = capture;
        let branch = |draft: &Draft| draft.position.stamp.lane;
        let forked = drafts.windows(2).any(|pair| branch(&pair[0]) != branch(&pair[1]));
        let external = plan.iter().any(|(_, step)| matches!(step, Step::External(_)));
        let (drafts, plan) = if external { (drafts, plan) } else { flatten(drafts) };
        self.graphs.items += 1 + plan.len();

        let (mut slots, mut callbacks) = (Vec::new(), FxHashMap::default());
        let first_serial = self.tick();
        for (slot, Draft { nodes, position, group }) in drafts.into_iter().enumerate() {
            let numbered = nodes.nodes.iter().enumerate();
            for (index, node) in numbered.filter(|(_, node)| is_callback(node.kind)) {
                callbacks.insert(node.id, (slot, index));
            }
            self.graphs.groups.extend(group.map(|group| (group, (name.0, slot))));
            let part = Rc::new(Part::new(self.tick(), name, nodes));
            self.graphs.add_part(&part);
            slots.push(Slot { part: RefCell::new(part), position, group });
        }
        for (seq, block) in &frees {
            for (part, index) in self.graphs.borrowers(block.span) {
                let node = &part.content.nodes[part.touches()[index].node];
                if part.serial > first_serial && node.position.stamp.seq < *seq {
                    self.graphs.note_freed(&part, index, *seq, block);
                }
            }
        }
        let unchecked = Cell::new(true);
        let graph = Rc::new(Graph { name, slots, plan, callbacks, forked, unchecked });
        self.graphs.graphs.insert(name.0, graph.clone());
        graph
    }

    /// Finds the races between the graph's branches, unless it is as it was last time.
    pub(crate) fn check_within(&mut self, graph: &Graph, out: &mut Ledger) {
        if !graph.unchecked.replace(false) || !graph.forked {
            return;
        }
        let parts: Vec<Rc<Part>> = graph.parts().collect();
        let mut touches = Vec::new();
        for part in &parts {
            let positions = part.touches().iter().map(|own| &part.content.nodes[own.node].position);
            touches.extend(positions.enumerate().map(|(index, position)| (position, part, index)));
        }
        touches.sort_by_key(|(position, ..)| position.stamp.seq);
        let (mut shadow, host) = (Shadow::default(), Clock::default());
        for (position, part, index) in touches {
            let (new, mut rivals) = (part.captured_use(index), Rivals::default());
            let view = View { lane: position.stamp.lane, own: &position.clock, host: &host };
            shadow.record(&new, view, &mut rivals, &mut out.coverage);
            for rival in rivals.distinct(&new) {
                self.report_conflict(rival, &new, out);
            }
        }
    }

    pub(crate) fn end_update(&mut self, stream: StreamId, out: &mut Ledger) {
        let Some(update) = self.captures.take_update(stream) else { return self.retract(out) };
        let Some(&(id, slot)) = self.graphs.groups.get(&update.group) else { return };
        let Some(graph) = self.graphs.get(id) else { return };
        let Slot { part, position, .. } = &graph.slots[slot];
        // An empty group stands for one whose nodes are not known.
        let fits = update.whole && self.graphs.items + update.nodes.size() <= MAX_ITEMS;
        let mut content = if fits { update.nodes } else { Nodes::default() };
        let old = part.borrow().clone();
        for (index, node) in (position.index..).zip(&mut content.nodes) {
            node.position = Position { index, ..position.clone() };
        }
        let mut changed = content.touches.len() != old.touches().len();
        for (new, old) in content.touches.iter_mut().zip(old.touches()) {
            // It is given weak references, to pool blocks long since freed.
            if new.touch.start == old.touch.start {
                new.private = old.private;
            }
            changed |= !old.touch.subsumes(&new.touch);
        }
        graph.unchecked.set(graph.unchecked.get() || changed);
        self.retire_part(&old, out);
        let new = Rc::new(Part::new(self.tick(), graph.name, content));
        self.graphs.add_part(&new);
        part.replace(new);
    }

    pub(crate) fn destroy_graph(&mut self, id: GraphId, out: &mut Ledger) {
        self.replay_ends.forget(id);
        let Some(graph) = self.graphs.graphs.remove(&id) else { return };
        self.graphs.items -= 1 + graph.plan.len();
        for group in graph.slots.iter().filter_map(|slot| slot.group) {
            if self.graphs.groups.get(&group).is_some_and(|(own, _)| *own == id) {
                self.graphs.groups.remove(&group);
            }
        }
        graph.parts().for_each(|part| self.retire_part(&part, out));
    }

    /// Forgets a part. What it is still running becomes ordinary history.
    fn retire_part(&mut self, part: &Part, out: &mut Ledger) {
        self.graphs.remove_part(part);
        for run in self.runs.take(part) {
            (0..part.touches().len()).for_each(|index| self.restore(&run, index, out));
        }
    }

    /// `block` is about to be freed. Its uses by running graphs become ordinary history, for the
    /// rules of a free to see; and if it is gone `for_good`, those graphs may not run again.
    pub(crate) fn free_under_graphs(
        &mut self,
        block: &Allocation,
        seq: Seq,
        for_good: bool,
        out: &mut Ledger,
    ) {
        for (part, index) in self.graphs.borrowers(block.span) {
            for run in self.runs.of(&part) {
                self.restore(&run, index, out);
            }
            if for_good {
                self.graphs.note_freed(&part, index, seq, block);
            }
        }
        if for_good {
            self.captures.note_free(seq, block);
        }
    }
}
