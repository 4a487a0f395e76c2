//! What torch_npu's `NPUGraph` does around CANN's calls: it gives each capture a private pool, and
//! fills the random generator's state before a capture and a replay.

use npusan_activity::{Check, GraphId, PoolId, StreamId};
use npusan_trace::capture::{Read, arg};

use super::generator::{self, Draws};
use super::pools::{self, MempoolId};
use crate::context::Cx;
use crate::site::{Place, Site, Table};

/// Its later parameters differ between versions. The first is the pool's id, in two registers.
const CAPTURE_BEGIN: &str = "_ZN7c10_npu8NPUGraph13capture_beginE";
const REPLAY: &str = "_ZN7c10_npu8NPUGraph6replayEv";
/// An `NPUGraph` is at least this long. It starts with CANN's handle, and holds its pool's id.
const GRAPH_BYTES: i32 = 64;

const POOLS_UNKNOWN: &str = "the field that names a block's pool in libtorch_npu.so could not be \
    confirmed, so a block counts as a graph's only if it was allocated during a capture; `npusan \
    doctor --library` gives the reason";

/// What torch_npu is about to ask of CANN on a thread.
#[derive(Clone, Copy)]
pub enum Prologue {
    /// The pool is the graph's own unless the program has named one.
    Capture {
        own_pool: bool,
    },
    Replay {
        graph: GraphId,
        pool: Option<MempoolId>,
    },
}

#[derive(Default)]
pub struct State {
    open: Vec<Capture>,
}

struct Capture {
    stream: StreamId,
    thread: u32,
    own_pool: bool,
    /// Where its first block came from.
    pool: Option<PoolId>,
    draws: Draws,
}

impl State {
    /// What each capture that is under way has drawn from the generators.
    pub fn draws(&mut self) -> impl Iterator<Item = &mut Draws> {
        self.open.iter_mut().map(|capture| &mut capture.draws)
    }
}

pub fn sites(table: &mut Table) {
    let begin = Site::export(CAPTURE_BEGIN, 3).at(Place::Prefixed { beside: REPLAY });
    table.check(begin.on_entry(|cx, call| {
        let own_pool = call.arg(1) == 0 && call.arg(2) == 0;
        cx.thread.prologue = Some(Prologue::Capture { own_pool });
    }));
    let mut replay = Site::export(REPLAY, 1);
    let object = replay.entry.read(Read::new(arg(0), GRAPH_BYTES));
    table.check(replay.on_entry(move |cx, call| {
        let id = |at| Some(MempoolId(call.u64(object, at)?, call.u64(object, at + 8)?));
        let graph = GraphId(call.u64(object, 0).unwrap_or(0));
        let pool = cx.program.pools.support.graph_pool_id().and_then(id);
        cx.thread.prologue = Some(Prologue::Replay { graph, pool });
    }));
}

/// CANN has begun a capture on `stream`, which is torch_npu's if it had a `prologue`.
pub fn begun(cx: &mut Cx, stream: StreamId, prologue: Option<Prologue>) {
    cx.program.captures.open.retain(|capture| capture.stream != stream);
    let Some(Prologue::Capture { own_pool }) = prologue else { return };
    if !cx.program.pools.support.names_pools {
        cx.admit(Check::Lifetimes, POOLS_UNKNOWN);
    }
    let (thread, draws) = (cx.origin.thread, Draws::default());
    cx.program.captures.open.push(Capture { stream, thread, own_pool, pool: None, draws });
}

/// A block has been allocated in a private pool, for the stream `owner`.
pub fn allocated(cx: &mut Cx, pool: PoolId, owner: StreamId) {
    let (open, users) = (&mut cx.program.captures.open, &mut cx.program.pools.users);
    let is_first = |capture: &&mut Capture| {
        capture.pool.is_none() && (capture.stream == owner || capture.thread == cx.origin.thread)
    };
    if let Some(capture) = open.iter_mut().find(is_first) {
        capture.pool = Some(pool);
        if capture.own_pool {
            users.created(pool);
        }
    }
    let is_own = open.iter().any(|capture| capture.own_pool && capture.pool == Some(pool));
    if !is_own && let Some(correction) = users.share(pool) {
        cx.emit_now(correction);
    }
}

/// The capture on `stream` has ended, and has given `graph` unless it failed.
pub fn ended(cx: &mut Cx, stream: StreamId, graph: Option<GraphId>) {
    let capture = cx.program.captures.open.extract_if(.., |it| it.stream == stream).last();
    let Some(graph) = graph else { return };
    forget(cx, graph);
    let Some(Capture { own_pool, pool, draws, .. }) = capture else { return };
    cx.program.generators.captured(graph, draws);
    cx.program.pools.users.settle(graph);
    if let Some(pool) = pool {
        let kinds = cx.program.pools.users.assign(graph, pool, own_pool);
        kinds.into_iter().for_each(|kind| cx.emit(kind));
    }
}

/// CANN is asked to replay `graph` on `stream`.
pub fn replaying(cx: &mut Cx, graph: GraphId, stream: StreamId) {
    if let Some(Prologue::Replay { graph: announced, pool }) = cx.thread.prologue.take() {
        pools::replaying(cx, graph, pool.filter(|_| announced == graph), stream);
    }
}

/// The graph is gone or has changed unseen.
pub fn forget(cx: &mut Cx, graph: GraphId) {
    cx.program.pools.users.forget(graph);
    generator::forget(cx, graph);
}
