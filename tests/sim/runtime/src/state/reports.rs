//! The callbacks whose turn has come, and the threads that run them.

use std::collections::VecDeque;
use std::sync::{Condvar, Once};
use std::thread;
use std::time::Instant;

use abi::status::{Outcome, REPORT_TIMEOUT};

use crate::state::{passed, sleep, state};
use crate::task::{Callback, Point};

static POSTED: Condvar = Condvar::new();

/// The callbacks whose turn has come, each with the point that its stream reaches after it.
#[derive(Default)]
pub struct Reports(VecDeque<(Callback, Point)>);

impl Reports {
    pub fn post(&mut self, callback: Callback, point: Point) {
        static STARTED: Once = Once::new();
        if callback.thread.is_none() {
            STARTED.call_once(|| {
                let thread = thread::Builder::new().name("sim_host_func".into());
                let serve = || while process(None, None).is_ok() {};
                thread.spawn(serve).expect("cannot start the thread for host functions");
            });
        }
        self.0.push_back((callback, point));
        POSTED.notify_all();
    }

    fn take(&mut self, thread: Option<u64>) -> Option<(Callback, Point)> {
        self.0.remove(self.0.iter().position(|(callback, _)| callback.thread == thread)?)
    }
}

/// Waits for the next callback of `thread`, and runs it.
pub fn process(thread: Option<u64>, deadline: Option<Instant>) -> Outcome {
    let mut guard = state();
    let (callback, point) = loop {
        match guard.device.reports.take(thread) {
            Some(report) => break report,
            None if passed(deadline) => return Err(REPORT_TIMEOUT),
            None => guard = sleep(guard, &POSTED, deadline),
        }
    };
    drop(guard);
    (callback.function)(callback.argument);
    if callback.blocks {
        let device = &mut state().device;
        device.finish(point, Ok(()));
        device.wake();
    }
    Ok(())
}
