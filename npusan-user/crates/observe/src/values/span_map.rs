//! A value for each of some ranges of addresses. Later ranges cut into earlier ones.

use std::collections::BTreeMap;

use npusan_activity::Span;

/// Past this many ranges the map forgets everything, and starts again.
const MAX_SPANS: usize = 65_536;

pub struct SpanMap<T> {
    /// By start: the end, and the value.
    spans: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for SpanMap<T> {
    fn default() -> Self {
        Self { spans: BTreeMap::new() }
    }
}

impl<T: Clone> SpanMap<T> {
    pub fn insert(&mut self, span: Span, value: T) {
        if span.end() == span.start {
            return;
        }
        if let Some((end, old)) = self.spans.get_mut(&span.start)
            && *end == span.end()
        {
            *old = value;
            return;
        }
        self.remove(span);
        self.spans.insert(span.start, (span.end(), value));
    }

    pub fn remove(&mut self, span: Span) {
        if self.spans.len() >= MAX_SPANS {
            self.spans.clear();
        }
        loop {
            let Some((hit, _)) = self.overlapping(span).next() else { return };
            let Some((end, value)) = self.spans.remove(&hit.start) else { return };
            if end > span.end() {
                self.spans.insert(span.end(), (end, value.clone()));
            }
            if hit.start < span.start {
                self.spans.insert(hit.start, (span.start, value));
            }
        }
    }

    /// Highest first.
    pub fn overlapping(&self, span: Span) -> impl Iterator<Item = (Span, &T)> {
        let below = self.spans.range(..span.end()).rev();
        let hits = below.take_while(move |(_, (end, _))| span.len > 0 && *end > span.start);
        hits.map(|(&start, (end, value))| (Span { start, len: end - start }, value))
    }
}
