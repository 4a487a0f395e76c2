//! One watched program image: when its probes are attached, armed and removed.

mod code;
mod identity;
mod meter;
mod probes;
mod rotation;

use std::time::Instant;

use anyhow::Result;
use bytemuck::Zeroable;
use npusan_activity::{Blindness, Check, Kind, ProcessId, Sink};
use npusan_ascend::{Decoder, DeviceUse, Point, Purpose, RecentHits};
use npusan_common::record::NO_SITE;
use npusan_report::safe;
use npusan_trace::capture::{self, Probes, Reaper, Removals};
use npusan_trace::target::{Hold, Image, Process};
use rustc_hash::FxHashSet;

use self::code::Code;
use self::identity::Identity;
use self::meter::Meter;
use self::probes::ProcessProbes;
use self::rotation::Rotation;
use super::prices::Prices;
use super::sampling::{Budget, Decision, Usage};
use super::sharing::Sharing;
use super::tracer::Tracer;
use super::{Libraries, NAP};

pub struct Watched {
    process: Process,
    image: Option<Image>,
    id: ProcessId,
    identity: Identity,
    meter: Meter,
    code: Code,
    probes: ProcessProbes,
    /// The addresses of its vital probes when it was last armed. A shared probe is in place from the
    /// moment that a library is loaded, but its hits count only once their address has been named.
    vital_addresses: FxHashSet<u64>,
    rotation: Rotation,
    /// It is to be armed as soon as its earlier probes have been removed.
    deferred: bool,
    /// This ends if a probe of the stack walker fails. Code at a reused address would otherwise show
    /// the lines of the old code.
    walks_stacks: bool,
    budget: Option<Budget>,
    watched_since: Instant,
    /// A time by which it is known to have begun to use the device.
    uses_device_since: Option<Instant>,
    /// The blind spots that have been reported.
    blind_spots: Vec<Blindness>,
}

/// How things stand after a batch of records.
pub struct AfterBatch {
    pub now: Instant,
    /// More records are waiting.
    pub behind: bool,
    /// The process may open a window.
    pub its_turn: bool,
}

impl Watched {
    /// `removals` are those of an earlier image with the same PID.
    pub fn new(
        tracer: &mut Tracer,
        process: Process,
        removals: Removals,
        budget: Option<Budget>,
        prices: Option<Prices>,
    ) -> Result<Self> {
        let id = tracer.new_id();
        let mut probes = ProcessProbes::new(tracer.probes(), &process, id, removals)?;
        if budget.as_ref().is_some_and(|budget| !budget.is_open()) {
            probes.advance_window();
        }
        tracer.decoder().start(id, process.pid());
        Ok(Self {
            image: process.image().ok(),
            process,
            id,
            identity: Identity::default(),
            meter: Meter::new(prices),
            code: Code::default(),
            probes,
            vital_addresses: FxHashSet::default(),
            rotation: Rotation::new(prices),
            deferred: false,
            walks_stacks: tracer.decoder().table().needs().stacks,
            budget,
            watched_since: Instant::now(),
            uses_device_since: None,
            blind_spots: Vec::new(),
        })
    }

    pub fn id(&self) -> ProcessId {
        self.id
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Its PID with its title and rank, fit for a terminal.
    pub fn label(&self) -> String {
        let known = self.identity.known().map(|info| safe::text(&info.label()));
        known.unwrap_or_else(|| self.process.pid().to_string())
    }

    pub fn has_cann(&self) -> bool {
        self.code.has_cann()
    }

    /// Whether `now`, which has the same PID, is still this image. It is `None` after an exit.
    pub fn is_still(&self, now: Option<&Process>) -> bool {
        let image = now.map(|process| process.image().ok());
        self.process.alive() && image.is_some_and(|image| image.is_none() || image == self.image)
    }

    /// When its last window closed, if it can afford another.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.budget.as_ref()?.waiting_since()
    }

