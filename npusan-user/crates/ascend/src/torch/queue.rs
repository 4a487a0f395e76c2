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
use rustc_hash::FxHashMap;

use super::allocator;
use super::groups::Group;
use crate::cann::copies::{self, Copy, Sampled};
use crate::context::{Cx, Work};
use crate::locate::TorchSite;
use crate::operands::Operands;
use crate::order::Ticket;
use crate::program::{Handles, Origin};
use crate::site::{Site, Table};
use crate::survey::Stake;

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
/// After a launch fails, the rest of the queue is thrown away unseen.
const STALL_NS: u64 = 60_000_000_000;
/// Ids are taken just before `Enqueue`, so threads can queue them slightly out of order.
const ID_SLACK: u64 = 64;

pub struct Task {
    pub ticket: Ticket,
    pub origin: Origin,
    pub range: NameId,
    pub stream: StreamId,
    /// The number of its first launch.
    pub launch: u64,
    pub launched: bool,
    pub name: NameId,
    /// What the queueing thread saw of its tensors.
    pub operands: Operands,
    pub group: Option<Group>,
    id: u64,
}

#[derive(Default)]
pub struct State {
    /// By correlation id.
    waiting: FxHashMap<u64, Task>,
    /// The last correlation id and launch of each call that was described when it was queued, by
    /// its stream and its event or destination.
    described: Handles<(u64, u64), (u64, u64)>,
    last_progress: u64,
}

impl State {
    /// How many tasks wait on a queue that has stopped.
    pub fn stalled(&self, now: u64) -> u64 {
        let stopped = now.saturating_sub(self.last_progress) > STALL_NS;
        if stopped { self.waiting.len() as u64 } else { 0 }
    }
}

#[derive(Clone, Copy)]
struct Chunks {
    header: Chunk,
    copy: Chunk,
    events: [Chunk; 2],
    sampled: Option<Sampled>,
}

pub fn sites(table: &mut Table) {
    let mut enqueue = Site::torch(TorchSite::Enqueue, 2).stake(Stake::Ordering).with(STACK);
    let reads = &mut enqueue.entry;
    let header = reads.read(Read::new(arg(1), 40));
    let payload = |len, first: u32, last: u32| {
        Read::new(header.u64(24), len).when(header.u32(8), first.into()..=last.into())
    };
    let copy = reads.read(payload(40, COPY, COPY));
    let events =
        [reads.read(payload(8, RECORD, RESET)), reads.read(payload(8, WRITE_VALUE, WAIT_VALUE))];
    // By the time the queue thread gets to an upload, the host has often changed its source.
    let sampled =
        table.needs.checks.then(|| copies::sample(reads, copy.u64(16), copy.u64(24), copy.u32(32)));
    let chunks = Chunks { header, copy, events, sampled };
    table.add(
        enqueue.on_entry(move |cx, hit| enqueued(cx, hit, chunks).unwrap_or_else(|| cx.lose())),
    );

    for which in [TorchSite::DequeueOpApi, TorchSite::DequeueLegacy] {
        let mut site = Site::torch(which, 1).stake(Stake::Ordering).with(QUEUE);
        let header = site.entry.read(Read::new(arg(0), 40));
        let name = site.entry.read(Read::new(header.u64(24), 100));
        table.add(site.on_entry(move |cx, hit| match hit.u64(header, 32) {
            Some(id) => dequeued(cx, id, hit.text([name]).unwrap_or(b"(unnamed)")),
            None => cx.lose(),
        }));
    }
}

fn enqueued(cx: &mut Cx, hit: &Hit, chunks: Chunks) -> Option<()> {
    let header = chunks.header;
    let (handle, kind, id) = (hit.u64(header, 0)?, hit.u32(header, 8)?, hit.u64(header, 32)?);
    let stream = cx.stream(handle);
    cx.thread.drives_streams = true;
    allocator::current_stream_is(cx, stream);
    if kind != RECORD {
        allocator::finish_free(cx);
    }
    // A queue thread can queue tasks too, and they belong at the queue's end.
    let (on_queue, task) = (std::mem::take(&mut cx.on_queue), cx.thread.task.take());
    let described = describe(cx, hit, chunks, kind, stream);
    (cx.on_queue, cx.thread.task) = (on_queue, task);
    if let Some(subject) = described? {
        cx.program.queue.described.insert((handle, subject), (id, cx.note.launch));
        return Some(());
    }

    let stream = cx.stream_here(handle);
    cx.program.launches += 1;
    let task = Task {
        ticket: cx.program.order.reserve(),
        origin: cx.origin,
        range: cx.range(),
        stream,
        launch: cx.program.launches,
        launched: false,
        name: NameId::NONE,
        operands: std::mem::take(&mut cx.thread.operands),
        group: cx.thread.group,
        id,
    };
    let queue = &mut cx.program.queue;
    if queue.waiting.is_empty() {
        queue.last_progress = cx.origin.time;
    }
    // Two tasks with one id: the record is not what it was taken for.
    queue.waiting.insert(id, task).is_none().then_some(())
}

