//! One capture under way: its nodes, the order among its branches, and the frees inside it.

use std::rc::Rc;

use npusan_activity::{EventId, GraphId, GroupId, Launch, LaunchKind, Overflows, StreamId};
use rustc_hash::FxHashMap;

use crate::case::Case;
use crate::clock::{Cause, Clock, Epoch, Lane, Seq, UnseenWait};
use crate::finding::{Allocation, Node, Place, Uncertainty};
use crate::frees::{PendingFrees, UnprotectedFree};
use crate::memory::Freed;
use crate::order::{Mark, OrderingCall, Test};
use crate::part::{CapturedLaunch, NodeAccess, Nodes, Position, is_callback};
use crate::usage::{InGraph, Source, Use, keep_latest};

/// What a replay does on one branch.
#[derive(Clone, Copy)]
pub enum PlanStep {
    /// Runs the part in this slot.
    Run(usize),
    Mark,
    /// Waits for the mark that is this step of the plan.
    After(usize),
    /// A wait or a record that reaches outside the graph.
    External(OrderingCall),
    /// The host callback that has this launch id comes next.
    Callback {
        launch: u64,
        blocks: bool,
    },
}

/// The nodes of what will become one part.
pub struct Draft {
    pub nodes: Nodes,
    /// Where it starts.
    pub position: Position,
    pub group: Option<GroupId>,
}

/// What a capture leaves when it ends.
#[derive(Default)]
pub struct Captured {
    /// Each step with its branch, in the order of capture.
    pub plan: Vec<(u32, PlanStep)>,
    pub drafts: Vec<Draft>,
    /// The blocks from outside that were freed meanwhile.
    pub frees: Vec<(Seq, Allocation)>,
    /// The blocks of its own pool that were freed while a branch's use was not protected.
    pub unprotected: Vec<Case>,
}

