//! The device: runs each lane's tasks in order, and orders nothing else.
//!
//! A lane is a stream, or one branch of a graph that is being replayed. One thread serves them
//! all. A delay is a timer, so delayed lanes overlap as they would on hardware, and a task reads
//! and writes memory at the end of its delay.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Once};
use std::thread;
use std::time::{Duration, Instant};

use abi::handles::lock;
use abi::memory;
use abi::status::{DEVICE_FAULT, Outcome, Status, TASK_TIMEOUT};

use crate::knobs::{Knobs, Mode};
use crate::state::reports::Reports;
use crate::state::{sleep, state};
use crate::task::{Condition, Graph, LaneId, Point, Task, Work, value_passes};

/// How often a value wait looks for a store that the runtime did not make.
const VALUE_POLL: Duration = Duration::from_millis(1);

static WORK_ARRIVED: Condvar = Condvar::new();
pub static POINT_REACHED: Condvar = Condvar::new();

struct Queued {
    task: Task,
    delay: Duration,
    faults: bool,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<Queued>,
    done: u64,
    /// How many tasks something waits for. Only `Mode::AtSync` heeds it.
    wanted: u64,
    /// When the first task's turn came.
    since: Option<Instant>,
    /// The first task is a callback that has been handed to its thread.
    calling: bool,
    /// The ends of the branches of the graph that is the first task.
    branches: Option<Vec<Point>>,
    /// The stream that this lane is, or works for. It takes the errors.
    stream: LaneId,
    delay: Duration,
    error: Option<Status>,
    stops_on_error: bool,
}

impl Lane {
    fn submitted(&self) -> u64 {
        self.done + self.queue.len() as u64
    }
}

enum Step {
    Moved,
    /// Nothing happens until another lane moves, or until the time given.
    Blocked(Option<Instant>),
    /// To be run without the lock, after which the lane reaches the point.
    Run(Arc<Work>, Point),
}

pub struct Scheduler {
    pub knobs: Knobs,
    pub reports: Reports,
    /// The points that host threads are waiting for.
    pub awaited: Vec<Point>,
    /// Counts every task ever queued.
    pub submissions: u64,
    lanes: BTreeMap<LaneId, Lane>,
    next_lane: LaneId,
    /// The lanes that hold a task.
    active: BTreeSet<LaneId>,
    asleep: bool,
}

impl Scheduler {
    pub fn new(knobs: Knobs) -> Self {
        Self {
            knobs,
            reports: Reports::default(),
            awaited: Vec::new(),
            submissions: 0,
            lanes: BTreeMap::new(),
            next_lane: 0,
            active: BTreeSet::new(),
            asleep: false,
        }
    }

    pub fn add_lane(&mut self, delay: Duration) -> LaneId {
        let id = self.next_lane;
        self.next_lane += 1;
        self.lanes.insert(id, Lane { stream: id, delay, ..Lane::default() });
        id
    }

    pub fn remove_lane(&mut self, id: LaneId) {
        self.abort(id, None);
        self.lanes.remove(&id);
    }

    /// Drops what the lane has not yet run.
    pub fn abort(&mut self, id: LaneId, error: Option<Status>) {
        let branches = self.lanes.get_mut(&id).and_then(|lane| {
            (lane.done, lane.since, lane.calling) = (lane.submitted(), None, false);
            lane.queue.clear();
            lane.error = error;
            lane.branches.take()
        });
        branches.into_iter().flatten().for_each(|end| self.remove_lane(end.lane));
        self.active.remove(&id);
        self.wake();
        POINT_REACHED.notify_all();
    }

    pub fn set_delay(&mut self, id: LaneId, delay: Duration) {
        self.lanes.entry(id).and_modify(|lane| lane.delay = delay);
    }

    pub fn stop_on_error(&mut self, id: LaneId, stops: bool) {
        self.lanes.entry(id).and_modify(|lane| lane.stops_on_error = stops);
    }

    /// The lane's first failure since this was last asked.
    pub fn take_error(&mut self, id: LaneId) -> Outcome {
        self.lanes.get_mut(&id).and_then(|lane| lane.error.take()).map_or(Ok(()), Err)
    }

    /// The point after all that the lane holds now.
    pub fn end(&self, id: LaneId) -> Point {
        Point { lane: id, count: self.lanes.get(&id).map_or(0, Lane::submitted) }
    }

