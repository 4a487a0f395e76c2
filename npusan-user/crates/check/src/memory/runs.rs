//! The parts of graphs that may still be running, which stand in for their history.

use std::collections::BTreeMap;
use std::rc::Rc;

use npusan_activity::{Overflows, StreamId, limit};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::clock::{Clock, Epoch, HiddenOrder, Lane, Seq, View};
use crate::finding::Place;
use crate::footprint::Footprint;
use crate::limits::size;
use crate::part::{FirstConflicts, Part};
use crate::usage::{Conflicts, Use};

limit!(RUNS = "running graphs": 1 << 18, "parts of graphs on one stream",
    Hides("The oldest is forgotten"));
limit!(PAIRS = "comparisons of graphs": 1 << 24, "pairs of accesses for two graphs",
    Hides("The rest are not compared"));
limit!(COMPARISONS = "compared graphs": 1 << 16, "pairs of parts whose result is kept",
    Detail("They are compared again"));

/// One part of a graph in one replay.
#[derive(Clone)]
pub struct Run {
    pub part: Rc<Part>,
    pub at: Epoch,
    pub stream: StreamId,
    pub replay: Place,
    pub hidden_order: HiddenOrder,
}

impl Run {
    /// The part's access at `index`, as this run makes it.
    pub fn use_at(&self, index: usize) -> Use {
        self.place(self.part.use_at(index, Some(self.replay)))
    }

    /// An access that the part's node makes only in this run, as a callback does.
    pub fn use_by(&self, node: usize, footprint: Footprint) -> Use {
        self.place(self.part.use_by(node, footprint, None, Some(self.replay)))
    }

    fn place(&self, mut used: Use) -> Use {
        (used.epoch, used.hidden_order) = (self.at, self.hidden_order.clone());
        used.source.stream = Some(self.stream);
        if used.is_of_opaque_graph() {
            used.source.at = self.replay;
        }
        used
    }
}

type ByLane = BTreeMap<Lane, BTreeMap<Seq, Run>>;

/// A part's latest run on a lane subsumes its earlier ones there, so replays take no more room.
#[derive(Default)]
pub struct Runs {
    by_lane: ByLane,
    /// By a part's serial, its latest run on each lane.
    by_part: FxHashMap<Seq, SmallVec<[Epoch; 1]>>,
    /// By the serials of two parts, which of the first's accesses conflict with the second.
    compared: FxHashMap<(Seq, Seq), FirstConflicts>,
}

fn unordered<'a>(by_lane: &'a ByLane, view: View<'a>) -> impl Iterator<Item = &'a Run> {
    by_lane.iter().flat_map(move |(&lane, runs)| {
        let known = view.known(lane);
        runs.values().rev().take_while(move |run| run.at.seq > known)
    })
}

fn unlist(by_part: &mut FxHashMap<Seq, SmallVec<[Epoch; 1]>>, run: &Run) {
    let epochs = by_part.entry(run.part.serial()).or_default();
    epochs.retain(|at| *at != run.at);
    if epochs.is_empty() {
        by_part.remove(&run.part.serial());
    }
}

impl Runs {
    pub fn add(&mut self, run: Run, overflows: &mut Overflows) {
        let runs = self.by_lane.entry(run.at.lane).or_default();
        let epochs = self.by_part.entry(run.part.serial()).or_default();
        if let Some(earlier) = epochs.iter().position(|at| at.lane == run.at.lane) {
            runs.remove(&epochs.swap_remove(earlier).seq);
        }
        epochs.push(run.at);
        if runs.len() >= size(&RUNS)
            && let Some((_, oldest)) = runs.pop_first()
        {
            unlist(&mut self.by_part, &oldest);
            overflows.count(&RUNS, 1);
        }
        runs.insert(run.at.seq, run);
    }

    pub fn drop_finished(&mut self, finished: &Clock) {
        self.by_lane.retain(|_, runs| {
            while let Some(oldest) = runs.first_entry().filter(|it| finished.covers(it.get().at)) {
                unlist(&mut self.by_part, &oldest.remove());
            }
            !runs.is_empty()
        });
    }

    pub fn of(&self, part: &Part) -> Vec<Run> {
        let find = |at: &Epoch| self.by_lane.get(&at.lane)?.get(&at.seq).cloned();
        self.by_part.get(&part.serial()).into_iter().flatten().filter_map(find).collect()
    }

    pub fn take(&mut self, part: &Part) -> Vec<Run> {
        let remove = |at: Epoch| self.by_lane.get_mut(&at.lane)?.remove(&at.seq);
        self.by_part.remove(&part.serial()).into_iter().flatten().filter_map(remove).collect()
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Run> + use<> {
        std::mem::take(self).by_lane.into_values().flat_map(BTreeMap::into_values)
    }

    /// Finds the running nodes that `new` conflicts with.
    #[inline]
    pub fn check(&self, new: &Use, view: View, found: &mut Conflicts, overflows: &mut Overflows) {
        if self.by_lane.is_empty() {
            return;
        }
        for run in unordered(&self.by_lane, view) {
            let mut latest = [None; 2];
            run.part.each_conflict(&new.footprint, overflows, |index, proved| {
                let slot = &mut latest[usize::from(!proved)];
                *slot = Some(index).max(*slot);
            });
            for index in latest.into_iter().flatten() {
                found.offer(&run.use_at(index), new, overflows);
            }
        }
    }

    /// Adds to `found` the first accesses of `new` that conflict with each other running graph, and
    /// with its own graph's replays on other streams, which nothing makes take turns.
    pub fn compare(
        &mut self,
        new: &Run,
        view: View,
        found: &mut Vec<usize>,
        overflows: &mut Overflows,
    ) {
        COMPARISONS.clear_if_full(&mut self.compared);
        let part = &new.part;
        let other = |run: &&Run| run.part.graph() != part.graph() || run.stream != new.stream;
        for run in unordered(&self.by_lane, view).filter(other) {
            let known = self.compared.entry((part.serial(), run.part.serial()));
            let first = known.or_insert_with(|| first_conflicts(part, &run.part, overflows));
            found.extend(first.indexes());
        }
    }
}

/// Looks the accesses of the smaller part up in the larger. One wait cures all their conflicts, and
/// a tensor that both use says more than the temporaries that they reuse, so it is preferred.
fn first_conflicts(part: &Part, other: &Part, overflows: &mut Overflows) -> FirstConflicts {
    let _held = [part.hold(), other.hold()];
    let ours_is_small = part.access_count() <= other.access_count();
    let (small, large) = if ours_is_small { (part, other) } else { (other, part) };
    let (mut first, mut reuse, mut pairs) = (FirstConflicts::default(), None, 0);
    for index in (0..small.access_count()).filter(|&index| small.freed_at(index).is_none()) {
        pairs += large.each_conflict(&small.footprint(index), overflows, |hit, proved| {
            let ours = if ours_is_small { index } else { hit };
            match small.private_block(index).zip(large.private_block(hit)) {
                Some((one, other)) if proved && one != other => {
                    reuse = Some(reuse.map_or(ours, |earliest: usize| earliest.min(ours)));
                }
                _ => first.note(ours, proved),
            }
        });
        if pairs > size(&PAIRS) {
            overflows.count(&PAIRS, 1);
            break;
        }
    }
    if let Some(index) = reuse.filter(|_| !first.has_proved()) {
        first.note(index, true);
    }
    first
}
