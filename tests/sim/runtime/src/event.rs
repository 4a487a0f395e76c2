//! The three kinds of event, and notifies.

use std::env;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use abi::export;
use abi::ffi::Out;
use abi::status::{
    CAPTURE_DEPENDENCY, EVENT_NOT_COMPLETE, EVENT_SYNC_TIMEOUT, INVALID_PARAM, NOT_SUPPORTED,
    Outcome, require,
};

use crate::knobs::pause;
use crate::state::event::{Event, Kind};
use crate::state::{State, state, synchronize};
use crate::stream::submit;
use crate::task::{Condition, Signal, Task};

const SYNC: u32 = 0x1;
const STREAM_PROGRESS: u32 = 0x2;
const TIME_LINE: u32 = 0x8;
const EXTERNAL: u32 = 0x20;
const IPC: u32 = 0x40;
const PLAIN: u32 = 0xe;

fn create(event: Out<usize>, kind: Kind, flags: u32) -> Outcome {
    require(flags & IPC == 0 || env::var_os("NPUSAN_SIM_IPC_EVENTS").is_some(), NOT_SUPPORTED)?;
    let mut state = state();
    state.context()?;
    let signal = Arc::default();
    let (latest, mark, waits) = Default::default();
    event.set(state.events.add(Event { kind, flags, signal, latest, mark, waits }))
}

fn limit(seconds: u32) -> Option<Duration> {
    (seconds != 0).then(|| Duration::from_secs(seconds.into()))
}

fn record(handle: usize, stream: usize, external: bool) -> Outcome {
    let mut state = state();
    let capture = state.own_stream(stream)?.capture;
    let event = state.events.get(handle)?;
    let (kind, signal) = (event.kind, event.signal.clone());
    let (latest, mark) = match capture {
        Some(place) if !external && event.flags & EXTERNAL == 0 => (None, Some(state.mark(place)?)),
        Some(place) => {
            state.models.get(place.model)?.external_records.push(handle);
            return state.queue(stream, Task::Set(signal)).map(drop);
        }
        None => {
            // A graph's external wait on such an event is for its latest record.
            if kind != Kind::Flag {
                signal.is_set.store(false, Relaxed);
            }
            (state.queue(stream, Task::Set(signal))?, None)
        }
    };
    let event = state.events.get(handle)?;
    (event.latest, event.mark) = (latest, mark);
    Ok(())
}

fn wait(stream: usize, handle: usize, seconds: u32, external: bool) -> Outcome {
    let mut state = state();
    let capturing = state.own_stream(stream)?.capture.is_some();
    if let Some(mark) = state.open_mark(handle)?.filter(|_| !external) {
        return state.join(stream, &mark);
    }
    let event = state.events.get(handle)?;
    let only_marks_time = event.flags != 0 && event.flags & !(TIME_LINE | STREAM_PROGRESS) == 0;
    require(!only_marks_time, NOT_SUPPORTED)?;
    let condition = match (event.kind, event.latest) {
        (Kind::Flag, _) => Condition::IsSet(event.signal.clone()),
        _ if capturing && external => Condition::IsSet(event.signal.clone()),
        (_, Some(_)) if capturing => return Err(CAPTURE_DEPENDENCY),
        (_, Some(point)) => Condition::Reached(point),
        (Kind::Ex, None) => return Ok(()),
        (_, None) => return Err(INVALID_PARAM),
    };
    let end = state.queue(stream, Task::Wait(condition, limit(seconds)))?;
    let State { events, device, .. } = &mut *state;
    let waits = &mut events.get(handle)?.waits;
    // A stream's later wait passes after its earlier ones.
    waits.retain(|&wait| !device.reached(wait) && end.is_none_or(|end| end.lane != wait.lane));
    waits.extend(end);
    Ok(())
}

fn synchronize_event(event: usize, millis: i32) -> Outcome {
    pause("rtEventSynchronize");
    let mut state = state();
    let latest = state.live_event(event)?.latest;
    synchronize(state, latest.as_slice(), millis, EVENT_SYNC_TIMEOUT)
}

fn notify_signal(notify: usize) -> Outcome<Arc<Signal>> {
    let mut state = state();
    let notify = state.events.get(notify)?;
    require(notify.kind == Kind::Notify, INVALID_PARAM).map(|()| notify.signal.clone())
}

