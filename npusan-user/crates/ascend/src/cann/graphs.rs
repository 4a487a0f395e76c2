//! Capturing, updating, replaying and destroying ACL graphs.
//!
//! All but the replay are followed between windows too, so that a graph that changed unseen is
//! never checked as it used to be.

use npusan_activity::{GraphId, GroupId, Kind, LaunchKind, Metric, Replay, Scope, StreamId};
use npusan_common::plan::{ALWAYS, STACK};
use npusan_trace::capture::{Hit, Read, arg};

use super::{atb, building, callbacks};
use crate::context::Context;
use crate::operands::Work;
use crate::site::Purpose;
use crate::site::{Site, SiteTable};
use crate::state::calls::TimedWork;
use crate::torch::captures;

pub fn sites(table: &mut SiteTable) {
    capture_sites(table);
    change_sites(table);
    group_sites(table);
    replay_sites(table);
}

/// A site that stays attached between sampling windows.
fn site(name: &'static str) -> Site {
    Site::cann(name, 2).purpose(Purpose::Ordering).with(ALWAYS | STACK)
}

fn capture_sites(table: &mut SiteTable) {
    // The second captures the body of a conditional node, which is never replayed by itself.
    for name in ["aclmdlRICaptureBegin", "aclmdlRICaptureToModelRIBegin"] {
        table.add_for_checks(site(name).on_return(|cx, call, exit| {
            let prologue = cx.thread.prologue.take();
            if exit.status() != 0 {
                return;
            }
            let stream = cx.stream(call.arg(0));
            captures::begun(cx, stream, prologue);
            // The end of an earlier capture on this stream may have been lost.
            cx.process.callbacks.end_capture(stream, None);
            cx.process.graphs.begin_capture(stream);
            emit_in_window(cx, Kind::CaptureBegin { stream });
        }));
    }
    let mut end = site("aclmdlRICaptureEnd");
    let model = end.at_return().read(Read::new(arg(1), 8));
    table.add_for_checks(end.on_return(move |cx, call, exit| {
        let stream = cx.stream(call.arg(0));
        let graph = exit.u64(model, 0).filter(|_| exit.status() == 0).map(GraphId);
        building::end_capture(cx, stream);
        cx.process.callbacks.end_capture(stream, graph);
        match graph {
            // Its handle may be that of an older graph.
            Some(graph) if cx.process.is_between_windows() => {
                cx.emit(Kind::GraphDestroyed { graph })
            }
            _ => emit_in_window(cx, Kind::CaptureEnd { stream, graph }),
        }
        captures::ended(cx, stream, graph);
    }));
}

fn change_sites(table: &mut SiteTable) {
    for destroy in [site("aclmdlRIDestroy"), site("rtModelDestroy").direct_only()] {
        table.add_for_checks(destroy.on_success(|cx, call, _| {
            let graph = GraphId(call.arg(0));
            // It waits for the replays that are running, and fails if they take too long.
            if !cx.process.is_between_windows() {
                cx.emit_sync(Scope::Graph(graph));
            }
            building::end(cx, graph);
            forget(cx, graph);
        }));
    }
    // It applies edits that were not seen, so the graph is opaque from then on.
    table.add_for_checks(
        site("aclmdlRIUpdate").on_entry(|cx, call| forget(cx, GraphId(call.arg(0)))),
    );
    // Its parameters are too large for registers: x86_64 passes them apart, aarch64 by address.
    let stream = usize::from(cfg!(target_arch = "aarch64"));
    table.add_for_checks(Site::cann("aclmdlRIAddCondTask", 2).with(STACK).on_success(
        move |cx, call, _| {
            let (name, stream) = (cx.name("(conditional node)"), cx.stream(call.arg(stream)));
            cx.launch(LaunchKind::Model, name, stream, Work::unseen());
        },
    ));
}

