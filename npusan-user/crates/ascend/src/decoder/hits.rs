//! Counts how often the probes of one process fire, which is what watching it costs.

#[derive(Clone, Copy, Default)]
pub struct Hits {
    pub count: u64,
    /// How many of them the kernel has single-stepped.
    pub steps: u64,
}

#[derive(Default)]
pub struct HitCounts {
    total: u64,
    recent: Hits,
    /// By site, the calls in this sampling window.
    calls: Vec<u64>,
    /// By site, how many of a call's probes the kernel single-steps.
    steps_per_call: Vec<u8>,
}

impl HitCounts {
    pub fn new(sites: usize) -> Self {
        Self { calls: vec![0; sites], ..Self::default() }
    }

    pub fn set_steps(&mut self, steps_per_call: &[u8]) {
        self.steps_per_call = steps_per_call.to_vec();
    }

    pub fn count(&mut self, hits: u64) {
        self.total += hits;
        self.recent.count += hits;
    }

    pub fn count_call(&mut self, site: usize) {
        if let Some(calls) = self.calls.get_mut(site) {
            *calls += 1;
        }
        // A watchpoint is no site of the table. Its trap is the same as that of a single step.
        self.recent.steps += self.steps_per_call.get(site).map_or(1, |&steps| u64::from(steps));
    }

    pub fn begin_window(&mut self) {
        self.calls.fill(0);
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn calls(&self, site: usize) -> u64 {
        self.calls.get(site).copied().unwrap_or(0)
    }

    pub fn recent(&self) -> Hits {
        self.recent
    }

    pub fn take_recent(&mut self) -> Hits {
        std::mem::take(&mut self.recent)
    }
}