export!(
    fn rtEventCreate(event: Out<usize>) -> Outcome {
        create(event, Kind::Plain, PLAIN)
    }

    fn rtEventCreateWithFlag(event: Out<usize>, flags: u32) -> Outcome {
        create(event, if flags & (SYNC | EXTERNAL) != 0 { Kind::Flag } else { Kind::Plain }, flags)
    }

    fn rtEventCreateExWithFlag(event: Out<usize>, flags: u32) -> Outcome {
        create(event, Kind::Ex, flags)
    }

    /// No other process can open it, so the key is only the handle.
    fn rtIpcGetEventHandle(event: usize, key: Out<[usize; 8]>) -> Outcome {
        require(state().events.get(event)?.flags & IPC != 0, INVALID_PARAM)?;
        key.set([event; 8])
    }

    fn rtEventDestroy(event: usize) -> Outcome {
        state().events.remove(event).map(drop)
    }

    fn rtEventRecord(event: usize, stream: usize) -> Outcome {
        record(event, stream, false)
    }

    fn rtEventRecordWithFlag(event: usize, stream: usize, flag: u32) -> Outcome {
        record(event, stream, flag == 1)
    }

    fn rtEventReset(event: usize, stream: usize) -> Outcome {
        let mut state = state();
        let event = state.events.get(event)?;
        require(event.kind != Kind::Ex, NOT_SUPPORTED)?;
        let task = Task::Clear(event.signal.clone());
        state.queue(stream, task).map(drop)
    }

    fn rtStreamWaitEvent(stream: usize, event: usize) -> Outcome {
        wait(stream, event, 0, false)
    }

    fn rtsEventWait(stream: usize, event: usize, seconds: u32) -> Outcome {
        wait(stream, event, seconds, false)
    }

    fn rtStreamWaitEventWithFlag(stream: usize, event: usize, seconds: u32, flag: u32) -> Outcome {
        wait(stream, event, seconds, flag == 1)
    }

    fn rtEventSynchronize(event: usize) -> Outcome {
        synchronize_event(event, -1)
    }

    fn rtEventSynchronizeWithTimeout(event: usize, millis: i32) -> Outcome {
        synchronize_event(event, millis)
    }

    fn rtEventQuery(event: usize) -> Outcome {
        require(state().is_complete(event)?, EVENT_NOT_COMPLETE)
    }

    /// 1 means done.
    fn rtEventQueryStatus(event: usize, status: Out<u32>) -> Outcome {
        status.set(state().is_complete(event)?.into())
    }

    /// 0 means that every wait for the event has passed, even if there is none.
    fn rtEventQueryWaitStatus(event: usize, status: Out<u32>) -> Outcome {
        let mut state = state();
        let waits = state.live_event(event)?.waits.clone();
        status.set((!waits.into_iter().all(|wait| state.poll(wait))).into())
    }

    fn rtEventElapsedTime(millis: Out<f32>, start: usize, end: usize) -> Outcome {
        let mut state = state();
        let nanos = state.time(end)? as i64 - state.time(start)? as i64;
        millis.set(nanos as f32 / 1e6)
    }

    fn rtEventGetTimeStamp(micros: Out<u64>, event: usize) -> Outcome {
        micros.set(state().time(event)? / 1000)
    }

    fn rtsNotifyCreate(notify: Out<usize>, _flags: u64) -> Outcome {
        create(notify, Kind::Notify, 0)
    }

    fn rtsNotifyDestroy(notify: usize) -> Outcome {
        state().events.remove(notify).map(drop)
    }

    fn rtsNotifyRecord(notify: usize, stream: usize) -> Outcome {
        submit(stream, Task::Set(notify_signal(notify)?))
    }

    /// Stands for an AI CPU kernel that records a notify, which takes no call on the host.
    fn sim_record_on_device(notify: usize, stream: usize) -> Outcome {
        submit(stream, Task::Set(notify_signal(notify)?))
    }

    fn rtsNotifyWaitAndReset(notify: usize, stream: usize, seconds: u32) -> Outcome {
        submit(stream, Task::Wait(Condition::Taken(notify_signal(notify)?), limit(seconds)))
    }
);
