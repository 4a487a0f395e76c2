//! The runtime's objects under their one lock, and how a host thread waits for the device.

pub mod capture;
pub mod context;
pub mod event;
pub mod reports;
mod scheduler;
pub mod stream;

use std::collections::BTreeMap;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use abi::handles::{Handles, lock};
use abi::status::{Outcome, Status};

use crate::knobs::{Knobs, Mode};
use crate::state::capture::Model;
use crate::state::context::Context;
use crate::state::event::Event;
use crate::state::scheduler::{POINT_REACHED, Scheduler};
use crate::state::stream::Stream;
use crate::task::Point;

/// In `Mode::AtSync`, a program that asks this often about one point, and queues nothing
/// meanwhile, is waiting for it in a loop.
const POLLS_THAT_WAIT: u32 = 1000;

pub struct State {
    pub device: Scheduler,
    pub contexts: Handles<Context>,
    pub streams: Handles<Stream>,
    pub events: Handles<Event>,
    pub models: Handles<Model>,
    pub streams_made: u32,
    /// Unanswered queries by point, and the count of submissions that they all came after.
    polls: (BTreeMap<(u64, u64), u32>, u64),
}

pub type Guard = MutexGuard<'static, State>;

pub fn state() -> Guard {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
        Mutex::new(State {
            device: Scheduler::new(Knobs::from_environment()),
            contexts: Handles::EMPTY,
            streams: Handles::EMPTY,
            events: Handles::EMPTY,
            models: Handles::EMPTY,
            streams_made: 0,
            polls: Default::default(),
        })
    });
    lock(&STATE)
}

impl State {
    /// Answers a query: has the device reached `point`?
    pub fn poll(&mut self, point: Point) -> bool {
        let reached = self.device.reached(point);
        if !reached && self.device.knobs.mode == Mode::AtSync {
            if self.polls.1 != self.device.submissions {
                self.polls = (BTreeMap::new(), self.device.submissions);
            }
            let count = self.polls.0.entry((point.lane, point.count)).or_default();
            *count = count.saturating_add(1);
            if *count >= POLLS_THAT_WAIT && self.device.want(point) {
                self.device.wake();
            }
        }
        reached
    }
}

/// When a host wait of `millis` ends. A negative wait never does.
pub fn deadline(millis: i32) -> Option<Instant> {
    Some(Instant::now() + Duration::from_millis(millis.try_into().ok()?))
}

pub fn passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

/// Lets go of the lock until `signal` is notified or the deadline comes.
pub fn sleep(guard: Guard, signal: &Condvar, deadline: Option<Instant>) -> Guard {
    match deadline {
        None => signal.wait(guard).unwrap_or_else(PoisonError::into_inner),
        Some(deadline) => {
            let left = deadline.saturating_duration_since(Instant::now());
            signal.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0
        }
    }
}

/// Waits until the device reaches `point`, or the deadline comes.
pub fn wait(mut guard: Guard, point: Point, deadline: Option<Instant>) -> Guard {
    if guard.device.reached(point) {
        return guard;
    }
    guard.device.want(point);
    guard.device.wake();
    guard.device.awaited.push(point);
    while !guard.device.reached(point) && !passed(deadline) {
        guard = sleep(guard, &POINT_REACHED, deadline);
    }
    let awaited = &mut guard.device.awaited;
    if let Some(at) = awaited.iter().position(|&other| other == point) {
        awaited.swap_remove(at);
    }
    guard
}

/// Waits for all of `points`, and then gives the first failure on their streams.
pub fn synchronize(mut guard: Guard, points: &[Point], millis: i32, timeout: Status) -> Outcome {
    let deadline = deadline(millis);
    for &point in points {
        guard.device.want(point);
    }
    for &point in points {
        guard = wait(guard, point, deadline);
        if !guard.device.reached(point) {
            return Err(timeout);
        }
    }
    points.iter().try_for_each(|point| guard.device.take_error(point.lane))
}
