//! The set of watched processes, as they appear, load libraries, exec and exit.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use nix::sys::utsname::uname;
use npusan_activity::{self as activity, Kind, Needs, Sink, UnwatchedCause};
use npusan_ascend::{Decoder, Mode, SETTLING_TIME, SiteTable};
use npusan_trace::capture::{Link, Probes, Reaper, Removals};
use npusan_trace::target::{Change, Follower, Hold, Module, Process};
use rustc_hash::FxHashMap;

use super::debuggers::Debuggers;
use super::prices::{self, Prices};
use super::sampling::{Arrival, Sampling};
use super::sharing::Sharing;
use super::tracer::Tracer;
use super::watched::{AfterBatch, Watched};
use super::{Heartbeat, Libraries, NAP, Options, notice};

pub struct Session {
    tracer: Tracer,
    sharing: Sharing,
    reaper: Reaper,
    libraries: Libraries,
    /// The watched processes, by PID.
    watched: BTreeMap<u32, Watched>,
    /// By PID: the probes of an image that has ended. They would fire in the next one too.
    leftovers: FxHashMap<u32, Removals>,
    prices: Option<Prices>,
    sampling: Option<Sampling>,
    stall_after: Duration,
    announced: bool,
    debuggers: Debuggers,
}

impl Session {
    pub fn new(
        probes: Probes,
        options: Options,
        needs: Needs,
        mode: Mode,
        heartbeat: Heartbeat,
    ) -> Result<Self> {
        let needs = Needs {
            stacks: needs.stacks && options.stacks,
            no_host_checks: options.no_host_checks,
            ..needs
        };
        let decoder = Decoder::new(SiteTable::new(needs, mode), options.operators);
        let mut tracer = Tracer::new(probes, decoder, heartbeat)?;
        let host = uname()?.nodename().to_string_lossy().into_owned();
        let session = activity::Session { host, command: options.command.to_owned() };
        tracer.report(Kind::Session(Box::new(session)));
        let probes = tracer.probes();
        let reaper = Reaper::start(probes.multi_attach());
        // Sampling needs the measured cost of a hit. Without it, a failed measurement is no error.
        let share = options.max_overhead.filter(|share| *share < 1.0);
        let prices = prices::measure(probes, &reaper);
        let prices = if share.is_some() { Some(prices?) } else { prices.ok() };
        let sampling =
            share.zip(prices).map(|(share, prices)| Sampling::new(share, prices, Instant::now()));
        // Windows need probes for each process, and a sidecar cannot see who else maps a file.
        let may_share = sampling.is_none() && mode == Mode::Attach && probes.sees_whole_node();
        let sharing = Sharing::new(may_share, probes.multi_attach());
        Ok(Self {
            tracer,
            sharing,
            reaper,
            libraries: Libraries::new(needs, mode),
            watched: BTreeMap::new(),
            leftovers: FxHashMap::default(),
            prices,
            sampling,
            stall_after: options.stall_after,
            announced: false,
            debuggers: Debuggers::default(),
        })
    }

    /// Follows changes of processes that run on meanwhile. Only those with CANN are watched.
    pub fn apply(&mut self, changes: Vec<Change>, sink: &mut dyn Sink) -> Vec<Error> {
        let (mut changed, mut failures) = (Vec::new(), Vec::new());
        for change in changes {
            let Some(process) = self.note_change(change, sink) else { continue };
            match self.survey_if_cann(&process, sink) {
                Ok(true) => changed.push(process),
                Ok(false) => {}
                Err(error) => failures.extend(self.give_up(&process, error, sink)),
            }
        }
        // All processes are known by now, and that decides whether a file's probes can be shared.
        for process in changed {
            // Attaching can be slow, and the earlier processes are recording already.
            self.tracer.read(sink);
            let pid = process.pid();
            if self.watched.get(&pid).is_some_and(|watched| watched.maps_twin(&self.sharing)) {
                self.stop_sharing(
                    format_args!("process {pid} has them through another mount"),
                    sink,
                );
            }
            if let Some(watched) = self.watched.get_mut(&pid)
                && let Err(error) = watched.arm(&mut self.tracer, &mut self.sharing, || false, sink)
            {
                failures.extend(self.give_up(&process, error, sink));
            }
        }
        failures
    }

    /// Follows a change of a process that waits for it.
    pub fn apply_held(&mut self, change: Change, hold: &Hold, sink: &mut dyn Sink) {
        let Some(process) = self.note_change(change, sink) else { return };
        let pid = process.pid();
        if self.watched.get(&pid).is_some_and(|watched| watched.is_entering_exit(hold)) {
            return hold.release_process();
        }
        let outcome = self.survey(&process, sink).and_then(|changed| {
            let Some(watched) = self.watched.get_mut(&pid) else { return Ok(()) };
            if changed {
                return watched.arm(&mut self.tracer, &mut self.sharing, || hold.kept(), sink);
            }
            // It may be held because it has named a callback.
            self.tracer.read_all(sink);
            watched.probe_callbacks(&mut self.tracer, &mut self.sharing)
        });
        match outcome {
            Err(error) => self.abandon(&process, error, sink),
            Ok(()) if self.watched.get(&pid).is_some_and(Watched::has_cann) => {
                self.announce_attached();
            }
            Ok(()) => {}
        }
    }

