//! Runs each lane's steps in an order that agrees with its waits.
//!
//! Work is checked as it is issued, unless its lane waits for a record that is yet to come. It is
//! then held, as is whatever waits for it, and is checked when the record arrives. Held work
//! follows what the host knew when it issued that work or the record, and nothing that the host
//! learnt later. If no record is ever seen, the wait becomes an unseen wait.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use npusan_activity::{Limit, Overflows, Span, StreamId, limit};

use super::lanes::{HostClock, Lanes, Mark};
use super::signals::{Passed, Signal, Signals, Test};
use super::waits::Waits;
use crate::clock::{Cause, Epoch, Lane, Seq};
use crate::finding::Place;
use crate::limits::size;

limit!(pub HELD = "waits before their record": 1 << 16, "steps of a process held behind such waits",
    Hides("The oldest wait counts as unseen"));

enum Step<T> {
    Mark(Rc<Mark>),
    /// `place` is that of a wait of the program's own.
    After {
        mark: Rc<Mark>,
        place: Option<Place>,
    },
    /// Reaches `mark` and gives the signal a value.
    Post {
        signal: Signal,
        value: u64,
        mark: Rc<Mark>,
    },
    Await {
        signal: Signal,
        test: Test,
        place: Place,
    },
    UnseenWait(Cause),
    Task(T),
}

struct Held<T> {
    seq: Seq,
    step: Step<T>,
    /// What the host knew when it issued the step.
    host: Rc<HostClock>,
}

fn first_tasks<T>(held: &BTreeMap<Lane, VecDeque<Held<T>>>) -> impl Iterator<Item = &Held<T>> {
    held.values().filter_map(|steps| steps.iter().find(|held| matches!(held.step, Step::Task(_))))
}

/// `T` is work that the caller does when its turn comes.
pub struct Schedule<T> {
    lanes: Lanes,
    signals: Signals,
    waits: Waits,
    held: BTreeMap<Lane, VecDeque<Held<T>>>,
    held_steps: usize,
    /// Something has happened that could let a held step run.
    may_be_ready: bool,
}

impl<T> Schedule<T> {
    pub fn new(lanes: Lanes) -> Self {
        let signals = Signals::new(lanes.is_after_cut());
        let (waits, held) = Default::default();
        Self { lanes, signals, waits, held, held_steps: 0, may_be_ready: false }
    }

    pub fn into_lanes(self) -> Lanes {
        self.lanes
    }