    /// Whether it maps a file with shared probes under another name, as through another mount.
    pub fn maps_twin(&self, sharing: &Sharing) -> bool {
        self.code.probed_files().any(|file| sharing.has_twin_of(file))
    }

    /// Looks at its modules again, and tells whether they have changed.
    pub fn survey(
        &mut self,
        tracer: &mut Tracer,
        libraries: &mut Libraries,
        sink: &mut dyn Sink,
    ) -> Result<bool> {
        let Some(mapped) = self.code.changed_modules(&self.process)? else { return Ok(false) };
        self.check_libraries(tracer.decoder());
        let loaded = libraries.load(&self.process, &mapped, &mut || tracer.read_all(sink))?;
        self.code.update(tracer.decoder().table(), mapped, loaded);
        if self.has_cann() {
            self.identify(tracer, sink);
            self.describe(tracer.decoder());
        }
        Ok(true)
    }

    /// Announces its title and the cost of its probes, when they are due.
    pub fn refresh(&mut self, tracer: &mut Tracer, sink: &mut dyn Sink) {
        tracer.decoder().stacks().refresh(self.id);
        if self.identity.is_due() {
            self.identify(tracer, sink);
        }
        if self.meter.is_due() {
            self.announce_cost(tracer.decoder());
        }
    }

    fn identify(&mut self, tracer: &mut Tracer, sink: &mut dyn Sink) {
        let info = tracer.identify(&self.process, sink);
        if self.identity.update(&info) {
            tracer.decoder().announce(self.id, Kind::Process(Box::new(info)));
        }
    }

    fn announce_cost(&mut self, decoder: &mut Decoder) {
        if let Some(cost) = self.meter.take().filter(|_| self.has_cann()) {
            decoder.announce(self.id, cost);
        }
    }

    /// Tells the decoder what the latest survey has found.
    fn describe(&mut self, decoder: &mut Decoder) {
        decoder.describe(self.id, &self.process, self.code.survey());
        for blindness in self.code.survey().blind.clone() {
            self.report_blind(decoder, blindness);
        }
        let stacks =
            self.code.set_up_stacks(decoder.stacks(), self.id, &self.process, self.walks_stacks);
        let Some((config, problem)) = stacks else { return };
        self.probes.set_stacks(config);
        if let Some(why) = problem {
            self.report_blind(decoder, Blindness { check: Check::Stacks, off: true, why });
        }
    }

    /// Attaches the probes that it lacks, and arms them. Unless it was `held` meanwhile, it may
    /// have done things unseen, so a cut comes first.
    pub fn arm(
        &mut self,
        tracer: &mut Tracer,
        sharing: &mut Sharing,
        held: impl Fn() -> bool,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        // Before CANN is loaded it has only the loader's probe, which may safely fire twice.
        while self.has_cann() && self.probes.is_removing() && held() {
            tracer.read_all(sink);
            std::thread::sleep(NAP);
        }
        self.deferred = self.has_cann() && self.probes.is_removing();
        if self.deferred {
            return Ok(());
        }
        sharing.decide(self.code.files_to_probe(), &mut || tracer.read_all(sink));
        let cuts = self.probes.is_disarmed() || self.lacks_vital_probe(sharing);
        if cuts && !held() {
            self.probes.disarm(tracer.probes())?;
        }
        self.attach(tracer, sharing)?;
        self.vital_addresses = self.vital_points(false).map(|(_, address)| address).collect();
        if cuts && !held() {
            // Reading takes long when the workers that were armed before it are busy.
            if self.probes.has_recorded() {
                tracer.read_all(sink);
            }
            tracer.decoder().attached(self.id);
        }
        self.probes.arm(tracer.probes())
    }

    /// Attaches probes of its own in place of the shared ones. A process that is not armed yet gets its
    /// probes when it is armed.
    pub fn take_over_probes(&mut self, tracer: &mut Tracer, sharing: &mut Sharing) -> Result<()> {
        if self.probes.is_disarmed() { Ok(()) } else { self.attach(tracer, sharing) }
    }

