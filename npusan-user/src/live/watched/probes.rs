//! One process's slot in the probes' maps, and the probes that are attached for it alone.

use anyhow::{Error, Result};
use npusan_activity::ProcessId;
use npusan_ascend::{Point, QUEUE_THREAD, WATCHDOG_THREAD};
use npusan_common::process::{ARMED, BETWEEN_WINDOWS, DISARMED, Window};
use npusan_common::stack::Config;
use npusan_trace::capture::{ProbeSlot, Probes, Reaper, Removals, program};
use npusan_trace::target::Process;

use crate::live::attachment::Attachment;
use crate::live::libraries::Loaded;
use crate::live::sharing::Sharing;

pub struct ProcessProbes {
    pid: u32,
    slot: ProbeSlot,
    attachment: Attachment,
    /// The probes that are on their way out. Until they are gone, new ones would fire twice.
    removals: Removals,
    has_recorded: bool,
}

impl ProcessProbes {
    /// `removals` are those of an earlier image with the same PID.
    pub fn new(
        probes: &mut Probes,
        process: &Process,
        id: ProcessId,
        removals: Removals,
    ) -> Result<Self> {
        let mut slot = probes.take_slot(process, id.0)?;
        slot.settings.queue_thread = bytemuck::cast(QUEUE_THREAD);
        slot.settings.watchdog_thread = bytemuck::cast(WATCHDOG_THREAD);
        Ok(Self {
            pid: process.pid(),
            slot,
            attachment: Attachment::default(),
            removals,
            has_recorded: false,
        })
    }

    pub fn window(&self) -> Window {
        self.slot.settings.window
    }

    pub fn is_between_windows(&self) -> bool {
        self.window().is_pause()
    }

    /// Opens or closes a window. The probes learn of that only at the next `arm`.
    pub fn advance_window(&mut self) {
        self.slot.settings.window = self.window().next();
    }

    pub fn stacks(&self) -> &Config {
        &self.slot.settings.stack
    }

    /// The probes learn of this at the next `arm` too.
    pub fn set_stacks(&mut self, config: Config) {
        self.slot.settings.stack = config;
    }

    pub fn is_disarmed(&self) -> bool {
        self.slot.settings.state == DISARMED
    }

    /// Whether the probes have ever been armed, so that the ring may hold records of the process.
    pub fn has_recorded(&self) -> bool {
        self.has_recorded
    }

    pub fn arm(&mut self, probes: &mut Probes) -> Result<()> {
        self.slot.settings.state = if self.is_between_windows() { BETWEEN_WINDOWS } else { ARMED };
        self.has_recorded = true;
        probes.update(&self.slot)
    }

    pub fn disarm(&mut self, probes: &mut Probes) -> Result<()> {
        self.slot.settings.state = DISARMED;
        probes.update(&self.slot)
    }

    pub fn is_removing(&self) -> bool {
        self.removals.pending() > 0
    }

    /// Whether a point has a shared probe, or the process has had its turn at one of its own.
    pub fn covers(&self, point: &Point, modules: &[Loaded], sharing: &mut Sharing) -> bool {
        self.attachment.has_tried(point, modules) || sharing.attachment().has(point, modules)
    }

    pub fn name_site(&mut self, probes: &mut Probes, address: u64, site: u16) -> Result<()> {
        probes.name_site(&mut self.slot, address, site)
    }

    /// Attaches the points that have no probe yet, and gives those for which that fails.
    pub fn attach(
        &mut self,
        probes: &mut Probes,
        sharing: &mut Sharing,
        mut points: Vec<Point>,
        modules: &[Loaded],
    ) -> Result<Vec<(Point, Error)>> {
        for point in &points {
            let Some(address) = modules[point.module].module.address_of(point.offset) else {
                continue;
            };
            if point.program == program::ENTER {
                self.name_site(probes, address, point.site)?;
            } else if let Some(epilogue) = point.epilogue {
                probes.name_epilogue(&mut self.slot, address, epilogue)?;
            }
        }
        points.retain(|point| !self.covers(point, modules, sharing));
        let is_shared = |point: &&Point| sharing.shares(modules[point.module].module.file);
        let shared: Vec<_> = points.iter().filter(is_shared).copied().collect();
        // Where a shared probe fails, each process tries its own, and so learns what it lacks.
        sharing.attachment().add(probes, &shared, modules, None);
        points.retain(|point| !self.covers(point, modules, sharing));
        Ok(self.attachment.add(probes, &points, modules, Some(self.pid)))
    }

    /// Removes the probes that cost anything between windows. See [`Attachment::take_windowed`].
    pub fn remove_windowed(
        &mut self,
        reaper: &Reaper,
        only_fired: bool,
        fired: impl Fn(u16) -> u64,
    ) {
        reaper.remove(self.attachment.take_windowed(only_fired, fired), &self.removals);
    }

    pub fn remove_all(&mut self, reaper: &Reaper, fired: impl Fn(u16) -> u64) {
        reaper.remove(self.attachment.take_all(fired), &self.removals);
    }

    /// Frees the slot. Gives the number of lost records, and the removals that are still under way.
    pub fn release(self, probes: &mut Probes) -> (u32, Removals) {
        let lost = probes.lost(&self.slot);
        probes.release(self.slot);
        (lost, self.removals)
    }
}
