//! Shadow memory: the uses of each address that may still be running.
//!
//! Memory is divided into cells, and a use lies within one. A block is a cell; where no block is
//! known, uses whose hulls overlap share one. Cells outlive their blocks, and so does history.

use npusan_activity::{Mode, Span};

use super::Coverage;
use super::clock::{Clock, Lane, Seq, View};
use super::shape::{between, encloses, intersection, overlap};
use super::span_map::SpanMap;
use super::usage::{Rivals, Use};

/// Cells and uses together.
const MAX_ITEMS: usize = 1 << 18;
const MAX_USES_IN_CELL: usize = 1024;
/// So many uses are quicker to walk than to search.
const FEW: usize = 6;
/// So many stay in the processor's cache.
const CACHED_USES: usize = 4096;
const TABLE: &str = "access history";

#[derive(Default)]
pub struct Shadow {
    /// Each cell's uses are sorted by `rank`.
    cells: SpanMap<Vec<Use>>,
    uses: usize,
    /// Covers every use that was dropped for want of room.
    pub forgotten: Clock,
}

impl Shadow {
    /// The uses whose hulls overlap `span`.
    pub fn uses(&self, span: Span) -> impl Iterator<Item = &Use> {
        let cells = self.cells.overlapping(span).flat_map(|(_, uses)| uses);
        cells.filter(move |old| overlap(old.touch.hull, span))
    }

    /// Starts to load the uses of the cells at `starts`. Among many tensors they are seldom in the
    /// processor's cache, and these loads overlap, as those behind the checks' branches cannot.
    pub fn warm(&self, starts: impl Iterator<Item = u64>) {
        if self.uses < CACHED_USES {
            return;
        }
        let cells = starts.filter_map(|start| self.cells.starting(start));
        for old in cells.flat_map(|uses| uses.iter().take(FEW)) {
            std::hint::black_box((old.stamp.seq, old.touch.hull.len, old.hidden));
        }
    }

    /// Finds what `new` conflicts with.
    pub fn check(&self, new: &Use, view: View, rivals: &mut Rivals, coverage: &mut Coverage) {
        for old in self.uses(new.touch.hull).filter(|old| !view.covers(old.stamp)) {
            rivals.offer(old, new, coverage);
        }
    }

    /// As `check`, and adds `new` to the history in the same pass.
    pub fn record(&mut self, new: &Use, view: View, rivals: &mut Rivals, coverage: &mut Coverage) {
        self.add(new, view.host, coverage, |old, coverage| {
            if old.stamp.lane == view.lane {
                return !new.touch.subsumes(&old.touch);
            }
            if !view.own.covers(old.stamp) {
                rivals.offer(old, new, coverage);
            } else if !old.hidden && new.touch.subsumes(&old.touch) {
                old.hidden = true;
                return old.ended == 0;
            }
            true
        });
    }

    /// Adds a use that was checked earlier, and so may be older than some of the history.
    pub fn restore(&mut self, past: &Use, host: &Clock, coverage: &mut Coverage) {
        self.add(past, host, coverage, |old, _| {
            let earlier = old.stamp.lane == past.stamp.lane && old.position() <= past.position();
            !(earlier && past.touch.subsumes(&old.touch))
        });
    }

    fn add(
        &mut self,
        new: &Use,
        host: &Clock,
        coverage: &mut Coverage,
        mut keep: impl FnMut(&mut Use, &mut Coverage) -> bool,
    ) {
        let hull = new.touch.hull;
        let uses = match self.cells.starting_mut(hull.start) {
            Some((cell, uses)) if encloses(cell, hull) => uses,
            _ => match widen(&mut self.cells, hull) {
                Some(uses) => uses,
                None => return,
            },
        };
        if let Some((writes, own)) = repeated_read(uses, new) {
            for old in uses[..writes].iter_mut().filter(|old| !host.covers(old.stamp)) {
                keep(old, coverage);
            }
            uses[own] = new.clone();
            return;
        }
        let before = uses.len();
        uses.retain_mut(|old| !host.covers(old.stamp) && (keep(old, coverage) || old.awaits_owner));
        if uses.len() >= MAX_USES_IN_CELL {
            uses.sort_by_key(Use::position);
            let excess = uses.len() - MAX_USES_IN_CELL * 3 / 4;
            uses.drain(..excess).for_each(|old| self.forgotten.advance(old.stamp));
            uses.sort_by_key(rank);
            coverage.count_dropped(TABLE, excess);
        }
        fit(uses);
        uses.insert(uses.partition_point(|old| rank(old) <= rank(new)), new.clone());
        self.uses = self.uses + uses.len() - before;
        self.make_room(host, coverage);
    }

