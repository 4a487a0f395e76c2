//! Records, waits and resets of each kind of event, and value writes and waits.

use std::rc::Rc;

use npusan_activity::{Condition, EventId, EventKind, Limit, limit};
use rustc_hash::FxHashMap;

use super::lanes::{Lanes, Mark};
use super::schedule::Schedule;
use super::signals::{Signal, Test};
use crate::clock::{Cause, Clock, Lane, Seq};
use crate::finding::Place;
use crate::limits::size;

limit!(EVENTS = "events": 1 << 16, "events of a process",
    Hides("Finished ones go first, at no cost; then a cut is made"));
limit!(OLD_EVENTS = "awaited events from before a cut": 32, "events of a process",
    Detail("More conflicts after a wait for a further one are warnings"));

/// A call that orders a stream, less the stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OrderingCall {
    Record(EventId),
    Wait(EventId),
    Reset(EventId),
    ValueWrite { address: u64, value: u64 },
    ValueWait { address: u64, value: u64, until: Condition },
}

/// A lane gives a signal that an unseen wait may be waiting for.
#[derive(Clone, Copy, Default)]
pub struct Signalled {
    /// It could end a wait from before the last cut.
    pub ends_old_wait: bool,
    /// It is the first record seen of the event with this identity, which was waited for earlier.
    pub awaited_event: Option<Seq>,
}

/// A flag, or a word that is used as one, is set or cleared.
#[derive(Clone, Copy)]
pub struct FlagChange {
    pub flag: Signal,
    pub sets: bool,
}

/// What has been seen of an event since the last cut.
#[derive(Clone, Copy, PartialEq)]
enum SeenSinceCut {
    /// It is older than the cut, and has not been used since.
    Nothing,
    /// It is older than the cut, and was waited for before any record was seen.
    Wait,
    /// Its creation or a record, so no wait for it is left from before the cut.
    Use,
}

struct Event {
    /// `None` if its creation was not seen. It then acts as `EventKind::Latest`.
    kind: Option<EventKind>,
    /// When it was first seen. Its handle may pass to another event, but this does not.
    identity: Seq,
    seen: SeenSinceCut,
    latest: Option<Rc<Mark>>,
    /// Its latest record was made in a capture.
    captured: bool,
}

impl Event {
    fn signal(&self) -> Signal {
        Signal::Event(self.identity)
    }

    fn is_plain(&self) -> bool {
        matches!(self.kind, None | Some(EventKind::Latest))
    }
}

#[derive(Default)]
pub struct Events {
    events: FxHashMap<EventId, Event>,
    /// The process has been seen to use flags, notifies or values.
    uses_signals: bool,
    awaited_old_events: usize,
}

impl Events {
    /// Forgets every record. The kinds that need care are kept, as the safer guess.
    pub fn after_cut(mut self) -> Self {
        self.events.retain(|_, event| {
            (event.latest, event.seen) = (None, SeenSinceCut::Nothing);
            // A plain event may have been recorded again unseen, so it is as good as unannounced.
            !event.is_plain() || (event.kind.is_none() && event.captured)
        });
        Self { awaited_old_events: 0, ..self }
    }

    pub fn uses_signals(&self) -> bool {
        self.uses_signals
    }

