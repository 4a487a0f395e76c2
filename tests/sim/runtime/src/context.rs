//! Devices and contexts. Each thread has a current context, and each context a default stream.

use abi::export;
use abi::ffi::Out;
use abi::status::{
    INVALID_DEVICE, INVALID_PARAM, NO_CONTEXT, Outcome, STREAM_CAPTURED, STREAM_SYNC_TIMEOUT,
    require,
};

use crate::knobs::{DEVICES, pause};
use crate::state::context::CURRENT;
use crate::state::{state, synchronize};

fn synchronize_context(context: usize, millis: i32) -> Outcome {
    let state = state();
    let mut ends = Vec::new();
    for (_, stream) in state.streams.iter() {
        if stream.context == context && stream.can_be_awaited() {
            require(stream.capture.is_none(), STREAM_CAPTURED)?;
            ends.push(state.device.end(stream.lane));
        }
    }
    synchronize(state, &ends, millis, STREAM_SYNC_TIMEOUT)
}

fn synchronize_current(millis: i32) -> Outcome {
    pause("rtDeviceSynchronize");
    state().context()?;
    synchronize_context(CURRENT.get(), millis)
}

fn destroy(context: usize) -> Outcome {
    // A fault that nobody has asked about goes with the context.
    synchronize_context(context, -1).ok();
    let mut state = state();
    state.contexts.remove(context)?;
    let streams = state.streams.iter().filter(|(_, stream)| stream.context == context);
    let streams: Vec<usize> = streams.map(|(handle, _)| handle).collect();
    streams.into_iter().try_for_each(|stream| state.remove_stream(stream))
}

fn reset(device: u32, force: bool) -> Outcome {
    require(device < *DEVICES, INVALID_DEVICE)?;
    let mut state = state();
    let Some(context) = state.primary(device) else { return Ok(()) };
    let users = state.contexts.get(context)?.users.get_or_insert(1);
    *users = users.saturating_sub(1);
    let last = force || *users == 0;
    drop(state);
    if last { destroy(context) } else { Ok(()) }
}

export!(
    fn rtGetDeviceCount(count: Out<u32>) -> Outcome {
        count.set(*DEVICES)
    }

    fn rtSetDevice(device: u32) -> Outcome {
        let mut state = state();
        let context = match state.primary(device) {
            Some(context) => context,
            None => state.add_context(device, Some(0))?,
        };
        *state.contexts.get(context)?.users.get_or_insert(0) += 1;
        CURRENT.set(context);
        Ok(())
    }

    fn rtGetDevice(device: Out<u32>) -> Outcome {
        device.set(state().context()?.device)
    }

    fn rtDeviceReset(device: u32) -> Outcome {
        reset(device, false)
    }

    fn rtDeviceResetForce(device: u32) -> Outcome {
        reset(device, true)
    }

    fn rtsGetPrimaryCtxState(device: u32, flags: Out<u32>, active: Out<i32>) -> Outcome {
        flags.set(0).ok();
        active.set(state().primary(device).is_some().into())
    }

    fn rtCtxCreateEx(context: Out<usize>, _flags: u32, device: u32) -> Outcome {
        CURRENT.set(state().add_context(device, None)?);
        context.set(CURRENT.get())
    }

    fn rtCtxDestroyEx(context: usize) -> Outcome {
        require(state().contexts.get(context)?.users.is_none(), INVALID_PARAM)?;
        destroy(context)
    }

    fn rtCtxSetCurrent(context: usize) -> Outcome {
        state().contexts.get(context).or(Err(NO_CONTEXT))?;
        CURRENT.set(context);
        Ok(())
    }

    fn rtCtxGetCurrent(context: Out<usize>) -> Outcome {
        state().context()?;
        context.set(CURRENT.get())
    }

    fn rtsCtxGetCurrentDefaultStream(stream: Out<usize>) -> Outcome {
        stream.set(state().context()?.default_stream)
    }

    fn rtDeviceSynchronize() -> Outcome {
        synchronize_current(-1)
    }

    fn rtDeviceSynchronizeWithTimeout(millis: i32) -> Outcome {
        synchronize_current(millis)
    }
);