    pub fn reached(&self, point: Point) -> bool {
        self.lanes.get(&point.lane).is_none_or(|lane| lane.done >= point.count)
    }

    /// Lets the lane run up to `point`, and tells whether that is news.
    pub fn want(&mut self, point: Point) -> bool {
        let lane = self.lanes.get_mut(&point.lane).filter(|lane| lane.wanted < point.count);
        lane.map(|lane| lane.wanted = point.count).is_some()
    }

    pub fn submit(&mut self, id: LaneId, task: Task) -> Point {
        self.submissions += 1;
        if !self.drops(&task) {
            // Bookkeeping on an idle stream is not worth a switch of threads.
            let at_once = !self.active.contains(&id)
                && !matches!(task, Task::Work(_) | Task::Graph(_) | Task::Callback(_));
            self.push(id, task);
            if at_once {
                self.step(id);
            }
            if self.knobs.mode != Mode::AtSync || !self.awaited.is_empty() {
                self.wake();
            }
        }
        self.end(id)
    }

    pub fn wake(&mut self) {
        static STARTED: Once = Once::new();
        if self.active.is_empty() {
            return;
        }
        STARTED.call_once(|| {
            let thread = thread::Builder::new().name("sim_device".into());
            thread.spawn(serve).expect("cannot start the device's thread");
        });
        if std::mem::take(&mut self.asleep) {
            WORK_ARRIVED.notify_one();
        }
    }

    /// Ends the task that brings its lane to `point`, unless an abort has dropped it.
    pub fn finish(&mut self, point: Point, outcome: Outcome) {
        let lane = self.lanes.get_mut(&point.lane).filter(|lane| lane.done + 1 == point.count);
        let Some(lane) = lane else { return };
        lane.queue.pop_front();
        (lane.done, lane.since, lane.calling, lane.branches) = (point.count, None, false, None);
        let stream = lane.stream;
        if lane.queue.is_empty() {
            self.active.remove(&point.lane);
            if stream != point.lane {
                self.lanes.remove(&point.lane);
            }
        }
        if let (Err(error), Some(stream)) = (outcome, self.lanes.get_mut(&stream)) {
            stream.error.get_or_insert(error);
        }
        if self.awaited.contains(&point) {
            POINT_REACHED.notify_all();
        }
    }

    fn drops(&self, task: &Task) -> bool {
        self.knobs.mode == Mode::Noop && matches!(task, Task::Work(work) if work.is_kernel)
    }

