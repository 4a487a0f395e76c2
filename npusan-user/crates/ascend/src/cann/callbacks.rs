//! Host functions in a stream, and the blocking copies that they make there.
//!
//! Such a copy happens at the callback's place in its stream, but is seen much later, on a thread
//! of the runtime. So a callback reserves its place, and a probe on its function tells which one a
//! thread is running. A copy that might be a callback's, but cannot be placed, gives only warnings.
//!
//! A callback that runs also tells the host that its stream has got that far: programs free their
//! buffers in one, or wake another thread. So it is a query of the stream, begun at its launch.

use std::collections::{BTreeMap, VecDeque};

use npusan_activity::{
    Accesses, Activity, CallbackRun, GraphId, Kind, Launch, LaunchKind, NameId, Replay, Scope,
    StreamId,
};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, arg};
use rustc_hash::FxHashMap;

use super::syncs;
use crate::context::{Cx, Shared};
use crate::order::Ticket;
use crate::program::{Origin, Program};
use crate::site::{Inside, Place, Site, Table};

const MAX_FUNCTIONS: usize = 64;
/// Launches and replays that wait for their callbacks. Each can have two queries open.
const MAX_HELD: usize = 1024;
/// Runs of callbacks that are still to come.
const MAX_AWAITED: usize = 1 << 17;
/// Callbacks in one graph, and graphs that have any.
const MAX_CAPTURED: usize = 16384;
const MAX_GRAPHS: usize = 4096;
/// How long everything after a callback waits for it to run, and then to end.
const START_NS: u64 = 10_000_000_000;
const QUIET_NS: u64 = 500_000_000;

/// A function and its argument: all that shows when a callback starts.
type Call = (u64, u64);

#[derive(Clone, Copy)]
struct Callback {
    call: Call,
    /// Its `Launch::id`.
    launch: u64,
}

/// One run of a callback, which is to come or under way.
#[derive(Clone, Copy)]
pub struct Running {
    launch: u64,
    /// The id of its own launch, or of the replay that it is part of.
    held: u64,
}

/// A launch or a replay whose place stays open until its callbacks have run.
struct Held {
    ticket: Ticket,
    stream: StreamId,
    origin: Origin,
    unfinished: usize,
    /// Whether each `Query` is open.
    asked: [bool; 2],
}

/// What the host learns from a callback that is not in a graph.
#[derive(Clone, Copy)]
enum Query {
    /// It has started, so the work before it is done.
    Started,
    /// It has made a copy, so that is done too.
    Copied,
}

/// The runs of one call that are to come, in the order launched.
#[derive(Default)]
struct Awaited {
    runs: VecDeque<Running>,
    /// They are on several streams, or one may have started unseen, so the next may be any.
    ambiguous: bool,
    /// The last of them was launched before its function was probed.
    unprobed: bool,
}

#[derive(Default)]
pub struct State {
    /// When each function's probe went live.
    functions: FxHashMap<u64, Option<u64>>,
    new: Vec<u64>,
    held: BTreeMap<u64, Held>,
    awaited: FxHashMap<Call, Awaited>,
    /// Of all that are held.
    unfinished: usize,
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

    fn has_room(&self, callbacks: usize) -> bool {
        self.held.len() < MAX_HELD && self.unfinished + callbacks <= MAX_AWAITED
    }

    /// The one callback that is to come, if its start cannot be seen.
    fn only_unprobed(&self) -> Option<Running> {
        let ((function, _), awaited) =
            self.awaited.iter().next().filter(|_| self.unfinished == 1)?;
        let in_no_file = self.functions.get(function).is_none_or(Option::is_none);
        awaited.runs.front().copied().filter(|_| awaited.unprobed || in_no_file)
    }
}

pub fn sites(table: &mut Table) {
    // The positions of the function, which its argument follows, and of the stream.
    for (name, function, stream) in [("aclrtLaunchHostFunc", 1, 0), ("aclrtLaunchCallback", 0, 3)] {
        let mut site = Site::export(name, 4).with(STACK).encloses();
        if table.can_hold {
            site.entry.hold_unless_probed(arg(function));
        }
        // At entry, since it may run before the call returns.
        table.check(site.on_entry(move |cx, call| {
            let blocks = stream == 0 || call.arg32(2) != 0;
            let kind = if blocks { LaunchKind::Callback } else { LaunchKind::DetachedCallback };
            let stream = cx.stream(call.arg(stream));
            launched(cx, kind, (call.arg(function), call.arg(function + 1)), stream);
        }));
    }
    table.check(Site::export("a host callback", 1).at(Place::Callback).on_entry(started));
    // A thread of the program's own runs callbacks only inside this call.
    table.check(Site::export("aclrtProcessReport", 0).inside(Inside::Program).on_return(
        |cx, _, _| {
            end_running(cx);
            if std::mem::take(&mut cx.thread.runs_callbacks) {
                cx.emit_now(Kind::CallbackEnd);
            }
        },
    ));
}

