//! Where each graph's latest replays end, for a sync that waits for one graph.

use std::rc::Rc;

use npusan_activity::GraphId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::order::Mark;

/// Holds one mark for each graph and stream.
#[derive(Default)]
pub struct ReplayEnds(FxHashMap<GraphId, SmallVec<[Rc<Mark>; 1]>>);

impl ReplayEnds {
    /// Gives back the mark that `end` replaces.
    pub fn note(&mut self, graph: GraphId, end: Rc<Mark>) -> Option<Rc<Mark>> {
        let ends = self.0.entry(graph).or_default();
        let earlier = ends.iter().position(|own| own.at.lane == end.at.lane);
        ends.push(end);
        earlier.map(|index| ends.swap_remove(index))
    }

    pub fn of(&self, graph: GraphId) -> impl Iterator<Item = Rc<Mark>> {
        self.0.get(&graph).into_iter().flatten().cloned()
    }

    pub fn forget(&mut self, graph: GraphId) {
        self.0.remove(&graph);
    }
}
