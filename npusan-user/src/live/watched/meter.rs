//! Adds up what the probes have cost one process, for the figures of its steps.

use std::time::{Duration, Instant};

use npusan_activity::Kind;
use npusan_ascend::Hits;

use crate::live::prices::Prices;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Meter {
    prices: Option<Prices>,
    seconds: f64,
    since: Instant,
}

impl Meter {
    pub fn new(prices: Option<Prices>) -> Self {
        Self { prices, seconds: 0.0, since: Instant::now() }
    }

    pub fn count(&mut self, hits: Hits) {
        self.seconds += self.prices.map_or(0.0, |prices| prices.of(hits.count, hits.single_steps));
    }

    pub fn is_due(&self) -> bool {
        self.since.elapsed() >= INTERVAL
    }

    /// Gives the cost since the last call, if there has been any.
    pub fn take(&mut self) -> Option<Kind> {
        self.since = Instant::now();
        let duration_ns = (std::mem::take(&mut self.seconds) * 1e9) as u64;
        (duration_ns > 0).then_some(Kind::ProbeCost { duration_ns })
    }
}
