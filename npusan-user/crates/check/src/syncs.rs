//! What the host learns when a sync or a query succeeds.

use std::rc::Rc;

use npusan_activity::{EventId, EventKind, Scope, StreamId, StreamInfo};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Place;
use super::clock::{Clock, Lane, Opener, Stamp};
use super::ledger::Ledger;
use super::order::Mark;
use super::process::Process;

pub const MAX_SYNCING_THREADS: usize = 4096;
const MAX_CONTEXTS: usize = 64;

/// What a sync covers is fixed when it begins: other threads may issue more work meanwhile.
struct Begun {
    scope: Scope,
    place: Place,
    marks: SmallVec<[Rc<Mark>; 1]>,
    gate: Option<Opener>,
}

#[derive(Default)]
pub struct Syncs {
    begun: FxHashMap<u32, Begun>,
    /// The contexts synced as a whole since the last cut.
    drained: Vec<Option<u64>>,
}

impl Syncs {
    pub fn threads(&self) -> usize {
        self.begun.len()
    }

    /// Whether a stream has finished all that it was given before the last cut.
    pub fn has_drained(&self, stream: StreamInfo) -> bool {
        self.drained.iter().any(|&context| includes(context, stream))
    }
}

fn includes(context: Option<u64>, stream: StreamInfo) -> bool {
    !stream.unsynced && (context.is_none() || stream.context.is_none() || context == stream.context)
}

impl Process {
    pub(super) fn begin_sync(&mut self, scope: Scope, out: &mut Ledger) {
        let mut begun = Begun { scope, place: self.now, marks: SmallVec::new(), gate: None };
        match scope {
            Scope::Stream(stream) => {
                let lane = self.lane(stream, out);
                if !self.order.track(lane).info.unsynced {
                    begun.marks.push(self.mark(lane, out));
                }
            }
            Scope::Event(event) => {
                begun.marks.extend(self.events.get(event).and_then(|event| event.latest.clone()));
                begun.gate = self.unseen_recorder(event);
            }
            Scope::Graph(graph) => begun.marks.extend(self.replay_ends.of(graph)),
            Scope::Context(context) => begun.marks = self.mark_context(context, out),
        }
        self.syncs.begun.insert(self.now.thread, begun);
    }

    /// What the event's record may follow, if that record was not seen.
    fn unseen_recorder(&self, id: EventId) -> Option<Opener> {
        let event = self.events.get(id);
        let kind = event.and_then(|event| event.kind);
        let recorded = event.is_some_and(|event| event.latest.is_some());
        let captured = event.is_some_and(|event| event.captured.is_some());
        let held_at_cut = self.after_cut && self.waits_early && !recorded;
        match kind {
            Some(EventKind::Shared) => Some(Opener::Anything),
            None if captured => Some(Opener::Anything),
            None if recorded => None,
            Some(EventKind::Latest) => None,
            _ => (held_at_cut || self.replayed_opaque).then_some(Opener::Signal),
        }
    }

    /// A mark for each held lane of the context, and one for all the others.
    fn mark_context(&mut self, context: Option<u64>, out: &mut Ledger) -> SmallVec<[Rc<Mark>; 1]> {
        let nowhere = Stamp { lane: Lane::HOST, seq: 0 };
        let rest = self.order.mark(nowhere, StreamId::default(), self.now);
        let mut marks = SmallVec::new();
        // With no lane left out, no lane's clock holds more than the lanes' own heads.
        let whole = self.order.tracks.iter().all(|track| includes(context, track.info));
        let mut clock = rest.clock.borrow_mut();
        clock.copy_from(&Clock::default());
        for lane in self.order.lanes() {
            if !includes(context, self.order.track(lane).info) || self.order.is_idle(lane) {
                continue;
            }
            if self.is_held(lane) {
                marks.push(self.mark(lane, out));
            } else if whole {
                clock.advance(self.order.head(lane));
                clock.gates.join(&self.order.clock(lane).gates);
            } else {
                clock.join(self.order.clock(lane));
            }
        }
        drop(clock);
        marks.push(rest);
        marks
    }

    pub(super) fn end_sync(&mut self, done: bool, out: &mut Ledger) {
        let Some(begun) = self.syncs.begun.remove(&self.now.thread) else { return };
        if done {
            self.learn(&begun, out);
            self.runs.drop_finished(&self.order.host);
            self.review_suspects(out);
        }
        begun.marks.into_iter().for_each(|mark| self.order.recycle(mark));
    }

    fn learn(&mut self, begun: &Begun, out: &mut Ledger) {
        // First, while the host's clock does not yet hide what the held work conflicts with.
        begun.marks.iter().for_each(|mark| self.force(mark.at, out));
        let now = self.stamp(Lane::HOST);
        for mark in &begun.marks {
            if !self.order.host.covers(mark.at) {
                self.waits.note(mark, None, begun.place, now.seq, false);
            }
            self.order.host.join(&mark.clock.borrow());
        }
        if let Some(opener) = begun.gate {
            self.order.add_gate(now, opener);
        }
        let drained = &mut self.syncs.drained;
        if let Scope::Context(context) = begun.scope
            && !drained.contains(&context)
            && drained.len() < MAX_CONTEXTS
        {
            drained.push(context);
        }
    }
}
