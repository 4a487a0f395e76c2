//! Records, waits and resets of each kind of event, and value writes and waits.

use std::rc::Rc;

use npusan_activity::{Condition, EventId, EventKind};
use rustc_hash::FxHashMap;

use super::clock::{Clock, Lane, Opener, Seq};
use super::graph::CapturedRecord;
use super::ledger::Ledger;
use super::order::Mark;
use super::process::Process;
use super::schedule::Op;
use super::signals::{Signal, Test};

const MAX_EVENTS: usize = 1 << 16;

/// A call that orders a stream, less the stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ordering {
    Record(EventId),
    Wait(EventId),
    Reset(EventId),
    ValueWrite { address: u64, value: u64 },
    ValueWait { address: u64, value: u64, until: Condition },
}

pub struct Event {
    /// `None` if its creation was not seen. It then acts as `EventKind::Latest`.
    pub kind: Option<EventKind>,
    first_seen: Seq,
    pub latest: Option<Rc<Mark>>,
    /// Its latest record, if that was made in a capture.
    pub captured: Option<CapturedRecord>,
}

impl Event {
    fn signal(&self) -> Signal {
        Signal::Event(self.first_seen)
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.kind, None | Some(EventKind::Latest))
    }
}

#[derive(Default)]
pub struct Events(FxHashMap<EventId, Event>);

impl Events {
    pub fn get(&self, id: EventId) -> Option<&Event> {
        self.0.get(&id)
    }

    /// Forgets every record. The kinds that need care are kept, as the safer guess.
    pub fn cut(&mut self) {
        self.0.retain(|_, event| {
            event.latest = None;
            // A plain event may have been recorded again unseen, so it is as good as unannounced.
            !event.is_plain() || (event.kind.is_none() && event.captured.is_some())
        });
    }

    /// Past the cap, forgets the events that can order nothing more. Returns false if too few
    /// were, having forgotten all.
    pub fn make_room(&mut self, host: &Clock) -> bool {
        if self.0.len() <= MAX_EVENTS {
            return true;
        }
        self.0.retain(|_, event| {
            let running = event.latest.as_ref().is_some_and(|mark| !host.covers(mark.at));
            running || !event.is_plain() || event.captured.is_some()
        });
        let enough = self.0.len() <= MAX_EVENTS * 3 / 4;
        if !enough {
            self.0.clear();
        }
        enough
    }
}

impl Process {
    pub(super) fn event(&mut self, id: EventId) -> &mut Event {
        let first_seen = self.tick();
        let unannounced = Event { kind: None, first_seen, latest: None, captured: None };
        self.events.0.entry(id).or_insert(unannounced)
    }

    pub(super) fn create_event(&mut self, id: EventId, kind: EventKind) {
        // An event becomes shared in mid-life, and a sync of it still covers its last record.
        let latest = self.event(id).latest.take().filter(|_| kind == EventKind::Shared);
        self.destroy_event(id);
        let event = self.event(id);
        (event.kind, event.latest) = (Some(kind), latest);
        if matches!(kind, EventKind::Flag | EventKind::Notify) {
            let signal = event.signal();
            self.signals.create(signal);
            self.waits_early = true;
        }
    }

    pub(super) fn destroy_event(&mut self, id: EventId) {
        let Some(event) = self.events.0.remove(&id) else { return };
        if !event.is_plain() && self.backlog.is_empty() {
            self.signals.destroy(event.signal());
        }
        if let Some(mark) = event.latest {
            self.order.recycle(mark);
        }
    }

    /// An unannounced event was used as only a flag can be.
    pub(super) fn assume_flag(&mut self, id: EventId) {
        let event = self.event(id);
        if event.kind.is_none() {
            event.kind = Some(EventKind::Flag);
            let signal = event.signal();
            self.signals.distrust(signal);
            self.waits_early = true;
        }
    }

    pub(super) fn order_lane(&mut self, lane: Lane, ordering: Ordering, out: &mut Ledger) {
        match ordering {
            Ordering::Record(event) => self.record(lane, event, out),
            Ordering::Wait(event) => self.wait(lane, event, out),
            Ordering::Reset(event) => {
                self.assume_flag(event);
                let event = self.event(event);
                if event.kind == Some(EventKind::Flag) {
                    let signal = event.signal();
                    self.post(lane, signal, 0, out);
                }
            }
            Ordering::ValueWrite { address, value } => {
                self.waits_early = true;
                self.post(lane, Signal::Address(address), value, out);
            }
            Ordering::ValueWait { address, value, until } => {
                self.waits_early = true;
                self.wait_for_signal(
                    lane,
                    Signal::Address(address),
                    Test::Value(until, value),
                    out,
                );
            }
        }
    }

    fn next_mark(&mut self, lane: Lane) -> Rc<Mark> {
        let at = self.stamp(lane);
        self.order.mark(at, self.order.track(lane).stream, self.now)
    }

    /// Marks the present end of the lane's work.
    pub(super) fn mark(&mut self, lane: Lane, out: &mut Ledger) -> Rc<Mark> {
        let mark = self.next_mark(lane);
        self.submit(mark.at, Op::Mark(mark.clone()), out);
        mark
    }

    fn post(&mut self, lane: Lane, signal: Signal, value: u64, out: &mut Ledger) -> Rc<Mark> {
        let mark = self.next_mark(lane);
        self.submit(mark.at, Op::Post { signal, value, mark: mark.clone() }, out);
        mark
    }

    fn wait_for_signal(&mut self, lane: Lane, signal: Signal, test: Test, out: &mut Ledger) {
        self.append(lane, Op::Await { signal, test, place: self.now }, out);
    }

    fn record(&mut self, lane: Lane, id: EventId, out: &mut Ledger) {
        let event = self.event(id);
        let (kind, signal) = (event.kind, event.signal());
        event.captured = None;
        if let Some(old) = event.latest.take() {
            self.order.recycle(old);
        }
        let mark = match kind {
            Some(EventKind::Flag | EventKind::Notify) => self.post(lane, signal, 1, out),
            _ => self.mark(lane, out),
        };
        // For all that is known it is a flag, which an opaque graph may wait for.
        if kind.is_none() && self.after_cut {
            self.append(lane, Op::Announce, out);
        }
        self.event(id).latest = Some(mark);
    }

    fn wait(&mut self, lane: Lane, id: EventId, out: &mut Ledger) {
        let event = self.event(id);
        let (kind, signal, latest) = (event.kind, event.signal(), event.latest.clone());
        let captured = event.captured.is_some();
        match kind {
            Some(EventKind::Flag) => {
                return self.wait_for_signal(lane, signal, Test::FLAG_SET, out);
            }
            Some(EventKind::Notify) => return self.wait_for_signal(lane, signal, Test::Take, out),
            _ => {}
        }
        match latest {
            Some(mark) => self.append(lane, Op::After { mark, place: Some(self.now) }, out),
            // Its record follows nothing since the cut, unless it was held or is in an opaque graph.
            None if kind.is_none() && self.after_cut => {
                self.inherit_unknown(lane, self.waits_early || self.replayed_opaque, out);
            }
            None => {}
        }
        if kind == Some(EventKind::Shared) || (kind.is_none() && captured) {
            self.append(lane, Op::Gate(Opener::Anything), out);
        }
    }
}
