//! Hands each record to the decoder of its process, and collects the activities of them all.

mod calls;
mod hits;
mod process;
mod stalls;

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use npusan_activity::{Activity, Kind, ProcessId, Sink};
use npusan_common::process::Window;
use npusan_trace::capture::{Hit, Record};
use npusan_trace::stacks::Stacks;
use npusan_trace::target::Process;
use npusan_trace::watchpoints::Word;
use rustc_hash::FxHashMap;

pub use self::hits::{Hits, RecentHits};
use self::process::{Edge, ProcessDecoder};
use self::stalls::StallThreshold;
use crate::context::Shared;
use crate::operators::Operators;
use crate::output::{Output, Provenance};
use crate::site::SiteTable;
use crate::state::device_use::DeviceUse;
use crate::state::graphs::GraphProgress;
use crate::survey::Survey;

/// How long the news of a stall may wait for the stacks of the other processes.
const WAIT_FOR_SNAPSHOTS_NS: u64 = 5_000_000_000;

pub struct Decoder {
    table: SiteTable,
    shared: Shared,
    processes: FxHashMap<ProcessId, ProcessDecoder>,
    ready: Vec<Activity>,
    epoch_offset: u64,
    latest_hit: u64,
}

impl Decoder {
    pub fn new(table: SiteTable, operators: Operators) -> Self {
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self {
            shared: Shared::new(table.needs(), operators),
            table,
            processes: FxHashMap::default(),
            ready: Vec::new(),
            epoch_offset: epoch.wrapping_sub(Self::now()),
            latest_hit: 0,
        }
    }

    /// The time by the probes' clock.
    pub fn now() -> u64 {
        clock_gettime(ClockId::CLOCK_MONOTONIC)
            .map_or(0, |time| Duration::from(time).as_nanos() as u64)
    }

    /// The time of the last hit that was read. Every record sent before that has been read too.
    pub fn latest_hit(&self) -> u64 {
        self.latest_hit
    }

    pub fn table(&self) -> &SiteTable {
        &self.table
    }

