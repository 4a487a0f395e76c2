//! A graph whose capture was wholly seen, and the check of its branches against each other.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use npusan_activity::{GroupId, StreamId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::capture::{Draft, PlanStep};
use crate::case::Case;
use crate::clock::{Clock, Seq, View};
use crate::coverage::Coverage;
use crate::memory::Shadow;
use crate::part::{GraphName, Nodes, Part, Position, is_callback};
use crate::unseen_work::{Unseen, UnseenWork};
use crate::usage::{Conflicts, PrivateBlock};

struct Slot {
    /// An update replaces it, also for a replay that is held.
    part: RefCell<Rc<Part>>,
    position: Position,
    group: Option<GroupId>,
}

pub struct Graph {
    name: GraphName,
    slots: Vec<Slot>,
    plan: Vec<(u32, PlanStep)>,
    /// The slot and the node of each callback, by its launch.
    callbacks: FxHashMap<u64, (usize, usize)>,
    /// It has nodes on several branches, which may race.
    forked: bool,
    /// It has changed since it was last checked against itself.
    changed: Cell<bool>,
    /// The blocks and streams whose missing `record_stream` has a finding, which their reuse is
    /// part of.
    blamed: FxHashSet<(PrivateBlock, Option<StreamId>)>,
}

impl Graph {
    pub(super) fn new(
        name: GraphName,
        drafts: Vec<Draft>,
        plan: Vec<(u32, PlanStep)>,
        unprotected: &[Case],
    ) -> Self {
        let branch = |draft: &Draft| draft.position.epoch.lane;
        let forked = drafts.windows(2).any(|pair| branch(&pair[0]) != branch(&pair[1]));
        let shows = |(_, step): &(_, PlanStep)| {
            matches!(step, PlanStep::External(_) | PlanStep::Callback { .. })
        };
        let (drafts, plan) = if plan.iter().any(shows) { (drafts, plan) } else { flatten(drafts) };
        let (mut slots, mut callbacks) = (Vec::new(), FxHashMap::default());
        for (slot, Draft { nodes, position, group }) in drafts.into_iter().enumerate() {
            let part = Rc::new(Part::new(name, nodes));
            for (index, node) in part.nodes().enumerate().filter(|(_, it)| is_callback(it.kind)) {
                callbacks.insert(node.id, (slot, index));
            }
            slots.push(Slot { part: RefCell::new(part), position, group });
        }
        let uses = unprotected.iter().map(|case| &case.used);
        let blamed = uses.map(|used| (used.private_block(), used.source.stream)).collect();
        Self { name, slots, plan, callbacks, forked, changed: Cell::new(true), blamed }
    }

    pub fn name(&self) -> GraphName {
        self.name
    }

    /// Each step with its branch, in the order of capture.
    pub fn plan(&self) -> &[(u32, PlanStep)] {
        &self.plan
    }

    pub fn part(&self, slot: usize) -> Rc<Part> {
        self.slots[slot].part.borrow().clone()
    }

    pub fn parts(&self) -> impl Iterator<Item = Rc<Part>> {
        (0..self.slots.len()).map(|slot| self.part(slot))
    }

    /// The groups that an update can replace, each with its slot.
    pub(super) fn groups(&self) -> impl Iterator<Item = (GroupId, usize)> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| Some((slot.group?, index)))
    }

    /// The slot and the node of the callback that has this launch id.
    pub fn callback(&self, launch: u64) -> Option<(usize, usize)> {
        self.callbacks.get(&launch).copied()
    }

    pub fn is_forked(&self) -> bool {
        self.forked
    }

    /// Puts `nodes` in the slot, and gives the part that was there.
    pub(super) fn replace(&self, slot: usize, nodes: Nodes) -> Rc<Part> {
        let Slot { part, position, .. } = &self.slots[slot];
        let (new, differs) = part.borrow().successor(nodes, position);
        self.changed.set(self.changed.get() || differs);
        part.replace(Rc::new(new))
    }

    /// Finds the conflicts between its branches, unless it is as it was at the last call.
    pub fn check_within(&self, cases: &mut Vec<Case>, coverage: &mut Coverage) {
        if !self.changed.replace(false) || !self.forked {
            return;
        }
        let parts: Vec<Rc<Part>> = self.parts().collect();
        let _held: Vec<_> = parts.iter().map(|part| part.hold()).collect();
        let nothing = Clock::default();

        let mut nodes: Vec<_> = parts.iter().flat_map(|part| part.nodes()).collect();
        nodes.sort_by_key(|node| node.position.epoch.seq);
        let mut unseen_work = UnseenWork::default();
        for node in nodes {
            let unseen = node.gap.and_then(|gap| Unseen::of(node.source.op, gap));
            let view = view_at(&node.position, &nothing);
            unseen_work.note(node.position.epoch, node.source.site(), unseen, view, coverage);
        }

        let indexed = |part| std::iter::repeat(part).zip(0..Part::access_count(part));
        let mut accesses: Vec<_> = parts.iter().map(Rc::as_ref).flat_map(indexed).collect();
        accesses.sort_by_cached_key(|(part, index)| part.position(*index).epoch.seq);
        let mut shadow = Shadow::default();
        for (part, index) in accesses {
            let (new, mut found) = (part.use_at(index, None), Conflicts::default());
            let position = part.position(index);
            let view = view_at(&position, &nothing);
            shadow.record(new.clone(), view, &mut found, &mut coverage.overflows);
            for old in found.distinct(&new) {
                let is_blamed = self.blamed.contains(&(old.private_block(), old.source.stream));
                if !(is_blamed && old.is_reused_by(&new)) {
                    cases.push(Case::conflict(old, &new));
                }
            }
        }
    }
}

/// The host knows nothing of the order inside a graph.
fn view_at<'a>(position: &'a Position, nothing: &'a Clock) -> View<'a> {
    let (lane, own) = (position.epoch.lane, &*position.clock);
    View { lane, own, host: nothing, finished: nothing, released: Seq::MAX }
}

/// If no wait, record or callback reaches outside the graph, other work cannot observe the order
/// inside it. So all nodes outside updatable groups become one part, and every part runs on the
/// replaying stream.
fn flatten(drafts: Vec<Draft>) -> (Vec<Draft>, Vec<(u32, PlanStep)>) {
    let (mut kept, fixed): (Vec<_>, Vec<_>) =
        drafts.into_iter().partition(|draft| draft.group.is_some());
    kept.extend(fixed.into_iter().reduce(|mut all, draft| {
        all.nodes.append(draft.nodes);
        all
    }));
    let plan = (0..kept.len()).map(|slot| (0, PlanStep::Run(slot))).collect();
    (kept, plan)
}
