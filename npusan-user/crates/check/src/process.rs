//! All that is known of one process, the dispatch of its activities, and what a cut leaves of it.

use npusan_activity::{Activity, Check, Cut, Kind, ProcessId, StreamId, StreamInfo};
use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use super::clock::{Lane, Opener, Seq, Stamp};
use super::events::{Events, Ordering};
use super::graph::{Captures, Graphs, ReplayEnds, Runs};
use super::launches::{Ranges, Recent};
use super::ledger::Ledger;
use super::order::{MAX_LANES, Order};
use super::schedule::{Backlog, Op};
use super::shadow::Shadow;
use super::shape::Shapes;
use super::signals::{MAX_SIGNAL_ITEMS, Signals};
use super::syncs::{MAX_SYNCING_THREADS, Syncs};
use super::uploads::Uploads;
use super::verdict::{Ending, Suspects};
use super::waits::Waits;
use super::{Options, Place};

const MAX_STREAMS: usize = 1 << 16;
/// How long a capture whose beginning was missed is taken to last, at most.
const PROBATION_NS: u64 = 5_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Stream {
    pub info: StreamInfo,
    /// Its pool may hold a graph's private blocks.
    pub has_captured: bool,
}

#[derive(Default)]
pub struct Process {
    // These outlive a cut.
    pub id: ProcessId,
    /// Of the activity in hand.
    pub now: Place,
    seq: Seq,
    pub races_off: bool,
    pub lifetimes_off: bool,
    pub after_cut: bool,
    /// It has used flags, notifies or values, so a wait from before a cut may still be open.
    pub waits_early: bool,
    pub replayed_opaque: bool,
    pub has_pool: bool,
    pub graphs_captured: u32,
    /// Until then, what looks like work may belong to a capture whose beginning was missed.
    pub probation_end: Option<u64>,
    streams: FxHashMap<StreamId, Stream>,
    pub shapes: Shapes,
    pub events: Events,
    pub captures: Captures,
    pub graphs: Graphs,

    // A cut ends these.
    pub order: Order,
    pub backlog: Backlog,
    pub signals: Signals,
    pub syncs: Syncs,
    pub shadow: Shadow,
    pub runs: Runs,
    pub replay_ends: ReplayEnds,
    pub blocks: Blocks,
    pub uploads: Uploads,
    pub suspects: Suspects,
    pub waits: Waits,
    pub recent: Recent,
    pub ranges: Ranges,
}

impl Process {
    pub fn new(id: ProcessId) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn observe(&mut self, activity: &Activity, out: &mut Ledger) {
        self.now = place(activity);
        if self.probation_end.is_some_and(|end| activity.time > end) {
            self.probation_end = None;
            self.review_suspects(out);
        }
        self.dispatch(&activity.kind, out);
        if let Some(table) = self.overflow() {
            // What does not fit may be an ordering, so it counts as lost.
            out.coverage.count_dropped(table, 1);
            self.cut(Cut::Loss(0), out);
        }
    }

    fn dispatch(&mut self, kind: &Kind, out: &mut Ledger) {
        match *kind {
            Kind::Launch(ref launch) => self.launch(launch, out),
            Kind::HostAccess { name, ref accesses } => self.host_access(name, accesses, out),
            Kind::Sample { stream, ref pieces } => self.uploads.stage(stream, pieces),

            Kind::Alloc(block) => self.allocate(block, out),
            Kind::Free { block, ref guards } => self.free(block, guards, out),
            Kind::RecordStream { address, stream } => {
                self.blocks.record_stream(address, stream, self.now);
            }
            Kind::EraseStream { address, stream } => self.blocks.erase_stream(address, stream),

            Kind::EventCreated { event, kind } => self.create_event(event, kind),
            Kind::EventDestroyed { event } => self.destroy_event(event),
            Kind::Record { event, stream } => self.order(stream, Ordering::Record(event), out),
            Kind::Wait { event, stream } => self.order(stream, Ordering::Wait(event), out),
            Kind::Reset { event, stream } => self.order(stream, Ordering::Reset(event), out),
            Kind::ValueWrite { address, value, stream } => {
                self.order(stream, Ordering::ValueWrite { address, value }, out);
            }
            Kind::ValueWait { address, value, until, stream } => {
                self.order(stream, Ordering::ValueWait { address, value, until }, out);
            }
            Kind::SyncBegin(scope) => self.begin_sync(scope, out),
            Kind::SyncEnd { done } => self.end_sync(done, out),

            Kind::CaptureBegin { stream } => self.begin_capture(stream),
            Kind::CaptureEnd { stream, graph } => self.end_capture(stream, graph, out),
            Kind::GroupBegin { stream } => self.captures.begin_group(stream),
            Kind::GroupEnd { stream, group } => self.captures.end_group(stream, group),
            Kind::UpdateBegin { stream, group } => self.captures.begin_update(stream, group),
            Kind::UpdateEnd { stream } => self.end_update(stream, out),
            Kind::Replay(ref replay) => self.replay(replay, out),
            Kind::GraphDestroyed { graph } => self.destroy_graph(graph, out),

            Kind::Stream { stream, info } => {
                self.stream_mut(stream).info = info;
                self.order.describe(stream, info);
            }
            Kind::StreamDestroyed { stream } => {
                self.streams.remove(&stream);
                self.order.close(stream);
            }
            Kind::Cut(cut) => self.cut(cut, out),
            // Only under `check_live`. The syncs that follow would hide every use.
            Kind::ShuttingDown => self.check_live(true, out),
            Kind::Blind(ref blindness) => {
                self.races_off |= blindness.off && blindness.check == Check::Races;
                self.lifetimes_off |= blindness.off && blindness.check == Check::Lifetimes;
            }
            Kind::RangeBegin { name } => self.ranges.begin(self.now.thread, name),
            Kind::RangeEnd { name } => self.ranges.end(self.now.thread, name),
            _ => {}
        }
    }

