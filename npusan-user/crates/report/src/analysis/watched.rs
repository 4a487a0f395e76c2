//! How long the processes were watched, including the pauses between sampling windows.

use npusan_activity::{Activity, Kind, ProcessId, StackId};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Watched {
    /// The first and the latest time of each process that has not ended.
    open: FxHashMap<ProcessId, (u64, u64)>,
    ended_ns: u64,
}

impl Watched {
    #[inline]
    pub fn observe(&mut self, activity: &Activity) {
        let Activity { time, process, .. } = *activity;
        match activity.kind {
            // These may come at any time, for any process, even one that has ended.
            Kind::Name { .. } | Kind::Stack { .. } | Kind::Process(_) | Kind::Timing(_) => {}
            Kind::Overflow(_) | Kind::Unwatched(_) | Kind::CommandFailed(_) => {}
            Kind::End { .. } => {
                let (first, last) = self.open.remove(&process).unwrap_or((time, time));
                self.ended_ns = self.ended_ns.saturating_add(last.max(time) - first);
            }
            ref kind if time == 0 || kind.is_commentary() => {}
            _ => {
                let (first, last) = self.open.entry(process).or_insert((time, time));
                (*first, *last) = (time.min(*first), time.max(*last));
            }
        }
    }

    /// An `End` for each process that has had none.
    pub fn missing_ends(&self) -> Vec<Activity> {
        let end = |(&process, &(_, time))| Activity {
            time,
            process,
            thread: 0,
            stack: StackId::NONE,
            kind: Kind::End { exited: false },
        };
        let mut ends: Vec<_> = self.open.iter().map(end).collect();
        ends.sort_by_key(|end| end.process);
        ends
    }

    /// Summed over processes.
    pub fn total_ns(&self) -> u64 {
        self.open
            .values()
            .map(|(first, last)| last - first)
            .fold(self.ended_ns, u64::saturating_add)
    }
}
