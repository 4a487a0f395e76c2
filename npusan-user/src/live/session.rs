//! The set of watched processes, as they appear, load libraries, exec and exit.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attachment::Attachment;
use super::budget::{self, Allowance, Budget, Spell, Turn};
use super::watched::Watched;
use super::{Libraries, Options, Selection, notice};
use crate::activity::{Blindness, Check, ProcessId, Sink};
use crate::ascend::{Decoder, Table};
use crate::capture::{self, Probes, Reaper, Sizes, program};
use crate::stacks;
use crate::target::{self, Change, FileId, Hold, Process};

/// Records between looks at the clock and the signals.
const BATCH: usize = 4096;
const OUTSIDER_CHECK: Duration = Duration::from_secs(5);

/// What every watched process works with.
pub struct Tools {
    pub probes: Probes,
    pub decoder: Decoder,
    pub libraries: Libraries,
    pub reaper: Reaper,
    pub stacks: bool,
    pub return_probes_survive_seccomp: LazyCell<bool>,
    /// Without multi-attach, removing each worker's probes would take minutes. So where only
    /// watched processes map a file, its probes are attached once, and the probes filter.
    pub per_file: Attachment,
    /// The watched processes, while probes may be attached per file.
    insiders: Option<FxHashSet<u32>>,
    owned: FxHashMap<FileId, bool>,
    ring_records: usize,
}

impl Tools {
    /// Whether several watched processes map this file, and no other does.
    pub fn owns(&mut self, file: FileId) -> bool {
        let Some(insiders) = &self.insiders else { return false };
        // Two ids with one inode can be one file under two overlays, which would fire twice.
        let twin = self
            .owned
            .iter()
            .any(|(other, owned)| *owned && *other != file && other.inode == file.inode);
        *self.owned.entry(file).or_insert_with(|| {
            let mappers = target::mappers(file);
            !twin && mappers.len() > 1 && mappers.iter().all(|pid| insiders.contains(pid))
        })
    }

    fn read(&mut self, sink: &mut dyn Sink) -> usize {
        let count = self.probes.drain(BATCH, |record| {
            self.decoder.record(record);
            self.decoder.deliver(sink);
        });
        self.decoder.deliver(sink);
        count
    }

    /// Reads all that is in the ring now, however fast other processes refill it.
    pub fn read_all(&mut self, sink: &mut dyn Sink) {
        for _ in 0..self.ring_records.div_ceil(BATCH) {
            if self.read(sink) < BATCH {
                break;
            }
        }
    }
}

pub struct Session {
    tools: Tools,
    /// By PID.
    watched: BTreeMap<u32, Watched>,
    last_id: u32,
    allowance: Option<Allowance>,
    announced: bool,
    next_outsider_check: Instant,
    outsiders: FxHashSet<u32>,
    /// Probes that were attached per file are being removed, and no others may be added.
    regrouping: bool,
}

impl Session {
    pub fn new(options: Options, sizes: Sizes, selection: &Selection) -> Result<Self> {
        let launched = matches!(selection, Selection::Command { .. });
        let table = Table::new(options.needs, launched);
        let mut probes = Probes::load(sizes, &table.plans(), options.multi_attach)?;
        probes.empty = options.empty_probes;
        for program in [program::ENTER, program::LEAVE, program::LEAVE_AT_RET] {
            probes.prepare(program)?;
        }
        let mut decoder = Decoder::new(table, options.operators);
        decoder.stacks().connect(probes.take_map(stacks::RULES_MAP)?)?;
        let reaper = Reaper::start();
        let mut allowance = None;
        if let Some(share) = options.max_overhead.filter(|share| *share < 1.0) {
            allowance =
                Some(Allowance { share, per_hit: budget::cost_per_hit(&mut probes, &reaper)? });
        }
        // Each process has windows of its own, so those need probes of their own.
        let insiders =
            (!probes.multi_attach() && allowance.is_none() && !launched).then(FxHashSet::default);
        let tools = Tools {
            probes,
            decoder,
            libraries: Libraries::default(),
            reaper,
            stacks: options.needs.stacks,
            return_probes_survive_seccomp: LazyCell::new(capture::return_probes_survive_seccomp),
            per_file: Attachment::default(),
            insiders,
            owned: FxHashMap::default(),
            ring_records: sizes.ring_bytes as usize / 64,
        };
        Ok(Self {
            tools,
            watched: BTreeMap::new(),
            last_id: 0,
            allowance,
            announced: false,
            outsiders: FxHashSet::default(),
            next_outsider_check: Instant::now() + OUTSIDER_CHECK,
            regrouping: false,
        })
    }

