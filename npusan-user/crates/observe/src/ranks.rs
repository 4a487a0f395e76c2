//! Where each process stands: the stacks of its threads and its last collective. When one rank is
//! stalled, these show which rank differs from the others.

use std::collections::VecDeque;
use std::hash::Hash;

use npusan_activity::{
    Activity, Catalog, Kind, Metric, NameId, ProcessId, StackId, ThreadStack, Timing, limit,
};
use rustc_hash::FxHashMap;

use crate::jobs;
use crate::line::Line;

limit!(EXITED = "exited ranks": 256, "processes that have exited, and may be why another is stalled",
    Detail("Older ones are not listed"));
limit!(THREADS = "threads shown in a stall": 1024, "threads of a process in one recording",
    Detail("The rest are not shown"));

#[derive(Clone, Copy, Default)]
pub struct Thread {
    pub id: u32,
    pub name: NameId,
    /// The call in which it waits, or `NameId::NONE`.
    pub call: NameId,
    pub python: StackId,
    pub native: StackId,
}

#[derive(Clone, Copy)]
pub struct Collective {
    pub name: NameId,
    pub stack: StackId,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum State {
    Exited,
    /// It has launched work since its threads were last read.
    Busy,
    /// It launches nothing, and does not wait for the device.
    Idle,
    Waiting,
}

pub struct Position {
    pub process: ProcessId,
    pub state: State,
    /// Where its waiting thread stands, or else its main thread.
    pub stack: StackId,
    /// How many it has issued. There is no count unless those of all ranks began at the same point.
    pub collectives: Option<u64>,
    pub last: Option<Collective>,
    pub differs: bool,
}

#[derive(Default)]
pub struct Ranks {
    processes: FxHashMap<ProcessId, Rank>,
    exited: VecDeque<ProcessId>,
}

#[derive(Default)]
struct Rank {
    started: u64,
    exited: Option<u64>,
    last_cut: u64,
    /// The time of its first collective, and their number.
    collectives: Option<(u64, u64)>,
    last: Option<Collective>,
    last_launch: u64,
    /// When `threads` were read.
    read_at: u64,
    threads: Vec<Thread>,
}

impl Ranks {
    #[inline]
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let Activity { process, time, .. } = *activity;
        match activity.kind {
            Kind::Process(_) => {
                self.processes.entry(process).or_insert(Rank { started: time, ..Rank::default() });
            }
            Kind::End { exited: false } => _ = self.processes.remove(&process),
            Kind::End { exited: true } => {
                self.processes.entry(process).and_modify(|rank| rank.exited = Some(time));
                EXITED.push_back(&mut self.exited, process).map(|old| self.processes.remove(&old));
            }
            Kind::Cut(_) | Kind::Timing(_) | Kind::ThreadStack(_) => {
                if let Some(rank) = self.processes.get_mut(&process) {
                    rank.observe(activity, catalog);
                }
            }
            _ => {}
        }
    }

    /// The threads of a process, as they were last read.
    pub fn threads(&self, process: ProcessId) -> &[Thread] {
        self.processes.get(&process).map_or(&[], |rank| &rank.threads)
    }

    /// The ranks of the job of `stalled`. There are none if it is alone.
    pub fn positions(&self, stalled: ProcessId, catalog: &Catalog) -> Vec<Position> {
        let peers = jobs::peers(stalled, &self.contemporaries(stalled, catalog), catalog);
        let ranks = || peers.iter().filter_map(|id| Some((*id, self.processes.get(id)?)));
        let last_cut = ranks().map(|(_, rank)| rank.last_cut).max().unwrap_or(0);
        let firsts: Vec<_> = ranks().filter_map(|(_, rank)| Some(rank.collectives?.0)).collect();
        let are_counted = !firsts.is_empty() && firsts.iter().all(|&first| first > last_cut);
        let mut positions: Vec<_> =
            ranks().map(|(id, rank)| rank.position(id, are_counted)).collect();
        let line = |stack| Line::of(stack, catalog);
        let _ = mark_odd_ones(&mut positions, |it| it.state == State::Exited)
            || mark_odd_ones(&mut positions, |it| it.collectives)
            || mark_odd_ones(&mut positions, |it| {
                it.last.map(|last| (last.name, line(last.stack)))
            })
            || mark_odd_ones(&mut positions, |it| it.state == State::Waiting)
            || mark_odd_ones(&mut positions, |it| line(it.stack));
        if positions.len() > 1 { positions } else { Vec::new() }
    }

