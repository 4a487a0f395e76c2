//! Decides which process may open its next sampling window.
//!
//! Where the kernel removes probes one at a time, processes take turns. Otherwise each would go on
//! paying for its probes until those of the others were gone too.

use std::time::{Duration, Instant};

const BETWEEN_TURNS: Duration = Duration::from_secs(1);

pub struct Turns {
    next: Instant,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        Self { next: now + BETWEEN_TURNS }
    }

    /// Chooses the process that has waited longest. Each of `waiting` is a time and a PID.
    pub fn choose(
        &mut self,
        now: Instant,
        waiting: impl Iterator<Item = (Instant, u32)>,
    ) -> Option<u32> {
        if now < self.next {
            return None;
        }
        let (_, pid) = waiting.min()?;
        self.next = now + BETWEEN_TURNS;
        Some(pid)
    }
}
