//! What every watched process works with.

use npusan_activity::Sink;
use npusan_ascend::Decoder;
use npusan_trace::capture::{Probes, Reaper};

use super::Libraries;
use super::sharing::Sharing;

/// Records between looks at the clock and the signals.
const BATCH: usize = 4096;

pub struct Tools {
    pub probes: Probes,
    pub decoder: Decoder,
    pub libraries: Libraries,
    pub reaper: Reaper,
    pub sharing: Sharing,
    pub stacks: bool,
    pub return_probes: bool,
}

impl Tools {
    /// Reads a batch of records, and tells whether more may be waiting.
    pub fn read(&mut self, sink: &mut dyn Sink) -> bool {
        let count = self.probes.drain(BATCH, |record| {
            self.decoder.record(record);
            self.decoder.deliver(sink);
        });
        self.decoder.deliver(sink);
        count == BATCH
    }

    /// Reads all that is in the ring now, however fast other processes refill it.
    pub fn read_all(&mut self, sink: &mut dyn Sink) {
        let start = Decoder::now();
        while self.read(sink) && self.decoder.latest_hit() < start {}
    }
}