    pub fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    pub fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }

    pub fn waits(&self) -> &Waits {
        &self.waits
    }

    pub fn waits_mut(&mut self) -> &mut Waits {
        &mut self.waits
    }

    pub(super) fn signals(&mut self) -> &mut Signals {
        &mut self.signals
    }

    /// Something other than a value write changes `span`.
    pub fn overwrite(&mut self, span: Span) {
        self.signals.overwrite(span);
    }

    /// An opaque graph runs, which may set or clear any flag or value.
    pub fn distrust_signals(&mut self) {
        self.signals.distrust_all();
    }

    pub fn passed_limit(&self) -> Option<&'static Limit> {
        self.lanes.passed_limit().or_else(|| self.signals.passed_limit())
    }

    /// The stream's lane. After a cut, a new lane may still be in a wait from before it.
    pub fn lane(&mut self, stream: StreamId) -> Lane {
        self.lanes.find(stream, 0).unwrap_or_else(|| {
            let lane = self.lanes.open(stream, 0);
            let at = self.lanes.next_epoch(lane);
            if self.lanes.is_after_cut() && self.lanes.inherit_unknown(at) {
                self.submit(at, Step::UnseenWait(Cause::BeforeCut));
            }
            lane
        })
    }

    /// Marks the present end of the lane's work.
    pub fn mark(&mut self, lane: Lane, place: Place) -> Rc<Mark> {
        let mark = self.lanes.next_mark(lane, place);
        self.submit(mark.at, Step::Mark(mark.clone()));
        mark
    }

    pub fn wait_for(&mut self, lane: Lane, mark: Rc<Mark>, place: Option<Place>) {
        self.append(lane, Step::After { mark, place });
    }

    pub fn wait_unseen(&mut self, lane: Lane, cause: Cause) -> Epoch {
        self.append(lane, Step::UnseenWait(cause))
    }

    pub(super) fn post(&mut self, lane: Lane, signal: Signal, value: u64, at: Place) -> Rc<Mark> {
        let mark = self.lanes.next_mark(lane, at);
        self.submit(mark.at, Step::Post { signal, value, mark: mark.clone() });
        mark
    }

    pub(super) fn wait_for_signal(&mut self, lane: Lane, signal: Signal, test: Test, place: Place) {
        self.append(lane, Step::Await { signal, test, place });
    }

    /// Gives `task` back if its turn is now. Otherwise `next_ready` gives it when its turn comes.
    #[inline]
    pub fn offer(&mut self, at: Epoch, task: T) -> Option<T> {
        self.submit(at, Step::Task(task))
    }

    fn append(&mut self, lane: Lane, step: Step<T>) -> Epoch {
        let at = self.lanes.next_epoch(lane);
        self.submit(at, step);
        at
    }

    #[inline]
    fn submit(&mut self, at: Epoch, step: Step<T>) -> Option<T> {
        if !self.lanes.is_held(at.lane) && self.is_ready(&step) {
            return self.execute(at, step);
        }
        let host = self.lanes.host_now();
        if !self.lanes.is_held(at.lane) {
            self.lanes.resume(at.lane, &host);
        }
        if matches!(step, Step::Task(_)) && !self.lanes.has_horizon() {
            self.lanes.set_horizon([&host].into_iter());
        }
        self.held.entry(at.lane).or_default().push_back(Held { seq: at.seq, step, host });
        self.held_steps += 1;
        None
    }

    #[inline]
    fn is_ready(&self, step: &Step<T>) -> bool {
        match step {
            Step::After { mark, .. } => self.lanes.has_reached(mark.at),
            Step::Await { signal, test, .. } => self.signals.passes(*signal, *test),
            _ => true,
        }
    }

    #[inline]
    fn execute(&mut self, at: Epoch, step: Step<T>) -> Option<T> {
        self.lanes.advance(at);
        match step {
            Step::Task(task) => return Some(task),
            Step::Mark(mark) => self.lanes.release(&mark, false),
            Step::After { mark, place } => self.follow(at, &mark, place),
            Step::Post { signal, value, mark } => {
                self.may_be_ready |= self.held_steps > 0;
                self.lanes.release(&mark, self.held_steps > 0);
                if let Some(displaced) = self.signals.post(signal, value, mark) {
                    self.lanes.recycle(displaced);
                }
            }
            Step::Await { signal, test, place } => {
                if let Some(Passed { mark, sure }) = self.signals.pass(signal, test) {
                    mark.inspect(|mark| self.follow(at, mark, Some(place)));
                    if !sure {
                        self.lanes.add_unseen_wait(at, Cause::Signal);
                    }
                }
            }
            Step::UnseenWait(cause) => self.lanes.add_unseen_wait(at, cause),
        }
        None
    }

    fn follow(&mut self, at: Epoch, mark: &Mark, place: Option<Place>) {
        self.lanes.acquire(at.lane, mark);
        if let Some(place) = place {
            self.waits.note(mark, Some(self.lanes.stream(at.lane)), place, at.seq, false);
        }
    }

    /// The next held task whose turn has come. Call it until there is none.
    #[inline]
    pub fn next_ready(&mut self, overflows: &mut Overflows) -> Option<(Epoch, T)> {
        if !self.may_be_ready && self.held_steps > size(&HELD) && self.give_up_oldest() {
            overflows.count(&HELD, 1);
        }
        if self.may_be_ready { self.run_held() } else { None }
    }

    fn run_held(&mut self) -> Option<(Epoch, T)> {
        while let Some((lane, Held { seq, step, host })) = self.take_ready() {
            let at = Epoch { lane, seq };
            self.lanes.resume(lane, &host);
            if let Some(task) = self.execute(at, step) {
                return Some((at, task));
            }
        }
        self.may_be_ready = false;
        for (lane, _) in self.held.extract_if(.., |_, steps| steps.is_empty()) {
            self.lanes.catch_up(lane);
        }
        self.lanes.set_horizon(first_tasks(&self.held).map(|held| &held.host));
        None
    }

    /// The oldest held step that can run.
    fn take_ready(&mut self) -> Option<(Lane, Held<T>)> {
        let ready = self.fronts().filter(|(_, held)| self.is_ready(&held.step));
        let (lane, _) = ready.min_by_key(|(_, held)| held.seq)?;
        self.held_steps -= 1;
        Some((lane, self.held.get_mut(&lane)?.pop_front()?))
    }

    fn fronts(&self) -> impl Iterator<Item = (Lane, &Held<T>)> {
        self.held.iter().filter_map(|(&lane, steps)| Some((lane, steps.front()?)))
    }

    /// The waits whose record has not come, each with the stream that it holds up.
    pub fn unmet_waits(&self) -> impl Iterator<Item = (StreamId, Place)> {
        self.fronts().filter_map(|(lane, held)| match held.step {
            Step::Await { place, .. } => Some((self.lanes.stream(lane), place)),
            _ => None,
        })
    }

    pub fn is_holding(&self) -> bool {
        self.held_steps > 0
    }

    /// When the oldest task that is held was issued.
    pub fn oldest_held_task(&self) -> Option<Seq> {
        first_tasks(&self.held).map(|held| held.seq).min()
    }

    fn oldest_held(&self) -> Option<Epoch> {
        self.fronts().map(|(lane, held)| Epoch { lane, seq: held.seq }).min_by_key(|at| at.seq)
    }

    /// Returns false if nothing is held.
    pub fn give_up_oldest(&mut self) -> bool {
        self.oldest_held().is_some_and(|oldest| self.give_up(oldest.lane))
    }

    /// The device has passed `at`, so something unseen ended any wait that still holds it up. Gives
    /// up one such wait, and returns false if there is none.
    pub fn give_up_before(&mut self, at: Epoch) -> bool {
        !self.lanes.has_reached(at) && self.give_up(at.lane)
    }

    /// Turns the wait that holds `lane` up, perhaps through other lanes, into an unseen wait.
    fn give_up(&mut self, mut lane: Lane) -> bool {
        // The loop ends, because a mark is older than any wait for it.
        loop {
            let front = self.held.get_mut(&lane).and_then(VecDeque::front_mut);
            let Some(Held { step, .. }) = front else { return false };
            match step {
                Step::After { mark, .. } => lane = mark.at.lane,
                Step::Await { signal, .. } => {
                    // Its record may yet come, and would be taken for the next wait's.
                    self.signals.distrust(*signal);
                    *step = Step::UnseenWait(Cause::Anything);
                    self.may_be_ready = true;
                    return true;
                }
                _ => return false,
            }
        }
    }
}
