//! What each kind of activity draws.

use std::collections::BTreeMap;
use std::io::Write;

use npusan_activity::{
    Activity, Catalog, Cut, EventId, Kind, Launch, Metric, NameId, ProcessId, Replay, StackId,
    StreamId, Timing, limit,
};
use rustc_hash::FxHashMap;

use super::format::{Details, Events, Point, microseconds};
use super::lanes::{Lanes, Track};
use crate::graphs::{Graph, Graphs};
use crate::latency::metric_name;
use crate::line::Line;
use crate::memory::{Memory, Usage};
use crate::tensor::Described;

limit!(LOOSE_ENDS = "unfinished arrows": 16_384, "arrows of one kind and process that have only one end",
    Detail("Older arrows are not drawn"));
limit!(TENSORS = "tensors of a drawn launch": 16, "tensors in the details of a launch in the timeline",
    Detail("The rest are not listed"));
/// A decode loop replays thousands of nodes a hundred times a second, which no viewer could load.
/// So after this many nodes, replays are drawn whole only as fast as `NODES_PER_SECOND` allows.
const FIRST_NODES: u64 = 100_000;
const NODES_PER_SECOND: u64 = 2000;

/// What is remembered of one process.
pub struct ProcessDrawing {
    lanes: Lanes,
    /// For each launch, this holds its enqueueing or its call, whichever came first.
    handoffs: BTreeMap<u64, Handoff>,
    /// Each event's latest record.
    records: FxHashMap<EventId, Point>,
    memory: Memory,
}

#[derive(Clone, Copy)]
enum Handoff {
    Enqueued(Point),
    Called(Point),
}

impl ProcessDrawing {
    pub fn new(process: ProcessId, catalog: &Catalog) -> Self {
        Self {
            lanes: Lanes::new(process, catalog),
            handoffs: BTreeMap::new(),
            records: FxHashMap::default(),
            memory: Memory::default(),
        }
    }
}

#[derive(Default)]
pub struct NodeBudget {
    first_replay: Option<u64>,
    spent: u64,
}

impl NodeBudget {
    fn spend(&mut self, nodes: usize, time: u64) -> bool {
        let seconds = time.saturating_sub(*self.first_replay.get_or_insert(time)) / 1_000_000_000;
        let allowed = self.spent < FIRST_NODES + seconds * NODES_PER_SECOND;
        self.spent += if allowed { nodes as u64 } else { 0 };
        allowed
    }
}

/// Draws one activity.
pub struct Canvas<'a, W: Write> {
    pub events: &'a mut Events<W>,
    pub drawing: &'a mut ProcessDrawing,
    pub activity: &'a Activity,
    pub catalog: &'a Catalog,
    /// The annotation around the activity.
    pub range: NameId,
}

impl<'a, W: Write> Canvas<'a, W> {
    /// `graphs` has not yet seen the activity.
    pub fn draw(&mut self, graphs: &Graphs, budget: &mut NodeBudget) {
        let Activity { process, thread, ref kind, .. } = *self.activity;
        let runs = |stream| !graphs.is_capturing(process, stream);
        self.memory();
        match *kind {
            Kind::Timing(ref timing) => self.timing(timing),
            Kind::RangeBegin { .. } => _ = self.drawing.lanes.thread(thread, self.events),
            Kind::Launch(ref launch) if runs(launch.stream) => self.launch(launch),
            Kind::Replay(ref replay) => {
                self.replay(replay, graphs.get(process, replay.graph), budget)
            }
            Kind::Record { event, stream } if runs(stream) => self.record(event, stream),
            Kind::Wait { event, stream } if runs(stream) => self.wait(event, stream),
            Kind::Record { event, .. }
            | Kind::Reset { event, .. }
            | Kind::EventDestroyed { event } => {
                self.drawing.records.remove(&event);
            }
            Kind::CaptureBegin { stream } => _ = self.tick(stream, "graph", "capture begins"),
            Kind::CaptureEnd { stream, .. } => _ = self.tick(stream, "graph", "capture ends"),
            Kind::Failure { call, code, meaning, .. } => {
                let (call, meaning) = (self.catalog.name(call), self.catalog.name(meaning));
                self.marker("failure", format!("{call} failed: {code} {meaning}").trim_end());
            }
            Kind::Cut(cut) => self.cut(cut),
            Kind::Stall(stall) => {
                self.marker("stall", &format!("stalled in {}", self.catalog.name(stall.call)));
            }
            _ => {}
        }
    }

    fn timing(&mut self, timing: &Timing) {
        let lane = self.drawing.lanes.thread(self.activity.thread, self.events);
        let at = Point { lane, ts: self.now() };
        let name = self.catalog.name(timing.name);
        let mut numbers = vec![("host_ns", timing.duration_ns as i64)];
        numbers.extend((timing.bytes > 0).then_some(("bytes", timing.bytes as i64)));
        numbers.extend(timing.result.map(|result| ("result", result)));
        let handle = |id| self.catalog.stream(self.activity.process, id).handle;
        let details = Details {
            stream: timing.stream.map(|id| format!("{:#x}", handle(id))),
            numbers: &numbers,
            ..self.details(self.activity.stack, timing.range)
        };
        // Waits in the queue overlap, so each is a tick and an arrow rather than a slice.
        let handoff = if timing.metric == Metric::Queue {
            self.events.slice(at, 1, "queue", &format!("enqueue {name}"), &details);
            Handoff::Enqueued(at)
        } else {
            let end = microseconds(self.activity.time.saturating_add(timing.duration_ns));
            let dur = (end - at.ts).max(1);
            self.events.slice(at, dur, metric_name(timing.metric), name, &details);
            Handoff::Called(at)
        };
        if timing.launch != 0 {
            self.hand_off(timing.launch, handoff);
        }
    }

