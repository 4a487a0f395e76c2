//! What the host learns when a sync or a query succeeds.

use std::rc::Rc;

use npusan_activity::{EventId, GraphId, Limit, Scope, limit};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::events::Events;
use super::lanes::Mark;
use super::schedule::Schedule;
use crate::clock::{Cause, Clock, Lane};
use crate::finding::Place;
use crate::limits::size;

limit!(THREADS = "syncing threads": 4096, "threads of a process inside a sync",
    Hides("A cut is made"));
limit!(REPLAYED = "replayed graphs": 1 << 18, "graphs of a process that have not been destroyed",
    Hides("A cut is made"));

type Marks = SmallVec<[Rc<Mark>; 1]>;

/// A sync under way. What it covers is fixed when it begins, since other threads may issue more
/// work meanwhile.
pub struct PendingSync {
    place: Place,
    marks: Marks,
    /// What else could have ended it.
    unseen: Option<Cause>,
    /// It is `None` for the wait of a callback, which no call of the program names.
    scope: Option<Scope>,
}

impl PendingSync {
    /// The host learns at `place` that a lane has reached `mark`.
    pub fn of_mark(mark: Rc<Mark>, place: Place) -> Self {
        Self { place, marks: smallvec![mark], unseen: None, scope: None }
    }

    pub fn of_event<T>(
        event: EventId,
        place: Place,
        events: &Events,
        schedule: &mut Schedule<T>,
    ) -> Self {
        let (latest, unseen) = events.sync(event, schedule);
        Self {
            place,
            marks: latest.into_iter().collect(),
            unseen,
            scope: Some(Scope::Event(event)),
        }
    }

    pub fn is_of_context(&self) -> bool {
        matches!(self.scope, Some(Scope::Context(_)))
    }

    /// Gives up one wait that still holds back work which the sync has seen finish. Returns false
    /// once there is none.
    pub fn give_up_wait<T>(&self, schedule: &mut Schedule<T>) -> bool {
        self.marks.iter().any(|mark| schedule.give_up_before(mark.at))
    }

    /// Adds what it waited for to `clock` alone. No work before its marks may still be held.
    pub fn complete_into(self, clock: &mut Clock) {
        self.marks.iter().for_each(|mark| clock.join_seen(&mark.clock()));
    }

    /// Adds what it waited for to the host's clock. No work before its marks may still be held.
    pub fn complete<T>(self, schedule: &mut Schedule<T>) {
        let now = schedule.lanes_mut().next_epoch(Lane::HOST);
        for mark in self.marks {
            if !schedule.lanes().host().covers(mark.at) {
                schedule.waits_mut().note(&mark, None, self.place, now.seq, false);
            }
            schedule.lanes_mut().acquire(Lane::HOST, &mark);
            schedule.lanes_mut().recycle(mark);
        }
        if let Some(cause) = self.unseen {
            schedule.lanes_mut().add_unseen_wait(now, cause);
        }
        if let Some(Scope::Context(context)) = self.scope {
            schedule.lanes_mut().note_drained(context);
        }
    }
}

#[derive(Default)]
pub struct Syncs {
    by_thread: FxHashMap<u32, PendingSync>,
    /// Where each graph's latest replay on each stream ends.
    replay_ends: FxHashMap<GraphId, Marks>,
}

impl Syncs {
    pub fn passed_limit(&self) -> Option<&'static Limit> {
        let threads = (self.by_thread.len() > size(&THREADS)).then_some(&THREADS);
        threads.or((self.replay_ends.len() > size(&REPLAYED)).then_some(&REPLAYED))
    }

    pub fn begin<T>(
        &mut self,
        scope: Scope,
        place: Place,
        events: &Events,
        schedule: &mut Schedule<T>,
    ) {
        let mut sync = PendingSync { place, marks: Marks::new(), unseen: None, scope: Some(scope) };
        match scope {
            Scope::Stream(stream) => {
                let lane = schedule.lane(stream);
                if schedule.lanes().is_synced_by(lane, None) {
                    sync.marks.push(schedule.mark(lane, place));
                }
            }
            Scope::Event(event) => sync = PendingSync::of_event(event, place, events, schedule),
            Scope::Graph(graph) => {
                sync.marks = self.replay_ends.get(&graph).cloned().unwrap_or_default();
            }
            Scope::Context(context) => {
                for lane in schedule.lanes().all() {
                    let lanes = schedule.lanes();
                    if lanes.is_held(lane) && lanes.is_synced_by(lane, context) {
                        sync.marks.push(schedule.mark(lane, place));
                    }
                }
                sync.marks.push(schedule.lanes_mut().mark_context(context, place));
            }
        }
        self.by_thread.insert(place.thread, sync);
    }

    pub fn end(&mut self, thread: u32) -> Option<PendingSync> {
        self.by_thread.remove(&thread)
    }

    pub fn has_replayed(&self, graph: GraphId) -> bool {
        self.replay_ends.contains_key(&graph)
    }

    /// Gives back the mark that `end` replaces.
    pub fn note_replay(&mut self, graph: GraphId, end: Rc<Mark>) -> Option<Rc<Mark>> {
        let ends = self.replay_ends.entry(graph).or_default();
        let earlier = ends.iter().position(|own| own.at.lane == end.at.lane);
        ends.push(end);
        earlier.map(|index| ends.swap_remove(index))
    }

    pub fn forget_graph(&mut self, graph: GraphId) {
        self.replay_ends.remove(&graph);
    }
}
