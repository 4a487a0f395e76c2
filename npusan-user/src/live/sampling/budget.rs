//! Keeps the probes' cost within a share of the target's time, by arming them in sampling
//! windows.
//!
//! A stream bug in a service recurs at every step, and need not misfire to be found, so a short
//! window finds it. Each process earns credit at the allowed rate and spends it on hits. A window
//! lasts while there is credit, so a quiet process is watched all the time.

use std::time::{Duration, Instant};

use npusan_ascend::{GraphProgress, Hits};

use super::Arrival;
use crate::live::prices::Prices;

/// A window opens once this much time's credit has been saved.
const SAVED_FOR: f64 = 10.0;
/// What a process that has just started may spend until its graphs are captured and replayed.
const START_UP_CREDIT: f64 = 30.0;
/// Captures come in a batch, with eager warm-up between them.
const BETWEEN_CAPTURES: Duration = Duration::from_secs(5);
/// Setting and clearing breakpoints holds the target's address space for about this long.
const ARMING_COST: f64 = 0.005;

#[derive(Clone, Copy)]
pub struct Allowance {
    pub share: f64,
    pub prices: Prices,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Stay,
    Open,
    Close,
}

/// What a process did since the last update of its budget.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub hits: Hits,
    pub graphs: GraphProgress,
    /// Probes of the last window are still being removed, and still trap.
    pub removing: bool,
    /// More records wait in the ring, so its hits are not all known yet.
    pub behind: bool,
    /// No other process is ahead of it for a window.
    pub its_turn: bool,
}

/// Its credits and costs are seconds of the process's time.
pub struct Budget {
    allowance: Allowance,
    credit: f64,
    start_up_credit: f64,
    /// It is `None` while a window is open.
    closed_at: Option<Instant>,
    last_update: Instant,
    /// What the latest window has cost, and how long it has been open.
    window_cost: f64,
    window_length: f64,
    /// When a capture was last seen, and how far the process's graphs had got by then.
    last_capture: Option<(Instant, GraphProgress)>,
}

impl Budget {
    pub(super) fn new(allowance: Allowance, arrival: Arrival, now: Instant) -> Self {
        Self {
            allowance,
            credit: allowance.share * SAVED_FOR,
            start_up_credit: if arrival == Arrival::StartingUp { START_UP_CREDIT } else { 0.0 },
            closed_at: (arrival == Arrival::Queued).then_some(now),
            last_update: now,
            window_cost: 0.0,
            window_length: 0.0,
            last_capture: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.closed_at.is_none()
    }

    /// When its last window closed, if it can afford another.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.closed_at.filter(|_| self.credit >= self.full_credit() * 0.99)
    }

    pub fn update(&mut self, usage: Usage, now: Instant) -> Decision {
        let elapsed = (now - std::mem::replace(&mut self.last_update, now)).as_secs_f64();
        self.track_captures(usage.graphs, now);
        // Nothing is earned while npusan lags, or a slow reader would never see the credit run out.
        if !(usage.behind && self.is_open()) {
            self.credit = (self.credit + elapsed * self.allowance.share).min(self.full_credit());
        }
        let cost = self.measure_cost(usage, elapsed);
        // Captures are watched whatever they cost, or their graphs would be opaque for good.
        if !self.is_among_captures(now) {
            self.charge(cost);
        }
        self.decide(usage, now)
    }

    fn full_credit(&self) -> f64 {
        self.allowance.share * SAVED_FOR
    }

    fn is_among_captures(&self, now: Instant) -> bool {
        self.last_capture.is_some_and(|(last, _)| now - last < BETWEEN_CAPTURES)
    }

    /// Start-up ends once the captures are over and a graph has been replayed.
    fn track_captures(&mut self, graphs: GraphProgress, now: Instant) {
        let known = self.last_capture.map_or(0, |(_, then)| then.captures);
        if graphs.capturing || graphs.captures != known {
            self.last_capture = Some((now, graphs));
        }
        let has_replayed = self.last_capture.is_some_and(|(_, then)| graphs.replays > then.replays);
        if has_replayed && !self.is_among_captures(now) {
            self.start_up_credit = 0.0;
        }
    }

    /// What the last `elapsed` seconds have cost the process.
    fn measure_cost(&mut self, usage: Usage, elapsed: f64) -> f64 {
        let mut cost = self.allowance.prices.of(usage.hits.count, usage.hits.single_steps);
        if self.is_open() {
            self.window_cost += cost;
            self.window_length += elapsed;
        } else if usage.removing && self.window_length > 0.0 {
            // The busiest probes are removed first, so on average under half the rate is left.
            cost += elapsed * (self.window_cost / self.window_length).min(1.0) / 2.0;
        }
        cost
    }

    fn charge(&mut self, cost: f64) {
        let from_start_up = cost.min(self.start_up_credit);
        self.start_up_credit -= from_start_up;
        self.credit -= cost - from_start_up;
    }

