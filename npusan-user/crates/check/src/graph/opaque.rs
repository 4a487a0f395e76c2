//! What can be told of a graph whose capture was not seen, from the contents of its pool.
//!
//! Whatever a capture allocates, one of its nodes writes. Outside the graph, its pool's memory is
//! reached only through such a tensor: a live one, or a weak reference to one that was freed. So a
//! graph that has a pool to itself writes whatever other work touches there. If the pool is shared,
//! the tensor may be another graph's, and the replay only may write it.

use std::rc::Rc;

use npusan_activity::{
    Access, Extent, GraphId, LaunchKind, Mode, NameId, PoolContents, PoolId, Region, Span, SpanMap,
    limit,
};
use rustc_hash::FxHashMap;

use crate::clock::{Epoch, Lane};
use crate::finding::Place;
use crate::footprint::{Footprint, Guess};
use crate::part::{CapturedLaunch, NodeAccess, Nodes, Part, Position};
use crate::usage::{OPAQUE_GRAPH, Source};

limit!(GRAPHS = "opaque graphs": 1 << 16, "graphs of a process, and as many pools",
    Refuses("Nothing is checked against the pools of further ones"));

struct Pool {
    segments: SpanMap<()>,
    /// What a replay accesses if the pool is shared, and if it is not.
    shared_part: Option<Rc<Part>>,
    exclusive_part: Option<Rc<Part>>,
}

#[derive(Default)]
pub struct OpaqueGraphs {
    /// Each graph's pool, and whether it is that pool's only user.
    graphs: FxHashMap<GraphId, (PoolId, bool)>,
    pools: FxHashMap<PoolId, Pool>,
}

impl OpaqueGraphs {
    pub fn note_graph(&mut self, graph: GraphId, pool: PoolId, sole_user: bool) {
        if !GRAPHS.is_reached(self.graphs.len()) {
            self.graphs.insert(graph, (pool, sole_user));
        }
    }

    pub fn forget_graph(&mut self, graph: GraphId) {
        self.graphs.remove(&graph);
    }

    pub fn note_contents(&mut self, contents: &PoolContents) {
        if GRAPHS.is_reached(self.pools.len()) {
            return;
        }
        let mut segments = SpanMap::default();
        for &segment in &contents.segments {
            segments.punch(segment);
            segments.insert(segment, ());
        }
        self.pools
            .insert(contents.pool, Pool { segments, shared_part: None, exclusive_part: None });
    }

    /// The memory goes back to the runtime, and may come back as another pool's.
    pub fn release(&mut self, memory: Span) {
        for pool in self.pools.values_mut() {
            if pool.segments.overlapping(memory).next().is_some() {
                pool.segments.punch(memory);
                (pool.shared_part, pool.exclusive_part) = (None, None);
            }
        }
    }

    pub fn holds(&self, address: u64) -> bool {
        self.pools.values().any(|pool| pool.segments.holding(address).is_some())
    }

    /// One node that accesses all that the graph's replay may, if its pool is known.
    pub fn part(
        &mut self,
        graph: GraphId,
        footprint: impl FnMut(&Access) -> Option<Footprint>,
    ) -> Option<Rc<Part>> {
        let &(id, sole_user) = self.graphs.get(&graph)?;
        let pool = self.pools.get_mut(&id)?;
        if pool.part(sole_user).is_none() {
            let part = Part::new((GraphId(id.0), OPAQUE_GRAPH), pool.node(sole_user, footprint));
            *pool.part(sole_user) = Some(Rc::new(part));
        }
        pool.part(sole_user).clone()
    }
}

impl Pool {
    fn part(&mut self, sole_user: bool) -> &mut Option<Rc<Part>> {
        if sole_user { &mut self.exclusive_part } else { &mut self.shared_part }
    }

    fn node(
        &self,
        sole_user: bool,
        mut footprint: impl FnMut(&Access) -> Option<Footprint>,
    ) -> Nodes {
        let guess = (!sole_user).then_some(Guess::GraphPool);
        let write = |(span, _)| {
            let access =
                Access { mode: Mode::Write, extent: Extent::Exact, region: Region::bytes(span) };
            Some(NodeAccess {
                footprint: Footprint { guess, ..footprint(&access)? },
                private: None,
            })
        };
        let accesses = self.segments.iter().filter_map(write);

        let source =
            Source { op: NameId::NONE, stream: None, at: Place::default(), range: NameId::NONE };
        let position =
            Position { epoch: Epoch { lane: Lane(0), seq: 0 }, clock: Rc::default(), index: 0 };
        let launch = CapturedLaunch { id: 0, kind: LaunchKind::Model, gap: None, source, position };
        let mut nodes = Nodes::default();
        nodes.push(launch, accesses.collect());
        nodes
    }
}
