//! The checker of one process. It routes each activity to a capture or to the present interval, and
//! keeps what outlives a cut: the graphs, and which pools are theirs.

use npusan_activity::{
    Activity, Block, Check, Cut, GraphId, Guards, Kind, Launch, NameId, Origin, ProcessId, Replay,
    Span, StreamId, ThreadRanges, limit,
};

use crate::clock::{Clock, View};
use crate::finding::{Place, ReportedAccess, Uncertainty};
use crate::findings::Results;
use crate::graph::{Captures, GraphPools, Graphs, OpaqueGraphs};
use crate::interval::Interval;
use crate::launch::{self, Destinations};
use crate::memory::{Freed, PoolBlock};
use crate::order::Ordering;
use crate::part::Part;
use crate::pinned_pool::PinnedPool;
use crate::recent::Recent;
use crate::shape::between;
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
    pinned_pool: PinnedPool,
    /// The host memory that the next launch or host access writes.
    host_destinations: Vec<Span>,
}

/// What has been seen of the process at some time, which makes some conflicts unprovable.
#[derive(Default)]
struct Sightings {
    pool_block: bool,
    opaque_replay: bool,
    /// How many captures have ended.
    graphs: u32,
}

pub struct ProcessChecker {
    interval: Interval,
    context: Context,
    captures: Captures,
    graphs: Graphs,
    opaque_graphs: OpaqueGraphs,
    pools: GraphPools,
    seen: Sightings,
}

impl ProcessChecker {
    pub fn new(id: ProcessId) -> Self {
        let (context, captures, graphs, opaque_graphs, pools, seen) = Default::default();
        Self { interval: Interval::new(id), context, captures, graphs, opaque_graphs, pools, seen }
    }

