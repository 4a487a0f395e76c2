//! Writes that may be to an opaque graph's input while it is replayed.
//!
//! A graph reads its inputs at fixed addresses, so each input is older than the capture. For a graph
//! from before the last cut, any tensor that is also from before the cut may be one.

use std::collections::BTreeMap;

use npusan_activity::Mode;

use crate::case::Case;
use crate::clock::{Epoch, Lane, View};
use crate::finding::Uncertainty;
use crate::footprint::Footprint;
use crate::usage::{Source, Use};

#[derive(Default)]
pub struct StaticInputs {
    /// Each lane's latest opaque replay.
    replays: BTreeMap<Lane, (Epoch, Source)>,
    /// Each lane's latest write to an old tensor. The wait that covers it covers the earlier ones.
    writes: BTreeMap<Lane, Use>,
}

impl StaticInputs {
    /// `write` is to a tensor on the device that is older than the last cut.
    pub fn note_write(&mut self, write: &Use, view: View, cases: &mut Vec<Case>) {
        let running = self.replays.values().filter(|(at, _)| !view.covers(*at));
        cases.extend(running.map(|&(at, source)| case(write, at, source)));
        if view.lane != Lane::HOST {
            self.writes.insert(view.lane, write.clone());
        }
    }

    pub fn note_replay(&mut self, at: Epoch, source: Source, view: View, cases: &mut Vec<Case>) {
        let running = self.writes.values().filter(|write| !view.covers(write.epoch));
        cases.extend(running.map(|write| case(write, at, source)));
        self.replays.insert(at.lane, (at, source));
    }
}

fn case(write: &Use, replay: Epoch, source: Source) -> Case {
    let read = Use::new(replay, Footprint { mode: Mode::Read, ..write.footprint.clone() }, source);
    Case { uncertainty: Some(Uncertainty::StaticInput), ..Case::conflict(write, &read) }
}
