//! Downloads into host memory that may or may not have been pinned before a cut.
//!
//! A download into pageable memory must not count as a write of it, since that memory changes hands
//! unseen. Most releases sync after one, which makes the write harmless. Those for CANN 8.3 do not,
//! but right after the copy they look its memory up among their pinned blocks, and a probe sits on
//! the path that they take when it is not there. So the launch waits for that thread's next step.

use npusan_activity::{Kind, Launch, LaunchKind, Mode, NameId, Scope, StreamId};

use crate::context::Context;
use crate::locate::TorchSite;
use crate::operands::Work;
use crate::state::calls::TimedWork;
use crate::state::downloads::{IfPageable, PendingDownload};

use crate::site::{Lookup, Site, SiteTable};

/// A thread that has been quiet this long has finished its look-up.
const QUIET_NS: u64 = 200_000_000;

pub fn sites(table: &mut SiteTable) {
    table.add_for_checks(Site::torch(TorchSite::PageableCopy, 0).on_entry(|cx, _| {
        let Some(pending) = &mut cx.thread.download else { return };
        pending.launch.accesses.retain(|access| access.mode != Mode::Write);
        let (stream, if_pageable) = (pending.launch.stream, pending.if_pageable);
        finish(cx);
        if if_pageable == IfPageable::SyncsItsStream {
            cx.emit_sync(Scope::Stream(stream));
        }
    }));
}

/// As `Context::launch`, for a download whose host memory torch_npu is about to look up.
pub fn launch(
    cx: &mut Context,
    name: NameId,
    stream: StreamId,
    work: Work,
    if_pageable: IfPageable,
) {
    finish(cx);
    cx.name_host_destinations(&work);
    let Work { accesses, gap, blocks, bytes, .. } = work;
    let id = cx.next_launch();
    cx.timed = TimedWork { name, launch: id, stream: Some(stream), bytes };
    let launch = Launch { id, name, kind: LaunchKind::Copy, stream, accesses, gap, blocks };
    let (place, provenance) = (cx.out.reserve(), cx.provenance);
    cx.thread.download = Some(PendingDownload { place, provenance, launch, if_pageable });
}

/// The look-up calls nothing that is probed, so after any other work the memory was pinned.
pub fn interrupt(cx: &mut Context, site: &Site) {
    let in_torch = matches!(site.lookup, Lookup::Torch(which) if which != TorchSite::PageableCopy);
    if in_torch || site.owns_work {
        finish(cx);
    }
}

pub fn expire(cx: &mut Context) {
    if cx.quiet_ns() > QUIET_NS {
        finish(cx);
    }
}

pub fn finish(cx: &mut Context) {
    let Some(PendingDownload { place, provenance, launch, .. }) = cx.thread.download.take() else {
        return;
    };
    cx.out.add_at(place, provenance, Kind::Launch(launch));
    cx.out.close(place);
}
