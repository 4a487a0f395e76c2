//! The things that can be queued on a stream.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use abi::memory;
use abi::status::Outcome;

/// Names a queue of the scheduler. Unlike a stream's handle, it is never used again.
pub type LaneId = u64;

/// The moment when a lane has finished its first `count` tasks.
#[derive(Clone, Copy, PartialEq)]
pub struct Point {
    pub lane: LaneId,
    pub count: u64,
}

#[derive(Clone)]
pub enum Task {
    Work(Arc<Work>),
    Set(Arc<Signal>),
    Clear(Arc<Signal>),
    WriteValue {
        address: usize,
        value: u64,
    },
    /// Holds the stream until the condition is met, or fails it after the time limit.
    Wait(Condition, Option<Duration>),
    Callback(Callback),
    /// A replay, or a task group inside one. It is read only when its turn comes, so that an
    /// update can overtake a replay that is already queued.
    Graph(Arc<Graph>),
}

#[derive(Clone)]
pub enum Condition {
    Reached(Point),
    /// Inside a graph: that branch has finished its first `count` tasks.
    Branch {
        index: usize,
        count: u64,
    },
    IsSet(Arc<Signal>),
    /// As `IsSet`, and clears the signal.
    Taken(Arc<Signal>),
    Value {
        address: usize,
        value: u64,
        test: u32,
    },
}

/// A kernel, a copy or a memset.
pub struct Work {
    pub name: Arc<str>,
    pub is_kernel: bool,
    pub run: Box<dyn Fn() -> Outcome + Send + Sync>,
}

/// The device's side of an event or a notify.
#[derive(Default)]
pub struct Signal {
    pub is_set: AtomicBool,
    /// When it was last set, in nanoseconds since the epoch.
    pub time: AtomicU64,
}

impl Signal {
    pub fn set(&self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.time.store(now.as_nanos() as u64, Relaxed);
        self.is_set.store(true, Relaxed);
    }
}

#[derive(Clone, Copy)]
pub struct Callback {
    pub function: extern "C" fn(usize),
    pub argument: usize,
    /// The subscribed thread that must run it; none for the runtime's own.
    pub thread: Option<u64>,
    pub blocks: bool,
}

pub type Graph = Mutex<Vec<Branch>>;

/// What one stream gave to a graph.
pub struct Branch {
    pub source: LaneId,
    pub tasks: Vec<Task>,
}

pub fn value_passes(address: usize, value: u64, test: u32) -> bool {
    let found: u64 = memory::load(address);
    match test {
        0 => found >= value,
        1 => found == value,
        2 => found & value != 0,
        _ => !(found | value) != 0,
    }
}

impl Condition {
    /// Whether `task` is one that could meet this condition.
    pub fn is_met_by(&self, task: &Task) -> bool {
        match (self, task) {
            (Self::IsSet(awaited) | Self::Taken(awaited), Task::Set(signal)) => {
                Arc::ptr_eq(awaited, signal)
            }
            (Self::Value { address: awaited, .. }, Task::WriteValue { address, .. }) => {
                awaited == address
            }
            _ => false,
        }
    }
}
