//! The parts of graphs that may still be running, which stand in for their history.

use std::collections::BTreeMap;
use std::rc::Rc;

use npusan_activity::StreamId;
use rustc_hash::FxHashMap;

use super::part::{Captured, FirstConflicts, Part};
use crate::clock::{Clock, Gates, Lane, Seq, Stamp, View};
use crate::usage::{InGraph, PrivateBlock, Rivals, Source, Touch, Use};
use crate::{Coverage, Place};

const MAX_RUNS: usize = 1 << 16;
const MAX_COMPARISONS_KEPT: usize = 1 << 16;
/// Of touches, in comparing two parts.
const MAX_PAIRS: usize = 1 << 22;

#[derive(Clone)]
pub struct Run {
    pub part: Rc<Part>,
    pub at: Stamp,
    pub stream: StreamId,
    pub replay: Place,
    pub gates: Gates,
}

impl Run {
    /// The part's touch at `index`, as this run makes it.
    pub fn use_at(&self, index: usize) -> Use {
        let own = &self.part.touches()[index];
        self.use_by(&self.part.content.nodes[own.node], own.touch.clone(), own.private)
    }

    pub fn use_by(&self, node: &Captured, touch: Touch, private: PrivateBlock) -> Use {
        let mut used =
            Use::new(self.at, touch, Source { stream: Some(self.stream), ..node.source });
        used.gates = self.gates.clone();
        used.graph =
            Some(Rc::new(InGraph { node: self.part.node(node, Some(self.replay)), private }));
        used
    }
}

/// A part's latest run on a lane subsumes its earlier ones there, so replays take no more room.
#[derive(Default)]
pub struct Runs {
    lanes: BTreeMap<Lane, BTreeMap<Seq, Run>>,
    /// By the serials of two parts, which of the first's touches conflict with the second.
    compared: FxHashMap<(Seq, Seq), FirstConflicts>,
}

fn unordered<'a>(
    lanes: &'a BTreeMap<Lane, BTreeMap<Seq, Run>>,
    view: View<'a>,
) -> impl Iterator<Item = &'a Run> {
    lanes.iter().flat_map(move |(&lane, runs)| {
        let known = view.known(lane);
        runs.values().rev().take_while(move |run| run.at.seq > known)
    })
}

impl Runs {
    pub fn add(&mut self, run: Run, coverage: &mut Coverage) {
        let runs = self.lanes.entry(run.at.lane).or_default();
        let mut stamps = run.part.runs.borrow_mut();
        if let Some(earlier) = stamps.iter().position(|stamp| stamp.lane == run.at.lane) {
            runs.remove(&stamps.swap_remove(earlier).seq);
        }
        stamps.push(run.at);
        drop(stamps);
        if runs.len() >= MAX_RUNS {
            runs.pop_first();
            coverage.count_dropped("running graphs", 1);
        }
        runs.insert(run.at.seq, run);
    }

    pub fn drop_finished(&mut self, host: &Clock) {
        self.lanes.retain(|_, runs| {
            while runs.first_key_value().is_some_and(|(_, oldest)| host.covers(oldest.at)) {
                runs.pop_first();
            }
            !runs.is_empty()
        });
    }

    pub fn of(&self, part: &Part) -> Vec<Run> {
        let find = |stamp: &Stamp| self.lanes.get(&stamp.lane)?.get(&stamp.seq).cloned();
        part.runs.borrow().iter().filter_map(find).collect()
    }

    pub fn take(&mut self, part: &Part) -> Vec<Run> {
        let remove = |stamp: Stamp| self.lanes.get_mut(&stamp.lane)?.remove(&stamp.seq);
        part.runs.take().into_iter().filter_map(remove).collect()
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Run> + use<> {
        std::mem::take(&mut self.lanes).into_values().flat_map(BTreeMap::into_values)
    }

    /// Finds the running nodes that `new` conflicts with.
    pub fn check(&self, new: &Use, view: View, rivals: &mut Rivals, coverage: &mut Coverage) {
        if self.lanes.is_empty() {
            return;
        }
        let private = new.graph.as_ref().and_then(|graph| graph.private);
        for run in unordered(&self.lanes, view) {
            let mut latest: FirstConflicts = [None; 2];
            run.part.each_conflict(&new.touch, private, coverage, |index| {
                let unproved = run.part.touches()[index].touch.doubt().is_some();
                let slot = &mut latest[usize::from(unproved)];
                *slot = Some(index).max(*slot);
            });
            for index in latest.into_iter().flatten() {
                rivals.offer(&run.use_at(index), new, coverage);
            }
        }
    }

    /// Adds to `found` the first touches of `new` that conflict with each other running graph, and
    /// with its own graph's replays on other streams, which nothing makes take turns.
    pub fn compare(
        &mut self,
        new: &Run,
        view: View,
        found: &mut Vec<usize>,
        coverage: &mut Coverage,
    ) {
        if self.compared.len() >= MAX_COMPARISONS_KEPT {
            self.compared.clear();
        }
        let part = &new.part;
        let other = |run: &&Run| run.part.graph != part.graph || run.stream != new.stream;
        for run in unordered(&self.lanes, view).filter(other) {
            let known = self.compared.entry((part.serial, run.part.serial));
            let first = known.or_insert_with(|| first_conflicts(part, &run.part, coverage));
            found.extend(first.iter().flatten());
        }
    }
}

/// Looks the touches of the smaller part up in the larger.
fn first_conflicts(part: &Part, other: &Part, coverage: &mut Coverage) -> FirstConflicts {
    let ours_is_small = part.touches().len() <= other.touches().len();
    let (small, large) = if ours_is_small { (part, other) } else { (other, part) };
    let (mut first, mut pairs) = ([None; 2], 0);
    for (index, own) in small.touches().iter().enumerate().filter(|(_, own)| own.freed.get() == 0) {
        pairs += large.each_conflict(&own.touch, own.private, coverage, |hit| {
            let (ours, theirs) = if ours_is_small { (index, hit) } else { (hit, index) };
            part.note_conflict(&mut first, ours, &other.touches()[theirs].touch);
        });
        if pairs > MAX_PAIRS {
            coverage.count_dropped("comparisons of graphs", 1);
            break;
        }
    }
    first
}
