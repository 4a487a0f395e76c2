//! The caching allocator: allocation, free, and the streams that guard a freed block.
//!
//! A free shows how many streams the block was recorded on, and the same thread then records one
//! event on each. That is more exact than `recordStream` and `eraseStream`, which can return
//! early, and it also holds for a block that was recorded before npusan attached.
//!
//! While a capture or a `MemPool` is active, the allocator puts those records off. Its own are told
//! from the program's by what it does first, which is to ask for the current context.

use npusan_activity::{Block, Guards, Kind, Origin as Source, Span, StreamId};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Chunk, Hit, Read, arg};
use smallvec::SmallVec;

use crate::context::Cx;
use crate::locate::{BlockLayout, TorchSite};
use crate::order::Ticket;
use crate::program::{Handles, Origin};
use crate::site::{Place, Site, Table};
use crate::survey::Stake;

/// What `Free` reads a block with. The survey checks it against the library's own getters.
pub const BLOCK: BlockLayout = BlockLayout { size: 0x30, ptr: 0x48 };
const BLOCK_RECORDED_STREAMS: usize = 0x28;
/// More than a process has streams: a larger count is not a count.
const MAX_GUARDS: u64 = 4096;

/// An `NPUStream`, which names a stream by its device and an id rather than by its handle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TorchStream {
    device: u8,
    id: u64,
}

#[derive(Default)]
pub struct State {
    pub allocates: bool,
    /// The last free that needed records got none. The next that come may be for that one.
    puts_off: bool,
    streams: Handles<TorchStream, StreamId>,
    /// By block: the one stream that `recordStream` named, or `None` for several.
    recorded: Handles<u64, Option<TorchStream>>,
}

impl State {
    pub fn forget_blocks(&mut self) {
        self.recorded = Handles::default();
    }
}

/// A free whose guards are still to come.
pub struct Freeing {
    ticket: Ticket,
    origin: Origin,
    block: Block,
    expected: usize,
    /// The allocator has started on its records.
    recording: bool,
    guards: SmallVec<[StreamId; 2]>,
}

pub fn sites(table: &mut Table) {
    let lifetime =
        |site, arguments| Site::torch(site, arguments).stake(Stake::Lifetimes).with(STACK);

    let mut alloc = lifetime(TorchSite::Alloc, 1);
    let report = alloc.entry.read(Read::new(arg(0), 56));
    table.check(
        alloc.on_entry(move |cx, hit| allocated(cx, hit, report).unwrap_or_else(|| cx.lose())),
    );

    let mut free = lifetime(TorchSite::Free, 2);
    let block = free.entry.read(Read::new(arg(1), BLOCK.ptr as i32 + 8));
    table.check(free.on_entry(move |cx, hit| freed(cx, hit, block).unwrap_or_else(|| cx.lose())));

    for which in [TorchSite::RecordStream, TorchSite::EraseStream] {
        let mut site = Site::torch(which, 3).with(STACK);
        let pointer = site.entry.read(Read::new(arg(1), 8));
        let stream = site.entry.read(Read::new(arg(2), 16));
        table.check(site.on_entry(move |cx, hit| {
            if let (Some(address), Some(stream)) = (hit.u64(pointer, 0), torch_stream(hit, stream))
            {
                recorded(cx, which, address, stream);
            }
        }));
    }

    // Only torch_npu's exit handler calls this. A replay may ask for the live blocks at that point.
    let shutdown = Site::export("_ZN7c10_npu25npuSynchronizeUsedDevicesEb", 0);
    table.check(shutdown.on_entry(|cx, _| cx.emit(Kind::ShuttingDown)));

    if table.needs.live_blocks {
        // It is called twice for each record and wait, so it is probed only where it must be.
        let mut set = Site::export("_ZN7c10_npu19setCurrentNPUStreamENS_9NPUStreamE", 1);
        let stream = set.entry.read(Read::new(arg(0), 16));
        table.check(
            set.on_entry(move |cx, hit| cx.thread.current_stream = torch_stream(hit, stream)),
        );
    }
}

fn torch_stream(hit: &Hit, chunk: Chunk) -> Option<TorchStream> {
    Some(TorchStream { device: *hit.chunk(chunk)?.get(1)?, id: hit.u64(chunk, 8)? })
}