    fn decide(&mut self, usage: Usage, now: Instant) -> Decision {
        if self.is_open() {
            if self.credit >= 0.0 || self.is_among_captures(now) {
                return Decision::Stay;
            }
            self.closed_at = Some(now);
            return Decision::Close;
        }
        let can_afford = usage.its_turn && !usage.behind && self.waiting_since().is_some();
        // A window that opened inside a capture would take its nodes for work that runs.
        if usage.removing || usage.graphs.capturing || !(can_afford || self.is_among_captures(now))
        {
            return Decision::Stay;
        }
        (self.closed_at, self.window_cost, self.window_length) = (None, 0.0, 0.0);
        self.credit -= ARMING_COST.min(self.full_credit() / 2.0);
        Decision::Open
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWANCE: Allowance =
        Allowance { share: 0.02, prices: Prices { hit: 2e-6, step: 8e-6 } };
    const STEP: Duration = Duration::from_millis(5);

    fn hits(count: u64) -> Usage {
        Usage { hits: Hits { count, single_steps: 0 }, ..Usage::default() }
    }

    fn graphs(capturing: bool, captures: u64, replays: u64) -> GraphProgress {
        GraphProgress { capturing, captures, replays }
    }

    /// Runs for `seconds`, and gives the share of them spent on hits and the share observed.
    fn simulate(budget: &mut Budget, now: &mut Instant, seconds: u32, usage: Usage) -> (f64, f64) {
        let (mut hits, mut open_steps) = (0, 0u32);
        for _ in 0..seconds * 200 {
            *now += STEP;
            let seen = if budget.is_open() { usage.hits } else { Hits::default() };
            (hits, open_steps) = (hits + seen.count, open_steps + u32::from(budget.is_open()));
            budget.update(Usage { hits: seen, its_turn: true, ..usage }, *now);
        }
        let seconds = f64::from(seconds);
        (hits as f64 * ALLOWANCE.prices.hit / seconds, f64::from(open_steps) / 200.0 / seconds)
    }

    #[test]
    fn a_busy_process_pays_its_share_and_no_more() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, Arrival::Running, now);
        let (cost, _) = simulate(&mut budget, &mut now, 600, hits(2000));
        assert!((0.018..=0.0205).contains(&cost), "{cost}");
    }

    #[test]
    fn single_steps_shorten_the_windows() {
        let observed = |single_steps| {
            let mut now = Instant::now();
            let mut budget = Budget::new(ALLOWANCE, Arrival::Running, now);
            simulate(
                &mut budget,
                &mut now,
                600,
                Usage { hits: Hits { count: 1000, single_steps }, ..Usage::default() },
            )
            .1
        };
        let ratio = observed(0) / observed(1000);
        assert!((4.7..5.3).contains(&ratio), "{ratio}");
    }

    #[test]
    fn a_process_that_can_afford_a_window_waits_for_its_turn() {
        let now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, Arrival::Queued, now);
        assert_eq!(budget.update(Usage::default(), now + STEP), Decision::Stay);
        assert_eq!(budget.waiting_since(), Some(now));
        let its_turn = Usage { its_turn: true, ..Usage::default() };
        assert_eq!(budget.update(its_turn, now + 2 * STEP), Decision::Open);
    }

    #[test]
    fn a_window_closes_however_slowly_its_records_are_read() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, Arrival::Running, now);
        simulate(&mut budget, &mut now, 60, Usage { behind: true, ..hits(40) });
        assert!(!budget.is_open());
    }

    #[test]
    fn a_quiet_process_is_watched_all_the_time() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, Arrival::Running, now);
        assert_eq!(simulate(&mut budget, &mut now, 60, hits(40)).1, 1.0);
    }

    #[test]
    fn start_up_is_watched_in_full_until_its_graphs_are_replayed() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, Arrival::StartingUp, now);
        let busy = hits(2000);
        assert_eq!(simulate(&mut budget, &mut now, 10, busy).1, 1.0);
        assert_eq!(
            simulate(&mut budget, &mut now, 4, Usage { graphs: graphs(false, 1, 0), ..busy }).1,
            1.0
        );
        let serving = Usage { graphs: graphs(false, 1, 9), ..busy };
        simulate(&mut budget, &mut now, 2, serving);
        assert!(simulate(&mut budget, &mut now, 100, serving).0 < 0.021);
    }

    #[test]
    fn a_capture_between_windows_opens_one_as_soon_as_it_ends() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, Arrival::Running, now);
        simulate(&mut budget, &mut now, 1, hits(2000));
        let capturing = Usage { graphs: graphs(true, 1, 0), ..Usage::default() };
        assert_eq!(budget.update(capturing, now + STEP), Decision::Stay);
        assert_eq!(
            budget.update(Usage { graphs: graphs(false, 1, 0), ..capturing }, now + 2 * STEP),
            Decision::Open
        );
    }
}
