//! Decodes the records of one process, and makes a cut wherever something was not seen.

use npusan_activity::{Cut, Kind, StackId, limit};
use npusan_common::process::Window;
use npusan_common::record::{Header, role};
use npusan_trace::capture::Hit;
use npusan_trace::target::Process;
use rustc_hash::FxHashMap;

use super::calls;
use super::hits::HitCounts;
use super::stalls::{Progress, StallThreshold, StallWatch};
use crate::cann::callbacks;
use crate::context::{Context, Shared};
use crate::output::{Output, Provenance};
use crate::site::{Mode, Site, SiteTable};
use crate::state::callbacks::Callbacks;
use crate::state::device_use::DeviceUse;
use crate::state::graphs::{BoundStreams, GraphProgress};
use crate::state::host_buffers::HostBuffers;
use crate::state::{ProcessState, ThreadState};
use crate::survey::Survey;
use crate::torch::{allocator, pools, queue};
use crate::transfers::downloads;

// A full task queue needs half of these.
limit!(WAITING = "waiting activities": 49152, "activities of a process that wait for an earlier one",
    Refuses("The excess counts as a lost record"));
limit!(THREADS = "threads": 2048, "threads of a process",
    Hides("Those that have been quiet for a minute are forgotten, even inside a call"));

const IDLE_THREAD_NS: u64 = 60_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Entry,
    Return,
}

#[derive(Default)]
pub struct ProcessDecoder {
    state: ProcessState,
    threads: FxHashMap<u32, ThreadState>,
    out: Output,
    hits: HitCounts,
    stalls: StallWatch,
    /// The probes' own count of lost records, as far as cuts have been made for it.
    lost: u32,
    window_began: u64,
    /// The pairs of sites of which the first can end in a jump to the second.
    tail_calls: Vec<(u16, u16)>,
    /// The process has loaded CANN, and is not just on the way to one that does.
    has_cann: bool,
    /// Buffers for the entry records of open calls.
    spare_records: Vec<Vec<u8>>,
}

impl ProcessDecoder {
    pub fn new(table: &SiteTable, pid: u32, out: Output) -> Self {
        let callbacks = Callbacks::new(table.mode() == Mode::Run);
        let state = ProcessState { pid, callbacks, ..ProcessState::default() };
        Self { state, out, hits: HitCounts::new(table.len()), ..Self::default() }
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.out
    }

    pub fn hits(&self) -> &HitCounts {
        &self.hits
    }

    pub fn hits_mut(&mut self) -> &mut HitCounts {
        &mut self.hits
    }

    pub fn callbacks(&mut self) -> &mut Callbacks {
        &mut self.state.callbacks
    }

    pub fn host_buffers(&mut self) -> &mut HostBuffers {
        &mut self.state.host_buffers
    }

    pub fn end_watchpoint_turn(&mut self, time: u64) {
        if let Some(turn) = self.state.host_buffers.end_turn(time) {
            self.out.announce(Provenance::at(time), Kind::WatchpointTurn(turn));
        }
    }

    pub fn device_use(&self) -> DeviceUse {
        self.state.device_use
    }

    pub fn graph_progress(&self) -> GraphProgress {
        self.state.graphs.progress()
    }

    pub fn describe(&mut self, process: &Process, survey: &Survey) {
        self.state.probed = survey.probed.clone();
        self.state.pools.describe(process, survey.pools);
        self.hits.set_single_steps(&survey.single_steps);
        self.tail_calls.clone_from(&survey.tail_calls);
        self.has_cann = true;
    }

    pub fn attached(&mut self, shared: &mut Shared, time: u64) {
        self.cut(shared, Cut::Attach, time);
        self.state.pools.start_reading(&mut self.out);
        if shared.needs().checks {
            self.state.pools.start_reading_holdings();
        }
        self.stalls.attached();
    }