fn allocated(cx: &mut Cx, hit: &Hit, report: Chunk) -> Option<()> {
    let device = u16::from(*hit.chunk(report)?.get(1)?);
    let span = Span { start: hit.u64(report, 8)?, len: hit.u64(report, 16)? };
    let owner = cx.stream_on(hit.u64(report, 48)?, device);
    current_stream_is(cx, owner);
    cx.program.allocator.allocates = true;
    cx.program.memory.note_device_address(span.start);
    cx.emit_now(Kind::Alloc(Block { span, origin: Source::Pool { owner }, device: Some(device) }));
    Some(())
}

fn freed(cx: &mut Cx, hit: &Hit, block: Chunk) -> Option<()> {
    let device = u16::try_from(hit.u32(block, 0)?).ok()?;
    let span = Span {
        start: hit.u64(block, BLOCK.ptr as usize)?,
        len: hit.u64(block, BLOCK.size as usize)?,
    };
    let expected =
        hit.u64(block, BLOCK_RECORDED_STREAMS).filter(|count| *count <= MAX_GUARDS)? as usize;
    let owner = cx.stream_on(hit.u64(block, 8)?, device);
    let block = Block { span, origin: Source::Pool { owner }, device: Some(device) };
    // During a capture the records are put off. A queue thread's records cannot be told from the
    // ones that it was asked to make.
    if expected > 0 && !cx.program.graphs.capturing() && !cx.on_queue {
        let (ticket, origin) = (cx.program.order.reserve(), cx.origin);
        let (recording, guards) = Default::default();
        cx.thread.freeing = Some(Freeing { ticket, origin, block, expected, recording, guards });
        return Some(());
    }
    cx.program.allocator.recorded.remove(&span.start);
    let guards = if expected == 0 { Guards::Known(SmallVec::new()) } else { Guards::Unknown };
    cx.emit_now(Kind::Free { block, guards });
    Some(())
}

fn recorded(cx: &mut Cx, which: TorchSite, address: u64, named: TorchStream) {
    let state = &mut cx.program.allocator;
    let stream = state.streams.get(&named).copied();
    if which == TorchSite::EraseStream {
        state.recorded.insert(address, None);
        return cx.emit(Kind::EraseStream { address, stream });
    }
    let alone = state.recorded.get(&address).is_none_or(|earlier| *earlier == Some(named));
    state.recorded.insert(address, alone.then_some(named));
    cx.emit(Kind::RecordStream { address, stream });
}

/// The thread has just used its current stream.
pub fn current_stream_is(cx: &mut Cx, stream: StreamId) {
    if let Some(named) = cx.thread.current_stream.take() {
        cx.program.allocator.streams.insert(named, stream);
    }
}

/// The thread asks for its context.
pub fn context_asked(cx: &mut Cx) {
    if let Some(freeing) = &mut cx.thread.freeing {
        freeing.recording = true;
    }
}

/// The thread records an event on `stream`, which may be the allocator's doing.
pub fn event_recorded(cx: &mut Cx, stream: StreamId) {
    let Some(freeing) = &mut cx.thread.freeing else { return };
    freeing.guards.extend(freeing.recording.then_some(stream));
    if !freeing.recording || freeing.guards.len() == freeing.expected {
        finish_free(cx);
    }
}

/// Between a free and its records, the allocator only sets the device and makes events.
pub fn interrupt(cx: &mut Cx, site: &Site) {
    let in_torch = matches!(site.place, Place::Torch(which) if which != TorchSite::Enqueue);
    if in_torch || site.owns_work {
        finish_free(cx);
    }
}

pub fn finish_free(cx: &mut Cx) {
    let Some(freeing) = cx.thread.freeing.take() else { return };
    let Freeing { ticket, origin, block, expected, recording, guards } = freeing;
    let state = &mut cx.program.allocator;
    let known = !std::mem::replace(&mut state.puts_off, !recording) && guards.len() == expected;
    if let (Some(Some(named)), true, [stream]) =
        (state.recorded.remove(&block.span.start), known, &guards[..])
    {
        state.streams.insert(named, *stream);
    }
    let guards = if known { Guards::Known(guards) } else { Guards::Unknown };
    let activity = cx.shared.activity(cx.program.id, origin, Kind::Free { block, guards });
    if let Some(place) = cx.program.order.at(ticket) {
        place.push(activity);
    }
    cx.program.order.close(ticket, &mut cx.shared.out);
}
