//! The calls that make, sync and destroy streams, and the queueing of a task on one.

use std::sync::Mutex;

use abi::export;
use abi::ffi::Out;
use abi::handles::lock;
use abi::status::{
    INVALID_PARAM, Outcome, STREAM_ABORTED, STREAM_CAPTURED, STREAM_NOT_COMPLETE,
    STREAM_SYNC_TIMEOUT, require,
};

use crate::knobs::pause;
use crate::state::context::CURRENT;
use crate::state::{Guard, state, synchronize, wait};
use crate::task::{Condition, Point, Task};

/// A thread that gets this far ahead of its stream waits until half of it has run.
const DEPTH: u64 = 1 << 16;

/// The values of `aclrtStreamState`.
const CREATED: u32 = 1;
const TO_BE_DESTROYED: u32 = 2;

/// It is the program's own code, so it may throw.
type StateCallback = Option<extern "C-unwind" fn(stream: usize, state: u32, argument: usize)>;

static STATE_CALLBACK: Mutex<(StateCallback, usize)> = Mutex::new((None, 0));

pub fn submit(stream: usize, task: Task) -> Outcome {
    let mut state = state();
    if let Some(end) = state.queue(stream, task)? {
        throttle(state, end);
    }
    Ok(())
}

pub fn throttle(state: Guard, end: Point) {
    let back = |tasks| Point { count: end.count.saturating_sub(tasks), ..end };
    if !state.device.reached(back(DEPTH)) {
        drop(wait(state, back(DEPTH / 2), None));
    }
}

pub fn synchronize_stream(stream: usize, millis: i32) -> Outcome {
    let mut state = state();
    let end = state.end_of(stream)?;
    synchronize(state, end.as_slice(), millis, STREAM_SYNC_TIMEOUT)
}

fn create(stream: Out<usize>, flags: u32) -> Outcome {
    state().context()?;
    let handle = state().add_stream(CURRENT.get(), flags);
    stream.set(handle)?;
    announce(handle, CREATED);
    Ok(())
}

fn announce(stream: usize, state: u32) {
    let registered = *lock(&STATE_CALLBACK);
    if let (Some(function), argument) = registered {
        function(stream, state, argument);
    }
}

export!(
    /// One callback is kept, whatever its name.
    fn rtsRegStreamStateCallback(_name: usize, function: StateCallback, data: usize) -> Outcome {
        *lock(&STATE_CALLBACK) = (function, data);
        Ok(())
    }

    fn rtStreamCreate(stream: Out<usize>, _priority: i32) -> Outcome {
        create(stream, 0)
    }

    fn rtStreamCreateWithFlags(stream: Out<usize>, _priority: i32, flags: u32) -> Outcome {
        create(stream, flags)
    }

    fn rtStreamDestroy(stream: usize) -> Outcome {
        require(stream != 0, INVALID_PARAM)?;
        announce(stream, TO_BE_DESTROYED);
        let mut state = state();
        if let Some(end) = state.end_of(stream)? {
            state = wait(state, end, None);
        }
        state.remove_stream(stream)
    }

    fn rtStreamDestroyForce(stream: usize) -> Outcome {
        announce(stream, TO_BE_DESTROYED);
        state().remove_stream(stream)
    }

    fn rtStreamAbort(stream: usize) -> Outcome {
        let mut state = state();
        let lane = state.stream(stream)?.lane;
        state.device.abort(lane, Some(STREAM_ABORTED));
        Ok(())
    }

    fn rtStreamSetMode(stream: usize, stop_on_failure: u64) -> Outcome {
        let mut state = state();
        let lane = state.stream(stream)?.lane;
        state.device.stop_on_error(lane, stop_on_failure == 1);
        Ok(())
    }

    fn rtsStreamGetId(stream: usize, id: Out<u32>) -> Outcome {
        id.set(state().stream(stream)?.number)
    }

    fn rtStreamSynchronize(stream: usize) -> Outcome {
        pause("rtStreamSynchronize");
        synchronize_stream(stream, -1)
    }

    fn rtStreamSynchronizeWithTimeout(stream: usize, millis: i32) -> Outcome {
        pause("rtStreamSynchronize");
        synchronize_stream(stream, millis)
    }

    fn rtStreamQuery(stream: usize) -> Outcome {
        let mut state = state();
        let stream = state.stream(stream)?;
        require(stream.capture.is_none(), STREAM_CAPTURED)?;
        let lane = stream.lane;
        let end = state.device.end(lane);
        require(state.poll(end), STREAM_NOT_COMPLETE)
    }

    fn rtsValueWrite(address: usize, value: u64, _flag: u32, stream: usize) -> Outcome {
        require(address != 0, INVALID_PARAM)?;
        submit(stream, Task::WriteValue { address, value })
    }

    fn rtsValueWait(address: usize, value: u64, test: u32, stream: usize) -> Outcome {
        require(address != 0 && test <= 3, INVALID_PARAM)?;
        submit(stream, Task::Wait(Condition::Value { address, value, test }, None))
    }
);
