//! The checker of one process. It routes each activity to a capture or to the present interval, and
//! keeps what outlives a cut: the graphs, and which pools are theirs.

use npusan_activity::{
    Access, Activity, Check, Cut, GraphId, Kind, Launch, NameId, ProcessId, Replay, Span, StreamId,
    ThreadRanges, limit,
};

use crate::allocations::{Allocations, GraphMemory};
use crate::finding::{Place, ReportedAccess};
use crate::graph::{Captures, GraphPools, Graphs, OpaqueGraphs};
use crate::host_checks;
use crate::interval::{Interval, Lifetimes};
use crate::launch::{self, Destinations};
use crate::order::OrderingCall;
use crate::part::Part;
use crate::recent::Recent;
use crate::results::Results;
use crate::usage::Source;
use crate::verdict::Ending;
use crate::{ending, replay};

limit!(DESTINATIONS = "host destinations of a launch": 4096, "ranges",
    Detail("Further ones may be taken for inputs of an opaque graph"));

/// What the activities so far say of the next ones. A cut ends it along with the interval.
#[derive(Default)]
struct Context {
    ranges: ThreadRanges<u32>,
    recent: Recent,
    /// The host memory that the next launch or host access writes.
    host_destinations: Vec<Span>,
}

pub struct ProcessChecker {
    interval: Interval,
    context: Context,
    allocations: Allocations,
    captures: Captures,
    graphs: Graphs,
    opaque_graphs: OpaqueGraphs,
    pools: GraphPools,
    has_replayed_opaque: bool,
    ended_captures: u32,
}

impl ProcessChecker {
    pub fn new(id: ProcessId) -> Self {
        Self {
            interval: Interval::new(id),
            context: Context::default(),
            allocations: Allocations::default(),
            captures: Captures::default(),
            graphs: Graphs::default(),
            opaque_graphs: OpaqueGraphs::default(),
            pools: GraphPools::default(),
            has_replayed_opaque: false,
            ended_captures: 0,
        }
    }

    pub fn observe(&mut self, activity: &Activity, results: &mut Results) {
        self.interval.begin_activity(place(activity), results);
        self.dispatch(&activity.kind, results);
        if let Some(limit) =
            self.interval.end_activity(results).or_else(|| self.captures.passed_limit())
        {
            results.overflows().count(limit, 1);
            self.cut_after_loss(results);
        }
    }

    pub fn end(
        mut self,
        activity: &Activity,
        exited: bool,
        check_live: bool,
        results: &mut Results,
    ) {
        self.interval.begin_activity(place(activity), results);
        if check_live {
            ending::check_live_blocks(exited, &mut self.interval, results);
        }
        let ending = if exited { Ending::Exit } else { Ending::Pause };
        ending::close(ending, &mut self.interval, &self.pools, results);
    }

    pub fn pending(&self) -> Vec<ReportedAccess> {
        self.context.recent.pending(self.interval.lanes().host())
    }

    pub fn unmet_waits(&self) -> Vec<(StreamId, Place)> {
        self.interval.unmet_waits()
    }

    fn dispatch(&mut self, kind: &Kind, results: &mut Results) {
        let thread = self.interval.now().thread;
        match *kind {
            Kind::Launch(ref launch) => self.launch(launch, results),
            Kind::HostAccess { name, ref accesses } => self.host_access(name, accesses, results),
            Kind::Sample { stream, ref pieces } => {
                self.interval.host().uploads().stage(stream, pieces)
            }
            Kind::HostDestination(span) => self.context.note_host_destination(span),
            Kind::HostTouch { name, word, mode, change } => {
                let source = self.source(name, None);
                host_checks::touch((word, mode), change, source, &mut self.interval, results);
            }
            Kind::Stream { stream, info } => self.interval.lanes_mut().describe(stream, info),
            Kind::StreamDestroyed { stream } => self.interval.lanes_mut().destroy(stream),
            Kind::Cut(cut) => self.cut(cut, results),
            // This arrives only under `check_live`. The syncs that follow would hide every use.
            Kind::ShuttingDown => ending::check_live_blocks(true, &mut self.interval, results),
            Kind::Blind(ref blindness) if blindness.off => match blindness.check {
                Check::Races => self.interval.switch_races_off(),
                Check::Lifetimes => self.interval.memory_mut().switch_lifetimes_off(),
                Check::Stacks | Check::Latency => {}
            },
            Kind::RangeBegin { name } => self.context.ranges.begin(thread, name, ()),
            Kind::RangeEnd { name } => _ = self.context.ranges.end(thread, name),
            // Each of these ignores the kinds that are not its own.
            _ => {
                self.dispatch_memory(kind, results);
                self.dispatch_ordering(kind, results);
                self.dispatch_graphs(kind, results);
            }
        }
    }

