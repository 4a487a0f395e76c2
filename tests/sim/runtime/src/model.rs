//! Models: building one from bound streams, as GE does, and running or destroying one of any kind.

use std::process;

use abi::export;
use abi::ffi::Out;
use abi::status::{INVALID_PARAM, MODEL_CAPTURED, MODEL_RUNNING, Outcome, require};

use crate::knobs::pause;
use crate::state::capture::Model;
use crate::state::context::CURRENT;
use crate::state::{State, deadline, state, wait};
use crate::stream::{synchronize_stream, throttle};
use crate::task::Task;

const DESTROY_WAIT_MILLIS: i32 = 10_000;

fn replay(handle: usize, stream: usize) -> Outcome {
    pause("rtModelExecute");
    let mut state = state();
    let model = state.models.get(handle)?;
    require(!model.is_open(), MODEL_CAPTURED)?;
    if model.captured && stream == 0 {
        eprintln!("simulated CANN: CANN crashes when a graph is replayed on the null stream");
        process::abort();
    }
    let (task, events) = (Task::Graph(model.graph.clone()), model.external_records.clone());
    let Some(end) = state.queue(stream, task)? else { return Ok(()) };
    for event in events {
        if let Ok(event) = state.events.get(event) {
            event.latest = Some(end);
        }
    }
    let State { models, device, .. } = &mut *state;
    let replays = &mut models.get(handle)?.replays;
    replays.retain(|&earlier| earlier.lane != end.lane && !device.reached(earlier));
    replays.push(end);
    throttle(state, end);
    Ok(())
}

export!(
    fn rtModelCreate(model: Out<usize>, _flag: u32) -> Outcome {
        model.set(state().models.add(Model::new(None)))
    }

    fn rtModelBindStream(model: usize, stream: usize, _flag: u32) -> Outcome {
        state().bind(model, stream).map(drop)
    }

    fn rtsModelBindStream(model: usize, stream: usize, _flag: u32) -> Outcome {
        require(stream != 0, INVALID_PARAM)?;
        state().bind(model, stream).map(drop)
    }

    fn rtModelLoadComplete(model: usize) -> Outcome {
        state().close(model).map(drop)
    }

    fn rtModelExecute(model: usize, stream: usize, _flag: u32) -> Outcome {
        replay(model, stream)
    }

    /// Runs a built model on a stream of its own, and waits for it.
    fn rtsModelExecute(model: usize, millis: i32) -> Outcome {
        require(!state().models.get(model)?.captured, INVALID_PARAM)?;
        let stream = state().add_stream(CURRENT.get(), 0);
        let outcome = replay(model, stream).and_then(|()| synchronize_stream(stream, millis));
        state().remove_stream(stream).and(outcome)
    }

    /// It waits for the replays of a captured graph.
    fn rtModelDestroy(handle: usize) -> Outcome {
        let mut state = state();
        let model = state.models.get(handle)?;
        require(!model.is_open(), MODEL_CAPTURED)?;
        let running = if model.captured { model.replays.clone() } else { Vec::new() };
        let limit = deadline(DESTROY_WAIT_MILLIS);
        for end in running {
            state = wait(state, end, limit);
            require(state.device.reached(end), MODEL_RUNNING)?;
        }
        state.models.remove(handle).map(drop)
    }
);