    pub fn enter_window(&mut self, shared: &mut Shared, window: Window, time: u64) {
        if !window.is_after(self.state.window) {
            return;
        }
        let was_paused = self.state.is_between_windows();
        let unobserved_ns = if was_paused { time.saturating_sub(self.window_began) } else { 0 };
        self.cut(shared, Cut::Window { unobserved_ns }, time);
        if was_paused {
            self.hits.begin_window();
        }
        (self.state.window, self.window_began) = (window, time);
    }

    pub fn end(&mut self, shared: &mut Shared, lost: u32, exited: bool, time: u64) {
        if self.state.is_between_windows() {
            self.enter_window(shared, self.state.window.next(), time);
        }
        self.count_loss(shared, lost, time);
        self.flush(shared, time);
        if self.has_cann {
            log::info!(
                "the probes of process {} fired {} times",
                self.state.pid,
                self.hits.total()
            );
            self.out.announce(Provenance::at(time), Kind::End { exited });
        }
    }

    /// Lets go of what has waited long enough.
    pub fn tick(&mut self, shared: &mut Shared, time: u64) {
        self.each_thread(shared, time, |cx| {
            queue::expire(cx);
            downloads::expire(cx);
            pools::poll(cx);
            callbacks::expire(cx);
        });
        self.state.callbacks.expire(time, &mut self.out);
        self.out.lose(self.state.queue.stalled(time));
        self.count_loss(shared, self.lost, time);
        if THREADS.is_passed(self.threads.len() as u64) {
            let idle = self
                .threads
                .extract_if(|_, thread| time.saturating_sub(thread.last_hit) >= IDLE_THREAD_NS);
            // Most of them have exited. To forget any other that is not busy is like a late attach.
            self.out
                .overflows()
                .count(&THREADS, idle.filter(|(_, thread)| thread.is_busy()).count());
        }
        self.report_holdings(time);
        self.report_overflows(time);
        if self.has_cann && !self.state.is_between_windows() {
            let launches = self.state.launch_ids.taken();
            let progress = Progress { hits: self.hits.total(), launches };
            self.stalls.tick(&self.threads, progress, time, shared, &mut self.out);
        }
    }

    pub fn has_new_stall(&self, threshold: StallThreshold) -> bool {
        self.stalls.has_new_stall(threshold)
    }

    pub fn awaits_snapshot(&self, time: u64) -> bool {
        !self.state.is_between_windows() && self.stalls.awaits_snapshot(time)
    }

    pub fn announce_threads(&mut self, shared: &mut Shared) {
        self.stalls.announce_threads(shared, &mut self.out);
    }

    pub fn announce_stalls(&mut self, threshold: StallThreshold, shared: &mut Shared) {
        self.stalls.announce_stalls(threshold, shared, &mut self.out);
    }

    /// Adds a part of the bulk read that belongs to a thread's next return.
    pub fn bulk(&mut self, thread: u32, offset: usize, data: &[u8]) {
        if let Some(thread) = self.threads.get_mut(&thread)
            && thread.bulk.len() == offset
        {
            thread.bulk.extend_from_slice(data);
        }
    }

    /// Adds a part of the memory that a thread's next call uploads.
    pub fn source(&mut self, header: Header, address: u64, data: &[u8]) {
        self.threads.entry(header.thread).or_default().sources.add(header.time, address, data);
    }

    pub fn hit(&mut self, table: &SiteTable, shared: &mut Shared, hit: &Hit, edge: Edge) {
        let header = hit.call.header;
        let on_queue = header.roles & role::QUEUE != 0;
        self.hits.count(1, on_queue);
        if !self.must_stay_paused() {
            self.enter_window(shared, hit.call.window, header.time);
        }
        self.count_loss(shared, header.lost, header.time);
        if !self.belongs_to_window(table, hit, edge) {
            return;
        }
        // The cut comes first, since a call whose return was missed may have ordered this one.
        let returning = edge == Edge::Return;
        if let Some(thread) = self.threads.get_mut(&header.thread)
            && calls::missed_a_return(table, &self.tail_calls, &mut thread.calls, hit, returning)
        {
            self.out.lose(1);
            self.count_loss(shared, header.lost, header.time);
        }
        let thread = self.threads.entry(header.thread).or_default();
        thread.last_hit = header.time;
        let provenance =
            Provenance { time: header.time, thread: header.thread, stack: StackId::NONE };
        let mut cx =
            Context::new(shared, &mut self.state, thread, &mut self.out, provenance, on_queue);
        if returning {
            calls::leave(table, &mut cx, hit, &mut self.spare_records);
        } else {
            self.hits.count_call(SiteTable::index(header.site), on_queue);
            calls::enter(table, &mut cx, hit, &mut self.spare_records);
        }
        if WAITING.is_passed(self.out.waiting() as u64) {
            self.state.callbacks.release_all(&mut self.out);
            self.out.lose(WAITING.is_passed(self.out.waiting() as u64).into());
        }
    }

