//! Keeps the probes' cost within a share of the target's time, by arming them in sampling
//! windows.
//!
//! A stream bug in a service recurs at every step, and need not misfire to be found, so a short
//! window finds it. Each process earns credit at the allowed rate and spends it on hits. A window
//! lasts while there is credit, so a quiet process is watched all the time.

use std::time::{Duration, Instant};

use super::prices::Prices;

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
    pub hits: u64,
    /// Those of the hits that were single-stepped.
    pub steps: u64,
    pub capturing: bool,
    pub captures: u64,
    pub replays: u64,
    /// Probes of the last window are still being removed, and still trap.
    pub removing: bool,
    /// More records wait in the ring, so its hits are not all known yet.
    pub behind: bool,
    /// No other process is ahead of it for a window.
    pub its_turn: bool,
}

pub struct Budget {
    allowance: Allowance,
    credit: f64,
    start_up_credit: f64,
    /// It is `None` while a window is open.
    closed_at: Option<Instant>,
    last_update: Instant,
    /// What the latest window has cost, in seconds.
    window_cost: f64,
    /// How long it has been open, in seconds.
    window_length: f64,
    captures: u64,
    replays_at_capture: u64,
    last_capture: Option<Instant>,
}

impl Budget {
    pub fn new(allowance: Allowance, starting_up: bool, open: bool, now: Instant) -> Self {
        Self {
            allowance,
            credit: allowance.share * SAVED_FOR,
            start_up_credit: if starting_up { START_UP_CREDIT } else { 0.0 },
            closed_at: (!open).then_some(now),
            last_update: now,
            window_cost: 0.0,
            window_length: 0.0,
            captures: 0,
            replays_at_capture: 0,
            last_capture: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.closed_at.is_none()
    }

    /// When its last window closed, if it can afford another.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.closed_at.filter(|_| self.credit >= self.allowance.share * SAVED_FOR * 0.99)
    }

    pub fn update(&mut self, usage: Usage, now: Instant) -> Decision {
        let elapsed = (now - std::mem::replace(&mut self.last_update, now)).as_secs_f64();
        if usage.capturing || usage.captures != self.captures {
            (self.captures, self.replays_at_capture) = (usage.captures, usage.replays);
            self.last_capture = Some(now);
        }
        let in_captures = self.last_capture.is_some_and(|last| now - last < BETWEEN_CAPTURES);
        if !in_captures && self.last_capture.is_some() && usage.replays > self.replays_at_capture {
            self.start_up_credit = 0.0;
        }

        let mut cost = self.allowance.prices.of(usage.hits, usage.steps);
        if self.is_open() {
            self.window_cost += cost;
            self.window_length += elapsed;
        } else if usage.removing && self.window_length > 0.0 {
            // The busiest probes are removed first, so less than half of the window's rate is left on average.
            cost += elapsed * (self.window_cost / self.window_length).min(1.0) / 2.0;
        }
        if in_captures {
            cost = 0.0;
        }
        let from_start_up = cost.min(self.start_up_credit);
        self.start_up_credit -= from_start_up;
        let full = self.allowance.share * SAVED_FOR;
        // Nothing is earned while npusan lags, or a slow reader would never see the credit run out.
        let earned = if usage.behind && self.is_open() { 0.0 } else { elapsed };
        self.credit =
            (self.credit + earned * self.allowance.share).min(full) - (cost - from_start_up);

        // A window that opened inside a capture would take its nodes for work that runs.
        let due = in_captures || usage.its_turn && !usage.behind && self.waiting_since().is_some();
        let may_open = due && !usage.removing && !usage.capturing;
        if self.is_open() && self.credit < 0.0 && !in_captures {
            self.closed_at = Some(now);
            Decision::Close
        } else if !self.is_open() && may_open {
            (self.closed_at, self.window_cost, self.window_length) = (None, 0.0, 0.0);
            self.credit -= ARMING_COST.min(full / 2.0);
            Decision::Open
        } else {
            Decision::Stay
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWANCE: Allowance =
        Allowance { share: 0.02, prices: Prices { hit: 2e-6, step: 8e-6 } };
    const STEP: Duration = Duration::from_millis(5);

    /// Runs for `seconds`, and gives the share of them spent on hits and the share observed.
    fn simulate(budget: &mut Budget, now: &mut Instant, seconds: u32, usage: Usage) -> (f64, f64) {
        let (mut hits, mut open_steps) = (0, 0u32);
        for _ in 0..seconds * 200 {
            *now += STEP;
            let seen = if budget.is_open() { usage.hits } else { 0 };
            (hits, open_steps) = (hits + seen, open_steps + u32::from(budget.is_open()));
            budget.update(
                Usage { hits: seen, steps: usage.steps.min(seen), its_turn: true, ..usage },
                *now,
            );
        }
        let seconds = f64::from(seconds);
        (hits as f64 * ALLOWANCE.prices.hit / seconds, f64::from(open_steps) / 200.0 / seconds)
    }

    #[test]
    fn a_busy_process_pays_its_share_and_no_more() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, false, true, now);
        let (cost, _) =
            simulate(&mut budget, &mut now, 600, Usage { hits: 2000, ..Usage::default() });
        assert!((0.018..=0.0205).contains(&cost), "{cost}");
    }

