//! Host functions in a stream, and the blocking copies that they make there.
//!
//! Such a copy happens at the callback's place in its stream, but is seen much later, on a thread
//! of the runtime. So a callback reserves its place, and a probe on its function tells which one a
//! thread is running. A copy that might be a callback's, but cannot be placed, gives only warnings.
//!
//! A callback that runs also tells the host that its stream has got that far: programs free their
//! buffers in one, or wake another thread. So it is a query of the stream, begun at its launch.

use npusan_activity::{Accesses, Kind, Launch, LaunchKind, NameId, Replay, Scope, StreamId};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, arg};

use crate::context::Context;
use crate::site::{Lookup, Mode, Site, SiteTable};
use crate::state::callbacks::{Call, Callback};
use crate::state::calls::Inside;

/// A callback's end has no probe. It is taken to be over once its thread has been quiet this long.
const QUIET_NS: u64 = 500_000_000;

struct Launcher {
    name: &'static str,
    /// The position of the callback's function. Its argument follows.
    function_at: usize,
    stream_at: usize,
    /// The position of the flag that says whether it blocks its stream. Without one, it does.
    blocks_at: Option<usize>,
}

const LAUNCHERS: [Launcher; 2] = [
    Launcher { name: "aclrtLaunchHostFunc", function_at: 1, stream_at: 0, blocks_at: None },
    Launcher { name: "aclrtLaunchCallback", function_at: 0, stream_at: 3, blocks_at: Some(2) },
];

pub fn sites(table: &mut SiteTable) {
    for Launcher { name, function_at, stream_at, blocks_at } in LAUNCHERS {
        let mut site = Site::export(name, 4).with(STACK).encloses();
        if table.mode() == Mode::Run {
            site.entry.hold_unless_probed(arg(function_at));
        }
        // It is taken at its entry, since the callback may run before the call returns.
        table.add_for_checks(site.on_entry(move |cx, call| {
            let blocks = blocks_at.is_none_or(|at| call.arg32(at) != 0);
            let kind = if blocks { LaunchKind::Callback } else { LaunchKind::DetachedCallback };
            let stream = cx.stream(call.arg(stream_at));
            launched(cx, kind, (call.arg(function_at), call.arg(function_at + 1)), stream);
        }));
    }
    table.add_for_checks(
        Site::export("a host callback", 1).found_by(Lookup::Callback).on_entry(started),
    );
    // A thread of the program's own runs callbacks only inside this call.
    table.add_for_checks(Site::export("aclrtProcessReport", 0).inside(Inside::Program).on_return(
        |cx, _, _| {
            cx.process.callbacks.end_run(&mut cx.thread.callback, cx.out);
            if cx.thread.callback.leave() {
                cx.emit_now(Kind::CallbackEnd);
            }
        },
    ));
}

fn launched(cx: &mut Context, kind: LaunchKind, call: Call, stream: StreamId) {
    cx.process.callbacks.name_function(call.0, cx.out.overflows());
    let name = Some(cx.symbol(call.0)).filter(|name| *name != NameId::NONE);
    let name = name.unwrap_or_else(|| cx.name("(host callback)"));
    let (id, accesses) = (cx.next_launch(), Accesses::new());
    let launch = Launch { id, name, kind, stream, accesses, gap: None, blocks: 0 };
    if let Some(origin) = cx.process.graphs.capture_of(stream) {
        cx.process.callbacks.capture(origin, Callback { call, launch: id });
    } else if cx.on_queue || !cx.process.callbacks.has_room(cx.out.overflows()) {
        // The callback's start will not be seen, so it may come at any moment.
        cx.emit_sync(Scope::Stream(stream));
    } else {
        return cx.process.callbacks.launch(launch, call, cx.provenance, cx.out);
    }
    cx.emit(Kind::Launch(launch));
}

pub fn replay(cx: &mut Context, replay: Replay) {
    cx.process.host_buffers.note_replay(cx.provenance.time);
    if cx.on_queue {
        cx.emit(Kind::Replay(replay));
    } else {
        cx.process.callbacks.replay(replay, cx.provenance, cx.out);
    }
}

fn started(cx: &mut Context, hit: &Hit) {
    let call = (hit.instruction(), hit.arg(0));
    let run = cx.process.callbacks.start(call, &mut cx.thread.callback, cx.out);
    cx.emit_now(Kind::CallbackBegin(run));
}

/// A blocking copy that no known callback makes.
pub struct Unclaimed {
    pub accesses: Accesses,
    pub download: Option<Kind>,
    /// Its thread may be running a callback that was queued unseen.
    pub may_be_callback: bool,
}

/// Gives a blocking copy to the callback that makes it, or else gives it back.
pub fn claim(
    cx: &mut Context,
    mut accesses: Accesses,
    download: Option<Kind>,
) -> Option<Unclaimed> {
    let foreign = !cx.thread.drives_streams() && cx.provenance.thread != cx.process.pid;
    let may_run_unseen =
        foreign && (cx.process.since_cut.began.is_some() || !cx.process.callbacks.all_probed());
    if !cx.thread.callback.runs_callbacks() && !may_run_unseen {
        return Some(Unclaimed { accesses, download, may_be_callback: false });
    }
    // A callback's own buffers come from the heap, and change hands unseen.
    accesses.retain(|access| cx.memory().is_runtime_memory(access.region.start));
    let Some(run) = cx.process.callbacks.run_on(&cx.thread.callback, cx.out) else {
        return Some(Unclaimed { accesses, download, may_be_callback: true });
    };
    let download = download.map(|download| (cx.provenance, download));
    cx.process.callbacks.add_copy(run, accesses, download, cx.out);
    None
}

pub fn expire(cx: &mut Context) {
    if cx.quiet_ns() > QUIET_NS {
        cx.process.callbacks.end_run(&mut cx.thread.callback, cx.out);
    }
}
