//! How many of the pinned buffers that recur had watchpoints, and for how long.

use npusan_check as check;
use npusan_observe::units::{counted, duration, number};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct HostBuffers {
    pub recurring: u64,
    pub watched: u64,
    pub watched_ns: u64,
    /// Why there were no watchpoints.
    pub unavailable: Option<String>,
}

impl HostBuffers {
    pub fn new(facts: &check::Coverage) -> Self {
        let totals = facts.watchpoints;
        Self {
            recurring: totals.recurring,
            watched: totals.watched,
            watched_ns: totals.duration_ns,
            unavailable: facts.no_watchpoints.clone(),
        }
    }

    pub fn sentences(&self) -> impl Iterator<Item = String> {
        let watched = (self.watched > 0).then(|| {
            let (some, time) = (number(self.watched), duration(self.watched_ns));
            let all = counted(self.recurring, "recurring pinned buffer");
            format!("{some} of {all} had watchpoints on a few words, in turns over {time}")
        });
        let unavailable = self.unavailable.iter();
        watched.into_iter().chain(
            unavailable.map(|why| format!("the host's own loads and stores are not seen: {why}")),
        )
    }
}
