//! Random programs, and their bugs as a brute-force happens-before closure gives them.
//!
//! Every call is two vertices, its issue by the host and its turn in a stream. Nothing here has a
//! clock, forgets anything or looks at hulls.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::program::*;
use super::shapes::{enumerate, region};

const STREAMS: [StreamId; 3] = [M, S, S2];
/// Joins captures, and does nothing else.
const FORK: StreamId = StreamId(4);
const BLOCKS: usize = 3;
const FLAGS: usize = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub flags: bool,
    pub frees: bool,
    pub graphs: bool,
}

#[derive(Clone)]
struct Touch {
    block: usize,
    generation: u32,
    bytes: BTreeSet<u64>,
    writes: bool,
}

#[derive(Clone)]
struct Work {
    /// The index of the activity that issued it.
    activity: usize,
    vertex: usize,
    stack: StackId,
    stream: Option<StreamId>,
    graph: Option<GraphId>,
    touch: Touch,
}

/// Nodes on the trunk, on the fork, on the trunk beside it, and after the join.
#[derive(Clone)]
struct Graph {
    id: GraphId,
    nodes: [(StackId, Touch); 4],
}

struct Free {
    /// The host's vertex. Whatever it follows is known to be over.
    host: usize,
    /// The owner's next work.
    judged: Option<usize>,
    block: usize,
    generation: u32,
    guards: Vec<StreamId>,
}

/// Two accesses that conflict and are unordered, in program order.
#[derive(Debug)]
pub struct Conflict {
    pub kind: FindingKind,
    pub stacks: [StackId; 2],
    pub vertices: [usize; 2],
    /// The index of the activity that issued the first.
    pub first_activity: usize,
    /// The first was freed under without `record_stream`, and its owner has worked since.
    pub follows_missing_record: bool,
}

#[derive(Default)]
pub struct Truth {
    pub conflicts: Vec<Conflict>,
    /// Every use that a free did not wait for; and of those, each stream's last.
    pub unrecorded: BTreeSet<StackId>,
    pub last_unrecorded: BTreeSet<StackId>,
    /// Nodes replayed after their block was freed.
    pub dangling: BTreeSet<StackId>,
    /// Pairs of nodes that race within their graph.
    pub within: Vec<[StackId; 2]>,
    before: Vec<Vec<bool>>,
}

impl Truth {
    pub fn precedes(&self, first: usize, second: usize) -> bool {
        first == second || self.before[second][first]
    }

    pub fn is_clean(&self) -> bool {
        self.conflicts.is_empty()
            && self.unrecorded.is_empty()
            && self.dangling.is_empty()
            && self.within.is_empty()
    }

    pub fn confirms(&self, finding: &Finding) -> bool {
        let is_pair = |pair: [StackId; 2], a, b| pair == [a, b] || pair == [b, a];
        match (finding.kind, &lines(finding)[..]) {
            (MissingRecordStream, [last, ..]) => self.unrecorded.contains(last),
            (UseAfterFree, [node]) => self.dangling.contains(node),
            (kind, &[a, b]) => {
                self.conflicts.iter().any(|own| own.kind == kind && is_pair(own.stacks, a, b))
                    || (kind == DataRace && self.within.iter().any(|pair| is_pair(*pair, a, b)))
            }
            _ => false,
        }
    }
}

fn conflict(one: &Touch, other: &Touch) -> bool {
    (one.writes || other.writes) && !one.bytes.is_disjoint(&other.bytes)
}

pub struct Generator {
    pub program: Program,
    /// How many activities only set the stage.
    pub prelude: usize,
    rng: Rng,
    /// Each vertex's predecessors.
    edges: Vec<Vec<usize>>,
    host: usize,
    /// The vertices that are turns in a stream.
    turns: BTreeSet<usize>,
    tails: [usize; 3],
    blocks: Vec<(Tensor, u32)>,
    events: Vec<(EventId, Option<usize>)>,
    /// Each is recorded once: its vertex, and whether that is in a stream yet.
    flags: Vec<(EventId, usize, bool)>,
    graphs: Vec<Graph>,
    works: Vec<Work>,
    frees: Vec<Free>,
    truth: Truth,
}

impl Generator {
    /// `None` if the program would deadlock.
    pub fn generate(seed: u64, features: Features) -> Option<(Self, Truth)> {
        let mut program = Program::default();
        let blocks = STREAMS.iter().take(BLOCKS).map(|&owner| (program.empty(owner), 0)).collect();
        let events = (0..2).map(|_| (program.event(EventKind::Latest), None)).collect();
        let flags = (1..=FLAGS).map(|at| (program.event(EventKind::Flag), at, false)).collect();
        if !features.flags {
            program.activities.truncate(program.activities.len() - FLAGS);
        }
        let (graphs, works, frees, truth) = Default::default();
        let (prelude, rng) = (program.activities.len(), Rng::with_seed(seed));
        let (edges, host, tails) = (vec![Vec::new(); 1 + FLAGS], 0, [0; 3]);
        let mut this = Self {
            program,
            prelude,
            rng,
            edges,
            host,
            turns: (1..=FLAGS).collect(),
            tails,
            blocks,
            events,
            flags,
            graphs,
            works,
            frees,
            truth,
        };
        for _ in 0..this.rng.usize(5..40) {
            this.step(features);
        }
        if features.flags {
            (0..FLAGS).for_each(|flag| this.record_flag(flag));
        }
        let truth = this.judge()?;
        Some((this, truth))
    }

