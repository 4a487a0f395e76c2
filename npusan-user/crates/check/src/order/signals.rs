//! What can be waited for before it happens: flags, notifies and values in memory.
//!
//! A flag is a value that a record sets to 1 and a reset to 0. Values change in the order in which
//! work runs, not the order of issue: a reset behind a held wait is held too.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use npusan_activity::{Condition, Limit, Span, limit};

use super::lanes::Mark;
use crate::clock::Seq;
use crate::limits::size;

limit!(SIGNALS = "flags and values": 1 << 17, "flags, notifies and values of a process, with their writes",
    Hides("A cut is made"));
limit!(POSTS = "writes of one flag or value": 8, "latest writes",
    Refuses("A wait that an older one could have ended counts as unseen"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Signal {
    /// By the event's identity, since its handle may come back while a wait for it is held.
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
    /// The value of the latest post that was dropped for want of room.
    dropped: Option<u64>,
}

pub struct Signals {
    states: BTreeMap<Signal, State>,
    posts: usize,
    after_cut: bool,
    /// An opaque graph has run, and may have changed any of them.
    all_distrusted: bool,
}

impl Signals {
    pub fn new(after_cut: bool) -> Self {
        Self { states: BTreeMap::new(), posts: 0, after_cut, all_distrusted: false }
    }

    pub fn passed_limit(&self) -> Option<&'static Limit> {
        (self.states.len() + self.posts > size(&SIGNALS)).then_some(&SIGNALS)
    }

    pub fn distrust_all(&mut self) {
        self.all_distrusted = true;
    }

    pub fn distrusts_all(&self) -> bool {
        self.all_distrusted
    }

    fn state(&mut self, signal: Signal) -> &mut State {
        self.states.entry(signal).or_insert(State {
            posts: VecDeque::new(),
            sure: !self.after_cut,
            dropped: None,
        })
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
        let State { posts, dropped, .. } = self.state(signal);
        let displaced = POSTS.push_back(posts, (value, mark));
        *dropped = displaced.as_ref().map(|(value, _)| *value).or(*dropped);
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
            state.dropped = None;
        }
    }

    pub fn passes(&self, signal: Signal, test: Test) -> bool {
        let latest = self.states.get(&signal).and_then(|state| state.posts.back());
        latest.is_some_and(|(value, _)| test.accepts(*value))
    }

    /// Ends a wait. It can end as soon as its test holds, so later posts that keep the test true
    /// order nothing.
    pub fn pass(&mut self, signal: Signal, test: Test) -> Option<Passed> {
        let State { posts, sure, dropped } = self.states.get_mut(&signal)?;
        let sure = *sure && !self.all_distrusted;
        if let Test::Take = test {
            let (_, mark) = posts.pop_front()?;
            self.posts -= 1;
            return Some(Passed::new(mark, sure, dropped.is_some()));
        }
        let holding = posts.iter().rev().take_while(|(value, _)| test.accepts(*value)).count();
        let (_, mark) = posts.get(posts.len() - holding)?;
        let held_earlier = holding == posts.len() && dropped.is_some_and(|it| test.accepts(it));
        Some(Passed::new(mark.clone(), sure, held_earlier))
    }
}

/// How a wait for a signal ended.
pub struct Passed {
    /// The post that it is sure to follow.
    pub mark: Option<Rc<Mark>>,
    /// It follows nothing else.
    pub sure: bool,
}

impl Passed {
    /// If `earlier`, a post that was dropped may have ended the wait, so it need not follow `mark`.
    fn new(mark: Rc<Mark>, sure: bool, earlier: bool) -> Self {
        Self { mark: (!earlier).then_some(mark), sure: sure && !earlier }
    }
}