    /// Makes `span` one cell, and keeps those of its uses that `keep` accepts.
    pub fn retain(&mut self, span: Span, keep: impl FnMut(&mut Use) -> bool) {
        let uses = match self.cells.exact_mut(span) {
            Some(uses) => uses,
            None => {
                self.isolate(span);
                let Some(uses) = self.cells.exact_mut(span) else { return };
                uses
            }
        };
        let before = uses.len();
        uses.retain_mut(keep);
        self.uses -= before - uses.len();
    }

    pub fn forget(&mut self, span: Span) {
        self.retain(span, |_| false);
        self.cells.take(span);
    }

    /// Cuts the cells, and their uses, at the ends of `span`, and merges what lies between.
    fn isolate(&mut self, span: Span) {
        let mut inside = Vec::new();
        for (cell, uses) in self.cells.take(span) {
            self.uses -= uses.len();
            for side in [between(cell.start, span.start), between(span.end(), cell.end())] {
                let outside: Vec<Use> = clipped(&uses, side).collect();
                if !outside.is_empty() {
                    self.uses += outside.len();
                    self.cells.insert(side, outside);
                }
            }
            inside.extend(clipped(&uses, span));
        }
        inside.sort_by_key(rank);
        self.uses += inside.len();
        self.cells.insert(span, inside);
    }

    /// Past the cap, sheds what is finished, and then the oldest of the rest.
    pub fn make_room(&mut self, host: &Clock, coverage: &mut Coverage) {
        if self.cells.len() + self.uses < MAX_ITEMS {
            return;
        }
        let running = self.cells.iter().flat_map(|(_, uses)| uses);
        let mut seqs: Vec<Seq> =
            running.filter(|old| !host.covers(old.stamp)).map(|old| old.stamp.seq).collect();
        // Each use may have a cell of its own, and a quarter of the room is to be free.
        let excess = seqs.len().checked_sub(MAX_ITEMS * 3 / 8 + 1);
        let oldest_kept = excess.map_or(0, |excess| *seqs.select_nth_unstable(excess).1 + 1);
        self.uses = 0;
        self.cells.retain(|uses| {
            uses.retain(|old| !host.covers(old.stamp));
            for old in uses.extract_if(.., |old| old.stamp.seq < oldest_kept) {
                self.forgotten.advance(old.stamp);
            }
            uses.shrink_to_fit();
            self.uses += uses.len();
            !uses.is_empty()
        });
        coverage.count_dropped(TABLE, seqs.len() - self.uses);
    }
}

/// The order of a cell's uses.
fn rank(used: &Use) -> (bool, Lane) {
    (used.touch.mode == Mode::Read, used.stamp.lane)
}

/// If `new` reads again what many lanes read, as they do a weight: how many uses are not reads, and
/// which one it replaces. The other lanes' reads then need no look.
fn repeated_read(uses: &[Use], new: &Use) -> Option<(usize, usize)> {
    if uses.len() <= FEW || new.touch.mode != Mode::Read {
        return None;
    }
    let writes = uses[..FEW].iter().position(|old| old.touch.mode == Mode::Read)?;
    let own = uses.partition_point(|old| rank(old) < rank(new));
    let old = uses.get(own).filter(|old| rank(old) == rank(new) && !old.awaits_owner)?;
    (old.position() <= new.position() && new.touch.subsumes(&old.touch)).then_some((writes, own))
}

/// The cell that encloses `hull`, made if need be of those that it overlaps.
fn widen(cells: &mut SpanMap<Vec<Use>>, hull: Span) -> Option<&mut Vec<Use>> {
    let mut span = cells.holding(hull.start).map_or(Span::default(), |(cell, _)| cell);
    if !encloses(span, hull) {
        span = hull;
        let mut merged = Vec::new();
        for (cell, mut uses) in cells.take(hull) {
            span = between(span.start.min(cell.start), span.end().max(cell.end()));
            merged.append(&mut uses);
        }
        merged.sort_by_key(rank);
        cells.insert(span, merged);
    }
    cells.exact_mut(span)
}

/// Leaves room for one more use, and not much over: most cells hold one or two.
fn fit(uses: &mut Vec<Use>) {
    if uses.len() == uses.capacity() {
        uses.reserve_exact(uses.len().max(1));
    } else if uses.capacity() > 4 * uses.len() + 64 {
        uses.shrink_to(2 * uses.len() + 1);
    }
}

fn clipped(uses: &[Use], span: Span) -> impl Iterator<Item = Use> {
    uses.iter().filter(move |old| overlap(old.touch.hull, span)).map(move |old| {
        let mut part = old.clone();
        part.touch.hull = intersection(old.touch.hull, span);
        part
    })
}