    /// Stops recording for good.
    pub fn disarm(&mut self, probes: &mut Probes) {
        // Writing to a slot that exists cannot fail.
        let _ = self.probes.disarm(probes);
    }

    /// Does whatever has become due since the last batch of records.
    pub fn after_batch(
        &mut self,
        tracer: &mut Tracer,
        sharing: &mut Sharing,
        reaper: &Reaper,
        AfterBatch { now, behind, its_turn }: AfterBatch,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if self.deferred {
            self.arm(tracer, sharing, || false, sink)?;
        }
        let decoder = tracer.decoder();
        // Once every record of the last window has been read, the decoder can close that window too.
        if self.probes.is_between_windows() && !behind {
            decoder.enter_window(self.id, self.probes.window());
        }
        let graphs = decoder.graph_progress(self.id);
        let RecentHits { all: hits, program } = decoder.take_hits(self.id);
        self.meter.count(program);
        self.uses_device_since = self.uses_device_since.or(match decoder.device_use(self.id) {
            DeviceUse::NotSeen => None,
            DeviceUse::Begun => Some(now),
            DeviceUse::Older => Some(self.watched_since),
        });
        let removing = self.probes.is_removing();
        let usage = Usage { hits, graphs, removing, behind, its_turn };
        match self.budget.as_mut().map_or(Decision::Stay, |budget| budget.update(usage, now)) {
            Decision::Stay if removing => {}
            Decision::Stay => self.probe_callbacks(tracer, sharing)?,
            Decision::Open => {
                self.probes.advance_window();
                self.attach(tracer, sharing)?;
                self.probes.arm(tracer.probes())?;
            }
            Decision::Close => {
                self.probes.advance_window();
                self.probes.arm(tracer.probes())?;
                self.remove_windowed(tracer, reaper);
            }
        }
        if self.probes.is_disarmed() || self.probes.is_between_windows() {
            self.rotation.stop(tracer, self.id, &self.process);
        } else if !behind && !tracer.decoder().table().needs().no_host_checks {
            self.rotation.advance(tracer, self.id, &self.process, self.probes.stacks());
        }
        Ok(())
    }

    /// Removes the probes that cost anything between windows.
    pub fn remove_windowed(&mut self, tracer: &mut Tracer, reaper: &Reaper) {
        let (only_fired, decoder) = (!tracer.multi_attach(), tracer.decoder());
        self.probes.remove_windowed(reaper, only_fired, |site| decoder.fired(self.id, site));
    }

    /// Probes the host callbacks that it has named since the last call.
    pub fn probe_callbacks(&mut self, tracer: &mut Tracer, sharing: &mut Sharing) -> Result<()> {
        let new = tracer.decoder().take_callbacks(self.id);
        let Some(site) = tracer.decoder().table().callback_site().filter(|_| !new.is_empty())
        else {
            return Ok(());
        };
        new.iter().for_each(|&function| self.code.add_callback(function, site));
        self.attach(tracer, sharing)?;
        for function in new {
            // A function that lies in no file is named too, so that its launches are not held again.
            self.probes.name_site(tracer.probes(), function, site)?;
            if self.code.locate(function).is_some() {
                tracer.decoder().callback_probed(self.id, function);
            }
        }
        Ok(())
    }

    pub fn check_allocator(&mut self, decoder: &mut Decoder) {
        if let Some(blindness) = self.code.other_allocator(&self.process) {
            self.report_blind(decoder, blindness);
        }
    }

    pub fn check_libraries(&mut self, decoder: &mut Decoder) {
        if let Some(blindness) = self.code.overwritten_library() {
            self.report_blind(decoder, blindness);
        }
    }

    /// Whether a thread that is held here is about to run a leak check.
    pub fn is_entering_exit(&self, hold: &Hold) -> bool {
        let probe = self.code.exit_probe();
        probe.is_some_and(|probe| hold.program_counter().is_some_and(|at| probe.covers(at)))
    }

