//! Streams whose work goes into a model, though no capture began on them and no event joined them.

use npusan_activity::{Check, EventId, GraphId, Kind, StreamId};
use npusan_trace::capture::Hit;

use super::unknown;
use crate::context::Cx;
use crate::site::{Site, Table};
use crate::survey::Stake;

/// The event through which an added stream forks and joins. No real event has this handle.
const LINK: EventId = EventId(1);

const ADDED_LATE: &str = "rtStreamAddToModel added a stream to a capture, and its work was not \
    compared with what had been captured before";

#[derive(Default)]
pub struct State {
    /// The streams that are bound to a model that is being built.
    bound: Vec<(GraphId, StreamId)>,
    /// The streams that were added to a capture, each after the stream on which that began.
    added: Vec<(StreamId, StreamId)>,
}

impl State {
    pub fn is_bound(&self, stream: StreamId) -> bool {
        self.bound.iter().any(|(_, bound)| *bound == stream)
    }
}

pub fn sites(table: &mut Table) {
    let site = |name| Site::cann(name, 2).stake(Stake::Ordering);
    let direct = |name| site(name).direct_only();
    // Work given to a bound stream does not run. The model itself stays opaque.
    for bind in
        [site("aclmdlRIBindStream"), direct("rtModelBindStream"), direct("rtsModelBindStream")]
    {
        table.check(bind.on_success(|cx, call, _| {
            let stream = cx.stream(call.arg(1));
            let bound = &mut cx.program.building.bound;
            bound.retain(|(_, known)| *known != stream);
            bound.push((GraphId(call.arg(0)), stream));
            cx.emit(Kind::CaptureBegin { stream });
        }));
    }
    for name in ["aclmdlRIBuildEnd", "rtModelLoadComplete", "rtsModelLoadComplete"] {
        table.check(site(name).on_entry(|cx, call| end(cx, GraphId(call.arg(0)))));
    }
    // HCCL and aclnn add streams of their own, on which only they launch.
    table.check(direct("rtStreamAddToModel").on_success(|cx, call, _| added(cx, call)));
}

/// The model is complete, or is destroyed before it is.
pub fn end(cx: &mut Cx, model: GraphId) {
    let bound = &mut cx.program.building.bound;
    let ended: Vec<_> = bound.extract_if(.., |(graph, _)| *graph == model).collect();
    for (_, stream) in ended {
        cx.emit(Kind::CaptureEnd { stream, graph: None });
    }
}

fn added(cx: &mut Cx, call: &Hit) {
    // A model's handle is seen only at the end of its capture, so it cannot choose among several.
    let Some(origin) = cx.program.graphs.only_capture() else {
        let name = cx.name("rtStreamAddToModel");
        return unknown::launch(cx, name, call.arg(0));
    };
    let stream = cx.stream(call.arg(0));
    if stream != origin && !cx.program.building.added.contains(&(origin, stream)) {
        cx.program.building.added.push((origin, stream));
        cx.admit(Check::Races, ADDED_LATE);
        link(cx, origin, stream);
    }
}

/// The end of a capture waits for the streams that were added to it.
pub fn join_added(cx: &mut Cx, origin: StreamId) {
    let added = &mut cx.program.building.added;
    let joined: Vec<_> = added.extract_if(.., |(began, _)| *began == origin).collect();
    for (_, stream) in joined {
        link(cx, stream, origin);
    }
}

fn link(cx: &mut Cx, first: StreamId, second: StreamId) {
    if !cx.program.dozing {
        cx.emit(Kind::Record { event: LINK, stream: first });
        cx.emit(Kind::Wait { event: LINK, stream: second });
    }
}
