//! The history of one cell of shadow memory, at a cost that does not grow with its length.
//!
//! Most blocks have a use or two, which are kept in a list. A cache that is used slice by slice has
//! thousands. Those are indexed by lane and by address, so that a new use meets only the unordered
//! uses that lie near it.

use std::collections::BTreeMap;

use npusan_activity::Span;

use crate::clock::{Lane, Seq, View};
use crate::footprint::Footprint;
use crate::shape::{encloses, overlap};
use crate::usage::Use;

/// This many uses are quicker to walk than to search.
const FEW: usize = 12;
/// A search that would visit more tiles than this walks all that lies between them.
const FEW_TILES: u64 = 4;

pub enum Cell {
    Few(Vec<Use>),
    Many(Box<Index>),
}

impl Cell {
    pub fn new(uses: Vec<Use>) -> Self {
        if uses.len() <= FEW {
            return Self::Few(uses);
        }
        let mut index = Index { sweep_at: 2 * uses.len(), ..Index::default() };
        uses.into_iter().for_each(|used| index.insert(used));
        Self::Many(Box::new(index))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Few(uses) => uses.len(),
            Self::Many(index) => index.len,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Use> {
        let (few, many) = match self {
            Self::Few(uses) => (&uses[..], None),
            Self::Many(index) => (&[][..], Some(index)),
        };
        let classes = many.into_iter().flat_map(|index| index.classes.values());
        few.iter().chain(classes.flat_map(|class| class.uses.values()))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut Use) -> bool) {
        match self {
            Self::Few(uses) => uses.retain_mut(keep),
            Self::Many(index) => {
                index.classes.retain(|_, class| {
                    class.uses.retain(|_, used| keep(used));
                    !class.uses.is_empty()
                });
                index.len = index.classes.values().map(|class| class.uses.len()).sum();
                index.sweep_at = 2 * index.len;
                if index.len <= FEW / 2 {
                    *self = Self::Few(self.iter().cloned().collect());
                }
            }
        }
    }

    /// Calls `visit` with each use that `view` does not cover and that could conflict with `probe`.
    pub fn each_unordered(&self, probe: &Footprint, view: View, mut visit: impl FnMut(&Use)) {
        let mut visit = |old: &Use| {
            if !view.covers(old.epoch) && overlap(old.footprint.hull, probe.hull) {
                visit(old);
            }
        };
        match self {
            Self::Few(uses) => uses.iter().for_each(visit),
            Self::Many(index) => {
                // Reads sort last, and need no look from another read.
                let relevant = |(key, _): &(&ClassKey, _)| probe.writes() || !key.reads;
                for (key, class) in index.classes.iter().take_while(relevant) {
                    if class.latest > view.known(key.lane) {
                        class.search(*key, probe, &mut visit);
                    }
                }
            }
        }
    }

    /// Whether the next use should be compared with every use here, which lets it drop those that
    /// it subsumes and those that are finished.
    pub fn needs_sweep(&self, new: &Footprint) -> bool {
        let Self::Many(index) = self else { return true };
        let overwrites = new.writes() && new.uncertainty().is_none() && new.shape.is_dense();
        index.len >= index.sweep_at || overwrites && encloses(new.hull, index.extent)
    }

    /// The position of each lane's latest use. A small cell lists none.
    pub fn latest_by_lane(&self) -> BTreeMap<Lane, Seq> {
        let mut latest = BTreeMap::new();
        if let Self::Many(index) = self {
            for (key, class) in &index.classes {
                let seq = latest.entry(key.lane).or_default();
                *seq = class.latest.max(*seq);
            }
        }
        latest
    }

    /// Adds a new use, whose lane's latest release is `released`.
    #[inline]
    pub fn insert(&mut self, new: Use, released: Seq) {
        match self {
            Self::Few(_) => self.adopt(new),
            Self::Many(index) => index.replace(new, released),
        }
    }

    /// Adds a use, and drops none.
    #[inline]
    pub fn adopt(&mut self, new: Use) {
        match self {
            Self::Few(uses) => {
                uses.reserve_exact(usize::from(uses.len() == uses.capacity()) * uses.len().max(1));
                uses.push(new);
                if uses.len() > FEW {
                    *self = Self::new(std::mem::take(uses));
                }
            }
            Self::Many(index) => index.insert(new),
        }
    }
}

/// Uses of one lane and direction that are alike in size and stride.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ClassKey {
    reads: bool,
    lane: Lane,
    /// No hull is longer than two to this power. Addresses are divided into tiles of that length.
    hull_bits: u32,
    /// The distance between stripes and a power of two that no stripe is wider than, if it has any.
    stripes: Option<(u64, u64)>,
}

/// Where a use is filed: its tile; its address, or for stripes the address modulo their period; and
/// a number that no other use of the cell has.
type Slot = (u64, u64, u64);

impl ClassKey {
    fn of(used: &Use) -> Self {
        let Footprint { shape, hull, .. } = &used.footprint;
        let stripes = shape.stripes().map(|(period, width)| (period, ceiling(width)));
        let hull_bits = ceiling(hull.len).trailing_zeros();
        Self { reads: !used.footprint.writes(), lane: used.epoch.lane, hull_bits, stripes }
    }