    fn dispatch_memory(&mut self, kind: &Kind, results: &mut Results) {
        let Self { interval, allocations, captures, graphs, opaque_graphs, pools, .. } = self;
        let (now, has_replayed_opaque) = (interval.now(), self.has_replayed_opaque);
        let graphs = GraphMemory {
            captures,
            known: graphs,
            opaque: opaque_graphs,
            pools,
            has_replayed_opaque,
        };
        match *kind {
            Kind::Alloc(block) => allocations.allocate(block, graphs, interval, results),
            Kind::Free { block, ref guards } => {
                allocations.free(block, guards, graphs, interval, results)
            }
            Kind::PinnedAlloc { name, span } => {
                let source = self.context.source(name, None, now);
                allocations.allocate_pinned(span, source, graphs, interval, results);
            }
            Kind::PinnedFree { address } => allocations.free_pinned(address, now),
            Kind::RecordStream { address, stream } => {
                interval.memory_mut().blocks_mut().record_stream(address, stream, now);
            }
            Kind::EraseStream { address, stream } => {
                interval.memory_mut().blocks_mut().erase_stream(address, stream);
            }
            _ => {}
        }
    }

    fn dispatch_ordering(&mut self, kind: &Kind, results: &mut Results) {
        match *kind {
            Kind::EventCreated { event, kind } => {
                self.captures.forget_record(event);
                let (events, schedule) = self.interval.events();
                events.create(event, kind, schedule);
            }
            Kind::EventDestroyed { event } => {
                self.captures.forget_record(event);
                let (events, schedule) = self.interval.events();
                events.destroy(event, schedule);
            }
            Kind::Record { event, stream } => {
                self.order(stream, OrderingCall::Record(event), results)
            }
            Kind::Wait { event, stream } => self.order(stream, OrderingCall::Wait(event), results),
            Kind::Reset { event, stream } => {
                self.order(stream, OrderingCall::Reset(event), results)
            }
            Kind::ValueWrite { address, value, stream } => {
                self.order(stream, OrderingCall::ValueWrite { address, value }, results);
            }
            Kind::ValueWait { address, value, until, stream } => {
                self.order(stream, OrderingCall::ValueWait { address, value, until }, results);
            }
            Kind::SyncBegin(scope) => self.interval.begin_sync(scope),
            Kind::SyncEnd { done } => self.interval.end_sync(done, results),
            Kind::FrameworkQuery { event, asker } => {
                self.interval.note_framework_query(event, asker, results);
            }
            Kind::CallbackBegin(run) => self.interval.begin_callback(run, results),
            Kind::CallbackEnd => self.interval.end_callback(results),
            _ => {}
        }
    }

    fn dispatch_graphs(&mut self, kind: &Kind, results: &mut Results) {
        match *kind {
            Kind::CaptureBegin { stream } => {
                self.pools.note_capturing(stream);
                self.captures.begin(stream, self.interval.tick());
            }
            Kind::CaptureEnd { stream, graph } => self.end_capture(stream, graph, results),
            Kind::GroupBegin { stream } => self.captures.begin_group(stream),
            Kind::GroupEnd { stream, group } => self.captures.end_group(stream, group),
            Kind::UpdateBegin { stream, group } => self.captures.begin_update(stream, group),
            Kind::UpdateEnd { stream } => self.end_update(stream, results),
            Kind::Replay(ref replay) => self.replay(replay, results),
            Kind::GraphDestroyed { graph } => {
                self.opaque_graphs.forget_graph(graph);
                self.destroy_graph(graph, results);
            }
            Kind::GraphPool { graph, pool, sole_user } => {
                self.pools.note_pool(pool);
                self.opaque_graphs.note_graph(graph, pool, sole_user);
            }
            Kind::PoolContents(ref contents) => self.opaque_graphs.note_contents(contents),
            _ => {}
        }
    }

    fn host_access(&mut self, name: NameId, accesses: &[Access], results: &mut Results) {
        let (source, host) = (self.source(name, None), &self.context.host_destinations);
        let destinations = Destinations { host, opaque_graphs: &self.opaque_graphs };
        launch::on_host(accesses, source, destinations, &mut self.interval, results);
        self.context.host_destinations.clear();
    }

    fn source(&self, op: NameId, stream: Option<StreamId>) -> Source {
        self.context.source(op, stream, self.interval.now())
    }

    fn launch(&mut self, launch: &Launch, results: &mut Results) {
        let (source, interval) =
            (self.source(launch.name, Some(launch.stream)), &mut self.interval);
        if self.captures.diverts(launch.stream) {
            self.context
                .host_destinations
                .iter()
                .for_each(|&to| interval.host().touches().note_captured_download(to));
            let accesses = launch::captured(launch, interval, results);
            self.captures.launch(launch, interval.tick(), source, accesses);
        } else {
            let Context { recent, host_destinations: host, .. } = &mut self.context;
            let destinations = Destinations { host, opaque_graphs: &self.opaque_graphs };
            launch::eager(launch, source, destinations, interval, recent, results);
        }
        self.context.host_destinations.clear();
    }

    fn order(&mut self, stream: StreamId, call: OrderingCall, results: &mut Results) {
        if self.captures.is_empty() || !self.capture_ordering(stream, call) {
            let lane = self.interval.lane(stream);
            self.interval.order(lane, call, None, results);
        }
    }

