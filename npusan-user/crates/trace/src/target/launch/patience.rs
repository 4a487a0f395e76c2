//! How long the command waits for an answer from npusan, which depends on what npusan is doing.

use std::time::{Duration, Instant};

use crate::target::procfs::{self, Stat};

/// Stopped, it is not working on an answer. A prompt answer takes less than this, too.
const IF_STOPPED: Duration = Duration::from_millis(500);
/// Asleep, it may be waiting for a slow disk, or for a reader of its output who never comes.
const IF_ASLEEP: Duration = Duration::from_secs(60);
/// Running, it is verifying probes or analysing a library, which a busy emulator makes very slow.
const IF_RUNNING: Duration = Duration::from_secs(600);

/// One wait.
pub struct Patience {
    since: Instant,
    /// How much of the wait has been accounted for, and how much of that npusan slept through.
    counted: Duration,
    asleep: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self { since: Instant::now(), counted: Duration::ZERO, asleep: Duration::ZERO }
    }
}

impl Patience {
    /// To be asked several times a second.
    pub fn exhausted_by(&mut self, npusan: u32) -> bool {
        let waited = self.since.elapsed();
        waited > IF_STOPPED && self.exhausted(waited, state_of(npusan))
    }

    fn exhausted(&mut self, waited: Duration, state: char) -> bool {
        if state != 'R' {
            self.asleep += waited - self.counted;
        }
        self.counted = waited;
        matches!(state, 'T' | 't') || self.asleep > IF_ASLEEP || waited > IF_RUNNING
    }
}

/// The state of the main thread, unless another thread is running: libraries are analysed on one.
fn state_of(npusan: u32) -> char {
    let state = |thread| Stat::of(thread).map_or('X', |stat| stat.state);
    if procfs::threads(npusan).any(|thread| state(thread) == 'R') { 'R' } else { state(npusan) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the wait ends, if npusan goes round `states`, one a second.
    fn given_up_at(states: &str) -> u64 {
        let mut patience = Patience::default();
        let mut seconds = (1..).zip(states.chars().cycle());
        seconds.find(|&(at, state)| patience.exhausted(Duration::from_secs(at), state)).unwrap().0
    }

    #[test]
    fn work_is_waited_for_longer_than_sleep_and_a_stop_not_at_all() {
        assert_eq!(["R", "RS", "D", "RRT"].map(given_up_at), [601, 122, 61, 3]);
    }
}
