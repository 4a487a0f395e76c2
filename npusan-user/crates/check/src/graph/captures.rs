//! The streams whose work does not run but becomes nodes: those that capture or update a graph.

use std::rc::Rc;

use npusan_activity::{EventId, GroupId, Launch, Limit, Overflows, StreamId, limit};
use rustc_hash::FxHashMap;

use super::capture::Capture;
use crate::clock::{Epoch, Lane, Seq};
use crate::finding::Place;
use crate::limits::size;
use crate::memory::Freed;
use crate::order::{OrderingCall, Waits};
use crate::part::{CapturedLaunch, NodeAccess, Nodes, Position};
use crate::usage::Source;

limit!(DIVERTED = "captures": 256, "streams of a process that are capturing or updating",
    Hides("A cut is made"));
limit!(BRANCHES = "branches of a graph": 64, "streams", Refuses("The graph is opaque"));
limit!(ITEMS = "captures under way": 1 << 22, "nodes, accesses, steps and frees in a process",
    Refuses("The graph is opaque"));

pub struct Update {
    pub group: GroupId,
    /// `None` if part of it was missed.
    pub nodes: Option<Nodes>,
}

/// A capture, and how much of the limit it takes.
struct Open {
    capture: Capture,
    items: usize,
}

#[derive(Default)]
pub struct Captures {
    /// By when they began.
    open: FxHashMap<Seq, Open>,
    /// Each capturing stream's capture and branch. Branch 0 is the one that began it.
    members: FxHashMap<StreamId, (Seq, u32)>,
    updates: FxHashMap<StreamId, Update>,
}

impl Captures {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_capturing(&self, stream: StreamId) -> bool {
        self.members.contains_key(&stream)
    }

    /// Whether the stream's launches become nodes.
    #[inline]
    pub fn diverts(&self, stream: StreamId) -> bool {
        self.is_capturing(stream) || self.updates.contains_key(&stream)
    }