    /// Returns false if the call is no part of a capture, and so takes effect now.
    fn capture_ordering(&mut self, stream: StreamId, call: OrderingCall) -> bool {
        let now = self.interval.now();
        let (events, schedule) = self.interval.events();
        let seq = schedule.lanes_mut().tick();
        match call {
            OrderingCall::Record(event) => self.captures.forget_record(event),
            OrderingCall::Wait(event)
                if self.captures.wait(stream, event, seq, now, schedule.waits_mut()) =>
            {
                self.pools.note_capturing(stream);
                return true;
            }
            _ => {}
        }
        if !self.captures.is_capturing(stream) {
            return false;
        }
        if events.capture(call, schedule) {
            self.captures.external(stream, call, seq);
        } else if let OrderingCall::Record(event) = call {
            self.captures.record(stream, event, seq, now);
        }
        true
    }

    fn end_capture(&mut self, stream: StreamId, id: Option<GraphId>, results: &mut Results) {
        let was_seen_to_begin = self.captures.is_capturing(stream);
        let capture = self.captures.end(stream);
        if !was_seen_to_begin || capture.as_ref().is_some_and(|capture| capture.is_interrupted()) {
            self.pools.note_capturing(stream);
            self.restart_after_missed_start(stream, results);
        }
        let covered = self.interval.lifetimes().covered;
        for free in capture.iter().flat_map(|capture| capture.covered_frees()) {
            covered.note_late(free, &results.lines);
        }
        let Some(id) = id else { return };
        self.destroy_graph(id, results);
        self.ended_captures = self.ended_captures.saturating_add(1);
        let mut cases = Vec::new();
        if let Some(graph) =
            capture.and_then(|it| self.graphs.add((id, self.ended_captures), it, &mut cases))
        {
            graph.check_within(&mut cases, &mut results.coverage);
        }
        self.interval.report(cases, results);
    }

    fn end_update(&mut self, stream: StreamId, results: &mut Results) {
        let Some(update) = self.captures.end_update(stream) else {
            return self.restart_after_missed_start(stream, results);
        };
        if let Some([replaced, new]) = self.graphs.update(update) {
            self.interval.check_update(stream, &replaced, &new, results);
            self.retire(&replaced, results);
        }
    }

    fn destroy_graph(&mut self, id: GraphId, results: &mut Results) {
        self.interval.syncs().forget_graph(id);
        if let Some(graph) = self.graphs.remove(id) {
            graph.parts().for_each(|part| self.retire(&part, results));
        }
    }

    fn retire(&mut self, part: &Part, results: &mut Results) {
        let Lifetimes { memory, lanes, .. } = self.interval.lifetimes();
        memory.history_mut().retire(part, lanes.finished(), results.overflows());
    }

    fn replay(&mut self, replay: &Replay, results: &mut Results) {
        // No node can stand for a graph within a graph.
        if self.captures.diverts(replay.stream) {
            return self.captures.invalidate(replay.stream);
        }
        let (source, interval) =
            (self.source(NameId::NONE, Some(replay.stream)), &mut self.interval);
        let end = match self.graphs.get(replay.graph) {
            Some(graph) => replay::known(&graph, replay, source, interval, results),
            None => {
                self.has_replayed_opaque = true;
                replay::opaque(replay, source, &mut self.opaque_graphs, interval, results)
            }
        };
        self.context.recent.push(end, source, None);
    }

    fn cut(&mut self, cut: Cut, results: &mut Results) {
        // Frees were missed, and the pools are read again after each cut.
        self.opaque_graphs = OpaqueGraphs::default();
        if let Cut::Window { .. } = cut {
            ending::close(Ending::Pause, &mut self.interval, &self.pools, results);
            self.captures.interrupt();
            self.graphs.forget_empty();
            self.start_interval();
        } else {
            self.cut_after_loss(results);
        }
    }

    /// Anything at all may have been missed, so every graph is opaque from now on.
    fn cut_after_loss(&mut self, results: &mut Results) {
        self.interval.close_suspects(Ending::Loss, results);
        (self.captures, self.graphs) = Default::default();
        self.start_interval();
    }

    /// A capture or an update ends whose beginning was missed. Some of what passed for work since
    /// the last cut never ran, so the history is dropped.
    fn restart_after_missed_start(&mut self, stream: StreamId, results: &mut Results) {
        if self.interval.lanes().is_after_cut() {
            self.interval.retract(stream, results);
            self.start_interval();
        }
    }

    fn start_interval(&mut self) {
        self.interval.cut();
        self.allocations.cut();
        self.context = Context::default();
    }
}

impl Context {
    fn source(&self, op: NameId, stream: Option<StreamId>, at: Place) -> Source {
        Source { op, stream, at, range: self.ranges.innermost(at.thread) }
    }

    fn note_host_destination(&mut self, span: Span) {
        if !DESTINATIONS.is_reached(self.host_destinations.len()) {
            self.host_destinations.push(span);
        }
    }
}

fn place(activity: &Activity) -> Place {
    Place { time: activity.time, thread: activity.thread, stack: activity.stack }
}
