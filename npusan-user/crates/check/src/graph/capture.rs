//! Captures and updates under way: work that does not run, but becomes nodes.

use std::cell::Cell;
use std::rc::Rc;

use npusan_activity::{EventId, GroupId, Launch, StreamId};
use rustc_hash::FxHashMap;

use super::part::{Captured, NodeTouch, Nodes, Position};
use crate::Allocation;
use crate::clock::{Clock, Gate, Lane, Opener, Seq, Stamp};
use crate::events::Ordering;
use crate::launches::{writes_first, writes_host_unseen};
use crate::ledger::Ledger;
use crate::order::Mark;
use crate::process::Process;
use crate::signals::Test;

/// Streams that are capturing or updating.
const MAX_DIVERTED: usize = 256;
const MAX_BRANCHES: usize = 64;
/// Nodes, touches, steps and frees, of all captures and updates under way.
const MAX_ITEMS: usize = 1 << 19;

/// What a replay does on one branch.
#[derive(Clone, Copy)]
pub enum Step {
    /// Runs the part in this slot.
    Run(usize),
    Mark,
    /// Waits for the mark that is this step of the plan.
    After(usize),
    /// A wait or a record that reaches outside the graph.
    External(Ordering),
}

/// A record that other streams can wait for to join its capture.
#[derive(Clone)]
pub struct CapturedRecord {
    capture: Seq,
    step: usize,
    mark: Rc<Mark>,
}

pub struct Draft {
    pub nodes: Nodes,
    /// Where it starts.
    pub position: Position,
    pub group: Option<GroupId>,
}

struct Branch {
    clock: Rc<Clock>,
    /// The draft that its next node joins.
    open: Option<usize>,
    in_group: bool,
}

#[derive(Default)]
pub struct Capture {
    branches: Vec<Branch>,
    pub plan: Vec<(u32, Step)>,
    pub drafts: Vec<Draft>,
    /// The blocks from outside that were freed meanwhile.
    pub frees: Vec<(Seq, Allocation)>,
    /// The latest post to each flag (by its event) or value (by its address).
    posts: FxHashMap<Result<EventId, u64>, (u64, Clock)>,
    pub launches: u32,
    items: usize,
    /// Nothing of it was missed.
    pub whole: bool,
    /// A cut fell within it, so streams may have joined it unseen.
    pub interrupted: bool,
}

impl Capture {
    fn position(&self, branch: u32, seq: Seq) -> Position {
        let clock = self.branches[branch as usize].clock.clone();
        Position { stamp: Stamp { lane: Lane(branch), seq }, clock, index: self.launches }
    }

    fn open_draft(&mut self, branch: u32, seq: Seq) -> &mut Draft {
        let position = self.position(branch, seq);
        let slot = *self.branches[branch as usize].open.get_or_insert(self.drafts.len());
        if slot == self.drafts.len() {
            self.drafts.push(Draft { nodes: Nodes::default(), position, group: None });
            self.plan.push((branch, Step::Run(slot)));
        }
        &mut self.drafts[slot]
    }

    /// Adds a step other than a run, and returns the branch's clock there.
    fn step(&mut self, branch: u32, step: Step, seq: Seq) -> &mut Clock {
        self.plan.push((branch, step));
        let own = &mut self.branches[branch as usize];
        // A group is replaced as one piece, so it cannot have an ordering in its middle.
        self.whole &= !own.in_group;
        own.open = None;
        let clock = Rc::make_mut(&mut own.clock);
        clock.advance(Stamp { lane: Lane(branch), seq });
        clock
    }

    fn external(&mut self, branch: u32, ordering: Ordering, seq: Seq) {
        let step = Step::External(ordering);
        let (signal, action) = match ordering {
            Ordering::Record(event) => (Ok(event), Ok(1)),
            Ordering::Reset(event) => (Ok(event), Ok(0)),
            Ordering::ValueWrite { address, value } => (Err(address), Ok(value)),
            Ordering::Wait(event) => (Ok(event), Err(Test::FLAG_SET)),
            Ordering::ValueWait { address, value, until } => {
                (Err(address), Err(Test::Value(until, value)))
            }
        };
        match action {
            Ok(value) => {
                let clock = self.step(branch, step, seq).clone();
                self.posts.insert(signal, (value, clock));
            }
            Err(test) => {
                let post =
                    self.posts.get(&signal).filter(|(value, _)| test.accepts(*value)).cloned();
                let clock = self.step(branch, step, seq);
                match post {
                    Some((_, posted)) => clock.join(&posted),
                    // Through other streams, it may be waiting for another branch.
                    None => {
                        let at = Stamp { lane: Lane(branch), seq };
                        clock.gates.add(Gate { at, opener: Opener::Anything });
                    }
                }
            }
        }
    }
}