    fn vertex(&mut self, after: &[usize]) -> usize {
        self.edges.push(after.to_vec());
        self.edges.len() - 1
    }

    /// Issues something to `stream`, which also waits for `after`.
    fn turn(&mut self, stream: StreamId, after: Option<usize>) -> usize {
        self.host = self.vertex(&[self.host]);
        let tail = self.tails[stream.0 as usize];
        let turn = self.vertex(&[self.host, tail, after.unwrap_or(tail)]);
        self.tails[stream.0 as usize] = turn;
        self.turns.insert(turn);
        turn
    }

    /// Issues work that touches memory: to the host with `None`.
    fn work(
        &mut self,
        stream: Option<StreamId>,
        stack: StackId,
        graph: Option<GraphId>,
        touch: Touch,
    ) {
        let vertex = match stream {
            Some(stream) => self.work_turn(stream),
            None => {
                self.host = self.vertex(&[self.host]);
                self.host
            }
        };
        let activity = self.program.activities.len() - 1;
        self.works.push(Work { activity, vertex, stack, stream, graph, touch });
    }

    /// The stream's frees are judged at this turn.
    fn work_turn(&mut self, stream: StreamId) -> usize {
        let turn = self.turn(stream, None);
        for free in self.frees.iter_mut().filter(|free| STREAMS[free.block] == stream) {
            free.judged.get_or_insert(turn);
        }
        turn
    }

    /// Whether waits alone lead from `first` to `second`, with no help from the host.
    fn is_awaited(&self, first: usize, second: usize) -> bool {
        let (mut open, mut seen) = (vec![second], BTreeSet::new());
        while let Some(next) = open.pop() {
            if self.turns.contains(&next) && seen.insert(next) {
                open.extend_from_slice(&self.edges[next]);
            }
        }
        seen.contains(&first)
    }

    fn block_host(&mut self, until: usize) {
        self.host = self.vertex(&[self.host, until]);
    }

    fn stream(&mut self) -> StreamId {
        STREAMS[self.rng.usize(..STREAMS.len())]
    }

    fn access(&mut self) -> (Access, Touch) {
        self.program.stack = Some(StackId(self.program.activities.len() as u32));
        let (block, writes) = (self.rng.usize(..BLOCKS), self.rng.u8(..3) == 0);
        let (tensor, generation) = self.blocks[block];
        let dims = match self.rng.u8(..3) {
            0 => [(1, 0), (12, 1)],
            _ => [(self.rng.u64(1..4), self.rng.u64(0..5)), (self.rng.u64(1..3), 1)],
        };
        let region = region(tensor.address() + 4 * self.rng.u64(0..4), 4, &dims);
        let touch = Touch { block, generation, bytes: enumerate(&region), writes };
        let mode = if writes { Mode::Write } else { Mode::Read };
        (Access { mode, extent: Extent::Exact, region }, touch)
    }

    fn step(&mut self, features: Features) {
        let (stream, other) = (self.stream(), self.stream());
        let (event, flag) = (self.rng.usize(..self.events.len()), self.rng.usize(..FLAGS));
        match self.rng.u8(..32) {
            0..=4 => {
                self.program.wait_stream(stream, other);
                let record = self.turn(other, None);
                self.turn(stream, Some(record));
            }
            5 | 6 => {
                self.program.record(stream, self.events[event].0);
                self.events[event].1 = Some(self.turn(stream, None));
            }
            7 | 8 => {
                self.program.wait(stream, self.events[event].0);
                self.turn(stream, self.events[event].1);
            }
            9 => {
                self.program.sync_event(self.events[event].0);
                self.block_host(self.events[event].1.unwrap_or(0));
            }
            10 => self.sync(stream),
            11 if self.rng.bool() => {
                self.program.sync_all();
                self.tails.into_iter().for_each(|tail| self.block_host(tail));
            }
            12 => {
                let (access, touch) = self.access();
                let stack = self.program.host(access);
                self.work(None, stack, None, touch);
            }
            13 | 14 if features.flags => {
                self.program.wait(stream, self.flags[flag].0);
                self.turn(stream, Some(self.flags[flag].1));
            }
            15..=17 if features.flags => self.record_flag(flag),
            18..=20 if features.frees => self.free_and_reuse(),
            21 if features.graphs => self.capture(),
            22..=24 if !self.graphs.is_empty() => self.replay(stream),
            _ => {
                let (access, touch) = self.access();
                let stack = self.program.op(stream, &[access]);
                self.work(Some(stream), stack, None, touch);
            }
        }
    }

