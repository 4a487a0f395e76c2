//! Graphs: their capture, their task groups and the updates of those.

use std::sync::Arc;

use abi::export;
use abi::ffi::Out;
use abi::handles::lock;
use abi::status::{
    CAPTURE_UNMATCHED, INVALID_HANDLE, INVALID_PARAM, NOT_SUPPORTED, Outcome, STREAM_CAPTURED,
    STREAM_NOT_CAPTURED, STREAM_UNJOINED, require,
};

use crate::state::capture::{Group, Model, Open, RELAXED, THREAD_MODE};
use crate::state::state;
use crate::task::{Branch, Graph, Task};

export!(
    fn rtStreamBeginCapture(stream: usize, mode: u32) -> Outcome {
        let mut state = state();
        require(mode <= RELAXED, INVALID_PARAM)?;
        require(stream != 0 && stream != state.context()?.default_stream, NOT_SUPPORTED)?;
        require(state.own_stream(stream)?.capture.is_none(), STREAM_CAPTURED)?;
        let model = state.models.add(Model::new(Some(mode)));
        state.bind(model, stream).map(drop)
    }

    fn rtStreamEndCapture(stream: usize, model: Out<usize>) -> Outcome {
        let mut state = state();
        let place = state.stream(stream)?.capture.ok_or(STREAM_NOT_CAPTURED)?;
        require(place.branch == 0, CAPTURE_UNMATCHED)?;
        let Open { clocks, added, .. } = state.close(place.model)?;
        let mut forked = clocks.iter().enumerate().filter(|(branch, _)| !added.contains(branch));
        if forked.any(|(branch, clock)| clocks[0][branch] < clock[branch]) {
            state.models.remove(place.model)?;
            return Err(STREAM_UNJOINED);
        }
        model.set(place.model)
    }

    fn rtStreamGetCaptureInfo(stream: usize, status: Out<u32>, model: Out<usize>) -> Outcome {
        let capture = state().stream(stream)?.capture;
        // Either result may be left out.
        let given = model.set(capture.map_or(0, |place| place.model));
        status.set(capture.is_some().into()).or(given)
    }

    fn rtThreadExchangeCaptureMode(mode: Out<u32>) -> Outcome {
        require(mode.get()? <= RELAXED, INVALID_PARAM)?;
        mode.set(THREAD_MODE.replace(mode.get()?))
    }

    /// The stream becomes a branch that starts with the graph, and that its end waits for.
    fn rtStreamAddToModel(stream: usize, model: usize) -> Outcome {
        let mut state = state();
        if state.own_stream(stream)?.capture.is_some_and(|place| place.model == model) {
            return Ok(());
        }
        let branch = state.bind(model, stream)?;
        state.models.get(model)?.open()?.added.push(branch);
        Ok(())
    }

    fn rtsStreamBeginTaskGrp(stream: usize) -> Outcome {
        let mut state = state();
        let stream = state.stream(stream)?;
        require(stream.capture.is_some(), STREAM_NOT_CAPTURED)?;
        require(stream.group.is_none(), INVALID_PARAM)?;
        stream.group = Some(Group { tasks: Vec::new(), replaces: None });
        Ok(())
    }

    fn rtsStreamEndTaskGrp(stream: usize, handle: Out<usize>) -> Outcome {
        let mut state = state();
        let stream = state.stream(stream)?;
        let place = stream.capture.ok_or(STREAM_NOT_CAPTURED)?;
        let tasks = stream.group.take().ok_or(INVALID_PARAM)?.tasks;
        let group = Arc::new(Graph::new(vec![Branch { source: stream.lane, tasks }]));
        let model = state.models.get(place.model)?;
        model.capture(place.branch, Task::Graph(group.clone()));
        model.groups.push(group.clone());
        handle.set(Arc::as_ptr(&group) as usize)
    }

    fn rtsStreamBeginTaskUpdate(stream: usize, handle: usize) -> Outcome {
        let mut state = state();
        let groups = state.models.iter().flat_map(|(_, model)| &model.groups);
        let group = groups.filter(|group| Arc::as_ptr(group) as usize == handle).last().cloned();
        let replaces = Some(group.ok_or(INVALID_HANDLE)?);
        let stream = state.stream(stream)?;
        require(stream.capture.is_none(), STREAM_CAPTURED)?;
        require(stream.group.is_none(), INVALID_PARAM)?;
        stream.group = Some(Group { tasks: Vec::new(), replaces });
        Ok(())
    }

    fn rtsStreamEndTaskUpdate(stream: usize) -> Outcome {
        let mut state = state();
        let update = state.stream(stream)?.group.take_if(|group| group.replaces.is_some());
        let Some(Group { tasks, replaces: Some(group) }) = update else {
            return Err(INVALID_PARAM);
        };
        lock(&group)[0].tasks = tasks;
        Ok(())
    }
);
