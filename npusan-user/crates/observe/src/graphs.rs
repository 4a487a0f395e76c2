//! Captured graphs as nodes and dependencies, for observers that look inside a replay.
//!
//! The checker follows captures too, but for another purpose. It orders nodes by vector clocks and
//! gives up a graph whose order it cannot prove. An observer needs the edges themselves, and runs
//! when the checker does not.

use npusan_activity::{
    Access, Activity, Cut, EventId, EventKind, Gap, GraphId, GroupId, Kind, Launch, LaunchKind,
    NameId, ProcessId, StackId, StreamId, limit,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

limit!(NODES = "graph nodes shown": 200_000, "nodes of all graphs, in the timeline or the values",
    Detail("A further graph is shown as if its capture was not seen"));
limit!(HANDLES = "graph handles shown": 65_536, "graphs, events or capturing streams of a process, in the timeline or the values",
    Detail("Further ones are not followed"));
limit!(DEPENDENCIES = "dependencies of a node": 32, "arrows to one node in the timeline",
    Detail("Only the latest are drawn"));

/// Indices of nodes.
type Frontier = SmallVec<[u32; 2]>;

pub struct Node {
    /// The id of the launch that was captured.
    pub launch: u64,
    pub name: NameId,
    pub kind: LaunchKind,
    pub stream: StreamId,
    pub stack: StackId,
    /// The annotation that it had at capture.
    pub range: NameId,
    pub accesses: Box<[Access]>,
    pub gap: Option<Gap>,
    /// The earlier nodes that it waits for.
    pub after: Frontier,
}

#[derive(Default)]
pub struct Graph {
    /// Numbers the process's graphs from 1, in the order of capture.
    pub number: u32,
    /// The nodes are in the order of capture, which respects every dependency.
    pub nodes: Vec<Node>,
    groups: FxHashMap<GroupId, Vec<u32>>,
}

#[derive(Default)]
pub struct Graphs {
    keep_accesses: bool,
    processes: FxHashMap<ProcessId, ProcessGraphs>,
    nodes: usize,
}

#[derive(Default)]
struct ProcessGraphs {
    graphs: FxHashMap<GraphId, Graph>,
    captured: u32,
    /// The captures under way, by the stream that began each.
    captures: FxHashMap<StreamId, Capture>,
    members: FxHashMap<StreamId, Member>,
    /// For each event that was recorded in a capture, that capture and the nodes before the record.
    records: FxHashMap<EventId, (StreamId, Frontier)>,
    /// Events that do not draw a stream into a capture.
    external: FxHashSet<EventId>,
    updates: FxHashMap<StreamId, Update>,
}

#[derive(Default)]
struct Capture {
    graph: Graph,
    /// Part of the capture was not seen, or did not fit.
    broken: bool,
}

/// A stream that is being captured.
struct Member {
    capture: StreamId,
    frontier: Frontier,
    group: Option<Vec<u32>>,
}

struct Update {
    graph: Option<GraphId>,
    /// The nodes still to be replaced, last first.
    rest: Vec<u32>,
}

impl Graphs {
    /// Nodes have no accesses unless they are asked for, since those are most of their size.
    pub fn with_accesses() -> Self {
        Self { keep_accesses: true, ..Self::default() }
    }

    pub fn get(&self, process: ProcessId, graph: GraphId) -> Option<&Graph> {
        self.processes.get(&process)?.graphs.get(&graph).filter(|graph| !graph.nodes.is_empty())
    }

    /// Whether work given to this stream is kept for a graph, and does not run.
    pub fn is_capturing(&self, process: ProcessId, stream: StreamId) -> bool {
        self.processes.get(&process).is_some_and(|process| {
            process.members.contains_key(&stream) || process.updates.contains_key(&stream)
        })
    }

    /// `range` is the annotation around the activity.
    pub fn observe(&mut self, activity: &Activity, range: NameId) {
        if let Kind::End { .. } = activity.kind {
            self.processes.remove(&activity.process);
            return self.recount();
        }
        let process = self.processes.entry(activity.process).or_default();
        match activity.kind {
            Kind::Launch(ref launch) => {
                let node = || Node::new(launch, activity.stack, range, self.keep_accesses);
                if process.updates.contains_key(&launch.stream) {
                    process.replace(node());
                } else if process.members.contains_key(&launch.stream) {
                    self.nodes += usize::from(process.add(node(), !NODES.is_reached(self.nodes)));
                }
            }
            Kind::CaptureEnd { stream, graph } => {
                process.end_capture(stream, graph);
                self.recount();
            }
            Kind::GraphDestroyed { graph } => {
                self.nodes -= process.graphs.remove(&graph).map_or(0, |graph| graph.nodes.len());
            }
            Kind::Cut(cut) => {
                process.cut(cut);
                self.recount();
            }
            ref kind => process.observe(kind),
        }
    }

    fn recount(&mut self) {
        let graphs = self.processes.values().flat_map(|process| {
            process.graphs.values().chain(process.captures.values().map(|open| &open.graph))
        });
        self.nodes = graphs.map(|graph| graph.nodes.len()).sum();
    }
}

impl Node {
    fn new(launch: &Launch, stack: StackId, range: NameId, keep_accesses: bool) -> Self {
        let Launch { id, name, kind, stream, gap, .. } = *launch;
        let accesses = if keep_accesses { launch.accesses[..].into() } else { Box::default() };
        Self { launch: id, name, kind, stream, stack, range, accesses, gap, after: Frontier::new() }
    }
}

impl ProcessGraphs {
    fn observe(&mut self, kind: &Kind) {
        match *kind {
            Kind::CaptureBegin { stream } if !HANDLES.is_reached(self.members.len()) => {
                self.captures.entry(stream).or_default();
                self.members.insert(stream, Member::of(stream));
            }
            Kind::EventCreated { event, kind } => {
                self.external.remove(&event);
                if kind != EventKind::Latest && !HANDLES.is_reached(self.external.len()) {
                    self.external.insert(event);
                }
            }
            Kind::EventDestroyed { event } => {
                self.external.remove(&event);
                self.records.remove(&event);
            }
            Kind::Record { event, stream } => self.record(event, stream),
            Kind::Wait { event, stream } => self.wait(event, stream),
            Kind::GroupBegin { stream } => {
                if let Some(member) = self.members.get_mut(&stream) {
                    member.group = Some(Vec::new());
                }
            }
            Kind::GroupEnd { stream, group } => self.end_group(stream, group),
            Kind::UpdateBegin { stream, group } => self.begin_update(stream, group),
            Kind::UpdateEnd { stream } => self.end_update(stream),
            _ => {}
        }
    }

    /// Returns whether the node was kept.
    fn add(&mut self, mut node: Node, has_room: bool) -> bool {
        let Some(member) = self.members.get_mut(&node.stream) else { return false };
        let Some(capture) = self.captures.get_mut(&member.capture) else { return false };
        capture.broken |= !has_room;
        if capture.broken {
            return false;
        }
        let index = capture.graph.nodes.len() as u32;
        node.after = member.frontier.clone();
        if node.kind != LaunchKind::DetachedCallback {
            member.frontier = Frontier::from_slice(&[index]);
        }
        if let Some(group) = &mut member.group {
            group.push(index);
        }
        capture.graph.nodes.push(node);
        true
    }

    fn record(&mut self, event: EventId, stream: StreamId) {
        self.records.remove(&event);
        if let Some(member) = self.members.get(&stream)
            && !HANDLES.is_reached(self.records.len())
        {
            self.records.insert(event, (member.capture, member.frontier.clone()));
        }
    }

    fn wait(&mut self, event: EventId, stream: StreamId) {
        let Some((capture, recorded)) = self.records.get(&event) else { return };
        if !self.external.contains(&event) && !HANDLES.is_reached(self.members.len()) {
            self.members.entry(stream).or_insert_with(|| Member::of(*capture));
        }
        if let Some(member) = self.members.get_mut(&stream).filter(|it| it.capture == *capture) {
            let frontier = &mut member.frontier;
            frontier.extend_from_slice(recorded);
            frontier.sort_unstable_by(|a, b| b.cmp(a));
            frontier.dedup();
            frontier.truncate(DEPENDENCIES.size);
        }
    }

    fn end_capture(&mut self, stream: StreamId, graph: Option<GraphId>) {
        self.members.retain(|_, member| member.capture != stream);
        self.records.retain(|_, (capture, _)| *capture != stream);
        let capture = self.captures.remove(&stream);
        let Some(id) = graph else { return };
        self.captured = self.captured.saturating_add(1);
        self.graphs.remove(&id);
        if let Some(Capture { graph, broken: false }) = capture
            && !HANDLES.is_reached(self.graphs.len())
        {
            self.graphs.insert(id, Graph { number: self.captured, ..graph });
        }
    }

    fn end_group(&mut self, stream: StreamId, group: Option<GroupId>) {
        if let Some(member) = self.members.get_mut(&stream)
            && let Some(nodes) = member.group.take().filter(|nodes| !nodes.is_empty())
            && let Some(capture) = self.captures.get_mut(&member.capture)
            && let Some(group) = group
        {
            capture.graph.groups.insert(group, nodes);
        }
    }

    fn begin_update(&mut self, stream: StreamId, group: GroupId) {
        let owners = self.graphs.iter().filter(|(_, graph)| graph.groups.contains_key(&group));
        let owner = owners.max_by_key(|(_, graph)| graph.number);
        let nodes = owner.into_iter().flat_map(|(_, graph)| graph.groups[&group].iter().rev());
        let update = Update { graph: owner.map(|(&id, _)| id), rest: nodes.copied().collect() };
        HANDLES.insert(&mut self.updates, stream, update);
    }

    /// The new work takes the old node's place, lane and annotation. An update that does not match
    /// its group node for node, as the runtime requires, leaves the graph unknown.
    fn replace(&mut self, new: Node) {
        let Some(Update { graph: Some(id), rest }) = self.updates.get_mut(&new.stream) else {
            return;
        };
        let Some(graph) = self.graphs.get_mut(id) else { return };
        match rest.pop().and_then(|index| graph.nodes.get_mut(index as usize)) {
            Some(old) => {
                let after = std::mem::take(&mut old.after);
                *old =
                    Node { launch: old.launch, stream: old.stream, range: old.range, after, ..new };
            }
            None => graph.nodes.clear(),
        }
    }

    fn end_update(&mut self, stream: StreamId) {
        if let Some(Update { graph: Some(id), rest }) = self.updates.remove(&stream)
            && !rest.is_empty()
            && let Some(graph) = self.graphs.get_mut(&id)
        {
            graph.nodes.clear();
        }
    }

    fn cut(&mut self, cut: Cut) {
        if let Cut::Loss(_) = cut {
            *self = Self { captured: self.captured, ..Self::default() };
        }
        for capture in self.captures.values_mut() {
            capture.broken = true;
        }
    }
}

impl Member {
    fn of(capture: StreamId) -> Self {
        Self { capture, frontier: Frontier::new(), group: None }
    }
}
