//! Tells the checker which private pool a replayed graph uses, and what the pools held at a cut.

use std::task::Poll;

use npusan_activity::{Check, GraphId, Kind, PoolContents, StreamId};

use crate::context::Context;
use crate::state::pools::{MempoolId, Pool, Replayed};

const UNCONFIRMED: &str = "the layout of the private pools in libtorch_npu.so could not be \
    confirmed, so the outputs of graphs whose capture was not seen are not known; `npusan doctor \
    --library` gives the reason";
const UNREADABLE: &str = "torch_npu's allocator could not be read in time, or kept changing, so the \
    outputs of graphs whose capture was not seen were not known at some replays";

/// torch_npu is about to replay a graph on `stream`. `pool` is the id that the graph holds.
pub fn replaying(cx: &mut Context, graph: GraphId, pool: Option<MempoolId>, stream: StreamId) {
    if cx.process.since_cut.began.is_none() || cx.process.pools.users().is_settled(graph) {
        return;
    }
    let Some(pool) = pool else { return cx.blind_spot(Check::Races, UNCONFIRMED) };
    let replayed = Replayed { graph, pool, device: cx.process.streams.device_of(stream) };
    cx.process.pools.start_reading(cx.out);
    match cx.process.pools.replaying(replayed) {
        Some(kinds) => kinds.into_iter().for_each(|kind| cx.emit(kind)),
        None => cx.blind_spot(Check::Races, UNREADABLE),
    }
}

/// Puts the result of a read in its place if it has come, and gives up one that is overdue.
pub fn poll(cx: &mut Context) {
    if let Poll::Ready(pools) = cx.process.pools.poll(cx.out.waiting()) {
        conclude(cx, pools);
    }
}

/// Ends a read now, because all that is held is about to be let go.
pub fn finish(cx: &mut Context) {
    let pools = cx.process.pools.last_chance();
    conclude(cx, pools);
}

fn conclude(cx: &mut Context, pools: Option<Vec<Pool>>) {
    let Some(read) = cx.process.pools.conclude(pools.as_deref()) else { return };
    if read.failed_a_replay {
        cx.blind_spot(Check::Races, UNREADABLE);
    }
    let provenance = cx.provenance.without_stack();
    for pool in pools.iter().flatten() {
        let contents = Kind::PoolContents(Box::new(contents(cx, pool)));
        cx.out.add_at(read.place, provenance, contents);
    }
    for assignment in read.assignments {
        cx.out.add_at(read.place, provenance, assignment);
    }
    cx.out.close(read.place);
}

fn contents(cx: &mut Context, pool: &Pool) -> PoolContents {
    let live = pool.blocks.iter().filter(|block| block.allocated);
    let live = live.map(|block| (block.span, cx.stream_on(block.stream, pool.device))).collect();
    PoolContents { pool: pool.address, segments: pool.segments(), live }
}
