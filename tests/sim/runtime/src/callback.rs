//! Host functions, which a thread of the runtime runs, and callbacks, which the program's
//! subscribed thread runs. Neither thread has a context until it sets one.

use abi::export;
use abi::status::{INVALID_PARAM, NOT_SUBSCRIBED, Outcome, THREAD_NOT_SUBSCRIBED, require};

use crate::state::reports::process;
use crate::state::{deadline, state};
use crate::stream::submit;
use crate::task::{Callback, Task};

type Function = Option<extern "C" fn(usize)>;

unsafe extern "C" {
    safe fn pthread_self() -> u64;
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