    /// Lets go of an image that has ended, and gives the process that may have changed.
    fn note_change(&mut self, change: Change, sink: &mut dyn Sink) -> Option<Process> {
        let (pid, process) = match change {
            Change::Appeared(process) | Change::Mapped(process) => (process.pid(), Some(process)),
            Change::Exited(pid) => (pid, None),
        };
        // A process can make a read of its memory block, so only those that are watched are read.
        if self.watched.get(&pid).is_some_and(|watched| !watched.is_still(process.as_ref())) {
            self.release(pid, true, sink);
        }
        // A child of vfork is about to exec, and its probes would fire in its parent's threads.
        process.filter(|process| self.watched.contains_key(&pid) || !process.borrows_memory())
    }

    /// Surveys a process as `survey` does, unless it is not watched and has no CANN.
    fn survey_if_cann(&mut self, process: &Process, sink: &mut dyn Sink) -> Result<bool> {
        let is_watched = self.watched.contains_key(&process.pid());
        Ok((is_watched || !self.cann_modules(process, sink)?.is_empty())
            && self.survey(process, sink)?)
    }

    fn survey(&mut self, process: &Process, sink: &mut dyn Sink) -> Result<bool> {
        let pid = process.pid();
        let mut watched = match self.watched.remove(&pid) {
            Some(watched) => watched,
            None => self.start_watching(process)?,
        };
        let changed = watched.survey(&mut self.tracer, &mut self.libraries, sink);
        self.watched.insert(pid, watched);
        changed
    }

    fn start_watching(&mut self, process: &Process) -> Result<Watched> {
        let arrival = if self.announced || self.tracer.decoder().table().mode() == Mode::Run {
            Arrival::StartingUp
        } else if self.tracer.multi_attach() || self.watched.is_empty() {
            Arrival::Running
        } else {
            Arrival::Queued
        };
        let budget = self.sampling.as_ref().map(|it| it.budget(arrival, Instant::now()));
        let removals = self.leftovers.remove(&process.pid()).unwrap_or_default();
        let watched =
            Watched::new(&mut self.tracer, process.clone(), removals, budget, self.prices)?;
        self.sharing.join(process.pid());
        Ok(watched)
    }

    /// Stops watching a process, and puts that in the report, which must not call it clean. Gives
    /// the error, unless the process has merely exited.
    fn give_up(&mut self, process: &Process, error: Error, sink: &mut dyn Sink) -> Option<Error> {
        let (pid, exited) = (process.pid(), process.is_exiting());
        self.release(pid, exited, sink);
        if exited {
            return None;
        }
        let why = format!("it cannot be watched: {error:#}");
        self.tracer.report_blind(process, why, sink);
        self.tracer.report_unwatched(process, UnwatchedCause::CannotWatch, sink);
        Some(error.context(format!("cannot watch process {pid}")))
    }

    pub fn tracer(&mut self) -> &mut Tracer {
        &mut self.tracer
    }

    /// Reports the processes that were too many to follow.
    pub fn report_left_out(&mut self, follower: &mut Follower) {
        for overflow in follower.take_overflows() {
            self.tracer.report(Kind::Overflow(Box::new(overflow)));
        }
    }

    pub fn cann_modules(&mut self, process: &Process, sink: &mut dyn Sink) -> Result<Vec<Module>> {
        self.libraries.cann_modules(process, &mut || self.tracer.read_all(sink))
    }

    pub fn is_watched_with_cann(&self, process: &Process) -> bool {
        self.watched.get(&process.pid()).is_some_and(Watched::has_cann)
    }

    /// Whether it was forked from a watched process that was using the device already. CANN's
    /// threads and contexts do not survive a fork, so such a child cannot use it until it calls exec.
    pub fn is_late_fork(&self, process: &Process) -> bool {
        self.watched.values().any(|watched| watched.has_forked_late(process))
    }

    pub fn may_be_late_fork(&self, process: &Process) -> bool {
        self.watched.values().any(|watched| watched.may_have_forked_late(process))
    }

    fn abandon(&mut self, process: &Process, error: Error, sink: &mut dyn Sink) {
        if let Some(error) = self.give_up(process, error, sink) {
            notice(format_args!("{error:#}"));
        }
    }

    fn release(&mut self, pid: u32, exited: bool, sink: &mut dyn Sink) {
        if let Some(watched) = self.watched.remove(&pid) {
            self.sharing.leave(pid);
            self.leftovers.retain(|_, removals| removals.pending() > 0);
            self.leftovers
                .insert(pid, watched.release(&mut self.tracer, &self.reaper, exited, sink));
        }
    }

    /// Announces the attach once no operator can be left that began before it. From then on, whatever
    /// is seen only in part is a doubt.
    pub fn settle_and_announce(&mut self, sink: &mut dyn Sink) {
        let (start, mut meanwhile) = (Instant::now(), Vec::new());
        while start.elapsed() < SETTLING_TIME {
            if !self.read(&mut meanwhile) {
                self.tracer.decoder().tick();
                std::thread::sleep(NAP);
            }
        }
        self.announce_attached();
        meanwhile.iter().for_each(|activity| sink.activity(activity));
    }

