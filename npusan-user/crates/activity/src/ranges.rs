//! The named ranges, or annotations, that a program has begun and not yet ended.
//!
//! Ranges need not nest: a program can end one while later ones stay open. Each range carries a
//! value of its keeper's choosing, such as the time at which it began.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{NameId, limit};

limit!(DEPTH = "nested ranges": 256, "open ranges of a thread", Detail("The outermost is ended"));
limit!(THREADS = "threads in ranges": 16_384, "threads that have a range open",
    Detail("Their ranges are forgotten"));

/// The open ranges of one thread, with the innermost last.
pub struct RangeStack<T = ()>(SmallVec<[(NameId, T); 4]>);

impl<T> Default for RangeStack<T> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T> RangeStack<T> {
    /// Returns the outermost range if it had to be ended to make room.
    pub fn begin(&mut self, name: NameId, value: T) -> Option<NameId> {
        let ended = DEPTH.is_reached(self.0.len()).then(|| self.0.remove(0).0);
        self.0.push((name, value));
        ended
    }

    /// Ends the innermost range that `is_meant` accepts, and returns it.
    pub fn end(&mut self, is_meant: impl Fn(&(NameId, T)) -> bool) -> Option<(NameId, T)> {
        self.0.iter().rposition(is_meant).map(|depth| self.0.remove(depth))
    }

    pub fn innermost(&self) -> NameId {
        self.0.last().map_or(NameId::NONE, |(name, _)| *name)
    }
}

/// A [`RangeStack`] for each thread that has a range open. `K` identifies a thread.
pub struct ThreadRanges<K, T = ()>(FxHashMap<K, RangeStack<T>>);

impl<K, T> Default for ThreadRanges<K, T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Copy + Eq + Hash, T> ThreadRanges<K, T> {
    pub fn begin(&mut self, thread: K, name: NameId, value: T) {
        if !self.0.contains_key(&thread) {
            THREADS.clear_if_full(&mut self.0);
        }
        self.0.entry(thread).or_default().begin(name, value);
    }

    /// Ends the thread's innermost range of this name, and returns its value.
    pub fn end(&mut self, thread: K, name: NameId) -> Option<T> {
        let stack = self.0.get_mut(&thread)?;
        let (_, value) = stack.end(|(own, _)| *own == name)?;
        if stack.0.is_empty() {
            self.0.remove(&thread);
        }
        Some(value)
    }

    /// The ranges that would stay open inside the one that `end` ends, with the innermost last.
    pub fn inside(&mut self, thread: K, name: NameId) -> &mut [(NameId, T)] {
        let Some(RangeStack(open)) = self.0.get_mut(&thread) else { return &mut [] };
        let depth = open.iter().rposition(|(own, _)| *own == name);
        depth.map_or(&mut [], |depth| &mut open[depth + 1..])
    }

    pub fn innermost(&self, thread: K) -> NameId {
        self.0.get(&thread).map_or(NameId::NONE, RangeStack::innermost)
    }

    /// Ends every range of the chosen threads, and returns each thread's from the inside out.
    pub fn end_all(&mut self, is_chosen: impl Fn(K) -> bool) -> Vec<(K, NameId, T)> {
        let threads = self.0.extract_if(|&thread, _| is_chosen(thread));
        let ranges = |(thread, stack): (K, RangeStack<T>)| {
            stack.0.into_iter().rev().map(move |(name, value)| (thread, name, value))
        };
        threads.flat_map(ranges).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_can_end_while_later_ones_stay_open() {
        let mut ranges = ThreadRanges::default();
        (1..=3).for_each(|id| ranges.begin('a', NameId(id), id * 10));
        assert_eq!(ranges.inside('a', NameId(2)), [(NameId(3), 30)]);
        assert_eq!((ranges.end('a', NameId(2)), ranges.end('b', NameId(1))), (Some(20), None));
        assert_eq!(ranges.innermost('a'), NameId(3));
        assert_eq!(ranges.end_all(|_| true), [('a', NameId(3), 30), ('a', NameId(1), 10)]);
        assert_eq!(ranges.innermost('a'), NameId::NONE);
    }

    #[test]
    fn ranges_that_never_end_push_the_outermost_out() {
        let mut stack = RangeStack::default();
        let ended = (1..=DEPTH.size as u32 + 2).filter_map(|id| stack.begin(NameId(id), ()));
        assert_eq!(ended.collect::<Vec<_>>(), [NameId(1), NameId(2)]);
    }
}