    pub fn passed_limit(&self) -> Option<&'static Limit> {
        (self.members.len() + self.updates.len() > size(&DIVERTED)).then_some(&DIVERTED)
    }

    /// Part of whatever is under way was missed.
    pub fn interrupt(&mut self) {
        self.open.values_mut().for_each(|open| open.capture.interrupt());
        self.updates.values_mut().for_each(|update| update.nodes = None);
    }

    /// The stream was given something that no node can stand for.
    pub fn invalidate(&mut self, stream: StreamId) {
        if let Some((capture, _)) = self.grow(stream, 0) {
            capture.invalidate();
        }
        if let Some(update) = self.updates.get_mut(&stream) {
            update.nodes = None;
        }
    }

    fn has_room(&self, items: usize) -> bool {
        let updates = self.updates.values().flat_map(|update| &update.nodes).map(Nodes::size);
        self.open.values().map(|open| open.items).chain(updates).sum::<usize>() + items
            <= size(&ITEMS)
    }

    /// The stream's capture and branch, if it is still whole with `items` more.
    fn grow(&mut self, stream: StreamId, items: usize) -> Option<(&mut Capture, u32)> {
        let (&(id, branch), has_room) = (self.members.get(&stream)?, self.has_room(items));
        let open = self.open.get_mut(&id)?;
        if !has_room {
            open.capture.invalidate();
        }
        open.items += if open.capture.is_whole() { items } else { 0 };
        open.capture.is_whole().then_some((&mut open.capture, branch))
    }

    pub fn begin(&mut self, stream: StreamId, seq: Seq) {
        self.end(stream);
        self.open.insert(seq, Open { capture: Capture::default(), items: 0 });
        self.join(stream, seq);
    }

    fn join(&mut self, stream: StreamId, id: Seq) {
        let Some(Open { capture, .. }) = self.open.get_mut(&id) else { return };
        let branch = capture.add_branch();
        self.members.insert(stream, (id, branch));
        if branch as usize >= size(&BRANCHES) {
            capture.invalidate();
        }
    }

    /// Ends the capture that `stream` began.
    pub fn end(&mut self, stream: StreamId) -> Option<Capture> {
        let &(id, _) = self.members.get(&stream).filter(|(_, branch)| *branch == 0)?;
        self.members.retain(|_, (own, _)| *own != id);
        self.open.remove(&id).map(|open| open.capture)
    }

    pub fn begin_group(&mut self, stream: StreamId) {
        if let Some((capture, branch)) = self.grow(stream, 1) {
            capture.begin_group(branch);
        }
    }

    pub fn end_group(&mut self, stream: StreamId, group: Option<GroupId>) {
        if let Some((capture, branch)) = self.grow(stream, 1) {
            capture.end_group(branch, group);
        }
    }

    pub fn begin_update(&mut self, stream: StreamId, group: GroupId) {
        self.updates.insert(stream, Update { group, nodes: Some(Nodes::default()) });
    }

    pub fn end_update(&mut self, stream: StreamId) -> Option<Update> {
        self.updates.remove(&stream)
    }

    /// `accesses` come with the stream that owns their block, if it is one of a graph's pool.
    pub fn launch(
        &mut self,
        launch: &Launch,
        seq: Seq,
        source: Source,
        accesses: Vec<(NodeAccess, Option<StreamId>)>,
    ) {
        let items = 1 + accesses.len();
        let has_room = self.has_room(items);
        if let Some(update) = self.updates.get_mut(&launch.stream) {
            update.nodes.take_if(|_| !has_room);
            let Some(nodes) = &mut update.nodes else { return };
            // It takes its group's position when the update ends.
            let position =
                Position { epoch: Epoch { lane: Lane(0), seq }, clock: Rc::default(), index: 0 };
            let Launch { id, kind, gap, .. } = *launch;
            let accesses = accesses.into_iter().map(|(access, _)| access).collect();
            nodes.push(CapturedLaunch { id, kind, gap, source, position }, accesses);
        } else if let Some((capture, branch)) = self.grow(launch.stream, items) {
            capture.launch(branch, seq, launch, source, accesses);
        }
    }

    /// Returns whether the event's latest record was made in a capture that is under way. The wait
    /// is then part of that capture, which the stream joins.
    pub fn wait(
        &mut self,
        stream: StreamId,
        event: EventId,
        seq: Seq,
        place: Place,
        waits: &mut Waits,
    ) -> bool {
        let recorder = self.open.iter().find(|(_, open)| open.capture.has_record(event));
        let Some((&id, _)) = recorder else { return false };
        if !self.is_capturing(stream) {
            self.join(stream, id);
        }
        if let Some((capture, branch)) = self.grow(stream, 1) {
            match capture.wait(branch, seq, event) {
                Some(mark) => waits.note(&mark, Some(stream), place, seq, true),
                // The record is another capture's.
                None => capture.invalidate(),
            }
        }
        true
    }

    /// The event is recorded again or destroyed.
    pub fn forget_record(&mut self, event: EventId) {
        self.open.values_mut().for_each(|open| open.capture.forget_record(event));
    }

    pub fn record(&mut self, stream: StreamId, event: EventId, seq: Seq, place: Place) {
        self.grow(stream, 1);
        if let Some(&(id, branch)) = self.members.get(&stream)
            && let Some(open) = self.open.get_mut(&id)
        {
            open.capture.record(branch, seq, event, stream, place);
        }
    }

    pub fn external(&mut self, stream: StreamId, call: OrderingCall, seq: Seq) {
        if let Some((capture, branch)) = self.grow(stream, 1) {
            capture.external(branch, seq, call);
        }
    }

    /// A block of a graph's pool is freed.
    pub fn free_private(&mut self, freed: &Freed, overflows: &mut Overflows) {
        self.open.values_mut().for_each(|open| open.capture.free_private(freed, overflows));
    }

    /// A block that nodes may have borrowed from outside is freed for good.
    pub fn free_borrowed(&mut self, freed: &Freed) {
        let has_room = self.has_room(self.open.len());
        for open in self.open.values_mut().filter(|open| open.capture.is_whole()) {
            open.items += 1;
            if has_room { open.capture.free_borrowed(freed) } else { open.capture.invalidate() }
        }
    }
}