fn launched(cx: &mut Cx, kind: LaunchKind, call: Call, stream: StreamId) {
    let (state, function) = (&mut cx.program.callbacks, call.0);
    if state.functions.len() < MAX_FUNCTIONS && !state.functions.contains_key(&function) {
        state.functions.insert(function, None);
        state.new.push(function);
    }
    let name = Some(cx.symbol(function)).filter(|name| *name != NameId::NONE);
    let name = name.unwrap_or_else(|| cx.name("(host callback)"));
    let (id, accesses) = (cx.next_launch(), Accesses::new());
    let launch = Kind::Launch(Launch { id, name, kind, stream, accesses, gap: None, blocks: 0 });
    let callback = Callback { call, launch: id };
    if cx.program.graphs.capturing() {
        let capturing = &mut cx.program.callbacks.capturing;
        capturing.extend((capturing.len() < MAX_CAPTURED).then_some(callback));
        return cx.emit(launch);
    }
    // Where its start will not be seen, it may be at any moment.
    if cx.on_queue || !cx.program.callbacks.has_room(1) {
        syncs::completed(cx, Scope::Stream(stream));
        return cx.emit(launch);
    }
    let begin = |query| {
        let kind = Kind::SyncBegin(Scope::Stream(stream));
        cx.shared.activity(cx.program.id, asker(cx.origin, id, query), kind)
    };
    let launch = cx.shared.activity(cx.program.id, cx.origin, launch);
    let activities = [begin(Query::Started), launch, begin(Query::Copied)];
    hold(cx, id, stream, activities, &[callback], true);
    if !is_probed(cx, function) {
        answer(cx.program, cx.shared, id, Query::Started, true);
    }
}

/// Whether a start of `function` from now on will be seen. Under `run`, the thread that names a new
/// one is stopped until it is probed.
fn is_probed(cx: &Cx, function: u64) -> bool {
    let state = &cx.program.callbacks;
    match state.functions.get(&function) {
        Some(Some(live)) => *live <= cx.origin.time,
        _ => cx.shared.can_hold && state.new.contains(&function),
    }
}

pub fn captured(cx: &mut Cx, graph: Option<GraphId>) {
    let state = &mut cx.program.callbacks;
    let callbacks = std::mem::take(&mut state.capturing);
    let Some(graph) = graph else { return };
    state.graphs.remove(&graph);
    if !callbacks.is_empty() && state.graphs.len() < MAX_GRAPHS {
        state.graphs.insert(graph, callbacks);
    }
}

pub fn replay(cx: &mut Cx, replay: Replay) {
    let state = &cx.program.callbacks;
    let fits = |callbacks: &&Vec<Callback>| !cx.on_queue && state.has_room(callbacks.len());
    let Some(callbacks) = state.graphs.get(&replay.graph).filter(fits).cloned() else {
        return cx.emit(Kind::Replay(replay));
    };
    let (id, stream) = (replay.id, replay.stream);
    let activity = cx.shared.activity(cx.program.id, cx.origin, Kind::Replay(replay));
    hold(cx, id, stream, [activity], &callbacks, false);
}

/// Emits `activities` at a place that stays open until `callbacks` have run.
fn hold(
    cx: &mut Cx,
    id: u64,
    stream: StreamId,
    activities: impl IntoIterator<Item = Activity>,
    callbacks: &[Callback],
    asked: bool,
) {
    let ticket = cx.program.order.reserve();
    if let Some(place) = cx.program.order.at(ticket) {
        place.extend(activities);
    }
    for &Callback { call, launch } in callbacks {
        let unprobed = !is_probed(cx, call.0);
        let state = &mut cx.program.callbacks;
        let awaited = state.awaited.entry(call).or_default();
        let last = awaited.runs.back().and_then(|last| state.held.get(&last.held));
        awaited.ambiguous |= awaited.unprobed || last.is_some_and(|last| last.stream != stream);
        awaited.unprobed = unprobed;
        awaited.runs.push_back(Running { launch, held: id });
    }
    let (origin, unfinished) = (cx.origin, callbacks.len());
    let state = &mut cx.program.callbacks;
    state.unfinished += unfinished;
    state.held.insert(id, Held { ticket, stream, origin, unfinished, asked: [asked; 2] });
}

/// Many queries are open at once, so each has a thread of its own, above any real one.
fn asker(launched: Origin, id: u64, query: Query) -> Origin {
    Origin { thread: 1 << 31 | (id as u32) << 1 | query as u32, ..launched }
}

fn answer(program: &mut Program, shared: &mut Shared, id: u64, query: Query, done: bool) {
    if let Some(held) = program.callbacks.held.get_mut(&id)
        && std::mem::take(&mut held.asked[query as usize])
    {
        let origin = asker(held.origin, id, query);
        let activity = shared.activity(program.id, origin, Kind::SyncEnd { done });
        program.order.push(activity, &mut shared.out);
    }
}