    pub fn observe(&mut self, activity: &Activity, results: &mut Results) {
        self.interval.begin_activity(place(activity), results);
        self.dispatch(&activity.kind, results);
        if let Some(limit) =
            self.interval.end_activity(results).or_else(|| self.captures.passed_limit())
        {
            results.overflows().count(limit, 1);
            self.lose(results);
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
        let now = self.interval.now();
        match *kind {
            Kind::Launch(ref launch) => self.launch(launch, results),
            Kind::HostAccess { name, ref accesses } => {
                let (source, host) = (self.source(name, None), &self.context.host_destinations);
                let destinations = Destinations { host, opaque_graphs: &self.opaque_graphs };
                launch::on_host(accesses, source, destinations, &mut self.interval, results);
                self.context.host_destinations.clear();
            }
            Kind::Sample { stream, ref pieces } => self.interval.uploads().stage(stream, pieces),
            Kind::HostDestination(span) => self.context.note_host_destination(span),
            Kind::HostTouch { name, word, mode } => {
                self.interval.touch(word, mode, self.source(name, None), results);
            }

            Kind::PinnedAlloc { name, span } => self.allocate_pinned(name, span, results),
            Kind::PinnedFree { address } => self.context.pinned_pool.free(address, now),
            Kind::Alloc(block) => self.allocate(addressable(block), results),
            Kind::Free { block, ref guards } => self.free(addressable(block), guards, results),
            Kind::RecordStream { address, stream } => {
                self.interval.memory_mut().blocks_mut().record_stream(address, stream, now);
            }
            Kind::EraseStream { address, stream } => {
                self.interval.memory_mut().blocks_mut().erase_stream(address, stream);
            }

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
            Kind::Record { event, stream } => self.order(stream, Ordering::Record(event), results),
            Kind::Wait { event, stream } => self.order(stream, Ordering::Wait(event), results),
            Kind::Reset { event, stream } => self.order(stream, Ordering::Reset(event), results),
            Kind::ValueWrite { address, value, stream } => {
                self.order(stream, Ordering::ValueWrite { address, value }, results);
            }
            Kind::ValueWait { address, value, until, stream } => {
                self.order(stream, Ordering::ValueWait { address, value, until }, results);
            }
            Kind::SyncBegin(scope) => self.interval.begin_sync(scope),
            Kind::SyncEnd { done } => self.interval.end_sync(done, results),
            Kind::CallbackBegin(run) => self.interval.begin_callback(run, results),
            Kind::CallbackEnd => self.interval.end_callback(results),

            Kind::CaptureBegin { stream } => {
                self.pools.note_capturing(stream);
                self.captures.begin(stream, self.interval.schedule().lanes_mut().tick());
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

            Kind::Stream { stream, info } => {
                self.interval.schedule().lanes_mut().describe(stream, info)
            }
            Kind::StreamDestroyed { stream } => {
                self.interval.schedule().lanes_mut().destroy(stream)
            }
            Kind::Cut(cut) => self.cut(cut, results),
            // This arrives only under `check_live`. The syncs that follow would hide every use.
            Kind::ShuttingDown => ending::check_live_blocks(true, &mut self.interval, results),
            Kind::Blind(ref blindness) if blindness.off => match blindness.check {
                Check::Races => self.interval.switch_races_off(),
                Check::Lifetimes => self.interval.memory_mut().switch_lifetimes_off(),
                Check::Stacks | Check::Latency => {}
            },
            Kind::RangeBegin { name } => self.context.ranges.begin(now.thread, name, ()),
            Kind::RangeEnd { name } => _ = self.context.ranges.end(now.thread, name),
            _ => {}
        }
    }

    fn source(&self, op: NameId, stream: Option<StreamId>) -> Source {
        let at = self.interval.now();
        Source { op, stream, at, range: self.context.ranges.innermost(at.thread) }
    }

    fn launch(&mut self, launch: &Launch, results: &mut Results) {
        let (source, interval) =
            (self.source(launch.name, Some(launch.stream)), &mut self.interval);
        if self.captures.diverts(launch.stream) {
            self.context
                .host_destinations
                .iter()
                .for_each(|&to| interval.host_touches().note_captured_download(to));
            let accesses = launch::captured(launch, interval, results);
            self.captures.launch(launch, interval.schedule().lanes_mut().tick(), source, accesses);
        } else {
            let Context { recent, host_destinations: host, .. } = &mut self.context;
            let destinations = Destinations { host, opaque_graphs: &self.opaque_graphs };
            launch::eager(launch, source, destinations, interval, recent, results);
        }
        self.context.host_destinations.clear();
    }

    fn order(&mut self, stream: StreamId, call: Ordering, results: &mut Results) {
        if self.captures.is_empty() || !self.capture_ordering(stream, call) {
            let lane = self.interval.schedule().lane(stream);
            self.interval.order(lane, call, None, results);
        }
    }

    /// Returns false if the call is no part of a capture, and so takes effect now.
    fn capture_ordering(&mut self, stream: StreamId, call: Ordering) -> bool {
        let now = self.interval.now();
        let (events, schedule) = self.interval.events();
        let seq = schedule.lanes_mut().tick();
        match call {
            Ordering::Record(event) => self.captures.forget_record(event),
            Ordering::Wait(event)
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
        } else if let Ordering::Record(event) = call {
            self.captures.record(stream, event, seq, now);
        }
        true
    }

    fn allocate(&mut self, block: Block, results: &mut Results) {
        if block.span.len == 0 {
            return;
        }
        let now = self.interval.now();
        let Some(owner) = block.origin.owner() else {
            self.interval.overwrite(block.span);
            self.interval.host_touches().forget_polls(block.span);
            return self.interval.memory_mut().allocate_in_runtime(
                block.span,
                now,
                results.overflows(),
            );
        };
        self.seen.pool_block = true;
        let is_private = self.pools.allocate(block.origin, self.captures.is_capturing(owner));
        // The allocator gives a capturing stream blocks of its graph's pool only.
        if matches!(block.origin, Origin::KnownPool { private: None, .. })
            && self.interval.lanes().is_after_cut()
        {
            let lane = self.interval.schedule().lane(owner);
            self.interval.schedule().lanes_mut().note_eager(lane);
        }
        let (memory, lanes, _) = self.interval.memory_and_order();
        let seq = lanes.tick();
        let pool_block = PoolBlock::new(owner, now, is_private.then_some(seq));
        memory.allocate_in_pool(block.span, pool_block, seq, lanes.finished(), results.overflows());
    }

    /// Whatever used these bytes before has lost them.
    fn allocate_pinned(&mut self, name: NameId, span: Span, results: &mut Results) {
        let span = between(span.start, span.end());
        if span.len == 0 {
            return;
        }
        self.interval.make_room_for_free(results);
        let last = Freed {
            seq: self.interval.schedule().lanes_mut().tick(),
            allocation: self.context.pinned_pool.allocate(span, self.interval.now()),
            origin: Origin::Pinned,
            private: None,
            guards: Guards::Unknown,
            uncertainty: None,
        };
        self.interval.reuse_pinned(&last, self.source(name, None), results);
        self.free_under_graphs(&last, true, results);
        self.interval.overwrite(span);
        self.interval.host_touches().forget_polls(span);
        self.interval.memory_mut().history_mut().shadow_mut().forget(span);
    }

    fn free(&mut self, block: Block, guards: &Guards, results: &mut Results) {
        if block.origin.owner().is_some() && block.span.len == 0 {
            return;
        }
        self.interval.make_room_for_free(results);
        let now = self.interval.now();
        let (memory, lanes, _) = self.interval.memory_and_order();
        let freed = memory.take_block(block, guards, lanes.tick(), now);
        match block.origin.owner() {
            Some(owner) => self.free_to_pool(freed, owner, results),
            None => self.free_to_runtime(freed, results),
        }
    }

    fn free_to_pool(&mut self, mut freed: Freed, owner: StreamId, results: &mut Results) {
        self.seen.pool_block = true;
        if self.pools.holds(&freed) && self.interval.memory_mut().checks_lifetimes() {
            return self.captures.free_private(&freed, results.overflows());
        }
        self.free_under_graphs(&freed, true, results);
        let lane = self.interval.schedule().lane(owner);
        let (memory, lanes, covered) = self.interval.memory_and_order();
        // An old block may be the output of a graph that has not been replayed since the cut.
        let may_be_a_graphs = match freed.origin {
            Origin::Pool { .. } => self.seen.opaque_replay && lanes.launches(lane)[0] == 0,
            _ => freed.pool().is_some(),
        };
        freed.uncertainty = (may_be_a_graphs && freed.allocation.allocated.is_none())
            .then_some(Uncertainty::GraphPool);
        let mut before_guards = Clock::default();
        if let Guards::Known(streams) = &freed.guards {
            let guards = streams.iter().filter_map(|&stream| lanes.find(stream, 0));
            guards.for_each(|guard| before_guards.join_seen(lanes.view(guard).own));
        }
        memory.free_to_pool(
            freed,
            View { host: lanes.host(), ..lanes.view(lane) },
            &before_guards,
            covered,
            results,
        );
    }

    fn free_to_runtime(&mut self, freed: Freed, results: &mut Results) {
        let span = freed.allocation.span;
        // A pool's memory can come back under the same blocks, as when a service sleeps and wakes.
        let pooled = self.interval.memory_mut().blocks().holds_pool(span)
            || (freed.allocation.allocated.is_none() && self.seen.pool_block);
        self.free_under_graphs(&freed, !pooled, results);
        self.opaque_graphs.release(span);
        self.interval.overwrite(span);
        let (memory, lanes, _) = self.interval.memory_and_order();
        let cases = memory.free_to_runtime(freed, lanes.host(), results.overflows());
        self.interval.report(cases, results);
    }

    /// The block's uses by running graphs become ordinary history, for the rules of a free to see.
    /// If it is gone `for_good`, those graphs may not be replayed again.
    fn free_under_graphs(&mut self, freed: &Freed, for_good: bool, results: &mut Results) {
        let (memory, lanes, _) = self.interval.memory_and_order();
        if !memory.checks_lifetimes() {
            return;
        }
        let (span, history) = (freed.allocation.span, memory.history_mut());
        for (part, address) in self.graphs.borrowers(span) {
            history.restore_borrowings(part, address, lanes.finished(), results.overflows());
        }
        if for_good {
            self.graphs.note_freed(span, || (freed.seq, freed.allocation.clone()));
            self.captures.free_borrowed(freed);
        }
    }

    fn end_capture(&mut self, stream: StreamId, id: Option<GraphId>, results: &mut Results) {
        let was_seen_to_begin = self.captures.is_capturing(stream);
        let capture = self.captures.end(stream);
        if !was_seen_to_begin || capture.as_ref().is_some_and(|capture| capture.is_interrupted()) {
            self.pools.note_capturing(stream);
            self.retract();
        }
        let (_, _, covered) = self.interval.memory_and_order();
        for free in capture.iter().flat_map(|capture| capture.covered_frees()) {
            covered.note_late(free, &results.lines);
        }
        let Some(id) = id else { return };
        self.destroy_graph(id, results);
        self.seen.graphs = self.seen.graphs.saturating_add(1);
        let mut cases = Vec::new();
        if let Some(graph) =
            capture.and_then(|it| self.graphs.add((id, self.seen.graphs), it, &mut cases))
        {
            graph.check_within(&mut cases, &mut results.coverage);
        }
        self.interval.report(cases, results);
    }

    fn end_update(&mut self, stream: StreamId, results: &mut Results) {
        let Some(update) = self.captures.end_update(stream) else { return self.retract() };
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
        let (memory, lanes, _) = self.interval.memory_and_order();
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
                self.seen.opaque_replay = true;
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
            self.start_interval();
        } else {
            self.lose(results);
        }
    }

    /// Anything at all may have been missed, so every graph is opaque from now on.
    fn lose(&mut self, results: &mut Results) {
        self.interval.close_suspects(Ending::Loss, results);
        (self.captures, self.graphs) = Default::default();
        self.start_interval();
    }

    /// A capture or an update ends whose beginning was missed. Some of what passed for work since
    /// the last cut never ran, so all suspects are dropped.
    fn retract(&mut self) {
        if self.interval.lanes().is_after_cut() {
            self.start_interval();
        }
    }

    fn start_interval(&mut self) {
        self.interval.cut();
        self.context = Context::default();
    }
}

impl Context {
    fn note_host_destination(&mut self, span: Span) {
        if !DESTINATIONS.is_reached(self.host_destinations.len()) {
            self.host_destinations.push(span);
        }
    }
}

fn place(activity: &Activity) -> Place {
    Place { time: activity.time, thread: activity.thread, stack: activity.stack }
}

/// The part of `block` that lies in the address space.
fn addressable(block: Block) -> Block {
    Block { span: between(block.span.start, block.span.end()), ..block }
}
