//! What torch_npu's `NPUGraph` does around CANN's calls: it gives each capture a private pool, and
//! fills the random generator's state before a capture and a replay.

use npusan_activity::{Check, GraphId, PoolId, StreamId};
use npusan_trace::capture::{Read, arg};

use super::pools;
use crate::context::Context;
use crate::locate::pools::REPLAY;
use crate::site::{Lookup, Site, SiteTable};
use crate::state::captures::{Capture, Prologue};
use crate::state::pools::MempoolId;

/// Its later parameters differ between versions. The first is the pool's id, in two registers.
const CAPTURE_BEGIN: &str = "_ZN7c10_npu8NPUGraph13capture_beginE";
/// An `NPUGraph` is at least this long. It starts with CANN's handle, and holds its pool's id.
const GRAPH_BYTES: i32 = 64;

const POOLS_UNKNOWN: &str = "the field that names a block's pool in libtorch_npu.so could not be \
    confirmed, so a block counts as a graph's only if it was allocated during a capture; `npusan \
    doctor --library` gives the reason";

pub fn sites(table: &mut SiteTable) {
    let begin = Site::export(CAPTURE_BEGIN, 3).found_by(Lookup::Prefixed { beside: REPLAY });
    table.add_for_checks(begin.on_entry(|cx, call| {
        let own_pool = call.arg(1) == 0 && call.arg(2) == 0;
        cx.thread.prologue = Some(Prologue::Capture { own_pool });
    }));
    let mut replay = Site::export(REPLAY, 1);
    let object = replay.entry.read(Read::new(arg(0), GRAPH_BYTES));
    table.add_for_checks(replay.on_entry(move |cx, call| {
        let id = |at| Some(MempoolId(call.u64(object, at)?, call.u64(object, at + 8)?));
        let graph = GraphId(call.u64(object, 0).unwrap_or(0));
        let pool = cx.process.pools.support().graph_pool_id().and_then(id);
        cx.thread.prologue = Some(Prologue::Replay { graph, pool });
    }));
}

/// CANN has begun a capture on `stream`, which is torch_npu's if it had a `prologue`.
pub fn begun(cx: &mut Context, stream: StreamId, prologue: Option<Prologue>) {
    cx.process.since_cut.captures.end(stream);
    let Some(Prologue::Capture { own_pool }) = prologue else { return };
    if !cx.process.pools.support().names_pools() {
        cx.blind_spot(Check::Lifetimes, POOLS_UNKNOWN);
    }
    cx.process.since_cut.captures.begin(stream, cx.provenance.thread, own_pool);
}

/// A block has been allocated in a private pool, for the stream `owner`.
pub fn allocated(cx: &mut Context, pool: PoolId, owner: StreamId) {
    let (users, thread) = (cx.process.pools.users(), cx.provenance.thread);
    if let Some(correction) = cx.process.since_cut.captures.allocated(pool, owner, thread, users) {
        cx.emit_now(correction);
    }
}

/// The capture on `stream` has ended, and has given `graph` unless it failed.
pub fn ended(cx: &mut Context, stream: StreamId, graph: Option<GraphId>) {
    let capture = cx.process.since_cut.captures.end(stream);
    let Some(graph) = graph else { return };
    forget(cx, graph);
    let Some(Capture { own_pool, pool, draws, .. }) = capture else { return };
    cx.process.generators.captured(graph, draws);
    cx.process.pools.users().settle(graph);
    if let Some(pool) = pool {
        let kinds = cx.process.pools.users().assign(graph, pool, own_pool);
        kinds.into_iter().for_each(|kind| cx.emit(kind));
    }
}

/// CANN is asked to replay `graph` on `stream`.
pub fn replaying(cx: &mut Context, graph: GraphId, stream: StreamId) {
    if let Some(Prologue::Replay { graph: announced, pool }) = cx.thread.prologue.take() {
        pools::replaying(cx, graph, pool.filter(|_| announced == graph), stream);
    }
}

/// The graph is gone or has changed unseen.
pub fn forget(cx: &mut Context, graph: GraphId) {
    cx.process.pools.users().forget(graph);
    cx.process.generators.forget(graph);
}
