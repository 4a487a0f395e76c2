//! What every watched process works with.

use anyhow::Result;
use npusan_activity::{ProcessInfo, Sink};
use npusan_ascend::Decoder;
use npusan_trace::capture::{Probes, Reaper};
use npusan_trace::target::background::{self, Outcome};
use npusan_trace::target::{Module, Process};

use super::libraries::Loaded;
use super::sharing::Sharing;
use super::{Heartbeat, Libraries};

/// Records between looks at the clock and the signals.
const BATCH: usize = 4096;

pub struct Tools {
    pub probes: Probes,
    pub decoder: Decoder,
    pub libraries: Libraries,
    pub reaper: Reaper,
    pub sharing: Sharing,
    pub heartbeat: Heartbeat,
    pub stacks: bool,
}

impl Tools {
    /// Reads a batch of records, and tells whether more may be waiting.
    pub fn read(&mut self, sink: &mut dyn Sink) -> bool {
        let count = self.probes.drain(BATCH, |record| {
            self.decoder.record(record);
            self.decoder.deliver(sink);
        });
        self.decoder.deliver(sink);
        self.heartbeat.beat();
        count == BATCH
    }

    /// Reads all that is in the ring now, however fast other processes refill it.
    pub fn read_all(&mut self, sink: &mut dyn Sink) {
        let start = Decoder::now();
        while self.read(sink) && self.decoder.latest_hit() < start {}
    }

    // The target can make each of the next three slow, so the ring is read meanwhile.

    pub fn cann_modules(&mut self, process: &Process, sink: &mut dyn Sink) -> Result<Vec<Module>> {
        let mut libraries = std::mem::take(&mut self.libraries);
        let modules = libraries.cann_modules(process, &mut || self.read_all(sink));
        self.libraries = libraries;
        modules
    }

    pub fn load(
        &mut self,
        process: &Process,
        modules: &[Module],
        sink: &mut dyn Sink,
    ) -> Result<Vec<Loaded>> {
        let mut libraries = std::mem::take(&mut self.libraries);
        let loaded = libraries.load(process, modules, &mut || self.read_all(sink));
        self.libraries = libraries;
        loaded
    }

    pub fn identify(&mut self, process: &Process, sink: &mut dyn Sink) -> ProcessInfo {
        let asked = process.clone();
        match background::run(move || asked.info(), &mut || self.read_all(sink)) {
            Ok(Outcome::Done(info)) => info,
            _ => ProcessInfo { pid: process.pid(), ..ProcessInfo::default() },
        }
    }
}
