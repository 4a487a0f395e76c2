//! Splits the time of one step by what the host did.

use smallvec::SmallVec;

use super::calls::{Call, Role, Site};

/// A pause is the program waiting for work if it is this long, and this many times a usual step.
const IDLE_NS: u64 = 50_000_000;
const IDLE_STEPS: u64 = 5;
/// These apply to a kind of step that follows a pause every time, as a prefill can.
const LONG_IDLE_NS: u64 = 500_000_000;
const LONG_IDLE_STEPS: u64 = 20;

/// All times are in nanoseconds.
#[derive(Clone, Default)]
pub struct Step {
    /// The index of its kind.
    pub kind: usize,
    /// When the step before it ended, or else the time of its first launch.
    pub start: u64,
    pub first_launch: u64,
    pub end: u64,
    /// The time before its first launch and after its last in which the host was not blocked. The
    /// first is not known unless the step follows another.
    pub pauses: [Option<u64>; 2],
    /// The same, between its launches.
    pub inner: u64,
    pub blocked: u64,
    /// The time inside the calls that launch, on whichever thread.
    pub launching: u64,
    pub launches: u64,
    pub replays: u64,
    pub blockers: SmallVec<[(Site, u64); 2]>,
}

impl Step {
    /// `calls` hold a launch. `since` is when the step before them ended.
    pub fn measure(calls: &[Call], since: Option<u64>) -> Self {
        let first_launch = calls.iter().find(|call| call.is_launch()).map_or(0, |call| call.time);
        let start = since.unwrap_or(first_launch);
        let mut step = Self { start, first_launch, end: start, ..Self::default() };
        let mut unblocked = 0;
        for call in calls {
            if call.role != Role::Copy {
                unblocked += step.advance_to(call.time);
            }
            if call.blocks() {
                // Another thread's wait counts only from when this one had no more to launch.
                let blocked = step.advance_to(call.end());
                step.blocked += blocked;
                step.blockers.push((call.site, blocked));
                continue;
            }
            step.launching = step.launching.saturating_add(call.duration_ns);
            if call.is_launch() {
                match step.launches {
                    0 => step.pauses[0] = since.map(|_| unblocked),
                    _ => step.inner += unblocked,
                }
                (unblocked, step.launches) = (0, step.launches + 1);
                step.replays += u64::from(call.role == Role::Replay);
            }
        }
        step.pauses[1] =
            Some(unblocked + calls.last().map_or(0, |last| step.advance_to(last.end())));
        step
    }

    /// Gives the time from the step's end so far until `time`.
    fn advance_to(&mut self, time: u64) -> u64 {
        let passed = time.saturating_sub(self.end);
        self.end += passed;
        passed
    }

    pub fn pause(&self) -> u64 {
        self.pauses.iter().flatten().fold(0, |sum, &pause| pause.saturating_add(sum))
    }

    /// The time that it covers, without an idle time before it.
    pub fn extent(&self) -> (u64, u64) {
        let start = self.start.max(self.first_launch.saturating_sub(self.pauses[0].unwrap_or(0)));
        (start, self.end.min(start.saturating_add(self.duration())))
    }

    pub fn duration(&self) -> u64 {
        (self.inner + self.blocked).saturating_add(self.pause())
    }
}

/// Gives the usual pause to each step whose own is unknown, or is the program waiting for work.
pub fn leave_out_idle_time(steps: &mut [Step]) {
    let usual_overall = median(steps.iter().map(Step::duration)).unwrap_or(0);
    let long_idle = LONG_IDLE_NS.max(usual_overall.saturating_mul(LONG_IDLE_STEPS));
    let overall = [0, 1].map(|side| median(steps.iter().filter_map(|step| step.pauses[side])));
    for kind in 0..steps.iter().map(|step| step.kind + 1).max().unwrap_or(0) {
        let mut steps: Vec<_> = steps.iter_mut().filter(|step| step.kind == kind).collect();
        let usual = median(steps.iter().map(|step| step.duration())).unwrap_or(0);
        let idle = IDLE_NS.max(usual.saturating_mul(IDLE_STEPS)).min(long_idle);
        for (side, overall) in overall.into_iter().enumerate() {
            let working = |step: &Step| step.pauses[side].filter(|&pause| pause < idle);
            let usual = median(steps.iter().filter_map(|step| working(step))).or(overall);
            steps.iter_mut().for_each(|step| step.pauses[side] = working(step).or(usual));
        }
    }
}

fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}