    /// Past the limit, forgets the events that can order nothing more. If too few were, it forgets
    /// all and names the limit.
    pub fn make_room(&mut self, finished: &Clock) -> Option<&'static Limit> {
        if self.events.len() <= size(&EVENTS) {
            return None;
        }
        self.events.retain(|_, event| {
            let running = event.latest.as_ref().is_some_and(|mark| !finished.covers(mark.at));
            running || !event.is_plain() || event.captured
        });
        (self.events.len() > size(&EVENTS) * 3 / 4).then(|| {
            self.events.clear();
            &EVENTS
        })
    }

    fn event(&mut self, id: EventId, lanes: &mut Lanes) -> &mut Event {
        self.events.entry(id).or_insert_with(|| Event {
            kind: None,
            identity: lanes.tick(),
            seen: if lanes.is_after_cut() { SeenSinceCut::Nothing } else { SeenSinceCut::Use },
            latest: None,
            captured: false,
        })
    }

    pub fn create<T>(&mut self, id: EventId, kind: EventKind, schedule: &mut Schedule<T>) {
        // An event becomes shared in mid-life, and a sync of it still covers its last record.
        let latest = self.events.get_mut(&id).and_then(|event| event.latest.take());
        self.destroy(id, schedule);
        let event = self.event(id, schedule.lanes_mut());
        (event.kind, event.latest) = (Some(kind), latest.filter(|_| kind == EventKind::Shared));
        // A notify is also announced at its first use, so only a plain event is sure to be new.
        if event.is_plain() || kind == EventKind::Flag {
            event.seen = SeenSinceCut::Use;
        }
        if matches!(kind, EventKind::Flag | EventKind::Notify) {
            schedule.signals().create(event.signal());
            self.uses_signals = true;
        }
    }

    pub fn destroy<T>(&mut self, id: EventId, schedule: &mut Schedule<T>) {
        let Some(event) = self.events.remove(&id) else { return };
        if !event.is_plain() && !schedule.is_holding() {
            schedule.signals().destroy(event.signal());
        }
        if let Some(mark) = event.latest {
            schedule.lanes_mut().recycle(mark);
        }
    }

    /// An unannounced event was used as only a flag can be.
    fn assume_flag<T>(&mut self, id: EventId, schedule: &mut Schedule<T>) {
        let event = self.event(id, schedule.lanes_mut());
        if event.kind.is_none() {
            event.kind = Some(EventKind::Flag);
            schedule.signals().distrust(event.signal());
            self.uses_signals = true;
        }
    }

    /// Notes a call that a capture takes, other than a wait for one of its own records. Returns
    /// whether the call reaches outside the graph, and so takes effect at each replay.
    pub fn capture<T>(&mut self, call: OrderingCall, schedule: &mut Schedule<T>) -> bool {
        // A capture accepts a wait for a record outside it, or a reset, only of a flag.
        if let OrderingCall::Wait(id) | OrderingCall::Reset(id) = call {
            self.assume_flag(id, schedule);
        }
        if let OrderingCall::Record(id) | OrderingCall::Wait(id) = call {
            let event = self.event(id, schedule.lanes_mut());
            if event.is_plain() {
                if call == OrderingCall::Record(id) {
                    (event.latest, event.captured) = (None, true);
                }
                return false;
            }
        }
        self.uses_signals = true;
        true
    }

    /// What `call` will do to a flag, if anything.
    pub fn flag_change<T>(
        &mut self,
        call: OrderingCall,
        schedule: &mut Schedule<T>,
    ) -> Option<FlagChange> {
        let (id, sets) = match call {
            OrderingCall::ValueWrite { address, value } => {
                return Some(FlagChange { flag: Signal::Address(address), sets: value != 0 });
            }
            OrderingCall::Record(id) if self.uses_signals => (id, true),
            OrderingCall::Reset(id) => {
                self.assume_flag(id, schedule);
                (id, false)
            }
            _ => return None,
        };
        let flag = self.events.get(&id).filter(|event| event.kind == Some(EventKind::Flag))?;
        Some(FlagChange { flag: flag.signal(), sets })
    }

    /// Gives `call` to the lane. Returns the signal that it gives, if any.
    pub fn apply<T>(
        &mut self,
        lane: Lane,
        call: OrderingCall,
        place: Place,
        schedule: &mut Schedule<T>,
    ) -> Option<Signalled> {
        match call {
            OrderingCall::Record(id) => return self.record(lane, id, place, schedule),
            OrderingCall::Wait(id) => self.wait(lane, id, place, schedule),
            OrderingCall::Reset(id) => {
                self.assume_flag(id, schedule);
                let event = self.event(id, schedule.lanes_mut());
                if event.kind == Some(EventKind::Flag) {
                    schedule.post(lane, event.signal(), 0, place);
                    return Some(Signalled::default());
                }
            }
            OrderingCall::ValueWrite { address, value } => {
                self.uses_signals = true;
                schedule.post(lane, Signal::Address(address), value, place);
                return Some(Signalled { ends_old_wait: true, awaited_event: None });
            }
            OrderingCall::ValueWait { address, value, until } => {
                self.uses_signals = true;
                let test = Test::Value(until, value);
                schedule.wait_for_signal(lane, Signal::Address(address), test, place);
            }
        }
        None
    }

    fn record<T>(
        &mut self,
        lane: Lane,
        id: EventId,
        place: Place,
        schedule: &mut Schedule<T>,
    ) -> Option<Signalled> {
        let event = self.event(id, schedule.lanes_mut());
        event.captured = false;
        if let Some(old) = event.latest.take() {
            schedule.lanes_mut().recycle(old);
        }
        event.latest = Some(match event.kind {
            Some(EventKind::Flag | EventKind::Notify) => {
                schedule.post(lane, event.signal(), 1, place)
            }
            _ => schedule.mark(lane, place),
        });
        let before = std::mem::replace(&mut event.seen, SeenSinceCut::Use);
        // An event of unknown kind may be a flag, or may have been exported before the cut.
        let is_signal =
            !event.is_plain() || event.kind.is_none() && schedule.lanes().is_after_cut();
        is_signal.then_some(Signalled {
            ends_old_wait: before != SeenSinceCut::Use || event.kind == Some(EventKind::Notify),
            awaited_event: (before == SeenSinceCut::Wait).then_some(event.identity),
        })
    }

    fn wait<T>(&mut self, lane: Lane, id: EventId, place: Place, schedule: &mut Schedule<T>) {
        let event = self.event(id, schedule.lanes_mut());
        let (kind, signal, captured) = (event.kind, event.signal(), event.captured);
        let is_old = kind.is_none() && schedule.lanes().is_after_cut();
        match (kind, event.latest.clone()) {
            (Some(EventKind::Flag), _) => {
                return schedule.wait_for_signal(lane, signal, Test::FLAG_SET, place);
            }
            (Some(EventKind::Notify), _) => {
                return schedule.wait_for_signal(lane, signal, Test::Take, place);
            }
            (_, Some(mark)) => {
                let lanes = schedule.lanes();
                // To wait twice for one record makes sense if another process records the event too.
                let again = is_old && mark.at.lane != lane && lanes.view(lane).own.covers(mark.at);
                // A capturing stream cannot wait for a plain event that was recorded outside it.
                let eager =
                    kind == Some(EventKind::Latest) && lanes.is_known_not_capturing(mark.at.lane);
                schedule.wait_for(lane, mark, Some(place));
                if again {
                    schedule.wait_unseen(lane, Cause::Signal);
                }
                if eager {
                    schedule.lanes_mut().note_not_capturing(lane);
                }
            }
            (_, None) if is_old => self.wait_for_old_event(lane, id, schedule),
            (_, None) => {}
        }
        if kind == Some(EventKind::Shared) || (kind.is_none() && captured) {
            schedule.wait_unseen(lane, Cause::Anything);
        }
    }

    /// The record may be from before the cut, and then it follows nothing since. But the event may
    /// also be a flag whose record is still to come, or one that another process records.
    fn wait_for_old_event<T>(&mut self, lane: Lane, id: EventId, schedule: &mut Schedule<T>) {
        let Some(event) = self.events.get_mut(&id) else { return };
        if event.seen == SeenSinceCut::Nothing && !OLD_EVENTS.is_reached(self.awaited_old_events) {
            event.seen = SeenSinceCut::Wait;
            self.awaited_old_events += 1;
        }
        let tracked = event.seen == SeenSinceCut::Wait;
        let cause = if tracked { Cause::Event(event.identity) } else { Cause::Signal };
        let at = schedule.wait_unseen(lane, cause);
        schedule.lanes_mut().inherit_unknown(at);
    }

    /// What a sync of the event waits for: its latest record, and what else could have ended it.
    pub(super) fn sync<T>(
        &self,
        id: EventId,
        schedule: &mut Schedule<T>,
    ) -> (Option<Rc<Mark>>, Option<Cause>) {
        let event = self.events.get(&id);
        let latest = event.and_then(|event| event.latest.clone());
        let unrecorded = schedule.lanes().is_after_cut() && latest.is_none();
        let unseen = match event.and_then(|event| event.kind) {
            Some(EventKind::Latest) => None,
            Some(EventKind::Shared) => Some(Cause::Anything),
            None if event.is_some_and(|event| event.captured) => Some(Cause::Anything),
            None => unrecorded.then_some(Cause::Signal),
            _ => (unrecorded || schedule.signals().distrusts_all()).then_some(Cause::Signal),
        };
        (latest, unseen)
    }
}