    /// Follows changes of processes that run on meanwhile. Only those with CANN are watched.
    pub fn apply(&mut self, changes: Vec<Change>, sink: &mut dyn Sink) -> Vec<Error> {
        let (mut changed, mut failures) = (Vec::new(), Vec::new());
        for change in changes {
            let Some(process) = self.settle(change, sink) else { continue };
            let pid = process.pid();
            if self.watched.contains_key(&pid) || self.tools.libraries.has_cann(&process) {
                match self.survey(process.clone()) {
                    Ok(true) => changed.push(pid),
                    Err(error) if process.alive() => failures.push(error),
                    _ => {}
                }
            }
        }
        // All are known by now, which decides whether a file's probes can be shared.
        for pid in changed.into_iter().filter(|_| !self.regrouping) {
            if let Some(watched) = self.watched.get_mut(&pid) {
                failures.extend(watched.arm(&mut self.tools, || false, sink).err());
            }
        }
        failures
    }

    /// Follows a change of a process that waits for it.
    pub fn apply_held(&mut self, change: Change, hold: &Hold, sink: &mut dyn Sink) {
        let Some(process) = self.settle(change, sink) else { return };
        let pid = process.pid();
        let outcome = self.survey(process.clone()).and_then(|changed| {
            let watched = self.watched.get_mut(&pid).context("it is not watched")?;
            if changed {
                return watched.arm(&mut self.tools, || hold.kept(), sink);
            }
            // It may be held because it has named a callback.
            self.tools.read_all(sink);
            watched.probe_callbacks(&mut self.tools)
        });
        match outcome {
            Err(error) if process.alive() => notice(format_args!("{error:#}")),
            _ if self.watched.get(&pid).is_some_and(Watched::has_cann) => self.announce_attached(),
            _ => {}
        }
    }

    /// Lets go of an image that has ended, and gives the process that may have changed.
    fn settle(&mut self, change: Change, sink: &mut dyn Sink) -> Option<Process> {
        let (pid, process) = match change {
            Change::Appeared(process) | Change::Mapped(process) => (process.pid(), Some(process)),
            Change::Exited(pid) => (pid, None),
        };
        let image = process.as_ref().map(|process| process.image().ok());
        let same = |watched: &Watched| {
            watched.process.alive()
                && image.is_some_and(|image| image.is_none() || image == watched.image)
        };
        if self.watched.get(&pid).is_some_and(|watched| !same(watched)) {
            self.release(pid, true, sink);
        }
        process
    }

    fn survey(&mut self, process: Process) -> Result<bool> {
        let pid = process.pid();
        let cannot = || format!("cannot watch process {pid}");
        let mut watched = match self.watched.remove(&pid) {
            Some(watched) => watched,
            None => {
                self.last_id += 1;
                let mut watched = Watched::new(&mut self.tools, process, ProcessId(self.last_id))
                    .with_context(cannot)?;
                let starting_up = self.announced || self.tools.decoder.table().can_hold();
                watched.budget = self
                    .allowance
                    .map(|allowance| Budget::new(allowance, starting_up, Instant::now()));
                self.tools.insiders.iter_mut().for_each(|insiders| _ = insiders.insert(pid));
                watched
            }
        };
        let changed = watched.survey(&mut self.tools).with_context(cannot);
        self.watched.insert(pid, watched);
        changed
    }