    fn hand_off(&mut self, launch: u64, new: Handoff) {
        let handoffs = &mut self.drawing.handoffs;
        match (handoffs.remove(&launch), new) {
            (Some(Handoff::Enqueued(from)), Handoff::Called(to))
            | (Some(Handoff::Called(to)), Handoff::Enqueued(from)) => {
                self.events.arrow("queue", from, to);
            }
            _ => {
                handoffs.insert(launch, new);
                if LOOSE_ENDS.is_passed(handoffs.len() as u64) {
                    handoffs.pop_first();
                }
            }
        }
    }

    fn launch(&mut self, launch: &Launch) {
        let tensors = launch.accesses.iter().take(TENSORS.size);
        let blocks = [("blocks", i64::from(launch.blocks))];
        let details = Details {
            tensors: tensors.map(|access| Described(access).to_string()).collect(),
            numbers: if launch.blocks > 0 { &blocks } else { &[] },
            ..self.details(self.activity.stack, self.range)
        };
        let at = self.place(Track::Stream(launch.stream), self.now());
        self.events.slice(at, 1, "work", self.catalog.name(launch.name), &details);
    }

    fn record(&mut self, event: EventId, stream: StreamId) {
        let at = self.tick(stream, "order", "record event");
        LOOSE_ENDS.clear_if_full(&mut self.drawing.records);
        self.drawing.records.insert(event, at);
    }

    fn wait(&mut self, event: EventId, stream: StreamId) {
        let record = self.drawing.records.get(&event).copied();
        let earliest = record.map_or(0, |record| record.ts + 1).max(self.now());
        let at = self.place(Track::Stream(stream), earliest);
        let details = self.details(self.activity.stack, self.range);
        self.events.slice(at, 1, "order", "wait for event", &details);
        if let Some(record) = record {
            self.events.arrow("event", record, at);
        }
    }

    fn replay(&mut self, replay: &Replay, graph: Option<&Graph>, budget: &mut NodeBudget) {
        let drawn = graph.filter(|graph| budget.spend(graph.nodes.len(), self.activity.time));
        let (name, note) = match graph {
            None => ("replay graph".to_owned(), "its capture was not seen"),
            Some(graph) => (
                format!("replay graph {}", graph.number),
                if drawn.is_some() { "" } else { "its nodes are left out, to keep the file small" },
            ),
        };
        let at = self.place(Track::Stream(replay.stream), self.now());
        let details = Details { note, ..self.details(self.activity.stack, self.range) };
        self.events.slice(at, 1, "work", &name, &details);
        if let Some(graph) = drawn {
            self.nodes(graph, at);
        }
    }

    /// Each node goes just after the last of those that it waits for.
    fn nodes(&mut self, graph: &Graph, replay: Point) {
        let mut points: Vec<Point> = Vec::with_capacity(graph.nodes.len());
        for (index, node) in graph.nodes.iter().enumerate() {
            let earlier = node.after.iter().filter_map(|&other| points.get(other as usize));
            let sources = earlier.copied().chain(node.after.is_empty().then_some(replay));
            let earliest = sources.clone().map(|source| source.ts + 1).max().unwrap_or(replay.ts);
            let track = self.drawing.lanes.track_of_node(node.stream, node.range);
            let at = self.place(track, earliest);
            let handle = self.catalog.stream(self.activity.process, node.stream).handle;
            let details = Details {
                stream: Some(format!("{handle:#x}")),
                numbers: &[("graph", graph.number.into()), ("node", index as i64)],
                ..self.details(node.stack, node.range)
            };
            self.events.slice(at, 1, "node", self.catalog.name(node.name), &details);
            sources.for_each(|source| self.events.arrow("dependency", source, at));
            points.push(at);
        }
    }

    fn memory(&mut self) {
        let before = self.drawing.memory.usage();
        self.drawing.memory.observe(&self.activity.kind);
        let after = self.drawing.memory.usage();
        let name = if after.relative { "memory change" } else { "memory" };
        let series = |usage: Usage| {
            [("allocated", usage.allocated), ("reserved", usage.reserved), ("pinned", usage.pinned)]
        };
        for ((series, old), (_, new)) in series(before).into_iter().zip(series(after)) {
            if old != new {
                self.events.counter(self.drawing.lanes.pid, self.now(), name, series, new);
            }
        }
    }

    fn cut(&mut self, cut: Cut) {
        self.drawing.records.clear();
        let text = match cut {
            Cut::Attach => "npusan attached".to_owned(),
            Cut::Loss(records) => format!("{records} records lost"),
            Cut::Window { unobserved_ns } => {
                format!("not watched for the last {} ms", unobserved_ns / 1_000_000)
            }
        };
        self.marker("coverage", &text);
    }

    fn marker(&mut self, category: &str, text: &str) {
        self.events.marker(self.drawing.lanes.pid, self.now(), category, text);
    }

    fn tick(&mut self, stream: StreamId, category: &str, name: &str) -> Point {
        let at = self.place(Track::Stream(stream), self.now());
        let details = self.details(self.activity.stack, self.range);
        self.events.slice(at, 1, category, name, &details);
        at
    }

    fn details(&self, stack: StackId, range: NameId) -> Details<'a> {
        let line = Line::of(stack, self.catalog).map(|line| line.to_string());
        Details { line, annotation: self.catalog.name(range), ..Details::default() }
    }

    fn place(&mut self, track: Track, earliest: u64) -> Point {
        self.drawing.lanes.place(track, earliest, self.catalog, self.events)
    }

    fn now(&self) -> u64 {
        microseconds(self.activity.time)
    }
}
