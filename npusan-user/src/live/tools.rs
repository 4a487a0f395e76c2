//! What every watched process works with.

use super::Libraries;
use super::sharing::Sharing;
use crate::activity::Sink;
use crate::ascend::Decoder;
use crate::capture::{Probes, Reaper};

/// Records between looks at the clock and the signals.
const BATCH: usize = 4096;
/// No record takes less of the ring.
const SMALLEST_RECORD: usize = 64;

pub struct Tools {
    pub probes: Probes,
    pub decoder: Decoder,
    pub libraries: Libraries,
    pub reaper: Reaper,
    pub sharing: Sharing,
    pub stacks: bool,
    pub return_probes: bool,
    pub ring_bytes: usize,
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
        for _ in 0..self.ring_bytes.div_ceil(SMALLEST_RECORD * BATCH) {
            if !self.read(sink) {
                break;
            }
        }
    }
}
