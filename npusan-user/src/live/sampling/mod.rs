//! `--max-overhead`: gives each process a budget, and decides which may open its next window.
//!
//! Where the kernel removes probes one at a time, processes take turns. Otherwise each would go on
//! paying for its probes until those of the others were gone too.

mod budget;

use std::time::{Duration, Instant};

use self::budget::Allowance;
pub use self::budget::{Budget, Decision, Usage};
use super::prices::Prices;

const BETWEEN_TURNS: Duration = Duration::from_secs(1);

pub struct Sampling {
    allowance: Allowance,
    next_turn: Instant,
}

/// Where a process stands when npusan starts to watch it.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    /// It has only just started, and is watched in full until its graphs are captured.
    StartingUp,
    /// It was running already, and gets its first window at once.
    Running,
    /// It was running already, and must wait for its turn.
    Queued,
}

impl Sampling {
    /// `share` is the part of each process's time that the probes may take.
    pub fn new(share: f64, prices: Prices, now: Instant) -> Self {
        Self { allowance: Allowance { share, prices }, next_turn: now + BETWEEN_TURNS }
    }

    pub fn budget(&self, arrival: Arrival, now: Instant) -> Budget {
        Budget::new(self.allowance, arrival, now)
    }

    /// Chooses the process that has waited longest. Each of `waiting` is a time and a PID.
    pub fn whose_turn(
        &mut self,
        now: Instant,
        waiting: impl Iterator<Item = (Instant, u32)>,
    ) -> Option<u32> {
        if now < self.next_turn {
            return None;
        }
        let (_, pid) = waiting.min()?;
        self.next_turn = now + BETWEEN_TURNS;
        Some(pid)
    }
}