pub struct Update {
    pub group: GroupId,
    pub nodes: Nodes,
    pub whole: bool,
}

#[derive(Default)]
pub struct Captures {
    /// By when they began.
    captures: FxHashMap<Seq, Capture>,
    /// Each capturing stream's capture and branch. Branch 0 is the one that began it.
    members: FxHashMap<StreamId, (Seq, u32)>,
    updates: FxHashMap<StreamId, Update>,
    items: usize,
}

impl Captures {
    pub fn is_capturing(&self, stream: StreamId) -> bool {
        self.members.contains_key(&stream)
    }

    /// Whether the stream's launches become nodes.
    pub fn diverts(&self, stream: StreamId) -> bool {
        self.is_capturing(stream) || self.updates.contains_key(&stream)
    }

    pub fn is_overfull(&self) -> bool {
        self.members.len() + self.updates.len() > MAX_DIVERTED
    }

    /// Part of whatever is under way was missed.
    pub fn interrupt(&mut self) {
        for capture in self.captures.values_mut() {
            (capture.whole, capture.interrupted) = (false, true);
        }
        self.updates.values_mut().for_each(|update| update.whole = false);
    }

    /// The stream was given something that no node can stand for.
    pub(super) fn spoil(&mut self, stream: StreamId) {
        if let Some((capture, _)) = self.grow(stream, 0) {
            capture.whole = false;
        }
        if let Some(update) = self.updates.get_mut(&stream) {
            update.whole = false;
        }
    }

    /// The stream's capture and branch, if it is still whole with `items` more.
    fn grow(&mut self, stream: StreamId, items: usize) -> Option<(&mut Capture, u32)> {
        let &(id, branch) = self.members.get(&stream)?;
        let capture = self.captures.get_mut(&id)?;
        capture.whole &= self.items + items <= MAX_ITEMS;
        if !capture.whole {
            return None;
        }
        capture.items += items;
        self.items += items;
        Some((capture, branch))
    }

    fn join(&mut self, stream: StreamId, id: Seq) {
        let Some(capture) = self.captures.get_mut(&id) else { return };
        self.members.insert(stream, (id, capture.branches.len() as u32));
        capture.branches.push(Branch { clock: Rc::default(), open: None, in_group: false });
        capture.whole &= capture.branches.len() <= MAX_BRANCHES;
    }

    /// Ends the capture that `stream` began.
    pub(super) fn take_capture(&mut self, stream: StreamId) -> Option<Capture> {
        let &(id, _) = self.members.get(&stream).filter(|(_, branch)| *branch == 0)?;
        self.members.retain(|_, (own, _)| *own != id);
        self.captures.remove(&id).inspect(|capture| self.items -= capture.items)
    }

    pub fn begin_group(&mut self, stream: StreamId) {
        if let Some((capture, branch)) = self.grow(stream, 1) {
            let own = &mut capture.branches[branch as usize];
            (own.open, own.in_group) = (None, true);
        }
    }

    pub fn end_group(&mut self, stream: StreamId, group: Option<GroupId>) {
        let Some((capture, branch)) = self.grow(stream, 1) else { return };
        let own = &mut capture.branches[branch as usize];
        match own.open.take().filter(|_| own.in_group) {
            Some(slot) => capture.drafts[slot].group = group,
            // An update could add nodes that there is no place for.
            None => capture.whole &= group.is_none(),
        }
        own.in_group = false;
    }

    pub fn begin_update(&mut self, stream: StreamId, group: GroupId) {
        self.take_update(stream);
        self.updates.insert(stream, Update { group, nodes: Nodes::default(), whole: true });
    }

    pub(super) fn take_update(&mut self, stream: StreamId) -> Option<Update> {
        self.updates.remove(&stream).inspect(|update| self.items -= update.nodes.size())
    }

    pub(super) fn note_free(&mut self, seq: Seq, block: &Allocation) {
        for capture in self.captures.values_mut() {
            if self.items < MAX_ITEMS {
                capture.frees.push((seq, block.clone()));
                capture.items += 1;
                self.items += 1;
            }
        }
    }
}

