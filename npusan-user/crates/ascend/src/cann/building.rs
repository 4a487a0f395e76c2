//! Streams whose work goes into a model, though no capture began on them and no event joined them.

use npusan_activity::{Check, EventId, GraphId, Kind, StreamId};
use npusan_trace::capture::Hit;

use super::unknown;
use crate::context::Context;
use crate::site::Purpose;
use crate::site::{Site, SiteTable};

/// The event through which an added stream forks and joins. No real event has this handle.
const LINK: EventId = EventId(1);

const ADDED_LATE: &str = "rtStreamAddToModel added a stream to a capture, and its work was not \
    compared with what had been captured before";

pub fn sites(table: &mut SiteTable) {
    let site = |name| Site::cann(name, 2).purpose(Purpose::Ordering);
    let direct = |name| site(name).direct_only();
    // Work given to a bound stream does not run. The model itself stays opaque.
    for bind in
        [site("aclmdlRIBindStream"), direct("rtModelBindStream"), direct("rtsModelBindStream")]
    {
        table.add_for_checks(bind.on_success(|cx, call, _| {
            let stream = cx.stream(call.arg(1));
            cx.process.bound_streams.bind(GraphId(call.arg(0)), stream);
            cx.emit(Kind::CaptureBegin { stream });
        }));
    }
    for name in ["aclmdlRIBuildEnd", "rtModelLoadComplete", "rtsModelLoadComplete"] {
        table.add_for_checks(site(name).on_entry(|cx, call| end(cx, GraphId(call.arg(0)))));
    }
    // HCCL and aclnn add streams of their own, on which only they launch.
    table.add_for_checks(direct("rtStreamAddToModel").on_success(|cx, call, _| added(cx, call)));
}

/// The model is complete, or is destroyed before it is.
pub fn end(cx: &mut Context, model: GraphId) {
    for stream in cx.process.bound_streams.end_model(model) {
        cx.emit(Kind::CaptureEnd { stream, graph: None });
    }
}

fn added(cx: &mut Context, call: &Hit) {
    // A model's handle is seen only at the end of its capture, so it cannot choose among several.
    let Some(first) = cx.process.graphs.only_capture() else {
        let name = cx.name("rtStreamAddToModel");
        return unknown::launch(cx, name, call.arg(0));
    };
    let stream = cx.stream(call.arg(0));
    if cx.process.graphs.add_stream(first, stream) {
        cx.blind_spot(Check::Races, ADDED_LATE);
        link(cx, first, stream);
    }
}

/// Ends a capture, which waits for the streams that were added to it.
pub fn end_capture(cx: &mut Context, first: StreamId) {
    for stream in cx.process.graphs.end_capture(first) {
        link(cx, stream, first);
    }
}

fn link(cx: &mut Context, first: StreamId, second: StreamId) {
    if !cx.process.is_between_windows() {
        cx.emit(Kind::Record { event: LINK, stream: first });
        cx.emit(Kind::Wait { event: LINK, stream: second });
    }
}
