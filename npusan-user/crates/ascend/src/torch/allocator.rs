//! The caching allocator: allocation, free, and the streams that guard a freed block.
//!
//! A free shows how many streams the block was recorded on, and the same thread then records one
//! event on each. That is more exact than `recordStream` and `eraseStream`, which can return
//! early, and it also holds for a block that was recorded before npusan attached.
//!
//! While a capture or a `MemPool` is active, the allocator puts those records off. Its own are told
//! from the program's by what it does first, which is to ask for the current context. Outside a
//! capture, the guards are then the streams that `recordStream` has named, if those are known.

use npusan_activity::{Block, EventId, Guards, Kind, Origin, PoolId, Span, StreamId, limit};
use npusan_common::plan::{RESULT, STACK};
use npusan_trace::capture::{Chunk, Hit, Number, Read, Reads, arg};
use smallvec::SmallVec;

use super::captures;
use crate::context::Context;
use crate::locate::TorchSite;
use crate::locate::block::{self, RawBlock};
use crate::locate::pools::{BLOCK_POOL, POOL_OWNER};
use crate::site::Purpose;
use crate::site::{Lookup, Site, SiteTable};
use crate::state::SinceCut;
use crate::state::allocator::{PendingFree, TorchStream, Waiter};

limit!(GUARDS = "recorded streams": 4096, "streams that one block was recorded on",
    Refuses("No process has so many, so the free counts as a lost record"));

pub fn sites(table: &mut SiteTable) {
    block_sites(table);
    record_stream_sites(table);
}

fn block_sites(table: &mut SiteTable) {
    let lifetime =
        |site, arguments| Site::torch(site, arguments).purpose(Purpose::Lifetimes).with(STACK);

    let mut new_block = lifetime(TorchSite::NewBlock, 1).with(RESULT);
    let chunks = BlockChunks::read(&mut new_block.entry, arg(0));
    table.add_for_checks(new_block.on_entry(move |cx, hit| match chunks.decode(cx, hit) {
        Some((block, _)) => allocated(cx, block),
        None => cx.lose(),
    }));

    // The report to the profiler describes a new block too, but does not name its pool.
    let mut alloc = lifetime(TorchSite::Alloc, 1)
        .instead_of(TorchSite::NewBlock.name(), TorchSite::Alloc.name());
    let report = alloc.entry.read(Read::new(arg(0), 56));
    table.add_for_checks(alloc.on_entry(move |cx, hit| match reported(cx, hit, report) {
        Some(block) => allocated(cx, block),
        None => cx.lose(),
    }));

    let mut free = lifetime(TorchSite::Free, 2);
    // A library's C++ code can free a tensor that no Python line holds.
    free.entry.native_callees();
    let chunks = BlockChunks::read(&mut free.entry, arg(1));
    table.add_for_checks(free.on_entry(move |cx, hit| match chunks.decode(cx, hit) {
        Some((block, guards)) if !GUARDS.is_passed(guards) => freed(cx, block, guards as usize),
        _ => cx.lose(),
    }));
}

fn record_stream_sites(table: &mut SiteTable) {
    for which in [TorchSite::RecordStream, TorchSite::EraseStream] {
        let mut site = Site::torch(which, 3).with(STACK);
        let pointer = site.entry.read(Read::new(arg(1), 8));
        let stream = site.entry.read(Read::new(arg(2), 16));
        table.add_for_checks(site.on_entry(move |cx, hit| {
            match hit.u64(pointer, 0).zip(torch_stream(hit, stream)) {
                Some((address, stream)) => recorded(cx, which, address, stream),
                None => cx.lose(),
            }
        }));
    }

    // Only torch_npu's exit handler calls this. A replay may ask for the live blocks at that point.
    let shutdown = Site::export("_ZN7c10_npu25npuSynchronizeUsedDevicesEb", 0);
    table.add_for_checks(shutdown.on_entry(|cx, _| cx.emit(Kind::ShuttingDown)));

    // `recordStream` names a stream by torch_npu's id. The wait that this call makes gives its handle.
    let mut wait = Site::export("_ZN7c10_npu8NPUEvent5blockERKNS_9NPUStreamE", 2);
    let event = wait.entry.read(Read::new(arg(0), 24));
    let stream = wait.entry.read(Read::new(arg(1), 16));
    table.add_for_checks(wait.on_entry(move |cx, hit| {
        let words = [0, 8, 16].map(|offset| hit.u64(event, offset).unwrap_or_default());
        cx.thread.waiter = torch_stream(hit, stream).map(|stream| Waiter::new(stream, words));
    }));

    if table.needs().live_blocks {
        // It is called twice for each record and wait, so it is probed only where it must be.
        let mut set = Site::export("_ZN7c10_npu19setCurrentNPUStreamENS_9NPUStreamE", 1);
        let stream = set.entry.read(Read::new(arg(0), 16));
        table.add_for_checks(
            set.on_entry(move |cx, hit| cx.thread.current_stream = torch_stream(hit, stream)),
        );
    }
}