fn group_sites(table: &mut SiteTable) {
    let grouping = |name| Site::cann(name, 2).purpose(Purpose::Ordering);
    table.add_for_checks(grouping("aclmdlRICaptureTaskGrpBegin").on_success(|cx, call, _| {
        let stream = cx.stream(call.arg(0));
        cx.emit(Kind::GroupBegin { stream });
    }));
    let mut end = grouping("aclmdlRICaptureTaskGrpEnd");
    let handle = end.at_return().read(Read::new(arg(1), 8));
    table.add_for_checks(end.on_return(move |cx, call, exit| {
        let group = exit.u64(handle, 0).filter(|_| exit.status() == 0).map(GroupId);
        let stream = cx.stream(call.arg(0));
        cx.emit(Kind::GroupEnd { stream, group });
    }));
    // At entry only: a service updates a group per layer at every step.
    table.add_for_checks(site("aclmdlRICaptureTaskUpdateBegin").on_entry(|cx, call| {
        let stream = cx.stream(call.arg(0));
        cx.emit(Kind::UpdateBegin { stream, group: GroupId(call.arg(1)) });
        if cx.process.is_between_windows() {
            let name = cx.name("(updated between windows)");
            cx.launch(LaunchKind::Operator, name, stream, Work::unseen());
            cx.emit(Kind::UpdateEnd { stream });
        }
    }));
    table.add_for_checks(grouping("aclmdlRICaptureTaskUpdateEnd").on_entry(|cx, call| {
        let stream = cx.stream(call.arg(0));
        cx.emit(Kind::UpdateEnd { stream });
    }));
}

fn replay_sites(table: &mut SiteTable) {
    let replay = |name| Site::cann(name, 2).owns_work().with(STACK);
    table.add(
        replay("aclmdlRIExecuteAsync")
            .on_entry(|cx, call| {
                // ATB replays graphs of its own, with addresses that it changes unseen.
                if cx.enclosed {
                    return atb::launched(cx, call.arg(1));
                }
                let stream = cx.stream(call.arg(1));
                replayed(cx, call, stream);
            })
            .on_return(|cx, call, exit| cx.emit_timing(Metric::Replay, call, exit)),
    );
    // GE runs its models by these. They are taken at their entry, which costs a replay one hit.
    for name in ["rtModelExecute", "rtModelExecuteSync", "rtsModelExecuteAsync"] {
        let site = Site::export(name, 2).purpose(Purpose::Work).with(STACK).direct_only();
        table.add_for_checks(site.on_entry(|cx, call| {
            let stream = cx.stream(call.arg(1));
            replayed(cx, call, stream);
        }));
    }
    // It runs on a stream of the runtime's own, and returns when that is done.
    table.add(
        replay("aclmdlRIExecute")
            .on_entry(|cx, call| {
                let stream = cx.stream(BLOCKING_REPLAY_STREAM);
                replayed(cx, call, stream);
            })
            .on_return(|cx, call, exit| {
                if let Some(stream) = cx.timed.stream.filter(|_| exit.status() == 0) {
                    cx.emit_sync(Scope::Stream(stream));
                }
                cx.emit_timing(Metric::Replay, call, exit);
            }),
    );
}

/// No real stream has this handle.
const BLOCKING_REPLAY_STREAM: u64 = 1;

fn forget(cx: &mut Context, graph: GraphId) {
    cx.process.callbacks.forget_graph(graph);
    captures::forget(cx, graph);
    cx.emit(Kind::GraphDestroyed { graph });
}

fn emit_in_window(cx: &mut Context, kind: Kind) {
    if !cx.process.is_between_windows() {
        cx.emit(kind);
    }
}

fn replayed(cx: &mut Context, call: &Hit, stream: StreamId) {
    let (id, graph) = (cx.next_launch(), GraphId(call.arg(0)));
    cx.process.graphs.count_replay();
    captures::replaying(cx, graph, stream);
    cx.timed = TimedWork {
        name: cx.name("aclmdlRIExecuteAsync"),
        launch: id,
        stream: Some(stream),
        bytes: 0,
    };
    if cx.needs().checks {
        callbacks::replay(cx, Replay { id, graph, stream, callbacks: Vec::new() });
    }
}
