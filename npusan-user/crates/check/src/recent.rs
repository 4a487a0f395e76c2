//! The latest launches, which are the suspects when the device faults.

use std::collections::VecDeque;

use npusan_activity::{Access, Extent, Mode, Region, Span, limit};

use crate::clock::{Clock, Epoch};
use crate::finding::ReportedAccess;
use crate::footprint::Footprint;
use crate::usage::Source;

limit!(RECENT = "launches named at a failed call": 256, "latest launches of a process",
    Detail("Older ones are not named"));

/// Each launch has the first thing that it writes, or else reads.
#[derive(Default)]
pub struct Recent(VecDeque<(Epoch, Source, Option<Footprint>)>);

impl Recent {
    pub fn push(&mut self, at: Epoch, source: Source, footprint: Option<Footprint>) {
        RECENT.push_back(&mut self.0, (at, source, footprint));
    }

    /// Those that `host` does not know to be finished, oldest first.
    pub fn pending(&self, host: &Clock) -> Vec<ReportedAccess> {
        let region = Region::bytes(Span::default());
        let nothing = Access { mode: Mode::Unknown, extent: Extent::Exact, region };
        let reported = |(_, source, footprint): &(_, Source, Option<Footprint>)| {
            source.reported(
                footprint.as_ref().map_or_else(|| nothing.clone(), Footprint::access),
                None,
            )
        };
        self.0.iter().filter(|(at, ..)| !host.covers(*at)).map(reported).collect()
    }
}
