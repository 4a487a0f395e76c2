//! Hands each record to its site, and makes a clean cut wherever something was not seen.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use npusan_activity::{Cut, Kind, ProcessId, Sink, StackId};
use npusan_trace::capture::{Hit, Record};
use npusan_trace::stacks::Stacks;
use npusan_trace::target::Process;
use rustc_hash::FxHashMap;

use super::calls;
use super::cann::callbacks;
use super::context::{Cx, Shared};
use super::operators::Operators;
use super::program::{Note, Origin, Program, Thread};
use super::site::{Site, Table};
use super::survey::Survey;
use super::torch::{allocator, downloads, pools, queue};

/// Activities of one process that can wait for an earlier one. A full task queue needs half.
const MAX_HELD: usize = 49152;
/// Threads remembered in one process. Past this, those idle for a minute are forgotten.
const MAX_THREADS: usize = 2048;

struct Watched {
    program: Program,
    threads: FxHashMap<u32, Thread>,
    lost: u32,
    window: u16,
    hits: u64,
    hits_taken: u64,
    /// By site: how many of a call's probes the kernel single-steps.
    steps_of: Vec<u8>,
    /// The pairs of sites of which the first can end in a jump to the second.
    tail_calls: Vec<(u16, u16)>,
    /// Since they were last taken.
    steps: u64,
    /// How often each site has fired in this window.
    fired: Vec<u64>,
    /// When it began to doze.
    dozed_at: u64,
    /// It has loaded CANN, and is not just a process on the way to one that does.
    announced: bool,
}

pub struct Decoder {
    table: Table,
    shared: Shared,
    watched: FxHashMap<u32, Watched>,
    spare_records: Vec<Vec<u8>>,
    latest_hit: u64,
}

/// The probes' clock.
fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

impl Decoder {
    pub fn new(table: Table, operators: Operators) -> Self {
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let shared = Shared {
            needs: table.needs,
            can_hold: table.can_hold,
            operators,
            roles: Default::default(),
            stacks: Stacks::new(),
            out: Vec::new(),
            epoch_offset: epoch.wrapping_sub(now()),
            names: Default::default(),
        };
        Self {
            table,
            shared,
            watched: FxHashMap::default(),
            spare_records: Vec::new(),
            latest_hit: 0,
        }
    }

    /// By the probes' clock.
    pub fn now() -> u64 {
        now()
    }

