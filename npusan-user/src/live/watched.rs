//! One watched program image: its modules, its probes, and whether they are armed.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use bytemuck::Zeroable;
use npusan_activity::{Blindness, Check, Kind, ProcessId, Sink};
use npusan_ascend::{Point, QUEUE_THREAD, Stake, Survey};
use npusan_common::process::{ARMED, DISARMED, DOZING};
use npusan_common::record::NO_SITE;
use npusan_trace::capture::{Removals, Seat, program};
use npusan_trace::target::{Hold, Image, Module, Process};

use super::NAP;
use super::attachment::Attachment;
use super::budget::{Budget, Spell, Turn};
use super::leak_checker::ExitProbe;
use super::libraries::Loaded;
use super::tools::Tools;

pub struct Watched {
    pub process: Process,
    pub image: Option<Image>,
    pub id: ProcessId,
    /// Its probes on their way out. Until they are gone, the same ones again would fire twice.
    pub removals: Removals,
    /// It is to be armed once they are.
    deferred: bool,
    has_recorded: bool,
    budget: Option<Budget>,
    seat: Seat,
    mapped: Vec<Module>,
    modules: Vec<Loaded>,
    survey: Survey,
    native_allocator: Option<u64>,
    /// The stack walker's probes.
    stack_points: Vec<Point>,
    /// One could not be attached. Code at a reused address would then show the old code's lines.
    stacks_failed: bool,
    exit_probe: Option<ExitProbe>,
    /// When it was first seen to work with CANN.
    first_hit: Option<Instant>,
    /// The host callbacks that it has named.
    callbacks: Vec<u64>,
    attachment: Attachment,
    told: Vec<Blindness>,
}

/// How things stand after a batch of records.
pub struct Moment {
    pub now: Instant,
    /// More records are waiting.
    pub behind: bool,
    /// It may open a window.
    pub its_turn: bool,
}

impl Watched {
    pub fn new(tools: &mut Tools, process: Process, id: ProcessId) -> Result<Self> {
        let mut seat = tools.probes.seat(&process, id.0)?;
        seat.process.queue_thread = bytemuck::cast(QUEUE_THREAD);
        tools.decoder.start(id, process.pid());
        Ok(Self {
            image: process.image().ok(),
            process,
            id,
            removals: Removals::default(),
            deferred: false,
            has_recorded: false,
            budget: None,
            seat,
            mapped: Vec::new(),
            modules: Vec::new(),
            survey: Survey::default(),
            native_allocator: None,
            stack_points: Vec::new(),
            stacks_failed: false,
            exit_probe: None,
            first_hit: None,
            callbacks: Vec::new(),
            attachment: Attachment::default(),
            told: Vec::new(),
        })
    }

    pub fn has_cann(&self) -> bool {
        self.survey.has_cann
    }

    /// Call it before the first `arm`.
    pub fn limit(&mut self, budget: Budget) {
        self.seat.process.window = u16::from(!budget.is_open());
        self.budget = Some(budget);
    }

