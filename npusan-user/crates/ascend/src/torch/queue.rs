//! torch_npu's task queue, which makes time order differ from program order.
//!
//! Work reaches CANN later, from a queue thread, while frees and syncs happen at once. So program
//! order is the order of `Enqueue`. Copies and events are described there in full. An operator
//! reserves its place, and is filled in by what the queue thread does for its correlation id.

use npusan_activity::{
    Condition, EventId, Kind, Launch, LaunchKind, Metric, NameId, StreamId, Timing,
};
use npusan_common::plan::{QUEUE, STACK};
use npusan_trace::capture::{Chunk, Hit, Read, arg};

use super::allocator;

use crate::context::Context;
use crate::locate::TorchSite;
use crate::operands::Operands;
use crate::operands::Work;
use crate::site::Purpose;
use crate::site::{Site, SiteTable};
use crate::state::queue::{STALL_NS, Task};
use crate::transfers;
use crate::transfers::copy::Memcpy;
use crate::transfers::samples::{self, Sampled};

// Kinds of task. Any other is an operator.
const COPY: u32 = 2;
const RECORD: u32 = 3;
const WAIT: u32 = 4;
const DESTROY: u32 = 5;
const RESET: u32 = 6;
const WRITE_VALUE: u32 = 9;
const WAIT_VALUE: u32 = 10;

/// A task's end has no probe. It is taken to be over once its thread has been quiet this long.
const QUIET_AFTER_LAUNCH_NS: u64 = 200_000_000;
/// A queue that moves takes milliseconds to launch a task.
const OVERDUE_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
struct Chunks {
    header: Chunk,
    copy: Chunk,
    events: [Chunk; 2],
    sampled: Option<Sampled>,
}

pub fn sites(table: &mut SiteTable) {
    let mut enqueue = Site::torch(TorchSite::Enqueue, 2).purpose(Purpose::Ordering).with(STACK);
    let reads = &mut enqueue.entry;
    let header = reads.read(Read::new(arg(1), 40));
    let payload = |len, first: u32, last: u32| {
        Read::new(header.u64(24), len).when(header.u32(8), first.into()..=last.into())
    };
    let copy = reads.read(payload(40, COPY, COPY));
    let events =
        [reads.read(payload(8, RECORD, RESET)), reads.read(payload(8, WRITE_VALUE, WAIT_VALUE))];
    // By the time the queue thread gets to an upload, the host has often changed its source.
    let sampled = table
        .needs()
        .checks
        .then(|| samples::sample(reads, copy.u64(16), copy.u64(24), copy.u32(32)));
    let chunks = Chunks { header, copy, events, sampled };
    table.add(
        enqueue.on_entry(move |cx, hit| enqueued(cx, hit, chunks).unwrap_or_else(|| cx.lose())),
    );

    for which in [TorchSite::DequeueOpApi, TorchSite::DequeueLegacy] {
        let mut site = Site::torch(which, 1).purpose(Purpose::Ordering).with(QUEUE);
        site.entry.retry_at_next_hit();
        let header = site.entry.read(Read::new(arg(0), 40));
        let name = site.entry.read(Read::new(header.u64(24), 100));
        table.add(site.on_entry(move |cx, hit| match hit.u64(header, 32) {
            Some(id) => dequeued(cx, id, hit.text([name]).unwrap_or(b"(unnamed)")),
            None => cx.lose(),
        }));
    }
}

fn enqueued(cx: &mut Context, hit: &Hit, chunks: Chunks) -> Option<()> {
    let header = chunks.header;
    let (handle, kind, id) = (hit.u64(header, 0)?, hit.u32(header, 8)?, hit.u64(header, 32)?);
    let stream = cx.stream(handle);
    let may_straddle_cut = cx.may_straddle_cut();
    cx.thread.note_stream_call();
    allocator::current_stream_is(cx, stream);
    if kind != RECORD {
        allocator::finish_free(cx);
    }
    // A queue thread can queue tasks too, and they belong at the queue's end.
    let described = cx.as_program_thread(|cx| describe(cx, hit, chunks, kind, stream));
    if let Queued::Described { subject } = described? {
        cx.process.queue.note_described(handle, subject, id, cx.timed.launch);
        return Some(());
    }

    let stream = cx.stream_here(handle);
    let task = Task {
        ticket: cx.out.reserve(),
        provenance: cx.provenance,
        range: cx.thread.ranges.innermost(),
        stream,
        launch: cx.process.launch_ids.take(),
        launched: false,
        may_straddle_cut,
        name: NameId::NONE,
        operands: std::mem::take(&mut cx.thread.operands),
        group: cx.thread.group,
        id,
    };
    cx.process.queue.push(task).then_some(())
}

enum Queued {
    /// `Enqueue` shows all of it. Its subject is its event or its destination.
    Described {
        subject: u64,
    },
    Operator,
}

