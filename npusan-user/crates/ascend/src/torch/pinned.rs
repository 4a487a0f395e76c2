//! torch_npu's pool of pinned host memory.

use npusan_activity::{Check, Kind, Span};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Read, arg};

use crate::locate::TorchSite;
use crate::site::{Purpose, Site, SiteTable};
use crate::state::calls::Inside;

/// The size of a `DataPtr`'s first three words, and where among them its data and its context lie.
const DATA_PTR: i32 = 24;
const DATA: usize = 0;
const CONTEXT: usize = 16;

const ON_QUEUE: &str = "torch_npu's task queue allocates pinned memory, so the reuse of pinned \
    blocks and the host's use of them are not checked";

pub fn sites(table: &mut SiteTable) {
    // The events that it queries on its way are what make a reuse safe.
    let mut allocate =
        Site::torch(TorchSite::PinnedAlloc, 3).purpose(Purpose::Work).inside(Inside::Program);
    allocate.entry.returns_object();
    let result = allocate.at_return().read(Read::new(arg(0), DATA_PTR));
    table.add_for_checks(allocate.with(STACK).on_return(move |cx, call, exit| {
        let (Some(start), Some(context)) = (exit.u64(result, DATA), exit.u64(result, CONTEXT))
        else {
            return cx.lose();
        };
        // A queue thread's queries are not counted as syncs, so any later reuse could look early.
        if cx.on_queue {
            cx.process.pinned_pool.make_opaque();
            cx.blind_spot(Check::Lifetimes, ON_QUEUE);
        }
        if start != 0 && !cx.process.pinned_pool.is_opaque() {
            cx.process.pinned_pool.allocate(context, start);
            let name = cx.name("a pinned allocation");
            cx.emit_now(Kind::PinnedAlloc { name, span: Span { start, len: call.arg(2) } });
        }
    }));

    table.add_for_checks(Site::torch(TorchSite::PinnedFree, 1).with(STACK).on_entry(|cx, call| {
        if let Some(address) = cx.process.pinned_pool.free(call.arg(0)) {
            cx.emit_now(Kind::PinnedFree { address });
        }
    }));
}