    /// A window must not open inside a capture, whose nodes would be taken for work that runs. An open
    /// call may be the one that begins a capture.
    fn must_stay_paused(&self) -> bool {
        let in_call = || self.threads.values().any(|thread| !thread.calls.is_empty());
        self.state.is_between_windows() && (self.state.graphs.capturing() || in_call())
    }

    /// A hit can bear another window's number than the decoder's. Either the decoder has delayed that
    /// window, or the hit's thread was overtaken by another as its window closed. Between windows such
    /// a hit still counts if it is a return, or if its site stays attached.
    fn belongs_to_window(&self, table: &SiteTable, hit: &Hit, edge: Edge) -> bool {
        let stays_attached = || table.get(hit.call.header.site).is_some_and(Site::stays_attached);
        hit.call.window == self.state.window
            || self.state.is_between_windows() && (edge == Edge::Return || stays_attached())
    }

    /// Threads race to send their records, so the probes' count of `lost` ones can also step back.
    fn count_loss(&mut self, shared: &mut Shared, lost: u32, time: u64) {
        let new = (lost.wrapping_sub(self.lost) as i32).max(0) as u32;
        let missing = u64::from(new) + self.out.take_lost();
        if missing > 0 {
            self.lost = self.lost.wrapping_add(new);
            // The target has paid for the hits whose records were lost too.
            self.hits.count(new.into(), false);
            self.cut(shared, Cut::Loss(missing), time);
            self.state.graphs.forget_captures();
            self.state.bound_streams = BoundStreams::default();
        }
    }

    fn cut(&mut self, shared: &mut Shared, cut: Cut, time: u64) {
        self.flush(shared, time);
        self.threads.clear();
        self.state.cut(time);
        self.stalls.cut(time);
        // This cut also covers whatever the flush could not place.
        self.out.take_lost();
        self.out.announce(Provenance::at(time), Kind::Cut(cut));
    }

    /// Emits everything that is held back, with what is known of it by now.
    fn flush(&mut self, shared: &mut Shared, time: u64) {
        self.each_thread(shared, time, |cx| {
            queue::abandon(cx);
            allocator::finish_free(cx);
            downloads::finish(cx);
            pools::finish(cx);
        });
        self.state.callbacks.release_all(&mut self.out);
        self.out.close_all();
        self.report_holdings(time);
        self.report_overflows(time);
    }

    fn report_holdings(&mut self, time: u64) {
        if let Some(holdings) = self.state.pools.take_holdings() {
            self.out.push(Provenance::at(time), Kind::Holdings(Box::new(holdings)));
        }
    }

    fn report_overflows(&mut self, time: u64) {
        self.state.count_forgotten(self.out.overflows());
        self.out.report_overflows(time);
    }

    fn each_thread(&mut self, shared: &mut Shared, time: u64, mut visit: impl FnMut(&mut Context)) {
        for (&id, thread) in &mut self.threads {
            let provenance = Provenance { time, thread: id, stack: StackId::NONE };
            let on_queue = thread.task.is_some();
            visit(&mut Context::new(
                shared,
                &mut self.state,
                thread,
                &mut self.out,
                provenance,
                on_queue,
            ));
        }
    }
}