    /// Whether `other` is a fork of this process, made after this one had begun to use the device.
    pub fn has_forked_late(&self, other: &Process) -> bool {
        self.uses_device_since.is_some_and(|since| self.has_forked_after(since, other))
    }

    /// Whether this process's next calls may yet show `other` to be such a fork.
    pub fn may_have_forked_late(&self, other: &Process) -> bool {
        self.uses_device_since.is_none() && self.has_forked_after(self.watched_since, other)
    }

    fn has_forked_after(&self, time: Instant, other: &Process) -> bool {
        other.age().is_ok_and(|age| age < time.elapsed())
            && self.image.is_some()
            && other.image().ok() == self.image
    }

    /// Reports a blind spot, unless that has been done.
    pub fn report_blind(&mut self, decoder: &mut Decoder, blindness: Blindness) {
        if !self.blind_spots.contains(&blindness) {
            self.blind_spots.push(blindness.clone());
            decoder.announce(self.id, Kind::Blind(Box::new(blindness)));
        }
    }

    /// Stops watching it, and gives the removals of its probes.
    pub fn release(
        mut self,
        tracer: &mut Tracer,
        reaper: &Reaper,
        exited: bool,
        sink: &mut dyn Sink,
    ) -> Removals {
        self.disarm(tracer.probes());
        let decoder = tracer.decoder();
        self.probes.remove_all(reaper, |site| decoder.fired(self.id, site));
        self.check_libraries(decoder);
        tracer.read_all(sink);
        self.rotation.stop(tracer, self.id, &self.process);
        self.meter.count(tracer.decoder().take_hits(self.id).program);
        self.announce_cost(tracer.decoder());
        let (lost, removals) = self.probes.release(tracer.probes());
        tracer.decoder().end(self.id, lost, exited);
        tracer.decoder().deliver(sink);
        removals
    }

    /// Whether a call that it makes now can go unseen, such that a false finding could follow.
    fn lacks_vital_probe(&self, sharing: &mut Sharing) -> bool {
        self.vital_points(self.probes.is_between_windows()).any(|(point, address)| {
            !self.vital_addresses.contains(&address)
                || !self.probes.covers(&point, self.code.modules(), sharing)
        })
    }

    fn vital_points(&self, between_windows: bool) -> impl Iterator<Item = (Point, u64)> {
        let points = self.code.points(between_windows).into_iter();
        let vital =
            points.filter(|it| matches!(it.purpose, Purpose::Ordering | Purpose::Lifetimes));
        vital.filter_map(|it| {
            Some((it, self.code.modules()[it.module].module.address_of(it.offset)?))
        })
    }

    fn attach(&mut self, tracer: &mut Tracer, sharing: &mut Sharing) -> Result<()> {
        let points = self.code.points(self.probes.is_between_windows());
        let failures = self.probes.attach(tracer.probes(), sharing, points, self.code.modules())?;
        capture::check_spare_descriptors()?;
        // Nothing can be attached to a process that has just exited, and nothing is missed.
        let alive = !failures.is_empty() && !self.process.is_exiting();
        let decoder = tracer.decoder();
        for (point, error) in failures.into_iter().filter(|_| alive) {
            let file = self.code.modules()[point.module].module.path.display();
            // The stack walker's probes are the only ones that belong to no site.
            let name = decoder.table().name(point.site).unwrap_or("Python's code objects");
            let why = format!("cannot probe {name} in {file}: {error:#}");
            log::debug!("{why}");
            if point.site == NO_SITE {
                self.walks_stacks = false;
                self.probes.set_stacks(Zeroable::zeroed());
                self.report_blind(decoder, Blindness { check: Check::Stacks, off: true, why });
            } else if let Some(blindness) = point.purpose.blindness(why) {
                self.report_blind(decoder, blindness);
            }
        }
        Ok(())
    }
}