impl Process {
    pub(crate) fn begin_capture(&mut self, stream: StreamId) {
        self.captures.take_capture(stream);
        let id = self.tick();
        self.captures.captures.insert(id, Capture { whole: true, ..Capture::default() });
        self.join_capture(stream, id);
    }

    fn join_capture(&mut self, stream: StreamId, id: Seq) {
        self.captures.join(stream, id);
        self.stream_mut(stream).has_captured = true;
    }

    pub(crate) fn capture_launch(&mut self, launch: &Launch, out: &mut Ledger) {
        let seq = self.tick();
        let mut touches = Vec::new();
        for access in writes_first(launch) {
            if let Some(touch) = self.touch(access, out) {
                let private = self.blocks.private_block(touch.start);
                touches.push(NodeTouch { node: 0, touch, private, freed: Cell::new(0) });
            }
        }
        let items = 1 + touches.len();
        let source = self.source(launch.name, Some(launch.stream));
        let node = |position| {
            let Launch { id, kind, gap, .. } = *launch;
            let writes_host_unseen = writes_host_unseen(launch);
            let nodes = vec![Captured { id, kind, gap, source, position, writes_host_unseen }];
            Nodes { nodes, touches }
        };
        let captures = &mut self.captures;
        if let Some(update) = captures.updates.get_mut(&launch.stream) {
            update.whole &= captures.items + items <= MAX_ITEMS;
            if update.whole {
                captures.items += items;
                // It takes its group's position when the update ends.
                let stamp = Stamp { lane: Lane(0), seq };
                update.nodes.append(node(Position { stamp, clock: Rc::default(), index: 0 }));
            }
        } else if let Some((capture, branch)) = captures.grow(launch.stream, items) {
            let position = capture.position(branch, seq);
            capture.open_draft(branch, seq).nodes.append(node(position));
            capture.launches += 1;
        }
    }

    /// Returns false if the call is no part of a capture, and so takes effect now.
    pub(crate) fn capture_ordering(&mut self, stream: StreamId, call: Ordering) -> bool {
        if self.captures.members.is_empty() {
            return false;
        }
        if let Ordering::Wait(event) = call
            && let Some(record) = self.event(event).captured.clone()
            && self.captures.captures.contains_key(&record.capture)
        {
            self.capture_wait(stream, &record);
            return true;
        }
        if !self.captures.is_capturing(stream) {
            return false;
        }
        // A capture accepts a wait for a record outside it, or a reset, only of a flag.
        if let Ordering::Wait(event) | Ordering::Reset(event) = call {
            self.assume_flag(event);
        }
        let seq = self.tick();
        match call {
            Ordering::Record(event) if self.event(event).is_plain() => {
                self.capture_record(stream, event, seq);
            }
            Ordering::Wait(event) if self.event(event).is_plain() => {}
            _ => {
                self.waits_early = true;
                if let Some((capture, branch)) = self.captures.grow(stream, 1) {
                    capture.external(branch, call, seq);
                }
            }
        }
        true
    }

    fn capture_record(&mut self, stream: StreamId, event: EventId, seq: Seq) {
        let Some(&(id, branch)) = self.captures.members.get(&stream) else { return };
        let mark = self.order.mark(Stamp { lane: Lane(branch), seq }, stream, self.now);
        // A spoilt capture needs no step, but streams still join it.
        let mut step = 0;
        if let Some((capture, branch)) = self.captures.grow(stream, 1) {
            step = capture.plan.len();
            mark.clock.borrow_mut().copy_from(capture.step(branch, Step::Mark, seq));
        }
        let event = self.event(event);
        (event.latest, event.captured) = (None, Some(CapturedRecord { capture: id, step, mark }));
    }

    fn capture_wait(&mut self, stream: StreamId, record: &CapturedRecord) {
        if !self.captures.is_capturing(stream) {
            self.join_capture(stream, record.capture);
        }
        let seq = self.tick();
        let same = self.captures.members.get(&stream).is_some_and(|(id, _)| *id == record.capture);
        let Some((capture, branch)) = self.captures.grow(stream, 1) else { return };
        if same {
            capture.step(branch, Step::After(record.step), seq).join(&record.mark.clock.borrow());
            self.waits.note(&record.mark, Some(stream), self.now, seq, true);
        } else {
            capture.whole = false;
        }
    }
}
