//! Copies on a stream, whether they are seen in torch_npu's queue or at CANN's own functions.

pub mod copy;
pub mod downloads;
pub mod samples;
pub mod touches;

use npusan_activity::{LaunchKind, StreamId};
use npusan_trace::capture::Hit;

use self::copy::Memcpy;
use self::samples::Sampled;
use crate::context::Context;
use crate::state::downloads::IfPageable;

pub const ASYNC: &str = "aclrtMemcpyAsync";

/// Whether a copy of torch_npu's is a download whose kind of memory will show at its next step.
pub fn will_be_looked_up(cx: &Context, copy: &Memcpy) -> bool {
    let is_unknown = copy.is_download() && copy.is_asynchronous(cx.memory()).is_none();
    cx.process.probed.sees_pageable && is_unknown && !cx.on_queue
}

/// A copy in torch_npu's queue. If its memory is pageable, most releases sync next.
pub fn queued(cx: &mut Context, copy: &Memcpy, stream: StreamId, sample: Option<(&Hit, Sampled)>) {
    if will_be_looked_up(cx, copy) {
        let name = cx.name(ASYNC);
        return downloads::launch(cx, name, stream, copy.work(cx.memory()), IfPageable::Queues);
    }
    let sample = sample.filter(|_| copy.is_asynchronous(cx.memory()) != Some(false));
    launch(cx, copy, stream, sample);
}

pub fn launch(cx: &mut Context, copy: &Memcpy, stream: StreamId, sample: Option<(&Hit, Sampled)>) {
    if let Some((hit, sampled)) = sample {
        samples::emit(cx, stream, std::slice::from_ref(copy), hit, sampled);
    }
    touches::note_copy(cx, copy, stream);
    let name = cx.name(ASYNC);
    cx.launch(LaunchKind::Copy, name, stream, copy.work(cx.memory()));
}