    fn place(self, footprint: &Footprint) -> (u64, u64) {
        let Footprint { start, hull, .. } = *footprint;
        let offset = self.stripes.map_or(hull.start, |(period, _)| start % period);
        (hull.start >> self.hull_bits, offset)
    }
}

/// The least power of two that is not below `len`, or the greatest that there is.
fn ceiling(len: u64) -> u64 {
    len.checked_next_power_of_two().unwrap_or(1 << 63)
}

#[derive(Default)]
struct Class {
    uses: BTreeMap<Slot, Use>,
    latest: Seq,
}

impl Class {
    fn search(&self, key: ClassKey, probe: &Footprint, visit: &mut impl FnMut(&Use)) {
        let mut walk = |from: (u64, u64), to: (u64, u64)| {
            let slots = (from.0, from.1, 0)..=(to.0, to.1, u64::MAX);
            self.uses.range(slots).for_each(|(_, used)| visit(used));
        };
        let first = probe.hull.start.saturating_sub((1 << key.hull_bits) - 1);
        let last = probe.hull.end() - 1;
        let tiles = first >> key.hull_bits..=last >> key.hull_bits;
        let Some((period, widest)) = key.stripes else {
            return walk((*tiles.start(), first), (*tiles.end(), last));
        };
        // Modulo the period, the probe's bytes lie in one stretch, as each use's do.
        let (start, width) = match probe.shape.stripes() {
            Some((own, width)) if own.is_multiple_of(period) => (probe.start, width),
            _ => (probe.hull.start, probe.hull.len),
        };
        if width.saturating_add(widest) > period || tiles.end() - tiles.start() >= FEW_TILES {
            return walk((*tiles.start(), 0), (*tiles.end(), u64::MAX));
        }
        let wrap = |offset: u128| (offset % u128::from(period)) as u64;
        let start = u128::from(start) + u128::from(period);
        let (from, to) =
            (wrap(start + 1 - u128::from(widest)), wrap(start + u128::from(width) - 1));
        for tile in tiles {
            if from <= to {
                walk((tile, from), (tile, to));
            } else {
                walk((tile, 0), (tile, to));
                walk((tile, from), (tile, u64::MAX));
            }
        }
    }
}

#[derive(Default)]
pub struct Index {
    classes: BTreeMap<ClassKey, Class>,
    len: usize,
    /// Finished uses are dropped whenever the length has doubled.
    sweep_at: usize,
    /// Encloses every use.
    extent: Span,
    serial: u64,
    /// Where each lane's latest use is filed, for the next slice to join.
    newest: BTreeMap<Lane, (ClassKey, Slot)>,
}

impl Index {
    fn insert(&mut self, new: Use) {
        let (key, hull) = (ClassKey::of(&new), new.footprint.hull);
        let start = if self.len == 0 { hull.start } else { self.extent.start.min(hull.start) };
        self.extent = Span { start, len: self.extent.end().max(hull.end()) - start };
        (self.len, self.serial) = (self.len + 1, self.serial + 1);
        let (tile, offset) = key.place(&new.footprint);
        self.newest.insert(key.lane, (key, (tile, offset, self.serial)));
        let class = self.classes.entry(key).or_default();
        class.latest = class.latest.max(new.epoch.seq);
        class.uses.insert((tile, offset, self.serial), new);
    }

    /// Adds `new` in place of its lane's earlier use of the same slice, or joins it to the slice
    /// before.
    fn replace(&mut self, mut new: Use, released: Seq) {
        let key = ClassKey::of(&new);
        if let Some(class) = self.classes.get_mut(&key) {
            let (tile, offset) = key.place(&new.footprint);
            let same_place = class.uses.range((tile, offset, 0)..=(tile, offset, u64::MAX));
            let repeated = |(_, old): &(&Slot, &Use)| {
                old.position() <= new.position() && new.footprint.subsumes(&old.footprint)
            };
            if let Some((&slot, _)) = same_place.rev().take(FEW).find(repeated) {
                class.uses.remove(&slot);
                self.len -= 1;
            }
        }
        if let Some(before) = self.take_slices_before(&new, released) {
            let len = before.footprint.hull.len + new.footprint.hull.len;
            new.footprint =
                Footprint { hull: Span { len, ..before.footprint.hull }, ..before.footprint };
        }
        self.insert(new);
    }

    /// Removes the lane's latest use if `new` continues it. With no release between the two,
    /// whatever follows one of them follows both, so one use can stand for both.
    fn take_slices_before(&mut self, new: &Use, released: Seq) -> Option<Use> {
        let (key, slot) = self.newest.get(&new.epoch.lane)?;
        let uses = &mut self.classes.get_mut(key)?.uses;
        let old = uses.get(slot)?;
        let plain = |own: &Use| own.is_live() && own.graph.is_none() && !own.superseded;
        let joins = old.footprint.is_continued_by(&new.footprint)
            && old.epoch.seq > released
            && old.source.site() == new.source.site()
            && old.hidden_order.is(&new.hidden_order)
            && plain(old)
            && plain(new);
        self.len -= usize::from(joins);
        joins.then(|| uses.remove(slot))?
    }
}