    /// The processes that are alive, and those that exited beside `stalled` and have no successor.
    fn contemporaries(&self, stalled: ProcessId, catalog: &Catalog) -> Vec<ProcessId> {
        let started = self.processes.get(&stalled).map_or(0, |rank| rank.started);
        let alive = self.processes.iter().filter(|(_, rank)| rank.exited.is_none());
        let mut all: Vec<_> = alive.map(|(&id, _)| id).collect();
        let number = |id| catalog.process(id).and_then(|info| info.rank);
        for &id in self.exited.iter().rev() {
            let is_recent = self.processes.get(&id).is_some_and(|rank| rank.exited > Some(started));
            if is_recent && all.iter().all(|&other| number(other) != number(id)) {
                all.push(id);
            }
        }
        all
    }
}

impl Rank {
    fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let Activity { time, stack, .. } = *activity;
        // The stages of a healthy pipeline differ in what they send and receive.
        match activity.kind {
            Kind::Cut(_) => self.last_cut = time,
            Kind::Timing(Timing { metric: Metric::Collective, name, bytes, .. })
                if !catalog.is_point_to_point(name) =>
            {
                self.collectives.get_or_insert((time, 0)).1 += 1;
                (self.last, self.last_launch) = (Some(Collective { name, stack, bytes }), time);
            }
            Kind::Timing(Timing {
                metric: Metric::Launch | Metric::Replay | Metric::Collective,
                ..
            }) => {
                self.last_launch = time;
            }
            Kind::ThreadStack(read) => self.add_stack(activity, read),
            _ => {}
        }
    }

    fn add_stack(&mut self, activity: &Activity, ThreadStack { name, native, call }: ThreadStack) {
        if std::mem::replace(&mut self.read_at, activity.time) != activity.time {
            self.threads.clear();
        }
        let id = activity.thread;
        if self.threads.iter().all(|it| it.id != id) && !THREADS.is_reached(self.threads.len()) {
            self.threads.push(Thread { id, ..Thread::default() });
        }
        if let Some(thread) = self.threads.iter_mut().find(|thread| thread.id == id) {
            (thread.name, thread.call) = (name, call);
            *(if native { &mut thread.native } else { &mut thread.python }) = activity.stack;
        }
    }

    fn position(&self, process: ProcessId, is_counted: bool) -> Position {
        let waiting = self.threads.iter().find(|thread| thread.call != NameId::NONE);
        let (state, thread) = match waiting {
            _ if self.exited.is_some() => (State::Exited, None),
            _ if self.read_at < self.last_launch || self.threads.is_empty() => (State::Busy, None),
            Some(thread) => (State::Waiting, Some(thread)),
            None => (State::Idle, self.threads.first()),
        };
        let stack = |it: &Thread| if it.python == StackId::NONE { it.native } else { it.python };
        Position {
            process,
            state,
            stack: thread.map_or(StackId::NONE, stack),
            collectives: is_counted.then(|| self.collectives.map_or(0, |(_, count)| count)),
            last: self.last,
            differs: false,
        }
    }
}

/// Marks the ranks whose key is not the usual one, and tells whether there are any. Of two keys that
/// are equally common, the usual one is that of the ranks that wait.
fn mark_odd_ones<K: Ord + Hash>(positions: &mut [Position], key: impl Fn(&Position) -> K) -> bool {
    let mut groups = FxHashMap::<K, (usize, usize)>::default();
    for position in &*positions {
        let (ranks, waiting) = groups.entry(key(position)).or_default();
        (*ranks, *waiting) = (*ranks + 1, *waiting + usize::from(position.state == State::Waiting));
    }
    let usual = groups.iter().max_by_key(|&(key, weight)| (weight, key)).map(|(key, _)| key);
    positions.iter_mut().for_each(|position| position.differs = Some(&key(position)) != usual);
    groups.len() > 1
}
