//! Runs each lane's work in an order that agrees with its waits.
//!
//! Work is checked as it is issued, unless its lane waits for a record that is yet to come. It is
//! then held, as is whatever waits for it, and checked when the record arrives. The host's clock
//! of that later moment is the right one for it, since the record follows all that the host knew.

use std::rc::Rc;

use super::Place;
use super::clock::{Lane, Opener, Seq, Stamp};
use super::graph::{Graph, Launched};
use super::ledger::Ledger;
use super::order::Mark;
use super::process::Process;
use super::signals::{Signal, Test};
use super::usage::Use;

const MAX_HELD: usize = 1 << 16;

pub enum Op {
    /// A point for a sync to pass.
    Nothing,
    /// Starts a launch. Its uses follow, with the same `Seq`.
    Launch,
    /// `lasting` is false for a use that is checked and then forgotten.
    Use {
        new: Box<Use>,
        lasting: bool,
    },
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
    Gate(Opener),
    /// What came before may be what an unseen wait was waiting for.
    Announce,
    /// The owner's place in its stream at the free of this `Seq`.
    Free,
    Run {
        replay: Rc<Launched>,
        slot: usize,
    },
    /// Checks an updated graph against itself again.
    Recheck(Rc<Graph>),
}

/// The lanes that hold work, and how much.
#[derive(Default)]
pub struct Backlog {
    lanes: Vec<Lane>,
    pub ops: usize,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.ops == 0
    }
}

impl Process {
    pub(super) fn is_held(&self, lane: Lane) -> bool {
        !self.backlog.is_empty() && lane != Lane::HOST && !self.order.track(lane).held.is_empty()
    }

    pub(super) fn submit(&mut self, at: Stamp, op: Op, out: &mut Ledger) {
        if !self.is_held(at.lane) && self.is_ready(&op) {
            let may_release = matches!(op, Op::Post { .. }) && !self.backlog.is_empty();
            self.execute(at, op, out);
            if may_release {
                self.release(out);
            }
            return;
        }
        let held = &mut self.order.track_mut(at.lane).held;
        if held.is_empty() {
            self.backlog.lanes.push(at.lane);
        }
        held.push_back((at.seq, op));
        self.backlog.ops += 1;
        while self.backlog.ops > MAX_HELD && self.give_up_oldest(out) {
            out.coverage.count_dropped("waits before their record", 1);
        }
    }

    /// Submits `op` as the lane's next.
    pub(super) fn append(&mut self, lane: Lane, op: Op, out: &mut Ledger) {
        let at = self.stamp(lane);
        self.submit(at, op, out);
    }

    fn is_ready(&self, op: &Op) -> bool {
        match op {
            Op::After { mark, .. } => self.order.has_reached(mark.at),
            Op::Await { signal, test, .. } => self.signals.passes(*signal, *test),
            _ => true,
        }
    }

    fn execute(&mut self, at: Stamp, op: Op, out: &mut Ledger) {
        let track = self.order.track_mut(at.lane);
        track.clock.advance(at);
        match op {
            Op::Nothing => {}
            Op::Launch => track.launches = [at.seq, track.launches[0]],
            Op::Use { new, lasting } => self.access(*new, lasting, out),
            Op::Mark(mark) => mark.clock.borrow_mut().copy_from(&track.clock),
            Op::After { mark, place } => self.follow(at, &mark, place),
            Op::Post { signal, value, mark } => {
                mark.clock.borrow_mut().copy_from(&track.clock);
                if let Some(displaced) = self.signals.post(signal, value, mark) {
                    self.order.recycle(displaced);
                }
                self.announce(at.lane);
            }
            Op::Await { signal, test, place } => {
                if let Some((mark, sure)) = self.signals.pass(signal, test) {
                    self.follow(at, &mark, Some(place));
                    if !sure || self.replayed_opaque {
                        self.order.add_gate(at, Opener::Signal);
                    }
                }
            }
            Op::Gate(opener) => self.order.add_gate(at, opener),
            Op::Announce => self.announce(at.lane),
            Op::Free => self.check_free(at, out),
            Op::Run { replay, slot } => self.run(at, &replay, slot, out),
            Op::Recheck(graph) => self.check_within(&graph, out),
        }
    }

    fn follow(&mut self, at: Stamp, mark: &Mark, place: Option<Place>) {
        let track = self.order.track_mut(at.lane);
        track.clock.join(&mark.clock.borrow());
        if let Some(place) = place {
            self.waits.note(mark, Some(track.stream), place, at.seq, false);
        }
    }

    fn announce(&mut self, lane: Lane) {
        self.order.signalled.join(&self.order.tracks[lane.index()].clock);
        self.suspects.note_signal(self.order.view(lane));
    }

    /// Runs all held work that can run.
    fn release(&mut self, out: &mut Ledger) {
        loop {
            let before = self.backlog.ops;
            for index in 0..self.backlog.lanes.len() {
                let lane = self.backlog.lanes[index];
                while let Some((seq, op)) = self.take_ready(lane) {
                    self.execute(Stamp { lane, seq }, op, out);
                }
            }
            self.backlog.lanes.retain(|&lane| !self.order.track(lane).held.is_empty());
            if self.backlog.ops == before {
                return;
            }
        }
    }

    fn take_ready(&mut self, lane: Lane) -> Option<(Seq, Op)> {
        self.order.track(lane).held.front().filter(|(_, op)| self.is_ready(op))?;
        self.backlog.ops -= 1;
        self.order.track_mut(lane).held.pop_front()
    }

    pub(super) fn oldest_held(&self) -> Option<Stamp> {
        let front =
            |&lane: &Lane| Some(Stamp { lane, seq: self.order.track(lane).held.front()?.0 });
        self.backlog.lanes.iter().filter_map(front).min_by_key(|stamp| stamp.seq)
    }

    /// Returns false if nothing is held.
    pub(super) fn give_up_oldest(&mut self, out: &mut Ledger) -> bool {
        self.oldest_held().is_some_and(|oldest| self.give_up(oldest.lane, out))
    }

    /// The device has passed `stamp`, so something unseen ended the waits before it.
    pub(super) fn force(&mut self, stamp: Stamp, out: &mut Ledger) {
        while !self.order.has_reached(stamp) && self.give_up(stamp.lane, out) {}
    }

    /// Turns the wait that holds `lane` up, perhaps through other lanes, into a gate.
    fn give_up(&mut self, mut lane: Lane, out: &mut Ledger) -> bool {
        // This ends: a mark is older than any wait for it.
        loop {
            let Some((_, op)) = self.order.track_mut(lane).held.front_mut() else { return false };
            match op {
                Op::After { mark, .. } => lane = mark.at.lane,
                Op::Await { signal, .. } => {
                    // Its record may yet come, and would be taken for the next wait's.
                    self.signals.distrust(*signal);
                    *op = Op::Gate(Opener::Anything);
                    self.release(out);
                    return true;
                }
                _ => return false,
            }
        }
    }
}
