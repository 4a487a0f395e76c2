//! Host functions in a stream, and the blocking copies that they make there.
//!
//! Such a copy happens at the callback's place in its stream, but is seen much later, on a thread
//! of the runtime. So a callback reserves its place, and a probe on its function tells which one a
//! thread is running. A copy that might be a callback's, but cannot be placed, is left unchecked.

use std::collections::VecDeque;

use npusan_common::plan::STACK;
use rustc_hash::FxHashMap;

use crate::activity::{
    Accesses, Check, GraphId, Kind, Launch, LaunchKind, NameId, Replay, Scope, StreamId,
};
use crate::ascend::context::{Cx, Shared};
use crate::ascend::order::Ticket;
use crate::ascend::program::Program;
use crate::ascend::site::{Place, Site, Table};
use crate::capture::{Hit, arg};

const MAX_FUNCTIONS: usize = 64;
const MAX_AWAITED: usize = 16384;
const MAX_GRAPHS: usize = 4096;
/// How long everything after a callback waits for it to run, and then to end.
const START_NS: u64 = 10_000_000_000;
const QUIET_NS: u64 = 500_000_000;

const UNPLACED: &str = "a blocking copy came from what may be a host callback that was queued \
    unseen, so it was not checked";

#[derive(Clone, Copy, PartialEq)]
struct Callback {
    function: u64,
    argument: u64,
    /// Its `Launch::id`.
    launch: u64,
}

/// One run of a callback, which is to come or under way.
#[derive(Clone, Copy)]
pub struct Running {
    callback: Callback,
    stream: StreamId,
    /// Holds its `Launch`, or the `Replay` of its graph.
    ticket: Ticket,
    since: u64,
    /// Its function was probed before it could start.
    probed: bool,
    started: bool,
}

#[derive(Default)]
pub struct State {
    /// When each function's probe went live.
    functions: FxHashMap<u64, Option<u64>>,
    new: Vec<u64>,
    /// In the order launched.
    awaited: VecDeque<Running>,
    capturing: Vec<Callback>,
    graphs: FxHashMap<GraphId, Vec<Callback>>,
}

impl State {
    pub fn take_new(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.new)
    }

    pub fn probed(&mut self, function: u64, time: u64) {
        self.functions.insert(function, Some(time));
    }

    pub fn forget_graph(&mut self, graph: GraphId) {
        self.graphs.remove(&graph);
    }
}

pub fn sites(table: &mut Table) {
    // The positions of the function, which its argument follows, and of the stream.
    for (name, function, stream) in [("aclrtLaunchHostFunc", 1, 0), ("aclrtLaunchCallback", 0, 3)] {
        let mut site = Site::export(name, 4).with(STACK);
        if table.can_hold {
            site.entry.hold_unless_probed(arg(function));
        }
        // At entry, since it may run before the call returns.
        table.check(site.on_entry(move |cx, call| {
            let blocks = stream == 0 || call.arg32(2) != 0;
            let kind = if blocks { LaunchKind::Callback } else { LaunchKind::DetachedCallback };
            let stream = cx.stream(call.arg(stream));
            launched(cx, kind, call.arg(function), call.arg(function + 1), stream);
        }));
    }
    table.check(Site::export("a host callback", 1).at(Place::Callback).on_entry(started));
}

fn launched(cx: &mut Cx, kind: LaunchKind, function: u64, argument: u64, stream: StreamId) {
    let state = &mut cx.program.callbacks;
    if state.functions.len() < MAX_FUNCTIONS && !state.functions.contains_key(&function) {
        state.functions.insert(function, None);
        state.new.push(function);
    }
    let name = Some(cx.symbol(function)).filter(|name| *name != NameId::NONE);
    let name = name.unwrap_or_else(|| cx.name("(host callback)"));
    let id = cx.next_launch();
    let launch = Kind::Launch(Launch {
        id,
        name,
        kind,
        stream,
        accesses: Accesses::new(),
        gap: None,
        blocks: 0,
    });
    let callback = Callback { function, argument, launch: id };
    if cx.program.graphs.capturing() && cx.program.callbacks.capturing.len() < MAX_AWAITED {
        cx.program.callbacks.capturing.push(callback);
        return cx.emit(launch);
    }
    hold(cx, launch, &[callback], stream);
}

pub fn captured(cx: &mut Cx, graph: Option<GraphId>) {
    let state = &mut cx.program.callbacks;
    let callbacks = std::mem::take(&mut state.capturing);
    if let Some(graph) = graph.filter(|_| !callbacks.is_empty() && state.graphs.len() < MAX_GRAPHS)
    {
        state.graphs.insert(graph, callbacks);
    }
}

pub fn replay(cx: &mut Cx, replay: Replay) {
    let callbacks = cx.program.callbacks.graphs.get(&replay.graph).cloned().unwrap_or_default();
    let stream = replay.stream;
    hold(cx, Kind::Replay(replay), &callbacks, stream);
}

