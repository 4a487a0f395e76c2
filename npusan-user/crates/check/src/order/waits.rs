//! The latest waits, kept to explain a finding: which exist, and which one missed its aim.

use std::collections::VecDeque;

use npusan_activity::{StreamId, limit};

use super::lanes::Mark;
use crate::clock::Seq;
use crate::finding::{Edge, Place, SyncMistake};

limit!(KEPT = "waits kept to explain a finding": 256, "latest waits of a process",
    Detail("Older ones are not shown"));
limit!(SHOWN = "waits of a finding": 8, "latest waits of its streams",
    Detail("Older ones are not shown"));

struct Wait {
    edge: Edge,
    recorded: Seq,
    waited: Seq,
    captured: bool,
}

/// An ordering that should be there: `waiter` should have waited for work of `recorder`.
#[derive(Clone, Copy)]
pub struct Missing {
    pub recorder: Option<StreamId>,
    pub work: Seq,
    pub waiter: Option<StreamId>,
    /// When the wait was needed.
    pub needed: Seq,
    /// The waiter's last launch before that. A wait since then was made for this very work.
    pub last_launch: Seq,
    /// Within a capture, whose waits are its own.
    pub captured: bool,
}

#[derive(Default)]
pub struct Waits(VecDeque<Wait>);

impl Waits {
    pub fn note(
        &mut self,
        mark: &Mark,
        waiter: Option<StreamId>,
        place: Place,
        waited: Seq,
        captured: bool,
    ) {
        let edge = Edge { recorder: mark.stream, recorded: mark.place, waiter, waited: place };
        KEPT.push_back(&mut self.0, Wait { edge, recorded: mark.at.seq, waited, captured });
    }

    fn latest_first(&self, missing: Missing) -> impl Iterator<Item = &Wait> {
        let waits = self.0.iter().rev();
        waits.filter(move |wait| wait.captured == missing.captured && wait.waited <= missing.needed)
    }

    /// Oldest first.
    pub fn around(&self, missing: Missing) -> Vec<Edge> {
        let ours = |stream| stream == missing.recorder || stream == missing.waiter;
        let involved =
            |edge: &Edge| ours(Some(edge.recorder)) || (edge.waiter.is_some() && ours(edge.waiter));
        let edges = self.latest_first(missing).map(|wait| wait.edge).filter(involved);
        let mut edges: Vec<Edge> = edges.take(SHOWN.size).collect();
        edges.reverse();
        edges
    }

    pub fn mistake(&self, missing: Missing) -> Option<SyncMistake> {
        self.latest_first(missing).find_map(|wait| {
            let edge = wait.edge;
            let (from, to) = (Some(edge.recorder), edge.waiter);
            let after_work = wait.waited > missing.work;
            let aimed_here =
                to == missing.waiter && (after_work || wait.waited > missing.last_launch);
            if aimed_here && from == to {
                Some(SyncMistake::WaitsForItself { wait: edge })
            } else if aimed_here && from == missing.recorder && wait.recorded < missing.work {
                Some(SyncMistake::RecordedTooEarly { wait: edge })
            } else if after_work && (from, to) == (missing.waiter, missing.recorder) {
                Some(SyncMistake::WaitReversed { wait: edge })
            } else {
                None
            }
        })
    }
}
