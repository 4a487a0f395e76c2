//! Decodes the records of one process, and makes a cut wherever something was not seen.

use npusan_activity::{Cut, Kind, StackId, limit};
use npusan_common::record::Header;
use npusan_trace::capture::Hit;
use npusan_trace::target::Process;
use rustc_hash::FxHashMap;

use super::calls;
use super::hits::HitCounts;
use super::stalls::{Patience, Progress, StallWatch};
use crate::cann::callbacks;
use crate::context::{Context, Tables};
use crate::output::{Output, Provenance};
use crate::site::{Site, Table};
use crate::state::callbacks::Callbacks;
use crate::state::graphs::GraphProgress;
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
    /// Sampling windows count up. An odd number stands for the pause between two of them.
    window: u16,
    window_began: u64,
    /// The pairs of sites of which the first can end in a jump to the second.
    tail_calls: Vec<(u16, u16)>,
    /// The process has loaded CANN, and is not just on the way to one that does.
    has_cann: bool,
    /// Buffers for the entry records of open calls.
    spare_records: Vec<Vec<u8>>,
}

impl ProcessDecoder {
    pub fn new(table: &Table, pid: u32, out: Output) -> Self {
        let callbacks = Callbacks::new(table.can_hold());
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

    pub fn graph_progress(&self) -> GraphProgress {
        self.state.graphs.progress()
    }

    pub fn describe(&mut self, process: &Process, survey: &Survey) {
        self.state.probed = survey.probed.clone();
        self.state.pools.describe(process, survey.pools);
        self.hits.set_steps(&survey.steps);
        self.tail_calls.clone_from(&survey.tail_calls);
        self.has_cann = true;
    }

    pub fn attached(&mut self, tables: &mut Tables, time: u64) {
        self.cut(tables, Cut::Attach, time);
        self.state.pools.start_reading(&mut self.out);
        if tables.needs().checks {
            self.state.pools.start_reading_holdings();
        }
        self.stalls.attached();
    }

    pub fn enter_window(&mut self, tables: &mut Tables, window: u16, time: u64) {
        if window.wrapping_sub(self.window) as i16 <= 0 {
            return;
        }
        let was_paused = self.state.between_windows;
        let unobserved_ns = if was_paused { time.saturating_sub(self.window_began) } else { 0 };
        self.cut(tables, Cut::Window { unobserved_ns }, time);
        if was_paused {
            self.hits.begin_window();
        }
        (self.window, self.window_began) = (window, time);
        self.state.between_windows = window % 2 == 1;
    }

    pub fn end(&mut self, tables: &mut Tables, lost: u32, exited: bool, time: u64) {
        if self.state.between_windows {
            self.enter_window(tables, self.window.wrapping_add(1), time);
        }
        self.count_loss(tables, lost, time);
        self.flush(tables, time);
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
    pub fn tick(&mut self, tables: &mut Tables, time: u64) {
        self.each_thread(tables, time, |cx| {
            queue::expire(cx);
            downloads::expire(cx);
            pools::poll(cx);
            callbacks::expire(cx);
        });
        self.state.callbacks.expire(time, &mut self.out);
        self.out.lose(self.state.queue.stalled(time));
        self.count_loss(tables, self.lost, time);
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
        if self.has_cann && !self.state.between_windows {
            let launches = self.state.launch_ids.taken();
            let progress = Progress { hits: self.hits.total(), launches };
            self.stalls.tick(&self.threads, progress, time, tables, &mut self.out);
        }
    }

    pub fn has_new_stall(&self, patience: Patience) -> bool {
        self.stalls.has_news(patience)
    }

    pub fn awaits_look(&self, time: u64) -> bool {
        !self.state.between_windows && self.stalls.awaits_look(time)
    }

    pub fn announce_threads(&mut self, tables: &mut Tables) {
        self.stalls.announce_threads(tables, &mut self.out);
    }

    pub fn announce_stalls(&mut self, patience: Patience, tables: &mut Tables) {
        self.stalls.announce_stalls(patience, tables, &mut self.out);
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

    pub fn hit(&mut self, table: &Table, tables: &mut Tables, hit: &Hit, edge: Edge) {
        let header = hit.call.header;
        let on_queue = header.queue_thread != 0;
        self.hits.count(1, on_queue);
        if !self.must_stay_paused() {
            self.enter_window(tables, hit.call.window, header.time);
        }
        self.count_loss(tables, header.lost, header.time);
        if !self.belongs_to_window(table, hit, edge) {
            return;
        }
        // The cut comes first, since a call whose return was missed may have ordered this one.
        let returning = edge == Edge::Return;
        if let Some(thread) = self.threads.get_mut(&header.thread)
            && calls::missed_a_return(table, &self.tail_calls, &mut thread.calls, hit, returning)
        {
            self.out.lose(1);
            self.count_loss(tables, header.lost, header.time);
        }
        let thread = self.threads.entry(header.thread).or_default();
        thread.last_hit = header.time;
        let provenance =
            Provenance { time: header.time, thread: header.thread, stack: StackId::NONE };
        let mut cx =
            Context::new(tables, &mut self.state, thread, &mut self.out, provenance, on_queue);
        if returning {
            calls::leave(table, &mut cx, hit, &mut self.spare_records);
        } else {
            self.hits.count_call(Table::index(header.site), on_queue);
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
        self.state.between_windows && (self.state.graphs.capturing() || in_call())
    }

    /// A hit can bear another window's number than the decoder's. Either the decoder has delayed that
    /// window, or the hit's thread was overtaken by another as its window closed. Between windows such
    /// a hit still counts if it is a return, or if its site stays attached.
    fn belongs_to_window(&self, table: &Table, hit: &Hit, edge: Edge) -> bool {
        let stays_attached = || table.get(hit.call.header.site).is_some_and(Site::stays_attached);
        hit.call.window == self.window
            || self.state.between_windows && (edge == Edge::Return || stays_attached())
    }

    /// Threads race to send their records, so the probes' count of `lost` ones can also step back.
    fn count_loss(&mut self, tables: &mut Tables, lost: u32, time: u64) {
        let new = (lost.wrapping_sub(self.lost) as i32).max(0) as u32;
        let missing = u64::from(new) + self.out.take_lost();
        if missing > 0 {
            self.lost = self.lost.wrapping_add(new);
            // The target has paid for the hits whose records were lost too.
            self.hits.count(new.into(), false);
            self.cut(tables, Cut::Loss(missing), time);
            self.state.graphs.forget_captures();
            self.state.building = Default::default();
        }
    }

    fn cut(&mut self, tables: &mut Tables, cut: Cut, time: u64) {
        self.flush(tables, time);
        self.threads.clear();
        self.state.cut(time);
        self.stalls.cut(time);
        // This cut also covers whatever the flush could not place.
        self.out.take_lost();
        self.out.announce(Provenance::at(time), Kind::Cut(cut));
    }

    /// Emits everything that is held back, with what is known of it by now.
    fn flush(&mut self, tables: &mut Tables, time: u64) {
        self.each_thread(tables, time, |cx| {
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

    fn each_thread(&mut self, tables: &mut Tables, time: u64, mut visit: impl FnMut(&mut Context)) {
        for (&id, thread) in &mut self.threads {
            let provenance = Provenance { time, thread: id, stack: StackId::NONE };
            let on_queue = thread.task.is_some();
            visit(&mut Context::new(
                tables,
                &mut self.state,
                thread,
                &mut self.out,
                provenance,
                on_queue,
            ));
        }
    }
}