    fn release(&mut self, pid: u32, exited: bool, sink: &mut dyn Sink) {
        if let Some(watched) = self.watched.remove(&pid) {
            self.tools.insiders.iter_mut().for_each(|insiders| _ = insiders.remove(&pid));
            watched.release(&mut self.tools, exited, sink);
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

    pub fn admit_lapse(&mut self) {
        let why = "npusan was stalled, so a process that started meanwhile may have gone unseen";
        for watched in self.watched.values_mut().filter(|watched| watched.has_cann()) {
            watched.tell(
                &mut self.tools,
                Blindness { check: Check::Races, off: false, why: why.into() },
            );
        }
    }

    /// Reads a batch of records, and tells whether more are waiting.
    pub fn read(&mut self, sink: &mut dyn Sink) -> bool {
        let more = self.tools.read(sink) == BATCH;
        let (tools, now) = (&mut self.tools, Instant::now());
        for watched in self.watched.values_mut().filter(|_| !self.regrouping) {
            let (capturing, captures, replays) = tools.decoder.graph_progress(watched.id);
            let (hits, removing) =
                (tools.decoder.take_hits(watched.id), tools.reaper.waiting() > 0);
            let spell = Spell { hits, capturing, captures, replays, removing };
            let turned = match watched
                .budget
                .as_mut()
                .map_or(Turn::Stay, |budget| budget.turn(spell, now))
            {
                Turn::Stay => watched.probe_callbacks(tools),
                Turn::Open => watched.open_window(tools),
                Turn::Close => watched.close_window(tools, sink),
            };
            if let Err(error) = turned {
                notice(format_args!("process {}: {error:#}", watched.process.pid()));
            }
        }
        more
    }

    pub fn tick(&mut self, sink: &mut dyn Sink) {
        for watched in self.watched.values_mut() {
            watched.check_allocator(&mut self.tools);
        }
        // Timeouts mean nothing while the records that would end them are still in the ring.
        if self.tools.read(sink) < BATCH {
            self.tools.decoder.tick();
        }
        self.tools.decoder.deliver(sink);
        if let Err(error) = self.spare_outsiders(sink) {
            notice(format_args!("{error:#}"));
        }
    }

    /// Once a process outside the selection maps a file that is probed for all, goes back to
    /// probes for each process. The two kinds must not overlap, or every hit would count twice.
    fn spare_outsiders(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let tools = &mut self.tools;
        if self.regrouping && tools.reaper.waiting() == 0 {
            self.regrouping = false;
            return self
                .watched
                .values_mut()
                .try_for_each(|watched| watched.arm(tools, || false, sink));
        }
        let Some(insiders) =
            tools.insiders.as_ref().filter(|_| Instant::now() >= self.next_outsider_check)
        else {
            return Ok(());
        };
        self.next_outsider_check = Instant::now() + OUTSIDER_CHECK;
        let outsiders: FxHashSet<u32> = tools
            .per_file
            .files()
            .into_iter()
            .flat_map(target::mappers)
            .filter(|pid| !insiders.contains(pid))
            .collect();
        // A worker that has only just started is an insider by the next check.
        let stayed = !outsiders.is_disjoint(&self.outsiders);
        self.outsiders = outsiders;
        if stayed {
            (tools.insiders, self.regrouping) = (None, true);
            tools.reaper.remove(tools.per_file.take_all(|_| 0));
            self.watched.values_mut().try_for_each(|watched| watched.disarm(tools))?;
        }
        Ok(())
    }

    pub fn release_all(&mut self, sink: &mut dyn Sink) {
        for watched in self.watched.values_mut() {
            let _ = watched.disarm(&mut self.tools);
        }
        let first = self.watched.values().next().map(|watched| watched.id).unwrap_or_default();
        let tools = &mut self.tools;
        tools.reaper.remove(tools.per_file.take_all(|site| tools.decoder.fired(first, site)));
        while let Some((&pid, watched)) = self.watched.first_key_value() {
            self.release(pid, !watched.process.alive(), sink);
        }
    }

    /// Stops recording. The reaper is still removing the probes.
    pub fn close(mut self, sink: &mut dyn Sink) -> Reaper {
        self.release_all(sink);
        self.tools.reaper
    }
}
