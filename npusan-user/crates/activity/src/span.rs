//! Ranges of addresses, and how two of them relate.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    pub start: u64,
    pub len: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.start.saturating_add(self.len)
    }
}

/// Whether the two share a byte.
#[inline]
pub fn overlap(a: Span, b: Span) -> bool {
    a.start.max(b.start) < a.end().min(b.end())
}

#[inline]
pub fn intersection(a: Span, b: Span) -> Span {
    between(a.start.max(b.start), a.end().min(b.end()))
}

#[inline]
pub fn encloses(outer: Span, inner: Span) -> bool {
    outer.start <= inner.start && inner.end() <= outer.end()
}

/// The span is empty if `end` is not past `start`.
#[inline]
pub fn between(start: u64, end: u64) -> Span {
    Span { start, len: end.saturating_sub(start) }
}
