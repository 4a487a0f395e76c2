//! What can be waited for before it happens: flags, notifies and values in memory.
//!
//! A flag is a value that a record sets to 1 and a reset to 0. Values change in the order in which
//! work runs, not the order of issue: a reset behind a held wait is held too.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use npusan_activity::{Condition, Span};

use super::clock::Seq;
use super::order::Mark;

/// Signals and their posts together.
pub const MAX_SIGNAL_ITEMS: usize = 1 << 17;
/// Forgetting a post makes a wait follow a later one, which can only hide a race.
const MAX_POSTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// By when it was first seen, as its handle may come back while a wait for it is held.
    Event(Seq),
    Address(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum Test {
    Value(Condition, u64),
    /// Uses up one post.
    Take,
}

impl Test {
    pub const FLAG_SET: Self = Self::Value(Condition::Equal, 1);

    pub fn accepts(self, memory: u64) -> bool {
        match self {
            Self::Value(Condition::AtLeast, value) => memory >= value,
            Self::Value(Condition::Equal, value) => memory == value,
            Self::Value(Condition::And, value) => memory & value != 0,
            Self::Value(Condition::Nor, value) => !(memory | value) != 0,
            Self::Take => true,
        }
    }
}

struct State {
    /// Oldest first.
    posts: VecDeque<(u64, Rc<Mark>)>,
    /// No wait that was missed or given up can have been the one that a post was for.
    sure: bool,
}

#[derive(Default)]
pub struct Signals {
    states: BTreeMap<Signal, State>,
    posts: usize,
    after_cut: bool,
}

impl Signals {
    pub fn after_cut() -> Self {
        Self { after_cut: true, ..Self::default() }
    }

    pub fn size(&self) -> usize {
        self.states.len() + self.posts
    }

    fn state(&mut self, signal: Signal) -> &mut State {
        self.states.entry(signal).or_insert(State { posts: VecDeque::new(), sure: !self.after_cut })
    }

    pub fn create(&mut self, signal: Signal) {
        self.state(signal).sure = true;
    }

    pub fn destroy(&mut self, signal: Signal) {
        self.posts -= self.states.remove(&signal).map_or(0, |state| state.posts.len());
    }

    pub fn distrust(&mut self, signal: Signal) {
        self.state(signal).sure = false;
    }

    /// Returns the mark of the post that made way.
    pub fn post(&mut self, signal: Signal, value: u64, mark: Rc<Mark>) -> Option<Rc<Mark>> {
        let posts = &mut self.state(signal).posts;
        let displaced = if posts.len() == MAX_POSTS { posts.pop_front() } else { None };
        posts.push_back((value, mark));
        self.posts += usize::from(displaced.is_none());
        displaced.map(|(_, mark)| mark)
    }

    /// Something other than a post writes `span`, so the values there are no longer known.
    pub fn overwrite(&mut self, span: Span) {
        if self.posts == 0 {
            return;
        }
        // A value is eight bytes.
        let addresses = Signal::Address(span.start.saturating_sub(7))..Signal::Address(span.end());
        for (_, state) in self.states.range_mut(addresses) {
            self.posts -= state.posts.drain(..).len();
        }
    }

    pub fn passes(&self, signal: Signal, test: Test) -> bool {
        let latest = self.states.get(&signal).and_then(|state| state.posts.back());
        latest.is_some_and(|(value, _)| test.accepts(*value))
    }

    /// The post that a wait is sure to follow, and whether that is all it follows. It can pass as
    /// soon as the test holds, so later posts that keep it true order nothing.
    pub fn pass(&mut self, signal: Signal, test: Test) -> Option<(Rc<Mark>, bool)> {
        let State { posts, sure } = self.states.get_mut(&signal)?;
        if let Test::Take = test {
            let (_, mark) = posts.pop_front()?;
            self.posts -= 1;
            return Some((mark, *sure));
        }
        let (_, mark) = posts.iter().rev().take_while(|(value, _)| test.accepts(*value)).last()?;
        Some((mark.clone(), *sure))
    }
}