/// Emits `kind` at a place that stays open until its callbacks have run.
fn hold(cx: &mut Cx, kind: Kind, callbacks: &[Callback], stream: StreamId) {
    if callbacks.is_empty() || cx.on_queue || cx.program.callbacks.awaited.len() >= MAX_AWAITED {
        return cx.emit(kind);
    }
    let ticket = cx.program.order.reserve();
    let activity = cx.shared.activity(cx.program.id, cx.origin, kind);
    cx.program.order.at(ticket).into_iter().for_each(|place| place.push(activity.clone()));
    let (state, since) = (&mut cx.program.callbacks, cx.origin.time);
    for &callback in callbacks {
        let live = state.functions.get(&callback.function).copied().flatten();
        let probed = cx.shared.can_hold || live.is_some_and(|live| live <= since);
        state.awaited.push_back(Running {
            callback,
            stream,
            ticket,
            since,
            probed,
            started: false,
        });
    }
}

fn started(cx: &mut Cx, call: &Hit) {
    end_running(cx);
    cx.thread.runs_callbacks = true;
    let (function, argument) = (call.instruction(), call.arg(0));
    let same = |run: &&mut Running| {
        !run.started && (run.callback.function, run.callback.argument) == (function, argument)
    };
    let mut candidates = cx.program.callbacks.awaited.iter_mut().filter(same);
    let Some(first) = candidates.next() else { return };
    first.started = true;
    // Only within one stream do they start in the order launched.
    let ambiguous = candidates.any(|other| other.stream != first.stream);
    cx.thread.callback = Some(*first);
    if ambiguous {
        end_running(cx);
    }
}

fn end_running(cx: &mut Cx) {
    if let Some(ended) = cx.thread.callback.take() {
        release(cx.program, cx.shared, |run| {
            run.ticket == ended.ticket && run.callback == ended.callback
        });
    }
}

/// Gives a blocking copy to the callback that makes it. Gives it back if it is the host's own.
pub fn claim(
    cx: &mut Cx,
    accesses: Accesses,
    download: Option<Kind>,
) -> Option<(Accesses, Option<Kind>)> {
    let state = &cx.program.callbacks;
    let callbacks_possible = cx.program.cut_at.is_some() || !state.functions.is_empty();
    let foreign = !cx.thread.drives_streams && cx.origin.thread != cx.program.pid;
    if !cx.thread.runs_callbacks && !(foreign && callbacks_possible) {
        return Some((accesses, download));
    }
    let alone = state.awaited.front().filter(|run| state.awaited.len() == 1 && !run.probed);
    let run = cx.thread.callback.or(alone.copied());
    let download = download.map(|kind| cx.shared.activity(cx.program.id, cx.origin, kind));
    let Some((run, place)) = run.and_then(|run| Some((run, cx.program.order.at(run.ticket)?)))
    else {
        cx.admit(Check::Races, UNPLACED);
        cx.shared.out.extend(download);
        return None;
    };
    match place.first_mut().map(|activity| &mut activity.kind) {
        Some(Kind::Launch(launch)) => launch.accesses.extend(accesses),
        Some(Kind::Replay(replay)) => match replay.callbacks.last_mut() {
            Some((node, known)) if *node == run.callback.launch => known.extend(accesses),
            _ => replay.callbacks.push((run.callback.launch, accesses)),
        },
        _ => {}
    }
    place.extend(download);
    None
}

/// A sync that began at `time` has succeeded, so the callbacks before it have run.
pub fn synced(cx: &mut Cx, scope: Scope, time: u64) {
    let covered = |run: &Running| match scope {
        Scope::Stream(stream) => run.stream == stream,
        Scope::Context(_) => true,
        Scope::Event(_) => false,
    };
    release(cx.program, cx.shared, |run| run.since < time && covered(run));
}

pub fn expire_running(cx: &mut Cx) {
    if cx.thread.open.is_empty() && cx.origin.time.saturating_sub(cx.thread.last_seen) > QUIET_NS {
        end_running(cx);
    }
}

pub fn expire_awaited(program: &mut Program, shared: &mut Shared, now: u64) {
    release(program, shared, |run| now.saturating_sub(run.since) > START_NS);
}

fn release(program: &mut Program, shared: &mut Shared, ended: impl Fn(&Running) -> bool) {
    let awaited = &mut program.callbacks.awaited;
    let mut tickets: Vec<Ticket> =
        awaited.iter().filter(|run| ended(run)).map(|run| run.ticket).collect();
    tickets.dedup();
    awaited.retain(|run| !ended(run));
    for ticket in tickets {
        if awaited.iter().all(|run| run.ticket != ticket) {
            program.order.close(ticket, &mut shared.out);
        }
    }
}