    /// When its last window closed, if it can afford another.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.budget.as_ref()?.waiting_since()
    }

    pub fn maps_twin(&self, tools: &Tools) -> bool {
        let mut files = self.survey.points.iter().map(|it| self.modules[it.module].module.file);
        files.any(|file| tools.sharing.has_twin_of(file))
    }

    fn dozing(&self) -> bool {
        self.seat.process.window % 2 == 1
    }

    /// Looks at its modules again, and tells whether they have changed.
    pub fn survey(&mut self, tools: &mut Tools, sink: &mut dyn Sink) -> Result<bool> {
        let mapped = self.process.modules()?;
        let same =
            |(old, new): (&Module, &Module)| (old.file, old.base()) == (new.file, new.base());
        if mapped.len() == self.mapped.len() && self.mapped.iter().zip(&mapped).all(same) {
            return Ok(false);
        }
        self.check_libraries(tools);
        self.modules = tools.load(&self.process, &mapped, sink)?;
        self.mapped = mapped;
        let had_cann = self.has_cann();
        let modules: Vec<_> =
            self.modules.iter().map(|loaded| (&loaded.module, &loaded.opened.library)).collect();
        self.survey = Survey::new(tools.decoder.table(), &modules);
        self.exit_probe = ExitProbe::find(&self.modules, &self.survey.points);
        if !self.has_cann() {
            return Ok(true);
        }
        if !had_cann {
            let info = tools.identify(&self.process, sink);
            tools.decoder.announce(self.id, Kind::Process(Box::new(info)));
        }
        tools.decoder.describe(self.id, &self.process, &self.survey);
        for blindness in std::mem::take(&mut self.survey.blind) {
            self.tell(tools, blindness);
        }
        let modules: Vec<_> = (self.modules.iter())
            .map(|loaded| (loaded.module.clone(), Arc::clone(&loaded.opened.library.elf)))
            .collect();
        let setup = tools.decoder.stacks().inspect(self.id, &self.process, &modules);
        if tools.stacks && !self.stacks_failed {
            self.seat.process.stack = setup.config;
            let point = |(module, offset, program)| Point {
                module,
                offset,
                program,
                site: NO_SITE,
                stake: Stake::Detail,
                // It seldom fires, so removing it would cost more than it saves.
                steady: true,
                epilogue: None,
            };
            self.stack_points = setup.probes.into_iter().map(point).collect();
            if let Some(why) = setup.problem {
                self.tell(tools, Blindness { check: Check::Stacks, off: true, why });
            }
        }
        Ok(true)
    }

    /// Attaches the probes that it lacks, and arms them. Unless it was `held` meanwhile, it may
    /// have done things unseen, so a cut comes first.
    pub fn arm(
        &mut self,
        tools: &mut Tools,
        held: impl Fn() -> bool,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        // The loader's probe, which is all that it has before CANN, may as well fire twice.
        while self.has_cann() && self.removing(tools) && held() {
            tools.read_all(sink);
            std::thread::sleep(NAP);
        }
        self.deferred = self.has_cann() && self.removing(tools);
        if self.deferred {
            return Ok(());
        }
        let decisive = |point: &Point| {
            matches!(point.stake, Stake::Ordering | Stake::Lifetimes) && !self.covered(tools, point)
        };
        let cuts = self.seat.process.state == DISARMED || self.wanted(tools).iter().any(decisive);
        if cuts && !held() {
            self.set_state(tools, DISARMED)?;
        }
        self.attach(tools)?;
        if cuts && !held() {
            // Reading takes long when the workers that were armed before it are busy.
            if self.has_recorded {
                tools.read_all(sink);
            }
            tools.decoder.attached(self.id);
        }
        self.set_state(tools, if self.dozing() { DOZING } else { ARMED })
    }

    /// Stops recording, until the probes that are on their way out have gone.
    pub fn disarm(&mut self, tools: &mut Tools) {
        // Writing to a seat that exists cannot fail.
        let _ = self.set_state(tools, DISARMED);
        self.deferred = true;
    }

    /// Does whatever has become due since the last batch of records.
    pub fn attend(
        &mut self,
        tools: &mut Tools,
        Moment { now, behind, its_turn }: Moment,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if self.deferred {
            self.arm(tools, || false, sink)?;
        }
        // Every record of its last window has been read.
        if self.dozing() && !behind {
            tools.decoder.enter_window(self.id, self.seat.process.window);
        }
        let (capturing, captures, replays) = tools.decoder.graph_progress(self.id);
        let ((hits, steps), removing) = (tools.decoder.take_hits(self.id), self.removing(tools));
        if hits > 0 {
            self.first_hit.get_or_insert(now);
        }
        let spell = Spell { hits, steps, capturing, captures, replays, removing, behind, its_turn };
        match self.budget.as_mut().map_or(Turn::Stay, |budget| budget.turn(spell, now)) {
            Turn::Stay if removing => Ok(()),
            Turn::Stay => self.probe_callbacks(tools),
            Turn::Open => self.open_window(tools),
            Turn::Close => self.close_window(tools),
        }
    }

    fn removing(&self, tools: &Tools) -> bool {
        self.removals.pending() + tools.sharing.removals.pending() > 0
    }

    fn open_window(&mut self, tools: &mut Tools) -> Result<()> {
        // The probes learn of the new window only with the new state, once all of them are there.
        self.seat.process.window = self.seat.process.window.wrapping_add(1);
        self.attach(tools)?;
        self.set_state(tools, ARMED)
    }

    fn close_window(&mut self, tools: &mut Tools) -> Result<()> {
        self.seat.process.window = self.seat.process.window.wrapping_add(1);
        self.set_state(tools, DOZING)?;
        self.remove_windowed(tools);
        Ok(())
    }

    /// Removes the probes that cost anything between windows.
    pub fn remove_windowed(&mut self, tools: &mut Tools) {
        let fired = |site| tools.decoder.fired(self.id, site);
        let links = self.attachment.take_windowed(!tools.probes.multi_attach(), fired);
        tools.reaper.remove(links, &self.removals);
    }

    /// Probes the host callbacks that it has named since the last call.
    pub fn probe_callbacks(&mut self, tools: &mut Tools) -> Result<()> {
        let new = tools.decoder.take_callbacks(self.id);
        let Some(site) = tools.decoder.table().callback_site().filter(|_| !new.is_empty()) else {
            return Ok(());
        };
        self.callbacks.extend(&new);
        self.attach(tools)?;
        for function in new {
            // Even where it lies in no file, so that its launches are not held again.
            tools.probes.name_site(&mut self.seat, function, site)?;
            if self.modules.iter().any(|loaded| loaded.module.offset_of(function).is_some()) {
                tools.decoder.callback_probed(self.id, function);
            }
        }
        Ok(())
    }

    pub fn check_allocator(&mut self, tools: &mut Tools) {
        if let Some(blindness) =
            self.survey.other_allocator(&self.process, &mut self.native_allocator)
        {
            self.tell(tools, blindness);
        }
    }

    /// Truncating a library takes the probes out of every process that maps it.
    pub fn check_libraries(&mut self, tools: &mut Tools) {
        let changed = self.modules.iter().find(|it| it.opened.matters() && it.opened.has_changed());
        if let Some(Loaded { module, .. }) = changed.filter(|_| self.has_cann()) {
            let why =
                format!("{} was changed in place, which removes probes", module.path.display());
            self.tell(tools, Blindness { check: Check::Races, off: true, why });
        }
    }

    /// Whether a thread that is held here is about to run a leak check.
    pub fn is_entering_exit(&self, hold: &Hold) -> bool {
        let probe = self.exit_probe.as_ref();
        probe.is_some_and(|probe| hold.program_counter().is_some_and(|at| probe.covers(at)))
    }

    /// Whether `other` is a fork of this process, made after this one had begun to use the device.
    pub fn has_forked_late(&self, other: &Process) -> bool {
        let is_younger = |since: Instant| other.age().is_ok_and(|age| age < since.elapsed());
        self.first_hit.is_some_and(is_younger)
            && self.image.is_some()
            && other.image().ok() == self.image
    }

    pub fn tell(&mut self, tools: &mut Tools, blindness: Blindness) {
        if !self.told.contains(&blindness) {
            self.told.push(blindness.clone());
            tools.decoder.announce(self.id, Kind::Blind(Box::new(blindness)));
        }
    }

    pub fn release(mut self, tools: &mut Tools, exited: bool, sink: &mut dyn Sink) -> Removals {
        self.disarm(tools);
        let links = self.attachment.take_all(|site| tools.decoder.fired(self.id, site));
        tools.reaper.remove(links, &self.removals);
        self.check_libraries(tools);
        tools.read_all(sink);
        let lost = tools.probes.lost(&self.seat);
        tools.decoder.end(self.id, lost, exited);
        tools.decoder.deliver(sink);
        tools.probes.release(self.seat);
        self.removals
    }

    fn set_state(&mut self, tools: &mut Tools, state: u16) -> Result<()> {
        self.seat.process.state = state;
        self.has_recorded |= state != DISARMED;
        tools.probes.update(&self.seat)
    }

    fn wanted(&self, tools: &Tools) -> Vec<Point> {
        let site = tools.decoder.table().callback_site().unwrap_or(NO_SITE);
        let callback = |&address| {
            let mut modules = self.modules.iter().enumerate();
            let (module, offset) = modules
                .find_map(|(index, loaded)| Some((index, loaded.module.offset_of(address)?)))?;
            Some(Point {
                module,
                offset,
                program: program::ENTER,
                site,
                stake: Stake::Detail,
                steady: false,
                epilogue: None,
            })
        };
        let points = self.survey.points.iter().chain(&self.stack_points).copied();
        let points = points.chain(self.exit_probe.iter().map(|probe| probe.point));
        let points = points.chain(self.callbacks.iter().filter_map(callback));
        // Before CANN is there, only the loader matters.
        points
            .filter(|point| {
                if self.has_cann() {
                    point.steady || !self.dozing()
                } else {
                    point.stake == Stake::Loader
                }
            })
            .collect()
    }

    fn covered(&self, tools: &Tools, point: &Point) -> bool {
        self.attachment.has(point, &self.modules)
            || tools.sharing.attachment.has(point, &self.modules)
    }

    fn attach(&mut self, tools: &mut Tools) -> Result<()> {
        let mut points = self.wanted(tools);
        for point in &points {
            let module = &self.modules[point.module].module;
            let Some(address) = module.address_of(point.offset) else { continue };
            if point.program == program::ENTER {
                tools.probes.name_site(&mut self.seat, address, point.site)?;
            } else if let Some(epilogue) = point.epilogue {
                tools.probes.name_epilogue(&mut self.seat, address, epilogue)?;
            }
        }
        points.retain(|point| !self.covered(tools, point));
        let (shared, own): (Vec<_>, Vec<_>) = points
            .into_iter()
            .partition(|point| tools.sharing.shares(self.modules[point.module].module.file));
        let mut failures =
            tools.sharing.attachment.add(&mut tools.probes, &shared, &self.modules, None);
        failures.extend(self.attachment.add(
            &mut tools.probes,
            &own,
            &self.modules,
            Some(self.process.pid()),
        ));
        // Nothing can be attached to a process that has just exited, and nothing is missed.
        let alive = !failures.is_empty() && self.process.image().is_ok();
        for (point, error) in failures.into_iter().filter(|_| alive) {
            let file = self.modules[point.module].module.path.display();
            let why = format!(
                "cannot probe {} in {file}: {error:#}",
                tools.decoder.table().name(point.site)
            );
            log::debug!("{why}");
            if point.site == NO_SITE {
                (self.stacks_failed, self.seat.process.stack) = (true, Zeroable::zeroed());
                self.tell(tools, Blindness { check: Check::Stacks, off: true, why });
            } else if let Some(blindness) = point.stake.blindness(why) {
                self.tell(tools, blindness);
            }
        }
        Ok(())
    }
}
