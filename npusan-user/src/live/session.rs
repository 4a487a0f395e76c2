//! The set of watched processes, as they appear, load libraries, exec and exit.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use npusan_activity::{Blindness, Check, Kind, Needs, ProcessId, Sink, Unwatched, UnwatchedCause};
use npusan_ascend::{Decoder, Table};
use npusan_trace::capture::{Probes, Reaper, Removals};
use npusan_trace::stacks;
use npusan_trace::target::{Change, Hold, Module, Process};
use rustc_hash::FxHashMap;

use super::budget::{Allowance, Budget};
use super::debuggers::Debuggers;
use super::prices;
use super::sharing::Sharing;
use super::tools::Tools;
use super::watched::{Moment, Watched};
use super::{Heartbeat, Libraries, NAP, Options, notice};

/// Where probes are removed one at a time, processes take turns to open a window, this far apart.
/// Otherwise each would go on paying for its probes until the others' were gone too.
const BETWEEN_TURNS: Duration = Duration::from_secs(1);

pub struct Session {
    tools: Tools,
    /// By PID.
    watched: BTreeMap<u32, Watched>,
    /// By PID: the probes of an image that has ended. They would fire in the next one too.
    leftovers: FxHashMap<u32, Removals>,
    last_id: u32,
    allowance: Option<Allowance>,
    next_turn: Instant,
    announced: bool,
    debuggers: Debuggers,
}

impl Session {
    pub fn new(
        mut probes: Probes,
        options: Options,
        needs: Needs,
        launched: bool,
        heartbeat: Heartbeat,
    ) -> Result<Self> {
        let needs = Needs { stacks: needs.stacks && options.stacks, ..needs };
        let table = Table::new(needs, launched);
        probes.plan(&table.plans())?;
        let mut decoder = Decoder::new(table, options.operators);
        decoder.stacks().connect(probes.take_map(stacks::RULES_MAP)?)?;
        let reaper = Reaper::start(probes.multi_attach());
        let mut allowance = None;
        if let Some(share) = options.max_overhead.filter(|share| *share < 1.0) {
            allowance = Some(Allowance { share, prices: prices::measure(&mut probes, &reaper)? });
        }
        // Windows need probes for each process, and a sidecar cannot see who else maps a file.
        let may_share =
            !probes.multi_attach() && allowance.is_none() && !launched && probes.sees_whole_node();
        let tools = Tools {
            probes,
            decoder,
            libraries: Libraries::new(needs, launched),
            heartbeat,
            reaper,
            sharing: Sharing::new(may_share),
            stacks: needs.stacks,
        };
        Ok(Self {
            tools,
            watched: BTreeMap::new(),
            leftovers: FxHashMap::default(),
            last_id: 0,
            allowance,
            next_turn: Instant::now() + BETWEEN_TURNS,
            announced: false,
            debuggers: Debuggers::default(),
        })
    }

    /// Follows changes of processes that run on meanwhile. Only those with CANN are watched.
    pub fn apply(&mut self, changes: Vec<Change>, sink: &mut dyn Sink) -> Vec<Error> {
        let (mut changed, mut failures) = (Vec::new(), Vec::new());
        for change in changes {
            let Some(process) = self.settle(change, sink) else { continue };
            match self.survey_if_cann(&process, sink) {
                Ok(true) => changed.push(process),
                Ok(false) => {}
                Err(error) => failures.extend(self.give_up(&process, error, sink)),
            }
        }
        // All are known by now, which decides whether a file's probes can be shared.
        for process in changed {
            // Attaching can be slow, and those before it are recording already.
            self.tools.read(sink);
            let pid = process.pid();
            if self.watched.get(&pid).is_some_and(|watched| watched.maps_twin(&self.tools)) {
                self.stop_sharing(format_args!("process {pid} has them through another mount"));
            }
            if let Some(watched) = self.watched.get_mut(&pid)
                && let Err(error) = watched.arm(&mut self.tools, || false, sink)
            {
                failures.extend(self.give_up(&process, error, sink));
            }
        }
        failures
    }