fn torch_stream(hit: &Hit, chunk: Chunk) -> Option<TorchStream> {
    Some(TorchStream { device: *hit.chunk(chunk)?.get(1)?, id: hit.u64(chunk, 8)? })
}

/// What a probe copies of a `Block`, and of the pool that it lies in.
#[derive(Clone, Copy)]
struct BlockChunks {
    block: Chunk,
    private_pool: Chunk,
}

impl BlockChunks {
    fn read(reads: &mut Reads, address: Number) -> Self {
        let block = reads.read(Read::new(address, block::LEN as i32));
        let owner = block.u64(BLOCK_POOL as u16).plus(POOL_OWNER as i32);
        Self { block, private_pool: reads.read(Read::new(owner, 8)) }
    }

    /// The block, and how many streams it is recorded on.
    fn decode(self, cx: &mut Context, hit: &Hit) -> Option<(Block, u64)> {
        let RawBlock { device, stream, recorded_streams, span } =
            RawBlock::parse(hit.chunk(self.block)?)?;
        let device = u16::try_from(device).ok()?;
        let owner = cx.stream_on(stream, device);
        let origin = if cx.process.pools.support().names_pools() {
            let (pool, read) = (hit.u64(self.block, BLOCK_POOL)?, hit.u64(self.private_pool, 0));
            let private = cx.process.allocator.private_pool(pool, read)?;
            Origin::KnownPool { owner, private: (private != 0).then_some(PoolId(private)) }
        } else {
            Origin::Pool { owner }
        };
        Some((Block { span, origin, device: Some(device) }, recorded_streams))
    }
}

fn reported(cx: &mut Context, hit: &Hit, report: Chunk) -> Option<Block> {
    let device = u16::from(*hit.chunk(report)?.get(1)?);
    let span = Span { start: hit.u64(report, 8)?, len: hit.u64(report, 16)? };
    let owner = cx.stream_on(hit.u64(report, 48)?, device);
    Some(Block { span, origin: Origin::Pool { owner }, device: Some(device) })
}

fn allocated(cx: &mut Context, block: Block) {
    if let Some(owner) = block.origin.owner() {
        current_stream_is(cx, owner);
    }
    if let Origin::KnownPool { owner, private: Some(pool) } = block.origin {
        captures::allocated(cx, pool, owner);
    }
    cx.process.allocator.note_allocation();
    cx.process.memory.note_address(block.span.start, cx.out.overflows());
    cx.emit_now(Kind::Alloc(block));
}

/// The allocator will record an event on each of `expected` streams.
fn freed(cx: &mut Context, block: Block, expected: usize) {
    // During a capture the records are put off. A queue thread's records cannot be told from the
    // ones that it was asked to make.
    if expected > 0 && !cx.process.graphs.capturing() && !cx.on_queue {
        cx.thread.freeing =
            Some(PendingFree::new(cx.out.reserve(), cx.provenance, block, expected));
        return;
    }
    let named = cx.process.since_cut.recorded_streams.take(block.span.start);
    let guards = match expected {
        0 => Guards::Known(SmallVec::new()),
        // The allocator gives a block with any record to no later node of the capture.
        _ if cx.process.graphs.capturing() => Guards::Unknown,
        _ => cx.process.allocator.named_guards(&named, expected),
    };
    cx.emit_now(Kind::Free { block, guards });
}

fn recorded(cx: &mut Context, which: TorchSite, address: u64, named: TorchStream) {
    let stream = cx.process.allocator.stream(named);
    if which == TorchSite::EraseStream {
        cx.process.since_cut.recorded_streams.erase(address);
        return cx.emit(Kind::EraseStream { address, stream });
    }
    cx.process.since_cut.recorded_streams.record(address, named);
    cx.emit(Kind::RecordStream { address, stream });
}

/// The thread has just used its current stream.
pub fn current_stream_is(cx: &mut Context, stream: StreamId) {
    if let Some(named) = cx.thread.current_stream.take() {
        cx.process.allocator.identify(named, stream);
    }
}

/// The thread records `event` on `stream`, which may be the allocator's doing.
pub fn event_recorded(cx: &mut Context, event: EventId, stream: StreamId) {
    cx.process.since_cut.guard_events.forget(event);
    if cx.thread.freeing.as_mut().is_some_and(|free| free.add_record(event, stream)) {
        finish_free(cx);
    }
}

/// Between a free and its records, the allocator only sets the device and makes events.
pub fn interrupt(cx: &mut Context, site: &Site) {
    let in_torch = matches!(site.lookup, Lookup::Torch(which) if which != TorchSite::Enqueue);
    if in_torch || site.owns_work {
        finish_free(cx);
    }
}

pub fn finish_free(cx: &mut Context) {
    if let Some(free) = cx.thread.freeing.take() {
        let SinceCut { recorded_streams, guard_events, .. } = &mut cx.process.since_cut;
        cx.process.allocator.finish_free(free, recorded_streams, guard_events, cx.out);
    }
}
