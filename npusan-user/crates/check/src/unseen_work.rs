//! Whether work with unknown memory could run beside other work.
//!
//! An unchecked launch can hide a race only if some other work is not ordered with it. If none is,
//! it does not matter what it touches. The same test tells where to look around an opaque graph.

use std::collections::VecDeque;

use npusan_activity::{Gap, NameId, limit};

use crate::clock::{Epoch, Lane, Seq, View};
use crate::coverage::{Beside, Coverage};
use crate::usage::Site;

limit!(LATEST = "launches compared with unseen work": 32, "latest launches of each stream",
    Detail("Older ones are not counted or listed, but the latest gives the same uncertainty"));

/// Work that may touch memory which npusan does not know of, or write what it takes for read.
#[derive(Clone, Copy, PartialEq)]
pub enum Unseen {
    Launch(NameId),
    Graph,
}

impl Unseen {
    pub fn of(name: NameId, gap: Gap) -> Option<Self> {
        match gap {
            // Their memory is known, and a conflict with it gives a warning.
            Gap::Indexed | Gap::UntypedArguments => None,
            Gap::OpaqueGraph => Some(Self::Graph),
            _ => Some(Self::Launch(name)),
        }
    }

    fn name(self) -> NameId {
        match self {
            Self::Launch(name) => name,
            Self::Graph => NameId::NONE,
        }
    }
}

/// Each entry is counted in the coverage at most once.
struct Entry<T> {
    seq: Seq,
    what: T,
    counted: bool,
}

/// A lane's latest entries, oldest first.
struct Latest<T>(VecDeque<Entry<T>>);

impl<T: Copy> Latest<T> {
    fn push(&mut self, seq: Seq, what: T, counted: bool) {
        LATEST.push_back(&mut self.0, Entry { seq, what, counted });
    }

    /// Gives `count` the entries after `known` that are not yet counted, and returns the last entry
    /// if it is after `known`.
    fn count_after(&mut self, known: Seq, mut count: impl FnMut(T)) -> Option<T> {
        let last = self.0.back().filter(|entry| entry.seq > known)?.what;
        for entry in self.0.iter_mut().rev().take_while(|entry| entry.seq > known) {
            if !std::mem::replace(&mut entry.counted, true) {
                count(entry.what);
            }
        }
        Some(last)
    }
}

#[derive(Default)]
pub struct UnseenWork {
    /// By lane.
    work: Vec<Latest<Site>>,
    /// Only for the lanes whose unseen work may still be running.
    unseen: Vec<(Lane, Latest<Unseen>)>,
}

impl UnseenWork {
    /// Work at `at`, which may be the host's, takes its turn.
    #[inline]
    pub fn note(
        &mut self,
        at: Epoch,
        site: Site,
        unseen: Option<Unseen>,
        view: View,
        coverage: &mut Coverage,
    ) {
        let listed = !self.unseen.is_empty() && self.compare_with_unseen(site, view, coverage);
        if at.lane == Lane::HOST {
            return;
        }
        if let Some(unseen) = unseen {
            self.add_unseen(at, unseen, view, coverage);
        }
        if self.work.len() <= at.lane.index() {
            self.work.resize_with(at.lane.index() + 1, || Latest(VecDeque::new()));
        }
        self.work[at.lane.index()].push(at.seq, site, listed);
    }

    /// Returns whether the work at `site` is unordered with any unseen work.
    fn compare_with_unseen(
        &mut self,
        (op, stack): Site,
        view: View,
        coverage: &mut Coverage,
    ) -> bool {
        let mut beside = None;
        self.unseen.retain_mut(|(lane, latest)| {
            let unordered = latest.count_after(view.known(*lane), |unseen| count(unseen, coverage));
            beside = beside.or(unordered);
            latest.0.back().is_some_and(|last| last.seq > view.finished.get(*lane))
        });
        beside
            .inspect(|unseen| coverage.count_beside(Beside { op, stack, unseen: unseen.name() }))
            .is_some()
    }

    fn add_unseen(&mut self, at: Epoch, unseen: Unseen, view: View, coverage: &mut Coverage) {
        let mut is_unordered = false;
        for (lane, latest) in (0..).map(Lane).zip(&mut self.work) {
            let list =
                |(op, stack)| coverage.count_beside(Beside { op, stack, unseen: unseen.name() });
            is_unordered |= latest.count_after(view.known(lane), list).is_some();
        }
        if is_unordered {
            count(unseen, coverage);
        }
        let position = self.unseen.iter().position(|(lane, _)| *lane == at.lane);
        let position = position.unwrap_or_else(|| {
            self.unseen.push((at.lane, Latest(VecDeque::new())));
            self.unseen.len() - 1
        });
        self.unseen[position].1.push(at.seq, unseen, is_unordered);
    }
}

/// An opaque graph is a doubt whatever runs beside it, and is counted as it is replayed.
fn count(unseen: Unseen, coverage: &mut Coverage) {
    if let Unseen::Launch(name) = unseen {
        coverage.count_unordered(name);
    }
}