    /// Follows a change of a process that waits for it.
    pub fn apply_held(&mut self, change: Change, hold: &Hold, sink: &mut dyn Sink) {
        let Some(process) = self.settle(change, sink) else { return };
        let pid = process.pid();
        if self.watched.get(&pid).is_some_and(|watched| watched.is_entering_exit(hold)) {
            return hold.release_process();
        }
        let outcome = self.survey(&process, sink).and_then(|changed| {
            let Some(watched) = self.watched.get_mut(&pid) else { return Ok(()) };
            if changed {
                return watched.arm(&mut self.tools, || hold.kept(), sink);
            }
            // It may be held because it has named a callback.
            self.tools.read_all(sink);
            watched.probe_callbacks(&mut self.tools)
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
    fn settle(&mut self, change: Change, sink: &mut dyn Sink) -> Option<Process> {
        let (pid, process) = match change {
            Change::Appeared(process) | Change::Mapped(process) => (process.pid(), Some(process)),
            Change::Exited(pid) => (pid, None),
        };
        // A process can make a read of its memory block, so only those that are watched are read.
        let same = |watched: &Watched| {
            let image = process.as_ref().map(|process| process.image().ok());
            watched.process.alive()
                && image.is_some_and(|image| image.is_none() || image == watched.image)
        };
        if self.watched.get(&pid).is_some_and(|watched| !same(watched)) {
            self.release(pid, true, sink);
        }
        // A child of vfork is about to exec, and its probes would fire in its parent's threads.
        process.filter(|process| self.watched.contains_key(&pid) || !process.borrows_memory())
    }

    /// As `survey`, but it leaves alone a process that has no CANN.
    fn survey_if_cann(&mut self, process: &Process, sink: &mut dyn Sink) -> Result<bool> {
        let is_watched = self.watched.contains_key(&process.pid());
        Ok((is_watched || !self.cann_modules(process, sink)?.is_empty())
            && self.survey(process, sink)?)
    }

    fn survey(&mut self, process: &Process, sink: &mut dyn Sink) -> Result<bool> {
        let pid = process.pid();
        let mut watched = match self.watched.remove(&pid) {
            Some(watched) => watched,
            None => self.admit(process)?,
        };
        let changed = watched.survey(&mut self.tools, sink);
        self.watched.insert(pid, watched);
        changed
    }

    fn admit(&mut self, process: &Process) -> Result<Watched> {
        let id = self.new_id();
        let mut watched = Watched::new(&mut self.tools, process.clone(), id)?;
        watched.removals = self.leftovers.remove(&process.pid()).unwrap_or_default();
        if let Some(allowance) = self.allowance {
            let starting_up = self.announced || self.tools.decoder.table().can_hold();
            let open = starting_up || self.tools.probes.multi_attach() || self.watched.is_empty();
            watched.limit(Budget::new(allowance, starting_up, open, Instant::now()));
        }
        self.tools.sharing.join(process.pid());
        Ok(watched)
    }

    fn new_id(&mut self) -> ProcessId {
        self.last_id += 1;
        ProcessId(self.last_id)
    }

    /// Stops watching a process, and puts that in the report, which must not call it clean. Gives
    /// the error, unless the process has merely exited.
    fn give_up(&mut self, process: &Process, error: Error, sink: &mut dyn Sink) -> Option<Error> {
        let has_memory = process.modules().is_ok_and(|modules| !modules.is_empty());
        let (pid, alive) = (process.pid(), process.alive() && has_memory);
        self.release(pid, !alive, sink);
        if !alive {
            return None;
        }
        let why = format!("it cannot be watched: {error:#}");
        self.report_blind(process, why, sink);
        self.report_unwatched(process, UnwatchedCause::CannotWatch, sink);
        Some(error.context(format!("cannot watch process {pid}")))
    }

    /// Under an id of its own, so that what was found in the process elsewhere still stands.
    pub fn report_blind(&mut self, process: &Process, why: String, sink: &mut dyn Sink) {
        let process = self.tools.identify(process, sink);
        let (id, blindness) = (self.new_id(), Blindness { check: Check::Races, off: true, why });
        let decoder = &mut self.tools.decoder;
        decoder.announce(id, Kind::Process(Box::new(process)));
        decoder.announce(id, Kind::Blind(Box::new(blindness)));
        decoder.announce(id, Kind::End { exited: false });
    }

    pub fn report_unwatched(
        &mut self,
        process: &Process,
        cause: UnwatchedCause,
        sink: &mut dyn Sink,
    ) {
        let command = self.tools.identify(process, sink).command;
        self.report(Kind::Unwatched(Box::new(Unwatched { pid: process.pid(), command, cause })));
    }

    /// Adds an activity that belongs to no process.
    pub fn report(&mut self, kind: Kind) {
        self.tools.decoder.announce(ProcessId::default(), kind);
    }

    pub fn cann_modules(&mut self, process: &Process, sink: &mut dyn Sink) -> Result<Vec<Module>> {
        self.tools.cann_modules(process, sink)
    }

    pub fn is_watched_with_cann(&self, process: &Process) -> bool {
        self.watched.get(&process.pid()).is_some_and(Watched::has_cann)
    }

    /// Whether it was forked from a watched process that was using the device already. CANN's
    /// threads and contexts do not survive a fork, so such a child cannot use it until it calls exec.
    pub fn is_late_fork(&self, process: &Process) -> bool {
        self.watched.values().any(|watched| watched.has_forked_late(process))
    }

    fn abandon(&mut self, process: &Process, error: Error, sink: &mut dyn Sink) {
        if let Some(error) = self.give_up(process, error, sink) {
            notice(format_args!("{error:#}"));
        }
    }

    fn release(&mut self, pid: u32, exited: bool, sink: &mut dyn Sink) {
        if let Some(watched) = self.watched.remove(&pid) {
            self.tools.sharing.leave(pid);
            self.leftovers.retain(|_, removals| removals.pending() > 0);
            self.leftovers.insert(pid, watched.release(&mut self.tools, exited, sink));
        }
    }

    pub fn announce_attached(&mut self) {
        if std::mem::replace(&mut self.announced, true) {
            return;
        }
        let watched = self.watched.iter().filter(|(_, watched)| watched.has_cann());
        match &watched.map(|(pid, _)| pid.to_string()).collect::<Vec<_>>()[..] {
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

    /// Has the report say that something of every process may have gone unseen.
    fn admit_gap(&mut self, why: &str) {
        for watched in self.watched.values_mut().filter(|watched| watched.has_cann()) {
            let blindness = Blindness { check: Check::Races, off: false, why: why.into() };
            watched.tell(&mut self.tools, blindness);
        }
    }

    /// Reads a batch of records, and tells whether more are waiting.
    pub fn read(&mut self, sink: &mut dyn Sink) -> bool {
        let more = self.tools.read(sink);
        let now = Instant::now();
        let turn = self.whose_turn(now);
        let mut failures = Vec::new();
        for (pid, watched) in &mut self.watched {
            let its_turn = self.tools.probes.multi_attach() || turn == Some(*pid);
            let moment = Moment { now, behind: more, its_turn };
            if let Err(error) = watched.attend(&mut self.tools, moment, sink) {
                failures.push((watched.process.clone(), error));
            }
        }
        for (process, error) in failures {
            self.abandon(&process, error, sink);
        }
        more
    }

    pub fn read_all(&mut self, sink: &mut dyn Sink) {
        self.tools.read_all(sink);
    }

    /// Of the processes that can afford a window, the one that has waited longest.
    fn whose_turn(&mut self, now: Instant) -> Option<u32> {
        if self.allowance.is_none() || now < self.next_turn || self.tools.reaper.pending() > 0 {
            return None;
        }
        let waiting = |(pid, watched): (&u32, &Watched)| Some((watched.waiting_since()?, *pid));
        let (_, pid) = self.watched.iter().filter_map(waiting).min()?;
        self.next_turn = now + BETWEEN_TURNS;
        Some(pid)
    }

    pub fn tick(&mut self, sink: &mut dyn Sink) {
        for watched in self.watched.values_mut() {
            watched.check_allocator(&mut self.tools);
            watched.check_libraries(&mut self.tools);
        }
        if self.debuggers.is_due() {
            self.look_for_debuggers();
        }
        // Timeouts mean nothing while the records that would end them are still in the ring.
        if !self.tools.read(sink) {
            self.tools.decoder.tick();
        }
        self.tools.decoder.deliver(sink);
        if let Some(pid) = self.tools.sharing.find_outsider() {
            self.stop_sharing(format_args!("process {pid}, which is not watched, has loaded them"));
        }
    }

    fn look_for_debuggers(&mut self) {
        let watched = self.watched.values().filter(|watched| watched.has_cann());
        self.debuggers.look_at(watched.map(|watched| &watched.process));
    }

    /// Goes back to probes for each process, once the shared ones are gone.
    fn stop_sharing(&mut self, why: impl Display) {
        notice(format_args!("pausing to probe the libraries in each process apart: {why}"));
        self.admit_gap("nothing was seen while shared probes were replaced by its own");
        self.disarm_all();
    }

    fn disarm_all(&mut self) {
        for watched in self.watched.values_mut() {
            watched.disarm(&mut self.tools);
        }
        let Tools { sharing, decoder, reaper, .. } = &mut self.tools;
        let fired = |site| self.watched.values().map(|it| decoder.fired(it.id, site)).sum();
        reaper.remove(sharing.stop(fired), &sharing.removals);
    }

    pub fn release_all(&mut self, sink: &mut dyn Sink) {
        self.look_for_debuggers();
        self.disarm_all();
        // No process should pay for its busy probes while another's idle ones are removed.
        for watched in self.watched.values_mut() {
            watched.remove_windowed(&mut self.tools);
        }
        while let Some((&pid, watched)) = self.watched.first_key_value() {
            self.release(pid, !watched.process.alive(), sink);
        }
        self.tools.decoder.deliver(sink);
    }

    /// Stops recording. The reaper is still removing the probes.
    pub fn close(mut self, sink: &mut dyn Sink) -> Reaper {
        self.release_all(sink);
        while self.tools.decoder.stacks().is_waiting() {
            std::thread::sleep(NAP);
            self.tools.decoder.deliver(sink);
        }
        self.debuggers.warnings().for_each(notice);
        self.tools.reaper
    }
}