    pub fn announce_attached(&mut self) {
        if std::mem::replace(&mut self.announced, true) {
            return;
        }
        let watched = self.watched.values().filter(|watched| watched.has_cann());
        match &watched.map(Watched::label).collect::<Vec<_>>()[..] {
            [] => notice("attached, and waiting for a process to load CANN"),
            [pid] => notice(format_args!("attached to process {pid}")),
            pids => {
                notice(format_args!("attached to {} processes: {}", pids.len(), pids.join(", ")))
            }
        }
    }

    pub fn has_attached(&self) -> bool {
        self.announced
    }

    /// Reads a batch of records, and tells whether more are waiting.
    pub fn read(&mut self, sink: &mut dyn Sink) -> bool {
        let more = self.tracer.read(sink);
        let now = Instant::now();
        let turn = self.whose_turn(now);
        let mut failures = Vec::new();
        for (pid, watched) in &mut self.watched {
            let its_turn = self.tracer.multi_attach() || turn == Some(*pid);
            let state = AfterBatch { now, behind: more, its_turn };
            if let Err(error) =
                watched.after_batch(&mut self.tracer, &mut self.sharing, &self.reaper, state, sink)
            {
                failures.push((watched.process().clone(), error));
            }
        }
        for (process, error) in failures {
            self.abandon(&process, error, sink);
        }
        more
    }

    pub fn read_all(&mut self, sink: &mut dyn Sink) {
        self.tracer.read_all(sink);
    }

    /// Of the processes that can afford a window, the one that has waited longest.
    fn whose_turn(&mut self, now: Instant) -> Option<u32> {
        let sampling = self.sampling.as_mut().filter(|_| self.reaper.pending() == 0)?;
        let waiting = |(pid, watched): (&u32, &Watched)| Some((watched.waiting_since()?, *pid));
        sampling.whose_turn(now, self.watched.iter().filter_map(waiting))
    }

    pub fn tick(&mut self, sink: &mut dyn Sink) {
        for watched in self.watched.values_mut() {
            watched.check_allocator(self.tracer.decoder());
            watched.check_libraries(self.tracer.decoder());
            watched.refresh(&mut self.tracer, sink);
        }
        if self.debuggers.is_due() {
            self.look_for_debuggers();
        }
        // Timeouts mean nothing while the records that would end them are still in the ring.
        if !self.tracer.read(sink) {
            self.tracer.decoder().tick();
            self.tracer.decoder().find_stalls(self.stall_after, false);
        }
        self.tracer.decoder().deliver(sink);
        if let Some(why) = self.sharing.find_outsider() {
            self.stop_sharing(why, sink);
        }
    }

    fn look_for_debuggers(&mut self) {
        let watched = self.watched.values().filter(|watched| watched.has_cann());
        self.debuggers.look_at(watched.map(|watched| watched.process()));
    }

    /// Goes back to probes for each process. The shared ones serve until those are in place.
    fn stop_sharing(&mut self, why: impl Display, sink: &mut dyn Sink) {
        notice(format_args!("probing the libraries in each process apart from now on: {why}"));
        let (shared, mut failures) = (self.take_shared_probes(), Vec::new());
        for watched in self.watched.values_mut() {
            if let Err(error) = watched.take_over_probes(&mut self.tracer, &mut self.sharing) {
                failures.push((watched.process().clone(), error));
            }
            self.tracer.read_all(sink);
        }
        self.reaper.remove(shared, &Removals::default());
        for (process, error) in failures {
            self.abandon(&process, error, sink);
        }
    }

    fn take_shared_probes(&mut self) -> Vec<Link> {
        let decoder = self.tracer.decoder();
        self.sharing.stop(|site| self.watched.values().map(|it| decoder.fired(it.id(), site)).sum())
    }

    pub fn release_all(&mut self, sink: &mut dyn Sink) {
        self.look_for_debuggers();
        if !self.tracer.read(sink) {
            self.tracer.decoder().tick();
            self.tracer.decoder().find_stalls(self.stall_after, true);
        }
        self.watched.values_mut().for_each(|watched| watched.disarm(self.tracer.probes()));
        let shared = self.take_shared_probes();
        self.reaper.remove(shared, &Removals::default());
        // No process should pay for its busy probes while another's idle ones are removed.
        for watched in self.watched.values_mut() {
            watched.remove_windowed(&mut self.tracer, &self.reaper);
        }
        while let Some((&pid, watched)) = self.watched.first_key_value() {
            self.release(pid, !watched.process().alive(), sink);
        }
        self.tracer.decoder().deliver(sink);
    }

    /// Stops recording. The reaper is still removing the probes.
    pub fn close(mut self, sink: &mut dyn Sink) -> Reaper {
        self.release_all(sink);
        while self.tracer.decoder().stacks().is_waiting() {
            std::thread::sleep(NAP);
            self.tracer.decoder().deliver(sink);
        }
        self.debuggers.warnings().for_each(notice);
        self.reaper
    }
}
