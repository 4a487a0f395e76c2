//! Limits: every table, queue and search in npusan is bounded, because the target decides how much
//! there is of everything.
//!
//! A limit is declared once with [`limit!`], beside the code that it bounds. The declaration says
//! what passing it costs. The manual's table is generated from the declarations, and passing a limit
//! that can hide a finding makes the verdict `incomplete`.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, Hash};

#[doc(hidden)]
pub use inventory;
use serde::{Deserialize, Serialize};

/// Declares a [`Limit`]: its name, its size, what the size counts, and what passing it costs.
///
/// ```text
/// limit!(EVENTS = "events": 1 << 16, "events of a process", Hides("A cut is made"));
/// ```
#[macro_export]
macro_rules! limit {
    ($(#[$doc:meta])* $visibility:vis $constant:ident = $name:literal: $size:expr, $unit:literal,
     $cost:ident($effect:literal) $(,)?) => {
        $(#[$doc])*
        $visibility const $constant: $crate::limit::Limit = $crate::limit::Limit {
            name: $name,
            size: $size,
            unit: $unit,
            cost: $crate::limit::Cost::$cost,
            effect: $effect,
        };
        $crate::limit::inventory::submit!($constant);
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// Reports use it, so it stays the same between releases.
    pub name: &'static str,
    pub size: usize,
    /// What `size` counts.
    pub unit: &'static str,
    pub cost: Cost,
    /// What happens to the excess, as a sentence without its full stop.
    pub effect: &'static str,
}

inventory::collect!(Limit);

/// What passing a limit costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cost {
    /// A finding can be missed. Each excess must be counted in [`Overflows`], and is a doubt.
    Hides,
    /// The input is refused, or the work counts as unseen, with a message of its own.
    Refuses,
    /// A report loses a detail, or a cache is rebuilt. No verdict changes.
    Detail,
}

impl Limit {
    /// Every limit of the crates that are linked in.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Self>.into_iter()
    }

    /// Whether a table that holds `len` items has no room for another.
    pub const fn is_reached(&self, len: usize) -> bool {
        len >= self.size
    }

    /// Whether `amount` is more than the limit allows.
    pub const fn is_passed(&self, amount: u64) -> bool {
        amount > self.size as u64
    }
}

/// The usual ways to keep a table within a limit. None of them counts the excess, so the caller must
/// do that if the limit [`Hides`](Cost::Hides).
impl Limit {
    /// Whether the map already has `key`, or has room to add it.
    pub fn has_room_for<K>(&self, map: &impl Map<K>, key: &K) -> bool {
        !self.is_reached(map.count()) || map.has(key)
    }

    /// Inserts the entry, unless its key is new and the map is full.
    pub fn insert<K: Eq + Hash, V>(
        &self,
        map: &mut HashMap<K, V, impl BuildHasher>,
        key: K,
        value: V,
    ) {
        if self.has_room_for(map, &key) {
            map.insert(key, value);
        }
    }

    /// Empties a cache that is full, so that it starts again.
    pub fn clear_if_full<K, V, S>(&self, map: &mut HashMap<K, V, S>) {
        if self.is_reached(map.len()) {
            map.clear();
        }
    }

    /// Appends the item, and returns the oldest one if that had to make room.
    pub fn push_back<T>(&self, queue: &mut VecDeque<T>, item: T) -> Option<T> {
        let oldest = if self.is_reached(queue.len()) { queue.pop_front() } else { None };
        queue.push_back(item);
        oldest
    }
}

/// A map of either of the standard library's kinds.
pub trait Map<K> {
    fn count(&self) -> usize;
    fn has(&self, key: &K) -> bool;
}

impl<K: Eq + Hash, V, S: BuildHasher> Map<K> for HashMap<K, V, S> {
    fn count(&self) -> usize {
        self.len()
    }

    fn has(&self, key: &K) -> bool {
        self.contains_key(key)
    }
}

impl<K: Ord, V> Map<K> for BTreeMap<K, V> {
    fn count(&self) -> usize {
        self.len()
    }

    fn has(&self, key: &K) -> bool {
        self.contains_key(key)
    }
}

/// How much did not fit under one limit. It names the limit itself, so that a recording still reads
/// the same after a later release has changed its limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overflow {
    pub limit: Cow<'static, str>,
    pub cost: Cost,
    pub count: u64,
}

impl Overflow {
    pub fn new(limit: &Limit, count: usize) -> Self {
        Self { limit: limit.name.into(), cost: limit.cost, count: count as u64 }
    }
}

/// The limits that were passed, each with its total.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overflows(Vec<Overflow>);

impl Overflows {
    /// Counts `count` items that did not fit under `limit`.
    pub fn count(&mut self, limit: &Limit, count: usize) {
        if count > 0 {
            self.add(&Overflow::new(limit, count));
        }
    }

    /// Whether a table that holds `len` items has room for another. If not, that one is counted.
    pub fn admit(&mut self, limit: &Limit, len: usize) -> bool {
        self.count(limit, limit.is_reached(len).into());
        !limit.is_reached(len)
    }

    pub fn add(&mut self, overflow: &Overflow) {
        let full = self.0.len() >= KINDS.size;
        match self.0.iter().position(|own| own.limit == overflow.limit) {
            None if !full => self.0.push(overflow.clone()),
            found => {
                let own = &mut self.0[found.unwrap_or(KINDS.size - 1)];
                own.count = own.count.saturating_add(overflow.count);
                own.cost = own.cost.min(overflow.cost);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Overflow> {
        self.0.iter()
    }

    /// Gives the totals so far, and starts again from none.
    pub fn take(&mut self) -> Vec<Overflow> {
        std::mem::take(&mut self.0)
    }
}

limit!(KINDS = "passed limits": 1024, "limits named by one recording",
    Detail("Further ones are counted under the last"));