/// Emits a task that `Enqueue` shows in full, and gives its event or destination. The outer `None`
/// is for a task that could not be read.
fn describe(
    cx: &mut Cx,
    hit: &Hit,
    chunks: Chunks,
    kind: u32,
    stream: StreamId,
) -> Option<Option<u64>> {
    let subject = match kind {
        COPY => hit.u64(chunks.copy, 0)?,
        RECORD..=RESET => hit.u64(chunks.events[0], 0)?,
        WRITE_VALUE | WAIT_VALUE => hit.u64(chunks.events[1], 0)?,
        _ => return Some(None),
    };
    let (event, address) = (EventId(subject), subject);
    match kind {
        COPY => {
            let (source, len) = (hit.u64(chunks.copy, 16)?, hit.u64(chunks.copy, 24)?);
            let copy = Copy::plain(subject, source, len, hit.u32(chunks.copy, 32)?);
            copies::queued(cx, &copy, stream, chunks.sampled.map(|sampled| (hit, sampled)));
        }
        RECORD => {
            cx.emit(Kind::Record { event, stream });
            allocator::event_recorded(cx, stream);
        }
        WAIT => cx.emit(Kind::Wait { event, stream }),
        RESET => cx.emit(Kind::Reset { event, stream }),
        DESTROY => cx.emit(Kind::EventDestroyed { event }),
        // An external event is a word of memory, which its waiter clears.
        WRITE_VALUE => cx.emit(Kind::ValueWrite { address, value: 1, stream }),
        _ => {
            cx.emit(Kind::ValueWait { address, value: 1, until: Condition::Equal, stream });
            cx.emit(Kind::ValueWrite { address, value: 0, stream });
        }
    }
    Some(Some(subject))
}

fn dequeued(cx: &mut Cx, id: u64, name: &[u8]) {
    finish(cx);
    cx.thread.operands = Operands::default();
    cx.program.queue.last_progress = cx.origin.time;
    cx.thread.task = cx.program.queue.waiting.remove(&id);
    let name = cx.name(name);
    cx.thread.dequeued = name;
    let Some(task) = &mut cx.thread.task else { return };
    task.name = name;
    if cx.shared.needs.timings {
        let Task { origin, range, stream, launch, .. } = *task;
        let duration_ns = cx.origin.time.saturating_sub(origin.time);
        let (metric, stream) = (Metric::Queue, Some(stream));
        let timing =
            Timing { metric, name, duration_ns, stream, launch, bytes: 0, range, result: None };
        cx.announce(origin, Kind::Timing(timing));
    }
}

/// If a queue thread's call only carries out a task that was described when it was queued, gives
/// that task's launch number. So it does for any call from before the cut.
pub fn carried_out(cx: &mut Cx, stream: u64, subject: u64) -> Option<u64> {
    if !cx.on_queue || cx.enclosed {
        return None;
    }
    let described = cx.program.queue.described.get(&(stream, subject)).copied();
    let Some(task) = &cx.thread.task else {
        return Some(described.map_or(0, |(_, launch)| launch));
    };
    let (_, launch) = described.filter(|(id, _)| id.saturating_add(ID_SLACK) > task.id)?;
    if task.launched {
        finish(cx);
    }
    Some(launch)
}

/// The operands of the operator that the thread is launching, wherever they were seen.
pub fn take_operands(cx: &mut Cx) -> Operands {
    let own = std::mem::take(&mut cx.thread.operands);
    let queued = cx.thread.task.as_mut().map(|task| std::mem::take(&mut task.operands));
    queued.filter(|operands| !operands.is_empty()).unwrap_or(own)
}

/// Ends the thread's task. If no launch was seen, the task itself is the best account of it.
fn finish(cx: &mut Cx) {
    let Some(&Task { ticket, launched, name, stream, .. }) = cx.thread.task.as_ref() else {
        return;
    };
    if !launched && !cx.shared.names.text(name).starts_with("mstx") {
        let work = take_operands(cx).resolve(name, cx.shared);
        cx.launch(LaunchKind::Operator, name, stream, work);
    }
    cx.program.order.close(ticket, &mut cx.shared.out);
}

pub fn expire(cx: &mut Cx) {
    let Some(task) = &cx.thread.task else { return };
    let patience = if task.launched { QUIET_AFTER_LAUNCH_NS } else { STALL_NS / 2 };
    if cx.thread.open.is_empty() && cx.origin.time.saturating_sub(cx.thread.last_seen) > patience {
        finish(cx);
    }
}

/// At a cut, the tasks that have not been seen to their end count as unchecked launches.
pub fn abandon(cx: &mut Cx) {
    // The queue thread may have been half-way through its tensors.
    cx.thread.operands = Operands::default();
    finish(cx);
    for (_, task) in std::mem::take(&mut cx.program.queue.waiting) {
        let Work { accesses, gap, blocks, .. } = Work::unseen();
        let (name, kind) = (cx.name("(still queued)"), LaunchKind::Operator);
        let launch =
            Launch { id: task.launch, name, kind, stream: task.stream, accesses, gap, blocks };
        let activity = cx.shared.activity(cx.program.id, task.origin, Kind::Launch(launch));
        if let Some(place) = cx.program.order.at(task.ticket).filter(|_| cx.shared.needs.checks) {
            place.push(activity);
        }
    }
}
