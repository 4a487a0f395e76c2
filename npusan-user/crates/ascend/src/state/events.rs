//! What the decoder must know of events and notifies. The checker keeps their clocks.

use npusan_activity::{EventId, EventKind};

use super::HandleMap;

#[derive(Default)]
pub struct Events {
    /// The events that a stream has waited for since their latest record.
    awaited: HandleMap<EventId, ()>,
    /// The events that the checker has been told, since the last cut, are not ordinary ones.
    special: HandleMap<EventId, ()>,
}

impl Events {
    pub fn create(&mut self, event: EventId, kind: EventKind) {
        match kind {
            EventKind::Latest => _ = self.special.remove(&event),
            _ => self.special.insert(event, ()),
        }
    }

    pub fn destroy(&mut self, event: EventId) {
        self.awaited.remove(&event);
        self.special.remove(&event);
    }

    pub fn is_special(&self, event: EventId) -> bool {
        self.special.contains(&event)
    }

    pub fn note_wait(&mut self, event: EventId) {
        self.awaited.insert(event, ());
    }

    /// The event is recorded or reset, so its earlier waits say nothing about it any more.
    pub fn forget_waits(&mut self, event: EventId) {
        self.awaited.remove(&event);
    }

    pub fn is_awaited(&self, event: EventId) -> bool {
        self.awaited.contains(&event)
    }

    /// Any event may have been destroyed and made anew unseen.
    pub fn cut(&mut self) {
        self.special = HandleMap::default();
    }

    pub fn take_forgotten(&mut self) -> usize {
        self.awaited.take_forgotten() + self.special.take_forgotten()
    }
}
