//! Who asks whether an event is done.
//!
//! torch_npu makes queries of its own, to learn when it can release memory. An answer of "done" is
//! luck that the program cannot see, and would hide the program's races if it counted as a sync.

use npusan_activity::{Asker, EventId};
use npusan_common::record::role;
use npusan_trace::capture::Hit;

use crate::context::Context;
use crate::locate::TorchSite;

/// The part of torch_npu that makes this query of an event, or `None` if the program makes it.
pub fn asker(cx: &Context, query: &Hit) -> Option<Asker> {
    if cx.process.since_cut.guard_events.contains(EventId(query.arg(0))) {
        Some(Asker::Allocator)
    } else if is_in_pinned_pool(cx) {
        Some(Asker::PinnedPool)
    } else {
        (query.call.header.roles & role::WATCHDOG != 0).then_some(Asker::Watchdog)
    }
}

/// The checker is not told when an opaque pool reuses a block, so it needs those queries as syncs.
fn is_in_pinned_pool(cx: &Context) -> bool {
    let call = cx.thread.calls.innermost();
    call.is_some_and(|call| call.name == TorchSite::PinnedAlloc.name())
        && !cx.process.pinned_pool.is_opaque()
}