    /// The time of the last hit that was read. Every record sent before that has been read too.
    pub fn latest_hit(&self) -> u64 {
        self.latest_hit
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn stacks(&mut self) -> &mut Stacks {
        &mut self.shared.stacks
    }

    /// Gives the sink the activities that are ready.
    pub fn deliver(&mut self, sink: &mut dyn Sink) {
        self.shared.stacks.deliver(&mut self.shared.out, sink);
    }

    pub fn start(&mut self, id: ProcessId, pid: u32) {
        let program = Program { id, pid, ..Program::default() };
        let (threads, fired) = (FxHashMap::default(), vec![0; self.table.sites.len()]);
        self.watched.insert(
            id.0,
            Watched {
                program,
                threads,
                lost: 0,
                window: 0,
                hits: 0,
                hits_taken: 0,
                steps_of: Vec::new(),
                tail_calls: Vec::new(),
                steps: 0,
                fired,
                dozed_at: 0,
                announced: false,
            },
        );
    }

    /// Adds what was learnt about a process from elsewhere than its records.
    pub fn announce(&mut self, id: ProcessId, kind: Kind) {
        let activity = self.shared.activity(id, Origin { time: now(), ..Origin::default() }, kind);
        self.shared.out.push(activity);
    }

    pub fn describe(&mut self, id: ProcessId, process: &Process, survey: &Survey) {
        if let Some(watched) = self.watched.get_mut(&id.0) {
            watched.program.torch = survey.torch.clone();
            watched.program.sees_runs = survey.sees_runs;
            watched.program.sees_pageable = survey.sees_pageable;
            watched.program.pools.describe(process, survey.pools);
            watched.steps_of.clone_from(&survey.steps);
            watched.tail_calls.clone_from(&survey.tail_calls);
            watched.announced = true;
        }
    }

    /// Probes have been added to a running process. Call it with the ring read to its end.
    pub fn attached(&mut self, id: ProcessId) {
        if let Some(watched) = self.watched.get_mut(&id.0) {
            watched.cut(&mut self.shared, Cut::Attach, now());
            pools::start_reading(&mut watched.program);
        }
    }

    /// Windows count up, and the odd ones are those in which the process dozes.
    pub fn enter_window(&mut self, id: ProcessId, window: u16) {
        if let Some(watched) = self.watched.get_mut(&id.0) {
            watched.enter_window(&mut self.shared, window, now());
        }
    }

    /// `lost` is the probes' own count. Call it with the ring read to its end.
    pub fn end(&mut self, id: ProcessId, lost: u32, exited: bool) {
        let Some(mut watched) = self.watched.remove(&id.0) else { return };
        let time = now();
        if watched.program.dozing {
            watched.enter_window(&mut self.shared, watched.window.wrapping_add(1), time);
        }
        watched.count_loss(&mut self.shared, lost, time);
        watched.flush(&mut self.shared, time);
        if watched.announced {
            log::info!(
                "the probes of process {} fired {} times",
                watched.program.pid,
                watched.hits
            );
            self.announce(id, Kind::End { exited });
        }
        self.shared.stacks.forget(id);
    }

    /// How often its probes have fired since the last call, and how many were single-stepped.
    pub fn take_hits(&mut self, id: ProcessId) -> (u64, u64) {
        self.watched.get_mut(&id.0).map_or((0, 0), |watched| {
            let before = std::mem::replace(&mut watched.hits_taken, watched.hits);
            (watched.hits - before, std::mem::take(&mut watched.steps))
        })
    }

    pub fn fired(&self, id: ProcessId, site: u16) -> u64 {
        let fired = |watched: &Watched| watched.fired.get(Table::index(site)).copied();
        self.watched.get(&id.0).and_then(fired).unwrap_or(0)
    }

    /// Whether a graph is being captured, and how many have been captured and replayed.
    pub fn graph_progress(&self, id: ProcessId) -> (bool, u64, u64) {
        self.watched.get(&id.0).map_or((false, 0, 0), |watched| watched.program.graphs.progress())
    }

    /// The host callbacks that the process has named since the last call, and that need a probe.
    pub fn take_callbacks(&mut self, id: ProcessId) -> Vec<u64> {
        let watched = self.watched.get_mut(&id.0);
        watched.map(|watched| watched.program.callbacks.take_new()).unwrap_or_default()
    }

    pub fn callback_probed(&mut self, id: ProcessId, function: u64) {
        if let Some(watched) = self.watched.get_mut(&id.0) {
            watched.program.callbacks.probed(function, now());
        }
    }

    /// Lets go of what has waited long enough. Call it with the ring read to its end.
    pub fn tick(&mut self) {
        let time = now();
        for watched in self.watched.values_mut() {
            watched.each_thread(&mut self.shared, time, |cx| {
                queue::expire(cx);
                downloads::expire(cx);
                pools::poll(cx);
                callbacks::expire_running(cx);
            });
            callbacks::expire_awaited(&mut watched.program, &mut self.shared, time);
            watched.program.damaged += watched.program.queue.stalled(time);
            watched.count_loss(&mut self.shared, watched.lost, time);
            if watched.threads.len() > MAX_THREADS {
                watched
                    .threads
                    .retain(|_, thread| time.saturating_sub(thread.last_seen) < 60_000_000_000);
            }
        }
    }

    pub fn record(&mut self, bytes: &[u8]) {
        match Record::parse(bytes) {
            Some(Record::Entry(hit)) => self.hit(&hit, false),
            Some(Record::Return(hit)) => self.hit(&hit, true),
            Some(Record::Stack { process, payload }) => {
                self.shared.stacks.record(ProcessId(process), payload);
            }
            Some(Record::Bulk { header, offset, data }) => {
                let watched = self.watched.get_mut(&header.process);
                if let Some(thread) =
                    watched.and_then(|watched| watched.threads.get_mut(&header.thread))
                    && thread.bulk.len() == offset
                {
                    thread.bulk.extend_from_slice(data);
                }
            }
            None => log::debug!("a record of {} bytes makes no sense", bytes.len()),
        }
    }

    fn hit(&mut self, hit: &Hit, returning: bool) {
        let header = hit.call.header;
        self.latest_hit = header.time;
        let Some(watched) = self.watched.get_mut(&header.process) else { return };
        watched.hits += 1;
        if !watched.must_doze_on() {
            watched.enter_window(&mut self.shared, hit.call.window, header.time);
        }
        watched.count_loss(&mut self.shared, header.lost, header.time);
        // It is of a window that has been put off, or its thread was overtaken at the end of one.
        let steady = || returning || self.table.get(header.site).is_some_and(Site::is_steady);
        if hit.call.window != watched.window && !(watched.program.dozing && steady()) {
            return;
        }
        // The cut comes first, since a call whose return was missed may have ordered this one.
        if let Some(thread) = watched.threads.get_mut(&header.thread)
            && calls::missed_a_return(
                &self.table,
                &watched.tail_calls,
                &mut thread.open,
                hit,
                returning,
            )
        {
            watched.program.damaged += 1;
            watched.count_loss(&mut self.shared, header.lost, header.time);
        }
        let thread = watched.threads.entry(header.thread).or_default();
        thread.last_seen = header.time;
        let mut cx = Cx {
            shared: &mut self.shared,
            program: &mut watched.program,
            thread,
            origin: Origin { time: header.time, thread: header.thread, stack: StackId::NONE },
            on_queue: header.queue_thread != 0,
            enclosed: false,
            note: Note::default(),
        };
        let index = Table::index(header.site);
        if returning {
            calls::leave(&self.table, &mut cx, hit, &mut self.spare_records);
        } else if let Some(fired) = watched.fired.get_mut(index) {
            *fired += 1;
            watched.steps += watched.steps_of.get(index).map_or(0, |&steps| u64::from(steps));
            calls::enter(&self.table, &mut cx, hit, &mut self.spare_records);
        }
        if watched.program.order.len() > MAX_HELD {
            callbacks::expire_awaited(&mut watched.program, &mut self.shared, u64::MAX);
            watched.program.damaged += u64::from(watched.program.order.len() > MAX_HELD);
        }
    }
}

impl Watched {
    /// A capture began just before a window opened, whose nodes would be taken for work that runs.
    fn must_doze_on(&self) -> bool {
        let in_call = || self.threads.values().any(|thread| !thread.open.is_empty());
        self.program.dozing && (self.program.graphs.capturing() || in_call())
    }

