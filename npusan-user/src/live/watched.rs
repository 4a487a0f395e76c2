//! One watched program image: its modules, its probes, and whether they are armed.

use std::sync::Arc;

use anyhow::Result;
use npusan_common::process::{ARMED, DISARMED, DOZING};
use npusan_common::record::NO_SITE;

use super::attachment::Attachment;
use super::budget::Budget;
use super::libraries::Loaded;
use super::session::Tools;
use crate::activity::{Blindness, Check, Kind, ProcessId, Sink};
use crate::ascend::{Point, QUEUE_THREAD, Stake, Survey};
use crate::capture::{Seat, program};
use crate::target::{Image, Module, Process};

pub struct Watched {
    pub process: Process,
    pub image: Option<Image>,
    pub id: ProcessId,
    pub budget: Option<Budget>,
    seat: Seat,
    mapped: Vec<Module>,
    modules: Vec<Loaded>,
    survey: Survey,
    /// The stack walker's probes.
    stack_points: Vec<Point>,
    /// The host callbacks that it has named.
    callbacks: Vec<u64>,
    attachment: Attachment,
    told: Vec<Blindness>,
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
            budget: None,
            seat,
            mapped: Vec::new(),
            modules: Vec::new(),
            survey: Survey::default(),
            stack_points: Vec::new(),
            callbacks: Vec::new(),
            attachment: Attachment::default(),
            told: Vec::new(),
        })
    }

    pub fn has_cann(&self) -> bool {
        self.survey.has_cann
    }

    pub fn dozing(&self) -> bool {
        self.seat.process.window % 2 == 1
    }

    /// Looks at its modules again, and tells whether they have changed.
    pub fn survey(&mut self, tools: &mut Tools) -> Result<bool> {
        let mapped = self.process.modules()?;
        let same =
            |(old, new): (&Module, &Module)| (old.file, old.base()) == (new.file, new.base());
        if mapped.len() == self.mapped.len() && self.mapped.iter().zip(&mapped).all(same) {
            return Ok(false);
        }
        self.modules = tools.libraries.load(&self.process, &mapped, tools.decoder.table());
        self.mapped = mapped;
        let had_cann = self.has_cann();
        let return_probes =
            !self.process.seccomp_filtered() || *tools.return_probes_survive_seccomp;
        let modules: Vec<_> =
            self.modules.iter().map(|loaded| (&loaded.module, &loaded.opened.library)).collect();
        self.survey = Survey::new(tools.decoder.table(), &modules, return_probes);
        if !self.has_cann() {
            return Ok(true);
        }
        if !had_cann {
            tools.decoder.announce(self.id, Kind::Process(Box::new(self.process.info())));
        }
        tools.decoder.describe(self.id, self.survey.torch.clone(), self.survey.sees_runs);
        for blindness in std::mem::take(&mut self.survey.blind) {
            self.tell(tools, blindness);
        }
        let modules: Vec<_> = (self.modules.iter())
            .map(|loaded| (loaded.module.clone(), Arc::clone(&loaded.opened.library.elf)))
            .collect();
        let setup = tools.decoder.stacks().inspect(self.id, &self.process, &modules);
        if tools.stacks {
            self.seat.process.stack = setup.config;
            let point = |(module, offset, program)| Point {
                module,
                offset,
                program,
                site: NO_SITE,
                stake: Stake::Detail,
                steady: false,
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
        let decisive = |point: &Point| {
            matches!(point.stake, Stake::Ordering | Stake::Lifetimes) && !self.covered(tools, point)
        };
        let cuts = self.seat.process.state == DISARMED || self.wanted(tools).iter().any(decisive);
        if cuts && !held() {
            self.set_state(tools, DISARMED)?;
        }
        self.attach(tools)?;
        if cuts && !held() {
            tools.read_all(sink);
            tools.decoder.attached(self.id);
        }
        self.set_state(tools, if self.dozing() { DOZING } else { ARMED })
    }

    /// Stops recording, until the next `arm`.
    pub fn disarm(&mut self, tools: &mut Tools) -> Result<()> {
        self.set_state(tools, DISARMED)
    }

    pub fn open_window(&mut self, tools: &mut Tools) -> Result<()> {
        // The probes learn of the new window only with the new state, once all of them are there.
        self.seat.process.window = self.seat.process.window.wrapping_add(1);
        self.attach(tools)?;
        self.set_state(tools, ARMED)
    }

    pub fn close_window(&mut self, tools: &mut Tools, sink: &mut dyn Sink) -> Result<()> {
        self.seat.process.window = self.seat.process.window.wrapping_add(1);
        self.set_state(tools, DOZING)?;
        let fired = |site| if site == NO_SITE { 1 } else { tools.decoder.fired(self.id, site) };
        tools.reaper.remove(self.attachment.take_windowed(!tools.probes.multi_attach(), fired));
        tools.read_all(sink);
        tools.decoder.enter_window(self.id, self.seat.process.window);
        Ok(())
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
        if let Some(blindness) = self.survey.other_allocator(&self.process) {
            self.tell(tools, blindness);
        }
    }

    pub fn tell(&mut self, tools: &mut Tools, blindness: Blindness) {
        if !self.told.contains(&blindness) {
            self.told.push(blindness.clone());
            tools.decoder.announce(self.id, Kind::Blind(Box::new(blindness)));
        }
    }

    pub fn release(mut self, tools: &mut Tools, exited: bool, sink: &mut dyn Sink) {
        let _ = self.set_state(tools, DISARMED);
        tools.read_all(sink);
        tools.reaper.remove(self.attachment.take_all(|site| tools.decoder.fired(self.id, site)));
        let lost = tools.probes.lost(&self.seat);
        tools.decoder.end(self.id, lost, exited);
        tools.decoder.deliver(sink);
        tools.probes.release(self.seat);
    }

    fn set_state(&mut self, tools: &mut Tools, state: u16) -> Result<()> {
        self.seat.process.state = state;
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
            })
        };
        let points = self.survey.points.iter().chain(&self.stack_points).copied();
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
        self.attachment.has(point, &self.modules) || tools.per_file.has(point, &self.modules)
    }

    fn attach(&mut self, tools: &mut Tools) -> Result<()> {
        let mut points = self.wanted(tools);
        for point in points.iter().filter(|point| point.program == program::ENTER) {
            if let Some(address) = self.modules[point.module].module.address_of(point.offset) {
                tools.probes.name_site(&mut self.seat, address, point.site)?;
            }
        }
        points.retain(|point| !self.covered(tools, point));
        let (per_file, own): (Vec<_>, Vec<_>) = points
            .into_iter()
            .partition(|point| tools.owns(self.modules[point.module].module.file));
        let mut failures = tools.per_file.add(&mut tools.probes, &per_file, &self.modules, None);
        failures.extend(self.attachment.add(
            &mut tools.probes,
            &own,
            &self.modules,
            Some(self.process.pid()),
        ));
        // Nothing can be attached to a process that has just exited, and nothing is missed.
        let alive = self.process.alive();
        for (point, error) in failures.into_iter().filter(|_| alive) {
            let file = self.modules[point.module].module.path.display();
            let why = format!(
                "cannot probe {} in {file}: {error:#}",
                tools.decoder.table().name(point.site)
            );
            log::debug!("{why}");
            if let Some(blindness) = point.stake.blindness(why) {
                self.tell(tools, blindness);
            }
        }
        Ok(())
    }
}
