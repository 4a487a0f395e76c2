//! Capturing, updating, replaying and destroying ACL graphs.
//!
//! All but the replay are followed between windows too, so that a graph that changed unseen is
//! never checked as it used to be.

use npusan_common::plan::{ALWAYS, STACK};

use super::callbacks;
use crate::activity::{GraphId, GroupId, Kind, LaunchKind, Metric, Replay, Scope, StreamId};
use crate::ascend::context::{Cx, Work};
use crate::ascend::program::Note;
use crate::ascend::site::{Site, Table};
use crate::ascend::survey::Stake;
use crate::capture::{Hit, Read, arg};

#[derive(Default)]
pub struct State {
    /// The streams on which a capture began.
    capturing: Vec<StreamId>,
    captures: u64,
    replays: u64,
}

impl State {
    pub fn capturing(&self) -> bool {
        !self.capturing.is_empty()
    }

    pub fn forget_captures(&mut self) {
        self.capturing.clear();
    }

    pub fn progress(&self) -> (bool, u64, u64) {
        (self.capturing(), self.captures, self.replays)
    }
}

pub fn sites(table: &mut Table) {
    let site = |name| Site::cann(name, 2).stake(Stake::Ordering).with(ALWAYS | STACK);
    table.check(site("aclmdlRICaptureBegin").on_success(|cx, call, _| {
        let stream = cx.stream(call.arg(0));
        cx.program.graphs.capturing.push(stream);
        cx.program.graphs.captures += 1;
        awake(cx, Kind::CaptureBegin { stream });
    }));
    let mut end = site("aclmdlRICaptureEnd");
    let model = end.at_return().read(Read::new(arg(1), 8));
    table.check(end.on_return(move |cx, call, exit| {
        let stream = cx.stream(call.arg(0));
        let graph = exit.u64(model, 0).filter(|_| exit.status() == 0).map(GraphId);
        cx.program.graphs.capturing.retain(|capturing| *capturing != stream);
        callbacks::captured(cx, graph);
        match graph {
            // Its handle may be that of an older graph.
            Some(graph) if cx.program.dozing => cx.emit(Kind::GraphDestroyed { graph }),
            _ => awake(cx, Kind::CaptureEnd { stream, graph }),
        }
    }));
    table.check(site("aclmdlRIDestroy").on_entry(|cx, call| {
        let graph = GraphId(call.arg(0));
        cx.program.callbacks.forget_graph(graph);
        cx.emit(Kind::GraphDestroyed { graph });
    }));

    let grouping = |name| Site::cann(name, 2).stake(Stake::Ordering);
    table.check(grouping("aclmdlRICaptureTaskGrpBegin").on_success(|cx, call, _| {
        let stream = cx.stream(call.arg(0));
        cx.emit(Kind::GroupBegin { stream });
    }));
    let mut end = grouping("aclmdlRICaptureTaskGrpEnd");
    let handle = end.at_return().read(Read::new(arg(1), 8));
    table.check(end.on_return(move |cx, call, exit| {
        let group = exit.u64(handle, 0).filter(|_| exit.status() == 0).map(GroupId);
        let stream = cx.stream(call.arg(0));
        cx.emit(Kind::GroupEnd { stream, group });
    }));
    // At entry only: a service updates a group per layer at every step.
    table.check(site("aclmdlRICaptureTaskUpdateBegin").on_entry(|cx, call| {
        let stream = cx.stream(call.arg(0));
        cx.emit(Kind::UpdateBegin { stream, group: GroupId(call.arg(1)) });
        if cx.program.dozing {
            let name = cx.name("(updated between windows)");
            cx.launch(LaunchKind::Operator, name, stream, Work::unseen());
            cx.emit(Kind::UpdateEnd { stream });
        }
    }));
    table.check(grouping("aclmdlRICaptureTaskUpdateEnd").on_entry(|cx, call| {
        let stream = cx.stream(call.arg(0));
        cx.emit(Kind::UpdateEnd { stream });
    }));

    let replay = |name| Site::cann(name, 2).owns_work().with(STACK);
    table.add(
        replay("aclmdlRIExecuteAsync")
            .on_entry(|cx, call| {
                let stream = cx.stream(call.arg(1));
                replayed(cx, call, stream);
            })
            .on_return(|cx, call, exit| cx.time(Metric::Replay, call, exit)),
    );
    // It runs on a stream of the runtime's own, and returns when that is done.
    table.add(
        replay("aclmdlRIExecute")
            .on_entry(|cx, call| {
                let stream = cx.stream(BLOCKING_REPLAY_STREAM);
                replayed(cx, call, stream);
            })
            .on_return(|cx, call, exit| {
                if let Some(stream) = cx.note.stream.filter(|_| exit.status() == 0) {
                    super::syncs::completed(cx, Scope::Stream(stream));
                }
                cx.time(Metric::Replay, call, exit);
            }),
    );
}

/// No real stream has this handle.
const BLOCKING_REPLAY_STREAM: u64 = 1;

fn awake(cx: &mut Cx, kind: Kind) {
    if !cx.program.dozing {
        cx.emit(kind);
    }
}

fn replayed(cx: &mut Cx, call: &Hit, stream: StreamId) {
    let (id, graph) = (cx.next_launch(), GraphId(call.arg(0)));
    cx.program.graphs.replays += 1;
    cx.note =
        Note { name: cx.name("aclmdlRIExecuteAsync"), launch: id, stream: Some(stream), bytes: 0 };
    if cx.shared.needs.checks {
        callbacks::replay(cx, Replay { id, graph, stream, callbacks: Vec::new() });
    }
}