/// Emits a task that `Enqueue` shows in full. Gives `None` if the task could not be read.
fn describe(
    cx: &mut Context,
    hit: &Hit,
    chunks: Chunks,
    kind: u32,
    stream: StreamId,
) -> Option<Queued> {
    let subject = match kind {
        COPY => hit.u64(chunks.copy, 0)?,
        RECORD..=RESET => hit.u64(chunks.events[0], 0)?,
        WRITE_VALUE | WAIT_VALUE => hit.u64(chunks.events[1], 0)?,
        _ => return Some(Queued::Operator),
    };
    let (event, address) = (EventId(subject), subject);
    match kind {
        COPY => {
            let (source, len) = (hit.u64(chunks.copy, 16)?, hit.u64(chunks.copy, 24)?);
            let copy = Memcpy::plain(subject, source, len, hit.u32(chunks.copy, 32)?);
            transfers::queued(cx, &copy, stream, chunks.sampled.map(|sampled| (hit, sampled)));
        }
        RECORD => {
            cx.emit_record(event, stream);
            allocator::event_recorded(cx, event, stream);
        }
        WAIT => cx.emit_wait(event, stream),
        RESET => cx.emit(Kind::Reset { event, stream }),
        DESTROY => cx.emit(Kind::EventDestroyed { event }),
        // An external event is a word of memory, which its waiter clears.
        WRITE_VALUE => cx.emit(Kind::ValueWrite { address, value: 1, stream }),
        _ => {
            cx.emit(Kind::ValueWait { address, value: 1, until: Condition::Equal, stream });
            cx.emit(Kind::ValueWrite { address, value: 0, stream });
        }
    }
    Some(Queued::Described { subject })
}

fn dequeued(cx: &mut Context, id: u64, name: &[u8]) {
    finish(cx);
    cx.thread.operands = Operands::default();
    cx.thread.task = cx.process.queue.take(id, cx.provenance.time);
    let name = cx.name(name);
    cx.thread.dequeued = name;
    let Some(task) = &mut cx.thread.task else { return };
    task.name = name;

    let Task { provenance, range, stream, launch, .. } = *task;
    let duration_ns = cx.provenance.time.saturating_sub(provenance.time);
    let (metric, stream) = (Metric::Queue, Some(stream));
    let timing =
        Timing { metric, name, duration_ns, stream, launch, bytes: 0, range, result: None };
    cx.out.announce(provenance, Kind::Timing(timing));
}

/// If a queue thread's call only carries out a task that was described when it was queued, gives
/// that task's launch number. A call that was queued before the cut gives 0.
pub fn carried_out(cx: &mut Context, stream: u64, subject: u64) -> Option<u64> {
    if !cx.on_queue || cx.enclosed {
        return None;
    }
    let described = cx.process.queue.described(stream, subject, cx.thread.task.as_ref());
    let Some(task) = &cx.thread.task else { return Some(described.unwrap_or(0)) };
    let launch = described?;
    if task.launched {
        finish(cx);
    }
    Some(launch)
}

/// The operands of the operator that the thread is launching, wherever they were seen.
pub fn take_operands(cx: &mut Context) -> Operands {
    let own = std::mem::take(&mut cx.thread.operands);
    let queued = cx.thread.task.as_mut().map(|task| std::mem::take(&mut task.operands));
    queued.filter(|operands| !operands.is_empty()).unwrap_or(own)
}

/// Ends the thread's task. If no launch was seen, the task itself is the best account of it.
fn finish(cx: &mut Context) {
    let Some(&Task { ticket, launched, name, stream, .. }) = cx.thread.task.as_ref() else {
        return;
    };
    if !launched && !cx.name_text(name).starts_with("mstx") {
        let operands = take_operands(cx);
        let work = cx.resolve(operands, name);
        cx.launch(LaunchKind::Operator, name, stream, work);
    }
    cx.out.close(ticket);
}

pub fn expire(cx: &mut Context) {
    let Some(task) = &cx.thread.task else { return };
    let patience = if task.launched { QUIET_AFTER_LAUNCH_NS } else { STALL_NS / 2 };
    if cx.thread.calls.is_empty() && cx.quiet_ns() > patience {
        finish(cx);
    }
}

/// A busy program always has tasks in its queue, and at a cut those lie past the edge of what was
/// watched, like the operators that follow them. A task that has waited for long is another matter:
/// much that was watched depends on it, so it counts as an unchecked launch.
pub fn abandon(cx: &mut Context) {
    // The queue thread may have been half-way through its tensors.
    cx.thread.operands = Operands::default();
    let now = cx.provenance.time;
    let is_overdue = |task: &Task| now.saturating_sub(task.provenance.time) > OVERDUE_NS;
    cx.thread.task.take_if(|task| !task.launched && !is_overdue(task));
    finish(cx);
    for task in cx.process.queue.take_all().filter(is_overdue) {
        let Work { accesses, gap, blocks, .. } = Work::unseen();
        let (name, kind) = (cx.name("(still queued)"), LaunchKind::Operator);
        let launch =
            Launch { id: task.launch, name, kind, stream: task.stream, accesses, gap, blocks };
        if cx.needs().checks {
            cx.out.add_at(task.ticket, task.provenance, Kind::Launch(launch));
        }
    }
}