    pub fn stacks(&mut self) -> &mut Stacks {
        self.shared.stacks()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Gives the sink the activities that are ready.
    pub fn deliver(&mut self, sink: &mut dyn Sink) {
        self.shared.stacks().deliver(&mut self.ready, sink);
    }

    pub fn start(&mut self, id: ProcessId, pid: u32) {
        let out = Output::new(id, self.epoch_offset);
        self.processes.insert(id, ProcessDecoder::new(&self.table, pid, out));
    }

    /// Adds what was learnt about a process from elsewhere than its records.
    pub fn announce(&mut self, id: ProcessId, kind: Kind) {
        let out = Output::new(id, self.epoch_offset);
        self.ready.push(out.activity(Provenance::at(Self::now()), kind));
    }

    pub fn describe(&mut self, id: ProcessId, process: &Process, survey: &Survey) {
        self.with(id, |decoder, _, _| decoder.describe(process, survey));
    }

    /// Probes have been added to a running process. Call it with the ring read to its end.
    pub fn attached(&mut self, id: ProcessId) {
        self.with(id, |decoder, _, shared| decoder.attached(shared, Self::now()));
    }

    pub fn enter_window(&mut self, id: ProcessId, window: Window) {
        self.with(id, |decoder, _, shared| decoder.enter_window(shared, window, Self::now()));
    }

    /// `lost` is the probes' own count. Call it with the ring read to its end.
    pub fn end(&mut self, id: ProcessId, lost: u32, exited: bool) {
        self.with(id, |decoder, _, shared| decoder.end(shared, lost, exited, Self::now()));
        self.processes.remove(&id);
        self.stacks().forget(id);
    }

    /// How often the process's probes have fired since the last call.
    pub fn take_hits(&mut self, id: ProcessId) -> RecentHits {
        self.with(id, |decoder, _, _| decoder.hits_mut().take_recent())
    }

    /// How often the process has called a site in its latest sampling window.
    pub fn fired(&self, id: ProcessId, site: u16) -> u64 {
        self.processes.get(&id).map_or(0, |decoder| decoder.hits().calls(SiteTable::index(site)))
    }

    pub fn device_use(&self, id: ProcessId) -> DeviceUse {
        self.processes.get(&id).map(ProcessDecoder::device_use).unwrap_or_default()
    }

    pub fn graph_progress(&self, id: ProcessId) -> GraphProgress {
        self.processes.get(&id).map(ProcessDecoder::graph_progress).unwrap_or_default()
    }

    /// The host callbacks that the process has named since the last call, and that need a probe.
    pub fn take_callbacks(&mut self, id: ProcessId) -> Vec<u64> {
        self.with(id, |decoder, _, _| decoder.callbacks().take_new())
    }

    pub fn callback_probed(&mut self, id: ProcessId, function: u64) {
        self.with(id, |decoder, _, _| decoder.callbacks().probed(function, Self::now()));
    }

    /// Whether a download has begun to recur since the watched words were last chosen.
    pub fn has_new_download(&mut self, id: ProcessId) -> bool {
        self.with(id, |decoder, _, _| decoder.host_buffers().has_new_download())
    }

    /// Whether a recurring buffer has yet to have its first turns at the watchpoints.
    pub fn has_new_host_buffer(&mut self, id: ProcessId) -> bool {
        self.with(id, |decoder, _, _| decoder.host_buffers().has_unwatched_buffer(Self::now()))
    }

    /// Whether the watchpoints should stay where they are, since the program has done so little.
    pub fn needs_longer_turn(&mut self, id: ProcessId) -> bool {
        self.with(id, |decoder, _, _| decoder.host_buffers().needs_longer_turn(Self::now()))
    }

    /// The words of the process that are to have watchpoints next.
    pub fn choose_watched_words(&mut self, id: ProcessId) -> Vec<Word> {
        self.with(id, |decoder, _, _| decoder.host_buffers().choose(Self::now()))
    }

    /// Call it once all of those watchpoints are in place.
    pub fn begin_watchpoint_turn(&mut self, id: ProcessId) {
        self.with(id, |decoder, _, _| decoder.host_buffers().begin_turn(Self::now()));
    }

    /// Call it before any of them is removed. Hits that are read later do not count.
    pub fn end_watchpoint_turn(&mut self, id: ProcessId) {
        self.with(id, |decoder, _, _| decoder.end_watchpoint_turn(Self::now()));
    }

    /// Lets go of what has waited long enough. Call it with the ring read to its end.
    pub fn tick(&mut self) {
        let time = Self::now();
        for decoder in self.processes.values_mut() {
            decoder.tick(&mut self.shared, time);
            decoder.output().move_ready(&mut self.ready);
        }
    }

    /// Announces the threads that have now waited for `long_enough`. At the `last` call, that
    /// includes those which have waited ever since the attach. Call it after `tick`.
    pub fn find_stalls(&mut self, long_enough: Duration, last: bool) {
        let stall_ns = long_enough.as_nanos().try_into().unwrap_or(u64::MAX);
        let threshold = StallThreshold { time: Self::now(), stall_ns, is_final_check: last };
        let has_new_stall =
            |threshold| self.processes.values().any(|it| it.has_new_stall(threshold));
        // A rank is often stalled because of another, so the threads of all processes come first.
        let waits = !last && self.processes.values().any(|it| it.awaits_snapshot(threshold.time));
        let stall_ns = stall_ns.saturating_add(if waits { WAIT_FOR_SNAPSHOTS_NS } else { 0 });
        if !has_new_stall(StallThreshold { stall_ns, ..threshold }) {
            return;
        }
        let mut decoders: Vec<_> = self.processes.iter_mut().collect();
        decoders.sort_by_key(|(id, _)| **id);
        for (_, decoder) in &mut decoders {
            decoder.announce_threads(&mut self.shared);
            decoder.output().move_ready(&mut self.ready);
        }
        for (_, decoder) in decoders {
            decoder.announce_stalls(threshold, &mut self.shared);
            decoder.output().move_ready(&mut self.ready);
        }
    }

    pub fn record(&mut self, bytes: &[u8]) {
        match Record::parse(bytes) {
            Some(Record::Entry(hit)) => self.hit(&hit, Edge::Entry),
            Some(Record::Return(hit)) => self.hit(&hit, Edge::Return),
            Some(Record::Stack { process, payload }) => {
                self.stacks().record(ProcessId(process), payload);
            }
            Some(Record::Bulk { header, offset, data }) => {
                self.with(ProcessId(header.process), |it, _, _| {
                    it.bulk(header.thread, offset, data)
                });
            }
            Some(Record::Source { header, address, data }) => {
                self.with(ProcessId(header.process), |it, _, _| it.source(header, address, data));
            }
            None => {
                log::debug!("a record of {} bytes makes no sense", bytes.len());
                self.processes.values_mut().for_each(|decoder| decoder.output().lose(1));
            }
        }
    }

    fn hit(&mut self, hit: &Hit, edge: Edge) {
        self.latest_hit = hit.time();
        let id = ProcessId(hit.call.header.process);
        self.with(id, |decoder, table, shared| decoder.hit(table, shared, hit, edge));
    }

    /// Calls `act` if the process is watched, and collects the activities that this makes ready.
    fn with<T: Default>(
        &mut self,
        id: ProcessId,
        act: impl FnOnce(&mut ProcessDecoder, &SiteTable, &mut Shared) -> T,
    ) -> T {
        let Some(decoder) = self.processes.get_mut(&id) else { return T::default() };
        let result = act(decoder, &self.table, &mut self.shared);
        decoder.output().move_ready(&mut self.ready);
        result
    }
}
