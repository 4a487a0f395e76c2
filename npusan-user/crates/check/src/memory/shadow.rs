//! Shadow memory: the uses of each address that may still be running.
//!
//! Memory is divided into cells, and a use lies within one. A block is a cell; where no block is
//! known, uses whose hulls overlap share one. Cells outlive their blocks, and so does history.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use npusan_activity::{Overflows, Span, SpanMap, limit};

use super::cell::Cell;
use crate::clock::{Clock, Lane, Seq, View};
use crate::footprint::Footprint;
use crate::limits::size;
use crate::shape::{between, encloses, intersection, overlap};
use crate::usage::{Conflicts, Use};

limit!(HISTORY = "access history": 1 << 19, "accesses and blocks of a process",
    Hides("Finished work goes first, at no cost; then the oldest"));
/// This many uses stay in the processor's cache.
const CACHED_USES: usize = 4096;
/// A cell that is cut up keeps this many uses without a search for those that it no longer needs.
const FEW: usize = 4;

#[derive(Default)]
pub struct Shadow {
    cells: SpanMap<Cell>,
    uses: usize,
    forgotten: Clock,
}

impl Shadow {
    /// Covers every use that was dropped for want of room.
    pub fn forgotten(&self) -> &Clock {
        &self.forgotten
    }

    /// The uses whose hulls overlap `span`.
    pub fn uses(&self, span: Span) -> impl Iterator<Item = &Use> {
        let cells = self.cells.overlapping(span).flat_map(|(_, cell)| cell.iter());
        cells.filter(move |old| overlap(old.footprint.hull, span))
    }

    /// Starts to load the uses of the cells at `starts`. Among many tensors they are seldom in the
    /// processor's cache, and these loads overlap, as those behind the checks' branches cannot.
    pub fn warm(&self, starts: impl Iterator<Item = u64>) {
        if self.uses < CACHED_USES {
            return;
        }
        for cell in starts.filter_map(|start| self.cells.starting(start)) {
            if let Cell::Few(uses) = cell {
                for old in uses {
                    std::hint::black_box((old.epoch.seq, old.footprint.hull.len, old.superseded));
                }
            }
        }
    }

    /// Finds what `new` conflicts with.
    pub fn check(&self, new: &Use, view: View, found: &mut Conflicts, overflows: &mut Overflows) {
        for (_, cell) in self.cells.overlapping(new.footprint.hull) {
            cell.each_unordered(&new.footprint, view, |old| found.offer(old, new, overflows));
        }
    }

    /// As `check`, and adds `new` to the history in the same pass.
    pub fn record(
        &mut self,
        new: Use,
        view: View,
        found: &mut Conflicts,
        overflows: &mut Overflows,
    ) {
        let Some(cell) = enclosing(&mut self.cells, new.footprint.hull) else { return };
        let before = cell.len();
        if cell.needs_sweep(&new.footprint) {
            let latest = cell.latest_by_lane();
            cell.retain(|old| {
                if view.finished.covers(old.epoch) {
                    return false;
                }
                if old.epoch.lane == view.lane {
                    return !new.footprint.subsumes(&old.footprint);
                }
                if !view.covers(old.epoch) {
                    found.offer(old, &new, overflows);
                } else if view.own.covers(old.epoch) && new.footprint.subsumes(&old.footprint) {
                    // The block's free still needs each stream's last use.
                    old.superseded = true;
                    let is_last =
                        latest.get(&old.epoch.lane).is_none_or(|&seq| seq == old.epoch.seq);
                    return old.is_live() && is_last;
                }
                true
            });
        } else {
            cell.each_unordered(&new.footprint, view, |old| found.offer(old, &new, overflows));
        }
        cell.insert(new, view.released);
        self.uses = self.uses + cell.len() - before;
        self.make_room(view.finished, overflows);
    }

    /// Adds a use that was checked earlier, and so may be older than some of the history.
    pub fn restore(&mut self, past: Use, finished: &Clock, overflows: &mut Overflows) {
        let Some(cell) = enclosing(&mut self.cells, past.footprint.hull) else { return };
        let before = cell.len();
        if cell.needs_sweep(&past.footprint) {
            cell.retain(|old| {
                let earlier =
                    old.epoch.lane == past.epoch.lane && old.position() <= past.position();
                !(finished.covers(old.epoch) || earlier && past.footprint.subsumes(&old.footprint))
            });
        }
        cell.insert(past, Seq::MAX);
        self.uses = self.uses + cell.len() - before;
        self.make_room(finished, overflows);
    }

    /// Makes `span` one cell, and keeps those of its uses that `keep` accepts.
    pub fn retain(&mut self, span: Span, keep: impl FnMut(&mut Use) -> bool) {
        let cell = match self.cells.exact_mut(span) {
            Some(cell) => cell,
            None => {
                self.isolate(span);
                let Some(cell) = self.cells.exact_mut(span) else { return };
                cell
            }
        };
        let before = cell.len();
        cell.retain(keep);
        self.uses -= before - cell.len();
    }

    pub fn forget(&mut self, span: Span) {
        self.retain(span, |_| false);
        self.cells.take(span);
    }

