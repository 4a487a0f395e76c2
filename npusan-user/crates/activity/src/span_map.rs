//! A map from disjoint address ranges to values.
//!
//! The `rangemap` crate cannot stand in for it: that joins neighbours whose values are equal, lends
//! no value mutably, and walks a tree for every look-up.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::span::{Span, between, encloses, overlap};

/// Programs come back to the same addresses, so a look-up by a range's start takes one hash. Only
/// the others walk the tree.
pub struct SpanMap<T> {
    values: FxHashMap<u64, (Span, T)>,
    starts: BTreeSet<u64>,
}

impl<T> Default for SpanMap<T> {
    fn default() -> Self {
        Self { values: FxHashMap::default(), starts: BTreeSet::new() }
    }
}

impl<T> SpanMap<T> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The value whose range is exactly `span`.
    pub fn exact_mut(&mut self, span: Span) -> Option<&mut T> {
        self.starting_mut(span.start).filter(|(own, _)| *own == span).map(|(_, value)| value)
    }

    pub fn starting(&self, start: u64) -> Option<&T> {
        self.values.get(&start).map(|(_, value)| value)
    }

    pub fn starting_mut(&mut self, start: u64) -> Option<(Span, &mut T)> {
        self.values.get_mut(&start).map(|(span, value)| (*span, value))
    }

    pub fn holding(&self, address: u64) -> Option<(Span, &T)> {
        let before = || self.values.get(self.starts.range(..address).next_back()?);
        let (span, value) = self.values.get(&address).or_else(before)?;
        (address < span.end()).then_some((*span, value))
    }

    /// The ranges that share a byte with `span`, in order.
    pub fn overlapping(&self, span: Span) -> impl Iterator<Item = (Span, &T)> {
        let first = self.holding(span.start).filter(|(own, _)| overlap(*own, span));
        let whole = first.is_some_and(|(own, _)| encloses(own, span));
        let from = first.map_or(span.start, |(own, _)| own.end());
        let rest = (!whole).then(|| self.starts.range(from..span.end())).into_iter().flatten();
        let values = rest.filter_map(|start| self.values.get(start));
        first.into_iter().chain(values.map(|(span, value)| (*span, value)))
    }

    /// Removes and returns those of `overlapping` that `take` accepts.
    pub fn take_if(&mut self, span: Span, take: impl Fn(&T) -> bool) -> SmallVec<[(Span, T); 2]> {
        let taken = self.overlapping(span).filter(|(_, value)| take(value));
        let starts: SmallVec<[u64; 8]> = taken.map(|(span, _)| span.start).collect();
        let remove = |start| {
            self.starts.remove(start);
            self.values.remove(start)
        };
        starts.iter().filter_map(remove).collect()
    }

    pub fn take(&mut self, span: Span) -> SmallVec<[(Span, T); 2]> {
        self.take_if(span, |_| true)
    }

    /// `span` must overlap no range in the map. An empty one is not stored.
    pub fn insert(&mut self, span: Span, value: T) {
        if span.start < span.end() {
            self.starts.insert(span.start);
            self.values.insert(span.start, (span, value));
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.values.retain(|_, (_, value)| keep(value));
        self.starts.retain(|start| self.values.contains_key(start));
    }

    /// The ranges come in order of address.
    pub fn iter(&self) -> impl Iterator<Item = (Span, &T)> {
        self.overlapping(Span { start: 0, len: u64::MAX })
    }
}

impl<T: Clone> SpanMap<T> {
    /// Removes exactly the bytes of `span`, shortening the ranges that stick out of it.
    pub fn punch(&mut self, span: Span) {
        for (own, value) in self.take(span) {
            self.insert(between(own.start, span.start), value.clone());
            self.insert(between(span.end(), own.end()), value);
        }
    }

    /// Gives the bytes of `span` this value, whatever they had before.
    pub fn overwrite(&mut self, span: Span, value: T) {
        match self.exact_mut(span) {
            Some(old) => *old = value,
            None => {
                self.punch(span);
                self.insert(span, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_span_map_agrees_with_an_array_of_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut array) = (SpanMap::default(), [None; 64]);
        for value in 0..2000 {
            let span = Span { start: random.u64(..48), len: random.u64(..16) };
            let value = random.bool().then_some(value);
            array[span.start as usize..span.end() as usize].fill(value);
            match value {
                Some(value) => map.overwrite(span, value),
                None => map.punch(span),
            }
            let at =
                |start| map.overlapping(Span { start, len: 1 }).next().map(|(_, &value)| value);
            assert_eq!((0..64).map(at).collect::<Vec<_>>(), array);
        }
    }
}
