//! Host functions, which a thread of the runtime runs, and callbacks, which the program's
//! subscribed thread runs. Neither thread has a context until it sets one.

use std::collections::VecDeque;
use std::sync::{Condvar, Once};
use std::thread;
use std::time::Instant;

use abi::export;
use abi::status::{
    INVALID_PARAM, NOT_SUBSCRIBED, Outcome, REPORT_TIMEOUT, THREAD_NOT_SUBSCRIBED, require,
};

use crate::state::{deadline, passed, sleep, state};
use crate::stream::submit;
use crate::task::{Callback, Point, Task};

type Function = Option<extern "C" fn(usize)>;

unsafe extern "C" {
    safe fn pthread_self() -> u64;
}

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
fn process(thread: Option<u64>, deadline: Option<Instant>) -> Outcome {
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

fn launch(
    stream: usize,
    function: Function,
    argument: usize,
    by: Option<u64>,
    blocks: bool,
) -> Outcome {
    let function = function.ok_or(INVALID_PARAM)?;
    submit(stream, Task::Callback(Callback { function, argument, thread: by, blocks }))
}

export!(
    fn rtsLaunchHostFunc(stream: usize, function: Function, argument: usize) -> Outcome {
        launch(stream, function, argument, None, true)
    }

    fn rtCallbackLaunch(function: Function, argument: usize, stream: usize, blocks: u8) -> Outcome {
        let thread = state().stream(stream)?.subscriber.ok_or(NOT_SUBSCRIBED)?;
        launch(stream, function, argument, Some(thread), blocks != 0)
    }

    fn rtSubscribeReport(thread: u64, stream: usize) -> Outcome {
        state().stream(stream)?.subscriber = Some(thread);
        Ok(())
    }

    fn rtUnSubscribeReport(thread: u64, stream: usize) -> Outcome {
        let subscriber = state().stream(stream)?.subscriber.take_if(|known| *known == thread);
        subscriber.map(drop).ok_or(NOT_SUBSCRIBED)
    }

    fn rtProcessReport(millis: i32) -> Outcome {
        let thread = Some(pthread_self());
        let subscribed = state().streams.iter().any(|(_, stream)| stream.subscriber == thread);
        require(subscribed, THREAD_NOT_SUBSCRIBED)?;
        process(thread, deadline(millis))
    }
);