    /// Cuts the cells, and their uses, at the ends of `span`, and merges what lies between.
    fn isolate(&mut self, span: Span) {
        let mut inside = Vec::new();
        for (own, cell) in self.cells.take(span) {
            self.uses -= cell.len();
            for side in [between(own.start, span.start), between(span.end(), own.end())] {
                let outside = without_overwritten(clipped(&cell, side).collect());
                if !outside.is_empty() {
                    self.uses += outside.len();
                    self.cells.insert(side, Cell::new(outside));
                }
            }
            inside.extend(clipped(&cell, span));
        }
        let inside = without_overwritten(inside);
        self.uses += inside.len();
        self.cells.insert(span, Cell::new(inside));
    }

    /// Past the limit, drops what is finished, and then the oldest of the rest.
    #[inline]
    pub fn make_room(&mut self, finished: &Clock, overflows: &mut Overflows) {
        if self.cells.len() + self.uses >= size(&HISTORY) {
            self.drop_oldest(finished, overflows);
        }
    }

    fn drop_oldest(&mut self, finished: &Clock, overflows: &mut Overflows) {
        let all = self.cells.iter().flat_map(|(_, cell)| cell.iter());
        let mut seqs: Vec<Seq> =
            all.filter(|old| !finished.covers(old.epoch)).map(|old| old.epoch.seq).collect();
        // Each use may have a cell of its own, and a quarter of the room is to be free.
        let excess = seqs.len().checked_sub(size(&HISTORY) * 3 / 8 + 1);
        let oldest_kept = excess.map_or(0, |excess| *seqs.select_nth_unstable(excess).1 + 1);
        self.uses = 0;
        self.cells.retain(|cell| {
            cell.retain(|old| {
                let running = !finished.covers(old.epoch);
                if running && old.epoch.seq < oldest_kept {
                    self.forgotten.advance(old.epoch);
                }
                running && old.epoch.seq >= oldest_kept
            });
            self.uses += cell.len();
            cell.len() > 0
        });
        overflows.count(&HISTORY, seqs.len() - self.uses);
    }
}

/// The cell that encloses `hull`, made if need be of those that it overlaps.
#[inline]
fn enclosing(cells: &mut SpanMap<Cell>, hull: Span) -> Option<&mut Cell> {
    let mut span = cells.holding(hull.start).map_or(Span::default(), |(own, _)| own);
    if !encloses(span, hull) {
        span = hull;
        let mut parts = cells.take(hull);
        for (own, _) in &parts {
            span = between(span.start.min(own.start), span.end().max(own.end()));
        }
        // The largest takes in the rest, so that a cell that keeps growing is not copied each time.
        parts.sort_unstable_by_key(|(_, cell)| cell.len());
        let mut merged = parts.pop().map_or(Cell::Few(Vec::new()), |(_, cell)| cell);
        for old in parts.iter().flat_map(|(_, cell)| cell.iter()) {
            merged.adopt(old.clone());
        }
        cells.insert(span, merged);
    }
    cells.exact_mut(span)
}

/// Drops each use whose bytes are all covered by later uses on its lane. Only writes can cover a write.
///
/// An allocator cuts the same memory up anew at each step, so it often takes several later uses to cover an older one. If
/// those stayed, a program that never syncs would get slower at every step.
fn without_overwritten(mut uses: Vec<Use>) -> Vec<Use> {
    if uses.len() <= FEW {
        return uses;
    }
    uses.sort_by_key(|used| (used.epoch.lane, Reverse(used.position())));
    let (mut lane, mut written, mut touched) = (Lane::HOST, Spans::default(), Spans::default());
    uses.retain(|used| {
        if std::mem::replace(&mut lane, used.epoch.lane) != used.epoch.lane {
            (written, touched) = Default::default();
        }
        let Footprint { hull, ref shape, .. } = used.footprint;
        let later = if used.footprint.writes() { &written } else { &touched };
        if later.encloses(hull) {
            return false;
        }
        if shape.is_dense() && used.footprint.uncertainty().is_none() && !used.superseded {
            touched.add(hull);
            if used.footprint.writes() {
                written.add(hull);
            }
        }
        true
    });
    uses.reverse();
    uses
}

/// A set of bytes, as the end of each run by its start.
#[derive(Default)]
struct Spans(BTreeMap<u64, u64>);

impl Spans {
    fn encloses(&self, span: Span) -> bool {
        self.0.range(..=span.start).next_back().is_some_and(|(_, &end)| end >= span.end())
    }

    fn add(&mut self, span: Span) {
        let (mut start, mut end) = (span.start, span.end());
        while let Some((&first, &last)) =
            self.0.range(..=end).next_back().filter(|it| *it.1 >= start)
        {
            self.0.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        self.0.insert(start, end);
    }
}

fn clipped(cell: &Cell, span: Span) -> impl Iterator<Item = Use> {
    cell.iter().filter(move |old| overlap(old.footprint.hull, span)).map(move |old| {
        let mut part = old.clone();
        part.footprint.hull = intersection(old.footprint.hull, span);
        part
    })
}