fn started(cx: &mut Cx, hit: &Hit) {
    end_running(cx);
    cx.thread.runs_callbacks = true;
    let (state, call) = (&mut cx.program.callbacks, (hit.instruction(), hit.arg(0)));
    let Some(awaited) = state.awaited.get_mut(&call) else {
        return cx.emit_now(Kind::CallbackBegin(None));
    };
    let ambiguous = awaited.ambiguous;
    let candidates: Vec<Running> =
        awaited.runs.iter().take(if ambiguous { MAX_HELD } else { 1 }).copied().collect();
    cx.thread.callback = awaited.runs.pop_front();
    if awaited.runs.is_empty() {
        state.awaited.remove(&call);
    }
    for run in candidates {
        answer(cx.program, cx.shared, run.held, Query::Started, true);
    }
    if ambiguous {
        end_running(cx);
    }
    let run = cx.thread.callback.map(|run| CallbackRun { launch: run.launch, replay: run.held });
    cx.emit_now(Kind::CallbackBegin(run));
}

fn end_running(cx: &mut Cx) {
    let Some(ended) = cx.thread.callback.take() else { return };
    let state = &mut cx.program.callbacks;
    let Some(held) = state.held.get_mut(&ended.held) else { return };
    held.unfinished -= 1;
    state.unfinished -= 1;
    if held.unfinished == 0 {
        close(cx.program, cx.shared, ended.held);
    }
}

/// A blocking copy that no known callback makes.
pub struct Unclaimed {
    pub accesses: Accesses,
    pub download: Option<Kind>,
    /// Its thread may be running a callback that was queued unseen.
    pub may_be_callback: bool,
}

/// Gives a blocking copy to the callback that makes it, or else gives it back.
pub fn claim(cx: &mut Cx, mut accesses: Accesses, download: Option<Kind>) -> Option<Unclaimed> {
    let state = &cx.program.callbacks;
    let all_probed =
        || state.functions.len() < MAX_FUNCTIONS && state.functions.values().all(Option::is_some);
    let foreign = !cx.thread.drives_streams && cx.origin.thread != cx.program.pid;
    let may_run_unseen = foreign && (cx.program.cut_at.is_some() || !all_probed());
    if !cx.thread.runs_callbacks && !may_run_unseen {
        return Some(Unclaimed { accesses, download, may_be_callback: false });
    }
    // Its own buffers come from the heap, and change hands unseen.
    accesses.retain(|access| cx.is_runtime_memory(access.region.start));
    let run = cx.thread.callback.or_else(|| state.only_unprobed());
    let place = run.and_then(|run| cx.program.order.at(state.held.get(&run.held)?.ticket));
    let (Some(run), Some(place)) = (run, place) else {
        return Some(Unclaimed { accesses, download, may_be_callback: true });
    };
    let mut kinds = place.iter_mut().map(|activity| &mut activity.kind);
    match kinds.find(|kind| matches!(kind, Kind::Launch(_) | Kind::Replay(_))) {
        Some(Kind::Launch(launch)) => launch.accesses.extend(accesses),
        Some(Kind::Replay(replay)) => match replay.callbacks.last_mut() {
            Some((node, known)) if *node == run.launch => known.extend(accesses),
            _ => replay.callbacks.push((run.launch, accesses)),
        },
        _ => {}
    }
    place.extend(download.map(|kind| cx.shared.activity(cx.program.id, cx.origin, kind)));
    answer(cx.program, cx.shared, run.held, Query::Copied, true);
    None
}

/// A sync that began at `time` has succeeded, so the callbacks before it have run.
pub fn synced(cx: &mut Cx, scope: Scope, time: u64) {
    let covered = |held: &Held| match scope {
        Scope::Stream(stream) => held.stream == stream,
        Scope::Context(_) => true,
        Scope::Event(_) | Scope::Graph(_) => false,
    };
    release(cx.program, cx.shared, |held| held.origin.time < time && covered(held));
}

pub fn expire_running(cx: &mut Cx) {
    if cx.origin.time.saturating_sub(cx.thread.last_seen) > QUIET_NS {
        end_running(cx);
    }
}

pub fn expire_awaited(program: &mut Program, shared: &mut Shared, now: u64) {
    release(program, shared, |held| now.saturating_sub(held.origin.time) > START_NS);
}

fn release(program: &mut Program, shared: &mut Shared, ended: impl Fn(&Held) -> bool) {
    let held = program.callbacks.held.iter();
    let ids: Vec<u64> = held.filter(|(_, held)| ended(held)).map(|(id, _)| *id).collect();
    if ids.is_empty() {
        return;
    }
    ids.into_iter().for_each(|id| close(program, shared, id));
    let State { awaited, held, .. } = &mut program.callbacks;
    awaited.retain(|_, awaited| {
        awaited.runs.retain(|run| held.contains_key(&run.held));
        !awaited.runs.is_empty()
    });
}

/// A callback that has not been seen to start may do so at any moment from now on.
fn close(program: &mut Program, shared: &mut Shared, id: u64) {
    answer(program, shared, id, Query::Started, true);
    answer(program, shared, id, Query::Copied, false);
    if let Some(held) = program.callbacks.held.remove(&id) {
        program.callbacks.unfinished -= held.unfinished;
        program.order.close(held.ticket, &mut shared.out);
    }
}
