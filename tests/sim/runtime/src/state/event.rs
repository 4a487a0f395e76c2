//! The state of an event or a notify.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use abi::status::{EVENT_CAPTURED, NEVER_RECORDED, Outcome, require};

use crate::state::State;
use crate::state::capture::Mark;
use crate::task::{Point, Signal};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A wait binds to the latest record, and does nothing if there is none.
    Ex,
    /// A flag on the device, which stays set until a reset. A wait may come first.
    Flag,
    /// As `Ex`, but a wait with no record is an error.
    Plain,
    /// A flag that the wait clears.
    Notify,
}

pub struct Event {
    pub kind: Kind,
    pub flags: u32,
    pub signal: Arc<Signal>,
    /// The point after the latest record, if that was not captured.
    pub latest: Option<Point>,
    /// Where in a graph the latest record was captured.
    pub mark: Option<Mark>,
    /// The points after the waits for it that may not have passed.
    pub waits: Vec<Point>,
}

impl State {
    /// The latest record's place in a capture that is still open.
    pub fn open_mark(&mut self, event: usize) -> Outcome<Option<Mark>> {
        let mark = self.events.get(event)?.mark.clone();
        Ok(mark.filter(|mark| self.is_open(mark)))
    }

    /// The event, for a call that is refused on captured work.
    pub fn live_event(&mut self, event: usize) -> Outcome<&mut Event> {
        require(self.open_mark(event)?.is_none(), EVENT_CAPTURED)?;
        self.events.get(event)
    }

    pub fn is_complete(&mut self, event: usize) -> Outcome<bool> {
        let event = self.live_event(event)?;
        let (kind, signal) = (event.kind, event.signal.clone());
        Ok(match event.latest {
            Some(point) => self.poll(point) && (kind != Kind::Flag || signal.is_set.load(Relaxed)),
            None => kind == Kind::Ex,
        })
    }

    pub fn time(&mut self, event: usize) -> Outcome<u64> {
        let event = self.live_event(event)?;
        let (point, time) = (event.latest.ok_or(NEVER_RECORDED)?, event.signal.time.load(Relaxed));
        require(self.device.reached(point), NEVER_RECORDED).map(|()| time)
    }
}