    #[test]
    fn single_steps_shorten_the_windows() {
        let observed = |steps| {
            let mut now = Instant::now();
            let mut budget = Budget::new(ALLOWANCE, false, true, now);
            simulate(&mut budget, &mut now, 600, Usage { hits: 1000, steps, ..Usage::default() }).1
        };
        let ratio = observed(0) / observed(1000);
        assert!((4.7..5.3).contains(&ratio), "{ratio}");
    }

    #[test]
    fn a_process_that_can_afford_a_window_waits_for_its_turn() {
        let now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, false, false, now);
        assert_eq!(budget.update(Usage::default(), now + STEP), Decision::Stay);
        assert_eq!(budget.waiting_since(), Some(now));
        let its_turn = Usage { its_turn: true, ..Usage::default() };
        assert_eq!(budget.update(its_turn, now + 2 * STEP), Decision::Open);
    }

    #[test]
    fn a_window_closes_however_slowly_its_records_are_read() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, false, true, now);
        simulate(&mut budget, &mut now, 60, Usage { hits: 40, behind: true, ..Usage::default() });
        assert!(!budget.is_open());
    }

    #[test]
    fn a_quiet_process_is_watched_all_the_time() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, false, true, now);
        assert_eq!(
            simulate(&mut budget, &mut now, 60, Usage { hits: 40, ..Usage::default() }).1,
            1.0
        );
    }

    #[test]
    fn start_up_is_watched_in_full_until_its_graphs_are_replayed() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, true, true, now);
        let busy = Usage { hits: 2000, ..Usage::default() };
        assert_eq!(simulate(&mut budget, &mut now, 10, busy).1, 1.0);
        assert_eq!(simulate(&mut budget, &mut now, 4, Usage { captures: 1, ..busy }).1, 1.0);
        let serving = Usage { captures: 1, replays: 9, ..busy };
        simulate(&mut budget, &mut now, 2, serving);
        assert!(simulate(&mut budget, &mut now, 100, serving).0 < 0.021);
    }

    #[test]
    fn a_capture_between_windows_opens_one_as_soon_as_it_ends() {
        let mut now = Instant::now();
        let mut budget = Budget::new(ALLOWANCE, false, true, now);
        simulate(&mut budget, &mut now, 1, Usage { hits: 2000, ..Usage::default() });
        let capturing = Usage { capturing: true, captures: 1, ..Usage::default() };
        assert_eq!(budget.update(capturing, now + STEP), Decision::Stay);
        assert_eq!(
            budget.update(Usage { capturing: false, ..capturing }, now + 2 * STEP),
            Decision::Open
        );
    }
}