#[derive(Default)]
struct Branch {
    clock: Rc<Clock>,
    /// The draft that its next node joins.
    open: Option<usize>,
    in_group: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CapturedSignal {
    Flag(EventId),
    Value(u64),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Completeness {
    #[default]
    Whole,
    /// Something was missed or did not fit, so the graph will be opaque.
    Partly,
    /// A cut fell within it, so streams may also have joined it unseen.
    AcrossCut,
}

#[derive(Default)]
pub struct Capture {
    result: Captured,
    branches: Vec<Branch>,
    /// The plain events that were recorded in it, each with its step of the plan.
    records: FxHashMap<EventId, (usize, Rc<Mark>)>,
    /// The latest value that it gave each flag or word, and what came before that.
    posts: FxHashMap<CapturedSignal, (u64, Clock)>,
    /// For each block of its pool, the last use by each stream other than the block's own.
    foreign_uses: FxHashMap<Seq, Vec<Use>>,
    pending_frees: PendingFrees,
    /// The frees in it whose owner did wait before its next node.
    covered_frees: Vec<UnprotectedFree>,
    launches: u32,
    seen: Completeness,
}

impl Capture {
    pub fn is_whole(&self) -> bool {
        self.seen == Completeness::Whole
    }

    pub fn is_interrupted(&self) -> bool {
        self.seen == Completeness::AcrossCut
    }

    pub fn covered_frees(&self) -> &[UnprotectedFree] {
        &self.covered_frees
    }

    pub fn invalidate(&mut self) {
        if self.is_whole() {
            self.seen = Completeness::Partly;
        }
    }

    pub fn interrupt(&mut self) {
        self.seen = Completeness::AcrossCut;
    }

    /// `None` unless it was wholly seen.
    pub(super) fn finish(self) -> Option<Captured> {
        self.is_whole().then_some(self.result)
    }

    /// Gives the new branch's number.
    pub(super) fn add_branch(&mut self) -> u32 {
        self.branches.push(Branch::default());
        self.branches.len() as u32 - 1
    }

    fn position(&self, branch: u32, seq: Seq) -> Position {
        let clock = self.branches[branch as usize].clock.clone();
        Position { epoch: Epoch { lane: Lane(branch), seq }, clock, index: self.launches }
    }

    /// `accesses` come with the stream that owns their block, if it is one of a graph's pool.
    pub(super) fn launch(
        &mut self,
        branch: u32,
        seq: Seq,
        launch: &Launch,
        source: Source,
        accesses: Vec<(NodeAccess, Option<StreamId>)>,
    ) {
        let Launch { id, kind, gap, stream, .. } = *launch;
        if is_callback(kind) {
            self.step(
                branch,
                PlanStep::Callback { launch: id, blocks: kind == LaunchKind::Callback },
                seq,
            );
        }
        let position = self.position(branch, seq);
        self.judge_frees(stream, &position);
        for (access, _) in accesses.iter().filter(|(_, owner)| owner.is_some_and(|it| it != stream))
        {
            self.note_foreign_use(access, source, &position);
        }
        let Captured { plan, drafts, .. } = &mut self.result;
        let slot = *self.branches[branch as usize].open.get_or_insert(drafts.len());
        if slot == drafts.len() {
            drafts.push(Draft { nodes: Nodes::default(), position: position.clone(), group: None });
            plan.push((branch, PlanStep::Run(slot)));
        }
        let accesses = accesses.into_iter().map(|(access, _)| access).collect();
        drafts[slot].nodes.push(CapturedLaunch { id, kind, gap, source, position }, accesses);
        self.launches += 1;
    }

    fn note_foreign_use(&mut self, access: &NodeAccess, source: Source, position: &Position) {
        let Some(block) = access.private else { return };
        // The graph gets its name when the capture ends.
        let node = Node { graph: GraphId(0), graph_number: 0, index: position.index, replay: None };
        let mut used = Use::new(position.epoch, access.footprint.clone(), source);
        used.hidden_order = position.clock.hidden.clone();
        used.graph = Some(Rc::new(InGraph { node, private: access.private }));
        keep_latest(self.foreign_uses.entry(block).or_default(), &used);
    }

    /// A block of a graph's pool is freed. Its owner must wait for the other branches' uses before
    /// its next node. The end of the graph joins all branches, so after its last node nothing is due.
    pub(super) fn free_private(&mut self, freed: &Freed, overflows: &mut Overflows) {
        let (Some(block), Some(owner)) = (freed.private, freed.allocation.owner) else { return };
        for used in self.foreign_uses.remove(&block).unwrap_or_default() {
            if !freed.is_guarded(&used) {
                let free = UnprotectedFree::new(used, freed.allocation.clone(), None, freed.seq);
                self.pending_frees.add(owner, free, overflows);
            }
        }
    }

    fn judge_frees(&mut self, owner: StreamId, work: &Position) {
        for free in self.pending_frees.take_before(owner, work.epoch.seq) {
            if work.clock.covers(free.used.epoch) {
                self.covered_frees.push(free);
            } else {
                let may_wait = work.clock.hidden.beyond(&free.used.hidden_order).next().is_some();
                let case = free.into_case(work.epoch);
                self.result
                    .unprotected
                    .push(case.with_uncertainty(may_wait.then_some(Uncertainty::UnseenOrdering)));
            }
        }
    }

    pub(super) fn free_borrowed(&mut self, freed: &Freed) {
        self.result.frees.push((freed.seq, freed.allocation.clone()));
    }

    /// Adds a step other than a run, and returns the branch's clock there.
    fn step(&mut self, branch: u32, step: PlanStep, seq: Seq) -> &mut Clock {
        // A group is replaced as one piece, so it cannot have an ordering in its middle.
        if self.branches[branch as usize].in_group {
            self.invalidate();
        }
        self.result.plan.push((branch, step));
        let own = &mut self.branches[branch as usize];
        own.open = None;
        let clock = Rc::make_mut(&mut own.clock);
        clock.advance(Epoch { lane: Lane(branch), seq });
        clock
    }

    pub(super) fn has_record(&self, event: EventId) -> bool {
        self.records.contains_key(&event)
    }

    pub(super) fn forget_record(&mut self, event: EventId) {
        self.records.remove(&event);
    }

    /// An invalid capture needs no step, but streams still join it by waiting for its records.
    pub(super) fn record(
        &mut self,
        branch: u32,
        seq: Seq,
        event: EventId,
        stream: StreamId,
        place: Place,
    ) {
        let step = self.result.plan.len();
        let clock = if self.is_whole() {
            self.step(branch, PlanStep::Mark, seq).clone()
        } else {
            Clock::default()
        };
        let mark = Mark::new(Epoch { lane: Lane(branch), seq }, stream, place, clock);
        self.records.insert(event, (step, Rc::new(mark)));
    }

    /// Gives the record that the wait follows.
    pub(super) fn wait(&mut self, branch: u32, seq: Seq, event: EventId) -> Option<Rc<Mark>> {
        let (step, mark) = self.records.get(&event)?.clone();
        self.step(branch, PlanStep::After(step), seq).join(&mark.clock());
        Some(mark)
    }

    pub(super) fn external(&mut self, branch: u32, seq: Seq, call: OrderingCall) {
        match call {
            OrderingCall::Record(event) => {
                self.post(branch, seq, call, CapturedSignal::Flag(event), 1)
            }
            OrderingCall::Reset(event) => {
                self.post(branch, seq, call, CapturedSignal::Flag(event), 0)
            }
            OrderingCall::ValueWrite { address, value } => {
                self.post(branch, seq, call, CapturedSignal::Value(address), value);
            }
            OrderingCall::Wait(event) => {
                self.wait_for_post(branch, seq, call, CapturedSignal::Flag(event), Test::FLAG_SET);
            }
            OrderingCall::ValueWait { address, value, until } => {
                self.wait_for_post(
                    branch,
                    seq,
                    call,
                    CapturedSignal::Value(address),
                    Test::Value(until, value),
                );
            }
        }
    }

    fn post(
        &mut self,
        branch: u32,
        seq: Seq,
        call: OrderingCall,
        signal: CapturedSignal,
        value: u64,
    ) {
        let clock = self.step(branch, PlanStep::External(call), seq).clone();
        self.posts.insert(signal, (value, clock));
    }

    fn wait_for_post(
        &mut self,
        branch: u32,
        seq: Seq,
        call: OrderingCall,
        signal: CapturedSignal,
        test: Test,
    ) {
        let post = self.posts.get(&signal).filter(|(value, _)| test.accepts(*value)).cloned();
        let clock = self.step(branch, PlanStep::External(call), seq);
        match post {
            Some((_, posted)) => clock.join(&posted),
            // Through other streams, it may be waiting for another branch.
            None => {
                let at = Epoch { lane: Lane(branch), seq };
                clock.hidden.add_wait(UnseenWait { at, cause: Cause::Anything });
            }
        }
    }

    pub(super) fn begin_group(&mut self, branch: u32) {
        let own = &mut self.branches[branch as usize];
        (own.open, own.in_group) = (None, true);
    }

    pub(super) fn end_group(&mut self, branch: u32, group: Option<GroupId>) {
        let own = &mut self.branches[branch as usize];
        let slot = own.open.take().filter(|_| own.in_group);
        own.in_group = false;
        match slot {
            Some(slot) => self.result.drafts[slot].group = group,
            // An update could add nodes that there is no place for.
            None if group.is_some() => self.invalidate(),
            None => {}
        }
    }
}
