//! The host's own loads and stores of the buffers that copies use, as watchpoints see them.

use npusan_activity::{Kind, Mode, StackId, StreamId};
use npusan_trace::capture::Hit;

use super::copy::Memcpy;
use crate::context::Context;
use crate::state::host_buffers::Touch;

/// Notes the pinned end of a copy, which may be worth a watchpoint.
pub fn note_copy(cx: &mut Context, copy: &Memcpy, stream: StreamId) {
    let is_checked = cx.needs().checks && !cx.process.pinned_pool.is_opaque();
    if let Some((span, direction)) = copy.pinned_end(cx.memory()).filter(|_| is_checked) {
        let is_captured = cx.process.graphs.is_captured(stream);
        cx.process.host_buffers.note_copy(span, direction, is_captured, cx.provenance.time);
    }
}

pub fn hit(cx: &mut Context, hit: &Hit) {
    cx.resolve_stack(hit);
    let line = cx.provenance.stack;
    let access = cx.process.host_buffers.hit(hit.arg(0), hit.arg(1), line, hit.time());
    // The runtime may make a copy with loads and stores. It does so inside one of its own functions,
    // or on a thread of its own, which has no watchpoints unless it also runs callbacks.
    let is_the_runtime =
        cx.on_queue || cx.thread.calls.caller().is_some() || cx.thread.callback.runs_callbacks();
    // Without its line, a read could not be told from the poll before it.
    if let Some(Touch { word, mode, change }) =
        access.filter(|_| !is_the_runtime && line != StackId::NONE)
    {
        let name = cx.name(if mode == Mode::Write { "a store" } else { "a load or store" });
        cx.emit_now(Kind::HostTouch { name, word, mode, change });
    }
}