    fn push(&mut self, id: LaneId, task: Task) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        let (delay, faults) = match &task {
            Task::Work(work) => {
                (lane.delay + self.knobs.delay(&work.name), self.knobs.take_fault(&work.name))
            }
            _ => (Duration::ZERO, false),
        };
        lane.queue.push_back(Queued { task, delay, faults });
        self.active.insert(id);
    }

    /// Tries the lane's first task.
    fn step(&mut self, id: LaneId) -> Step {
        let Some(lane) = self.lanes.get_mut(&id) else { return Step::Blocked(None) };
        let held = lane.calling || (self.knobs.mode == Mode::AtSync && lane.done >= lane.wanted);
        let Some(first) = lane.queue.front().filter(|_| !held) else { return Step::Blocked(None) };
        let (task, delay, faults) = (first.task.clone(), first.delay, first.faults);
        let (point, stream) = (Point { lane: id, count: lane.done + 1 }, lane.stream);
        let mut after = |time: Duration| *lane.since.get_or_insert_with(Instant::now) + time;
        let mut outcome = Ok(());
        match task {
            Task::Work(work) => {
                if !delay.is_zero() && after(delay) > Instant::now() {
                    return Step::Blocked(Some(after(delay)));
                }
                let stopped = |lane: &Lane| lane.stops_on_error && lane.error.is_some();
                if faults {
                    outcome = Err(DEVICE_FAULT);
                } else if !self.lanes.get(&stream).is_some_and(stopped) {
                    return Step::Run(work, point);
                }
            }
            Task::Set(signal) => signal.set(),
            Task::Clear(signal) => signal.is_set.store(false, Relaxed),
            Task::WriteValue { address, value } => memory::store(address, value),
            Task::Wait(condition, limit) => {
                let deadline = limit.map(after);
                if !self.passes(&condition) {
                    if deadline.is_none_or(|deadline| Instant::now() < deadline) {
                        return self.blocked_on(&condition, deadline);
                    }
                    outcome = Err(TASK_TIMEOUT);
                }
            }
            Task::Callback(callback) => {
                lane.calling = callback.blocks;
                self.reports.post(callback, point);
                if callback.blocks {
                    return Step::Blocked(None);
                }
            }
            Task::Graph(graph) => match lane.branches.clone() {
                None => return self.replay(id, stream, &graph),
                Some(ends) if ends.iter().all(|&end| self.reached(end)) => {}
                Some(_) => return Step::Blocked(None),
            },
        }
        self.finish(point, outcome);
        Step::Moved
    }

    fn passes(&self, condition: &Condition) -> bool {
        match *condition {
            Condition::Reached(point) => self.reached(point),
            Condition::IsSet(ref signal) => signal.is_set.load(Relaxed),
            Condition::Taken(ref signal) => signal.is_set.swap(false, Relaxed),
            Condition::Value { address, value, test } => value_passes(address, value, test),
            Condition::Branch { .. } => unreachable!("a replay turns branches into lanes"),
        }
    }

    fn blocked_on(&mut self, condition: &Condition, deadline: Option<Instant>) -> Step {
        if self.knobs.mode == Mode::AtSync && self.want_cause(condition) {
            return Step::Moved;
        }
        let polls = matches!(condition, Condition::Value { .. });
        Step::Blocked(if polls { Some(Instant::now() + VALUE_POLL) } else { deadline })
    }

    /// Lets the work run that will meet `condition`: all work, if no queued task plainly does.
    fn want_cause(&mut self, condition: &Condition) -> bool {
        if let Condition::Reached(point) = *condition {
            return self.want(point);
        }
        let cause = self.lanes.iter().find_map(|(&id, lane)| {
            let at = lane.queue.iter().position(|queued| condition.is_met_by(&queued.task))?;
            Some(vec![Point { lane: id, count: lane.done + at as u64 + 1 }])
        });
        let points = cause.unwrap_or_else(|| self.active.iter().map(|&id| self.end(id)).collect());
        points.into_iter().filter(|&point| self.want(point)).count() > 0
    }

    /// Gives each branch of the graph a lane, for the lane `id` to wait on.
    fn replay(&mut self, id: LaneId, stream: LaneId, graph: &Graph) -> Step {
        let (branches, first) = (lock(graph), self.next_lane);
        self.next_lane += branches.len() as u64;
        let mut ends = Vec::new();
        for (lane, branch) in (first..).zip(branches.iter()) {
            let delay_of = |id| self.lanes.get(&id).map_or(Duration::ZERO, |lane| lane.delay);
            let delay = delay_of(stream).max(delay_of(branch.source));
            self.lanes.insert(lane, Lane { stream, delay, wanted: u64::MAX, ..Lane::default() });
            for task in &branch.tasks {
                match *task {
                    Task::Wait(Condition::Branch { index, count }, limit) => {
                        let awaited = &branches[index].tasks[..count as usize];
                        let count = awaited.iter().filter(|task| !self.drops(task)).count() as u64;
                        let point = Point { lane: first + index as u64, count };
                        self.push(lane, Task::Wait(Condition::Reached(point), limit));
                    }
                    _ if self.drops(task) => {}
                    _ => self.push(lane, task.clone()),
                }
            }
            ends.push(self.end(lane));
            if !self.active.contains(&lane) {
                self.lanes.remove(&lane);
            }
        }
        self.lanes.entry(id).and_modify(|lane| lane.branches = Some(ends));
        Step::Moved
    }
}

/// The device's thread: gives each lane a turn, and sleeps when none can move.
fn serve() {
    let mut guard = state();
    loop {
        let (mut moved, mut alarm) = (false, None);
        let mut from = 0;
        while let Some(&id) = guard.device.active.range(from..).next() {
            from = id + 1;
            match guard.device.step(id) {
                Step::Moved => moved = true,
                Step::Blocked(until) => alarm = alarm.into_iter().chain(until).min(),
                Step::Run(work, point) => {
                    drop(guard);
                    let outcome = (work.run)();
                    guard = state();
                    guard.device.finish(point, outcome);
                    moved = true;
                }
            }
        }
        if !moved {
            guard.device.asleep = true;
            guard = sleep(guard, &WORK_ARRIVED, alarm);
            guard.device.asleep = false;
        }
    }
}
