//! Decides which conflicts one fix cures.
//!
//! One missing wait usually leaves several pairs of accesses unordered. The first pair leads a
//! group, and its fix is a wait just before its second access. That wait also orders another pair
//! of the same two streams if the leader's line runs between that pair's accesses. The other pair
//! may first be hit in a later step or in another rank, so the times at which each leader's line
//! last ran are kept. The program's own waits can pass the order on to other streams.
//!
//! If no one line precedes every second access, a wait after the first access still cures the pairs
//! that share it. A pair for which there is no such evidence stays a finding of its own.

use npusan_activity::{Activity, Frame, Kind, Mode, ProcessId, Span, StackId, StreamId};
use npusan_check::{self as check, Edge, FindingKind, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::describe::Definitions;
use crate::finding::WaitPlace;

/// Groups have the numbers that the caller gives them. There is at most one entry here for each of
/// the checker's findings and each process that is running.
#[derive(Default)]
pub struct Grouping {
    groups: Vec<Group>,
    /// The stacks before which some group's fix goes.
    fixed_stacks: FxHashSet<StackId>,
    last_run: FxHashMap<(ProcessId, StackId, Option<StreamId>), u64>,
}

struct Group {
    number: usize,
    is_warning: bool,
    leader: Remedy,
    /// Times at which the fix would have run, with the stacks that ran there.
    fixed_at: Vec<(ProcessId, Place)>,
    /// The stacks of the first accesses, for as long as those are all on one line.
    shared_work: Option<Vec<StackId>>,
    wait_place: WaitPlace,
}

/// What a conflict lacks.
#[derive(Clone, Copy)]
enum Remedy {
    /// A stream or the host has to wait.
    Wait(MissingWait),
    /// The owner of a block has to wait. The suggested fix is `record_stream`, which cures no other
    /// conflict, so such a conflict can join a group and cannot lead one.
    WaitOrRecordStream(MissingWait),
    /// The host has to wait for an upload, somewhere before it changes the buffer.
    WaitForUpload(MissingWait),
    /// A block has to be kept beyond this free.
    KeepAlive { process: ProcessId, block: Span, freed: Place },
}

/// `waiter` has to wait for `awaited` after `work` is issued, and no later than `needed`.
#[derive(Clone, Copy)]
struct MissingWait {
    process: ProcessId,
    awaited: StreamId,
    /// The host waits if this is `None`.
    waiter: Option<StreamId>,
    work: Place,
    needed: Place,
    /// The work is a collective, whose handle waits for it and for nothing later.
    is_collective: bool,
}

impl Grouping {
    /// Notes when the lines run before which a fix goes.
    #[inline]
    pub fn observe(&mut self, activity: &Activity) {
        let Activity { process, stack, time, .. } = *activity;
        let stream = match &activity.kind {
            Kind::Launch(launch) => Some(launch.stream),
            Kind::Replay(replay) => Some(replay.stream),
            Kind::HostAccess { .. } | Kind::HostTouch { .. } => None,
            Kind::End { .. } => return self.last_run.retain(|key, _| key.0 != process),
            _ => return,
        };
        if self.fixed_stacks.contains(&stack) {
            self.last_run.insert((process, stack, stream), time);
        }
    }

    /// Adds a conflict to the first group whose fix cures it, and gives that group's number.
    /// If there is none, the conflict leads a new group, called `number`.
    pub fn place(
        &mut self,
        facts: &check::Finding,
        number: usize,
        definitions: &Definitions,
    ) -> usize {
        let Some(remedy) = Remedy::of(facts, definitions) else { return number };
        let is_warning = facts.uncertainty.is_some();
        let first = |cures: &dyn Fn(&Group) -> bool| {
            self.groups.iter().position(|group| group.is_warning == is_warning && cures(group))
        };
        let index =
            if let Some(index) = first(&|group| self.cures(group, remedy, facts, definitions)) {
                index
            } else if let Some(index) = first(&|group| group.shares_work_with(remedy)) {
                self.groups[index].wait_place = WaitPlace::AfterFirst;
                index
            } else {
                self.groups.push(Group::new(number, is_warning, remedy));
                self.groups.len() - 1
            };
        self.groups[index].note_work(remedy, definitions);
        match remedy {
            Remedy::Wait(wait) if self.groups[index].number == number => {
                self.note_fix(index, wait, definitions);
            }
            // The one wait for a round of uploads comes before all of their next round.
            Remedy::WaitForUpload(wait) => self.note_fix(index, wait, definitions),
            _ => {}
        }
        self.groups[index].number
    }

    /// No conflict is to join group `number` any more.
    pub fn dissolve(&mut self, number: usize) {
        self.groups.retain(|group| group.number != number);
    }

    /// Where the wait that cures group `number` goes.
    pub fn wait_place(&self, number: usize) -> WaitPlace {
        let group = self.groups.iter().find(|group| group.number == number);
        group.map_or_else(WaitPlace::default, |group| group.wait_place)
    }

    /// Notes that the leader of group `number` was hit again, by way of other callers.
    pub fn repeat(&mut self, facts: &check::Finding, number: usize, definitions: &Definitions) {
        let Some(index) = self.groups.iter().position(|group| group.number == number) else {
            return;
        };
        match (self.groups[index].leader, Remedy::of(facts, definitions)) {
            (Remedy::Wait(leader), Some(Remedy::Wait(wait)))
            | (Remedy::WaitForUpload(leader), Some(Remedy::WaitForUpload(wait)))
                if is_same_line(leader.needed, wait.needed, definitions) =>
            {
                self.note_fix(index, wait, definitions);
                self.groups[index].note_work(Remedy::Wait(wait), definitions);
            }
            _ => {}
        }
    }

    fn note_fix(&mut self, index: usize, wait: MissingWait, definitions: &Definitions) {
        self.groups[index].fixed_at.push((wait.process, wait.needed));
        if line(wait.needed, definitions).is_some() {
            self.fixed_stacks.insert(wait.needed.stack);
        }
    }

    fn cures(
        &self,
        group: &Group,
        remedy: Remedy,
        facts: &check::Finding,
        definitions: &Definitions,
    ) -> bool {
        match (group.leader, remedy) {
            _ if group.wait_place == WaitPlace::AfterFirst => false,
            (Remedy::Wait(leader), Remedy::Wait(wait) | Remedy::WaitOrRecordStream(wait)) => {
                let enough = [wait].into_iter().chain(wait.by_way_of(&facts.waits));
                enough.filter(|&wait| leader.covers(wait)).any(|wait| {
                    is_same_line(leader.needed, wait.needed, definitions)
                        || self.ran_in_time(group, leader.waiter, wait)
                })
            }
            (Remedy::WaitForUpload(leader), Remedy::WaitForUpload(wait)) => {
                // A watchpoint may see the very store that a digest has shown.
                let mut uploads = group.fixed_at.iter().map(|it| it.1).chain([leader.work]);
                leader.awaited == wait.awaited
                    && (uploads.any(|upload| is_same_line(upload, wait.work, definitions))
                        || self.ran_in_time(group, Some(wait.awaited), wait))
            }
            (
                Remedy::KeepAlive { process, block, freed },
                Remedy::KeepAlive { process: its_process, block: its_block, freed: its_free },
            ) => (process, block, freed) == (its_process, its_block, its_free),
            _ => false,
        }
    }

    /// Whether the group's fixed line gave work to `stream` while `wait` was due.
    fn ran_in_time(&self, group: &Group, stream: Option<StreamId>, wait: MissingWait) -> bool {
        group.fixed_at.iter().any(|&(process, place)| {
            let first = (process == wait.process).then_some(place.time);
            let last = self.last_run.get(&(wait.process, place.stack, stream)).copied();
            first.into_iter().chain(last).any(|at| wait.work.time < at && at <= wait.needed.time)
        })
    }
}

impl Group {
    fn new(number: usize, is_warning: bool, leader: Remedy) -> Self {
        let (fixed_at, wait_place) = Default::default();
        Self { number, is_warning, leader, fixed_at, shared_work: Some(Vec::new()), wait_place }
    }

    fn note_work(&mut self, member: Remedy, definitions: &Definitions) {
        match (self.leader, member, &mut self.shared_work) {
            (Remedy::Wait(leader), Remedy::Wait(wait), Some(stacks))
                if is_same_line(leader.work, wait.work, definitions)
                    && (leader.awaited, leader.waiter) == (wait.awaited, wait.waiter) =>
            {
                stacks.push(wait.work.stack);
            }
            // A group whose wait follows its work takes in no other work.
            _ if self.wait_place == WaitPlace::AfterFirst => {}
            _ => self.shared_work = None,
        }
    }

    /// Whether a wait after the group's first access would cure the group and `remedy` too. Whole
    /// stacks must agree, since a line in a common helper issues work for unrelated bugs.
    fn shares_work_with(&self, remedy: Remedy) -> bool {
        let (Remedy::Wait(leader), Remedy::Wait(wait)) = (self.leader, remedy) else {
            return false;
        };
        (leader.awaited, leader.waiter) == (wait.awaited, wait.waiter)
            && !leader.is_collective
            && self.shared_work.as_ref().is_some_and(|stacks| stacks.contains(&wait.work.stack))
    }
}

impl MissingWait {
    /// The other waits that would do as well, because one of the program's own passes them on.
    fn by_way_of(self, edges: &[Edge]) -> impl Iterator<Item = Self> {
        let between = move |edge: &&Edge| {
            self.work.time < edge.recorded.time && edge.waited.time <= self.needed.time
        };
        edges.iter().filter(between).filter_map(move |edge| match edge.waiter {
            Some(next) if edge.recorder == self.awaited => {
                Some(Self { awaited: next, work: edge.waited, ..self })
            }
            waiter if waiter == self.waiter => {
                Some(Self { waiter: Some(edge.recorder), needed: edge.recorded, ..self })
            }
            _ => None,
        })
    }

    /// Whether the wait that is suggested for this one is between the right streams for `other`.
    fn covers(self, other: Self) -> bool {
        if self.awaited != other.awaited {
            return false;
        }
        if self.is_collective {
            let is_earlier = self.process == other.process && other.work.time <= self.work.time;
            return self.waiter == other.waiter
                && (is_earlier || self.work.stack == other.work.stack);
        }
        // Once the host has waited, the work is finished for every stream.
        self.waiter == other.waiter || self.waiter.is_none()
    }
}

impl Remedy {
    fn of(facts: &check::Finding, definitions: &Definitions) -> Option<Self> {
        let (first, process) = (facts.accesses.first()?, *facts.processes.first()?);
        let (awaited, work) = (first.stream?, first.issued());
        let is_collective = definitions.is_collective(first.op);
        let wait =
            |waiter, needed| MissingWait { process, awaited, waiter, work, needed, is_collective };
        let block = facts.allocations.first();
        Some(match (facts.kind, facts.accesses.get(1)) {
            (
                FindingKind::DataRace | FindingKind::UseAfterFree | FindingKind::EventRace,
                Some(second),
            ) => Self::Wait(wait(second.stream, second.issued())),
            // The copy is a download.
            (FindingKind::HostBufferRace, Some(touch)) if first.access.mode == Mode::Write => {
                Self::Wait(wait(None, touch.issued()))
            }
            (FindingKind::HostBufferRace, Some(second)) => {
                Self::WaitForUpload(wait(None, second.issued()))
            }
            (FindingKind::MissingRecordStream, _) => {
                let needed = Place { time: facts.time, ..Place::default() };
                Self::WaitOrRecordStream(wait(Some(block?.owner?), needed))
            }
            (FindingKind::UseAfterFree, None) => match (block?.span, block?.freed?) {
                (_, freed) if freed.time >= facts.time => Self::Wait(wait(None, freed)),
                (block, freed) => Self::KeepAlive { process, block, freed },
            },
            _ => return None,
        })
    }
}

/// The user's line at `place`. A native frame has none: it stands for a whole function.
fn line(place: Place, definitions: &Definitions) -> Option<&Frame> {
    definitions.catalog.culprit(place.stack).filter(|frame| frame.line != 0)
}

fn is_same_line(one: Place, other: Place, definitions: &Definitions) -> bool {
    line(one, definitions).is_some_and(|frame| Some(frame) == line(other, definitions))
}

#[cfg(test)]
mod tests;
