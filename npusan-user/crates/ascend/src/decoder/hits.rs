//! Counts how often the probes of one process fire, which is what watching it costs.

#[derive(Clone, Copy, Default)]
pub struct Hits {
    pub count: u64,
    /// How many of them the kernel has single-stepped.
    pub single_steps: u64,
}

#[derive(Clone, Copy, Default)]
pub struct RecentHits {
    pub all: Hits,
    /// Those that held up the program's own threads, and not a task queue's.
    pub program: Hits,
}

impl RecentHits {
    fn add(&mut self, Hits { count, single_steps }: Hits, on_queue: bool) {
        let program = (!on_queue).then_some(&mut self.program);
        for hits in program.into_iter().chain([&mut self.all]) {
            hits.count += count;
            hits.single_steps += single_steps;
        }
    }
}

#[derive(Default)]
pub struct HitCounts {
    total: u64,
    recent: RecentHits,
    /// By site, the calls in this sampling window.
    calls: Vec<u64>,
    /// By site, how many of a call's probes the kernel single-steps.
    single_steps_per_call: Vec<u8>,
}

impl HitCounts {
    pub fn new(sites: usize) -> Self {
        Self { calls: vec![0; sites], ..Self::default() }
    }

    pub fn set_single_steps(&mut self, single_steps_per_call: &[u8]) {
        self.single_steps_per_call = single_steps_per_call.to_vec();
    }

    pub fn count(&mut self, count: u64, on_queue: bool) {
        self.total += count;
        self.recent.add(Hits { count, single_steps: 0 }, on_queue);
    }

    pub fn count_call(&mut self, site: usize, on_queue: bool) {
        if let Some(calls) = self.calls.get_mut(site) {
            *calls += 1;
        }
        // A watchpoint is no site of the table. Its trap is the same as that of a single step.
        let single_steps =
            self.single_steps_per_call.get(site).map_or(1, |&single_steps| u64::from(single_steps));
        self.recent.add(Hits { count: 0, single_steps }, on_queue);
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

    pub fn take_recent(&mut self) -> RecentHits {
        std::mem::take(&mut self.recent)
    }
}