    fn enter_window(&mut self, shared: &mut Shared, window: u16, time: u64) {
        if window.wrapping_sub(self.window) as i16 <= 0 {
            return;
        }
        let unobserved_ns =
            if self.program.dozing { time.saturating_sub(self.dozed_at) } else { 0 };
        self.cut(shared, Cut::Window { unobserved_ns }, time);
        if self.program.dozing {
            self.fired.fill(0);
        }
        (self.window, self.dozed_at, self.program.dozing) = (window, time, window % 2 == 1);
    }

    /// Threads race to send their records, so the count can also step back.
    fn count_loss(&mut self, shared: &mut Shared, lost: u32, time: u64) {
        let new = (lost.wrapping_sub(self.lost) as i32).max(0) as u32;
        let missing = u64::from(new) + self.program.damaged;
        if missing > 0 {
            self.lost = self.lost.wrapping_add(new);
            // The target paid for those too.
            self.hits += u64::from(new);
            self.cut(shared, Cut::Loss(missing), time);
            self.program.graphs.forget_captures();
            self.program.building = Default::default();
        }
    }

    fn cut(&mut self, shared: &mut Shared, cut: Cut, time: u64) {
        self.flush(shared, time);
        self.threads.clear();
        self.program.forget_handles();
        (self.program.cut_at, self.program.damaged) = (Some(time), 0);
        let origin = Origin { time, ..Origin::default() };
        let activity = shared.activity(self.program.id, origin, Kind::Cut(cut));
        shared.out.push(activity);
    }

    /// Lets go of everything that is held, with what is known of it.
    fn flush(&mut self, shared: &mut Shared, time: u64) {
        self.each_thread(shared, time, |cx| {
            queue::abandon(cx);
            allocator::finish_free(cx);
            downloads::finish(cx);
            pools::finish(cx);
        });
        callbacks::expire_awaited(&mut self.program, shared, u64::MAX);
        self.program.order.close_all(&mut shared.out);
    }

    fn each_thread(&mut self, shared: &mut Shared, time: u64, mut visit: impl FnMut(&mut Cx)) {
        for (&id, thread) in &mut self.threads {
            let origin = Origin { time, thread: id, stack: StackId::NONE };
            let (program, on_queue) = (&mut self.program, thread.task.is_some());
            visit(&mut Cx {
                shared,
                program,
                thread,
                origin,
                on_queue,
                enclosed: false,
                note: Note::default(),
            });
        }
    }
}