    fn order(&mut self, stream: StreamId, ordering: Ordering, out: &mut Ledger) {
        if !self.capture_ordering(stream, ordering) {
            let lane = self.lane(stream, out);
            self.order_lane(lane, ordering, out);
        }
    }

    pub fn end(mut self, activity: &Activity, exited: bool, options: Options, out: &mut Ledger) {
        self.now = place(activity);
        while self.give_up_oldest(out) {}
        if options.check_live {
            self.check_live(exited, out);
        }
        self.close_suspects(if exited { Ending::Exit } else { Ending::Pause }, out);
    }

    pub(super) fn tick(&mut self) -> Seq {
        self.seq += 1;
        self.seq
    }

    pub(super) fn stamp(&mut self, lane: Lane) -> Stamp {
        Stamp { lane, seq: self.tick() }
    }

    pub(super) fn stream(&self, id: StreamId) -> Stream {
        self.streams.get(&id).copied().unwrap_or_default()
    }

    pub(super) fn stream_mut(&mut self, id: StreamId) -> &mut Stream {
        self.streams.entry(id).or_default()
    }

    pub(super) fn lane(&mut self, stream: StreamId, out: &mut Ledger) -> Lane {
        self.order.lane(stream, 0).unwrap_or_else(|| {
            let info = self.stream(stream).info;
            let lane = self.order.open(stream, 0, info);
            if self.after_cut && !self.syncs.has_drained(info) {
                self.inherit_unknown(lane, self.waits_early, out);
            }
            lane
        })
    }

    /// The lane's next work follows something from before the last cut: if `gated`, perhaps a
    /// wait that is still open.
    pub(super) fn inherit_unknown(&mut self, lane: Lane, gated: bool, out: &mut Ledger) {
        let at = self.stamp(lane);
        let drained = self.syncs.has_drained(self.order.track(lane).info);
        if !drained {
            self.order.track_mut(lane).unknown_until = at.seq;
        }
        self.submit(at, if gated { Op::Gate(Opener::Signal) } else { Op::Nothing }, out);
    }

    /// The table, if any, that is too full to go on with.
    fn overflow(&mut self) -> Option<&'static str> {
        if self.streams.len() > MAX_STREAMS {
            self.streams.clear();
            return Some("streams");
        }
        let tables = [
            ("streams", self.order.tracks.len() > MAX_LANES),
            ("events", !self.events.make_room(&self.order.host)),
            ("flags and values", self.signals.size() > MAX_SIGNAL_ITEMS),
            ("syncing threads", self.syncs.threads() > MAX_SYNCING_THREADS),
            ("captures", self.captures.is_overfull()),
        ];
        tables.into_iter().find_map(|(table, full)| full.then_some(table))
    }

    pub(super) fn cut(&mut self, cut: Cut, out: &mut Ledger) {
        if let Cut::Window { .. } = cut {
            self.close_suspects(Ending::Pause, out);
            self.captures.interrupt();
        } else {
            self.close_suspects(Ending::Loss, out);
            (self.captures, self.graphs) = Default::default();
        }
        // Even a window can open inside an update, whose launches would then pass for work.
        self.probation_end = Some(self.now.time.saturating_add(PROBATION_NS));
        self.forget(out);
    }

    /// The end of a capture or an update whose beginning was missed: some of what passed for work
    /// since the last cut never ran.
    pub(super) fn retract(&mut self, out: &mut Ledger) {
        if self.after_cut {
            self.suspects = Suspects::default();
            self.forget(out);
        }
    }

    fn forget(&mut self, out: &mut Ledger) {
        out.coverage.count_dropped("work held at a cut", self.backlog.ops);
        self.after_cut = true;
        self.events.cut();
        self.signals = Signals::after_cut();
        (self.order, self.backlog, self.syncs, self.waits) = Default::default();
        (self.shadow, self.runs, self.blocks, self.uploads) = Default::default();
        (self.recent, self.ranges, self.replay_ends) = Default::default();
    }
}

fn place(activity: &Activity) -> Place {
    Place { time: activity.time, thread: activity.thread, stack: activity.stack }
}
