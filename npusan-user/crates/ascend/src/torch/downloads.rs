//! Downloads into host memory that may or may not have been pinned before a cut.
//!
//! A download into pageable memory must not count as a write of it, since that memory changes hands
//! unseen. Most releases sync after one, which makes the write harmless. Those for CANN 8.3 do not,
//! but right after the copy they look its memory up among their pinned blocks, and a probe sits on
//! the path that they take when it is not there. So the launch waits for that thread's next step.

use npusan_activity::{Kind, Launch, LaunchKind, Mode, NameId, Scope, StreamId};

use crate::cann::syncs;
use crate::context::{Cx, Work};
use crate::locate::TorchSite;
use crate::order::Ticket;
use crate::program::{Note, Origin};
use crate::site::{Place, Site, Table};

/// A thread that has been quiet this long has finished its look-up.
const QUIET_NS: u64 = 200_000_000;

/// What the call does if the memory turns out to be pageable.
#[derive(Clone, Copy, PartialEq)]
pub enum IfPageable {
    Queues,
    SyncsItsStream,
}

pub struct Pending {
    place: Ticket,
    origin: Origin,
    launch: Launch,
    if_pageable: IfPageable,
}

pub fn sites(table: &mut Table) {
    table.check(Site::torch(TorchSite::PageableCopy, 0).on_entry(|cx, _| {
        let Some(pending) = &mut cx.thread.download else { return };
        pending.launch.accesses.retain(|access| access.mode != Mode::Write);
        let (stream, if_pageable) = (pending.launch.stream, pending.if_pageable);
        finish(cx);
        if if_pageable == IfPageable::SyncsItsStream {
            syncs::completed(cx, Scope::Stream(stream));
        }
    }));
}

/// As `Cx::launch`, for a download whose host memory torch_npu is about to look up.
pub fn launch(cx: &mut Cx, name: NameId, stream: StreamId, work: Work, if_pageable: IfPageable) {
    finish(cx);
    cx.name_host_destinations(&work);
    let Work { accesses, gap, blocks, bytes, .. } = work;
    let id = cx.next_launch();
    cx.note = Note { name, launch: id, stream: Some(stream), bytes };
    let launch = Launch { id, name, kind: LaunchKind::Copy, stream, accesses, gap, blocks };
    let (place, origin) = (cx.program.order.reserve(), cx.origin);
    cx.thread.download = Some(Pending { place, origin, launch, if_pageable });
}

/// The look-up calls nothing that is probed, so after any other work the memory was pinned.
pub fn interrupt(cx: &mut Cx, site: &Site) {
    let in_torch = matches!(site.place, Place::Torch(which) if which != TorchSite::PageableCopy);
    if in_torch || site.owns_work {
        finish(cx);
    }
}

pub fn expire(cx: &mut Cx) {
    if cx.origin.time.saturating_sub(cx.thread.last_seen) > QUIET_NS {
        finish(cx);
    }
}

pub fn finish(cx: &mut Cx) {
    let Some(Pending { place, origin, launch, .. }) = cx.thread.download.take() else { return };
    let activity = cx.shared.activity(cx.program.id, origin, Kind::Launch(launch));
    if let Some(activities) = cx.program.order.at(place) {
        activities.push(activity);
    }
    cx.program.order.close(place, &mut cx.shared.out);
}