    fn sync(&mut self, stream: StreamId) {
        self.program.sync(stream);
        self.block_host(self.tails[stream.0 as usize]);
    }

    fn record_flag(&mut self, flag: usize) {
        let (event, vertex, recorded) = self.flags[flag];
        if !recorded {
            let stream = self.stream();
            self.program.record(stream, event);
            let turn = self.turn(stream, None);
            self.edges[vertex].push(turn);
            self.flags[flag].2 = true;
        }
    }

    fn free_and_reuse(&mut self) {
        let block = self.rng.usize(..BLOCKS);
        let (tensor, generation) = self.blocks[block];
        let guards: Vec<_> = STREAMS.into_iter().filter(|_| self.rng.u8(..3) == 0).collect();
        self.program.stack = Some(StackId(self.program.activities.len() as u32));
        self.program.free_guarded(tensor, &guards);
        let host = self.host;
        guards.iter().for_each(|&guard| self.sync(guard));
        self.frees.push(Free { host, judged: None, block, generation, guards });
        self.program.reuse(tensor);
        self.blocks[block].1 += 1;
    }

    fn capture(&mut self) {
        let node = |this: &mut Self, stream| {
            let (access, touch) = this.access();
            (this.program.op(stream, &[access]), touch)
        };
        self.program.push(Kind::CaptureBegin { stream: C });
        let first = node(self, C);
        self.program.wait_stream(FORK, C);
        let (forked, beside) = (node(self, FORK), node(self, C));
        self.program.wait_stream(C, FORK);
        let last = node(self, C);
        let id = GraphId(self.graphs.len() as u64);
        self.program.push(Kind::CaptureEnd { stream: C, graph: Some(id) });
        if conflict(&forked.1, &beside.1) {
            self.truth.within.push([forked.0, beside.0]);
        }
        self.graphs.push(Graph { id, nodes: [first, forked, beside, last] });
    }

    fn replay(&mut self, stream: StreamId) {
        let Graph { id, nodes } = self.graphs[self.rng.usize(..self.graphs.len())].clone();
        self.program.replay(stream, id);
        for (stack, touch) in nodes {
            if touch.generation == self.blocks[touch.block].1 {
                self.work(Some(stream), stack, Some(id), touch);
            } else {
                self.work_turn(stream);
                self.truth.dangling.insert(stack);
            }
        }
    }

    /// For each vertex, which come before it; `None` if there is a cycle.
    fn closure(&self) -> Option<Vec<Vec<bool>>> {
        let ancestors = |vertex: usize| {
            let mut seen = vec![false; self.edges.len()];
            let mut open = self.edges[vertex].clone();
            while let Some(next) = open.pop() {
                if !std::mem::replace(&mut seen[next], true) {
                    open.extend_from_slice(&self.edges[next]);
                }
            }
            (!seen[vertex]).then_some(seen)
        };
        (0..self.edges.len()).map(ancestors).collect()
    }

    fn judge(&mut self) -> Option<Truth> {
        let mut truth = Truth { before: self.closure()?, ..std::mem::take(&mut self.truth) };
        let mut exposed = BTreeMap::new();
        for free in &self.frees {
            let judged = free.judged.unwrap_or(self.tails[free.block]);
            for stream in STREAMS.into_iter().filter(|stream| !free.guards.contains(stream)) {
                let mut last = None;
                for work in self.works.iter().filter(|work| work.stream == Some(stream)) {
                    let its =
                        (work.touch.block, work.touch.generation) == (free.block, free.generation);
                    if its
                        && !truth.precedes(work.vertex, free.host)
                        && !self.is_awaited(work.vertex, judged)
                    {
                        exposed.insert(work.vertex, free.judged.unwrap_or(usize::MAX));
                        truth.unrecorded.insert(work.stack);
                        last = Some(work.stack);
                    }
                }
                truth.last_unrecorded.extend(last);
            }
        }
        for (index, second) in self.works.iter().enumerate() {
            for first in &self.works[..index] {
                let ordered = truth.precedes(first.vertex, second.vertex)
                    || truth.precedes(second.vertex, first.vertex);
                let same_graph = first.graph.is_some()
                    && (first.graph, first.stream) == (second.graph, second.stream);
                if !ordered && !same_graph && conflict(&first.touch, &second.touch) {
                    let reuse = first.touch.generation != second.touch.generation;
                    truth.conflicts.push(Conflict {
                        kind: if reuse { UseAfterFree } else { DataRace },
                        stacks: [first.stack, second.stack],
                        vertices: [first.vertex, second.vertex],
                        first_activity: first.activity,
                        follows_missing_record: reuse
                            && exposed.get(&first.vertex).is_some_and(|&at| at <= second.vertex),
                    });
                }
            }
        }
        Some(truth)
    }
}
