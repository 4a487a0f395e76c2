//! What orders one stream after another: events, notifies, and words of memory.

use npusan_activity::{Condition, EventId, EventKind, Kind, StreamId};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, Read, arg};

use crate::context::Context;
use crate::site::Purpose;
use crate::site::{Site, Table};
use crate::torch::{allocator, queue};

const FLAG_SYNC: u32 = 0x1;
const FLAG_EXTERNAL: u32 = 0x20;

type KindOf = fn(u32) -> EventKind;

/// Each with the argument that gives its handle, and its kind by argument 1, its flags.
const CREATORS: [(&str, usize, KindOf); 7] = [
    ("aclrtCreateEvent", 0, |_| EventKind::Latest),
    ("aclrtCreateEventExWithFlag", 0, |_| EventKind::Latest),
    ("aclrtCreateEventWithFlag", 0, by_flags),
    ("rtEventCreateWithFlag", 0, by_flags),
    ("aclrtIpcOpenEventHandle", HANDLE_AFTER_IPC_KEY, |_| EventKind::Shared),
    ("aclrtCreateNotify", 0, |_| EventKind::Notify),
    ("aclrtNotifyImportByKey", 0, |_| EventKind::Shared),
];

fn by_flags(flags: u32) -> EventKind {
    if flags & (FLAG_SYNC | FLAG_EXTERNAL) == 0 { EventKind::Latest } else { EventKind::Flag }
}

/// The 64-byte key goes by value: on the stack on x86_64, and by its address on aarch64.
const HANDLE_AFTER_IPC_KEY: usize = if cfg!(target_arch = "x86_64") { 0 } else { 1 };

type Step = fn(EventId, StreamId) -> Kind;
const RECORD: Step = |event, stream| Kind::Record { event, stream };
const WAIT: Step = |event, stream| Kind::Wait { event, stream };
const RESET: Step = |event, stream| Kind::Reset { event, stream };

/// A function with the places of its event and its stream, and what it does.
type StepCall = (&'static str, usize, usize, Step);

const STEPS: [StepCall; 10] = [
    ("aclrtRecordEvent", 0, 1, RECORD),
    ("aclrtRecordEventWithFlag", 0, 1, RECORD),
    ("aclrtResetEvent", 0, 1, RESET),
    ("aclrtStreamWaitEvent", 1, 0, WAIT),
    ("aclrtStreamWaitEventWithTimeout", 1, 0, WAIT),
    ("aclrtStreamWaitEventWithFlag", 1, 0, WAIT),
    ("aclrtRecordNotify", 0, 1, RECORD),
    ("aclrtWaitAndResetNotify", 0, 1, WAIT),
    ("aclrtCntNotifyRecord", 0, 1, RECORD),
    ("aclrtCntNotifyWaitWithTimeout", 0, 1, WAIT),
];

/// libruntime's forms, by which GE orders its streams.
const DIRECT_STEPS: [StepCall; 7] = [
    ("rtEventRecord", 0, 1, RECORD),
    ("rtEventRecordWithFlag", 0, 1, RECORD),
    ("rtEventReset", 0, 1, RESET),
    ("rtStreamWaitEvent", 1, 0, WAIT),
    ("rtStreamWaitEventWithTimeout", 1, 0, WAIT),
    ("rtStreamWaitEventWithFlag", 1, 0, WAIT),
    ("rtsEventWait", 1, 0, WAIT),
];

/// What a call shows about an event whose creation was not seen, or did not tell.
fn implied_kind(name: &str, call: &Hit) -> Option<EventKind> {
    match name {
        "aclrtRecordNotify" | "aclrtWaitAndResetNotify" => Some(EventKind::Notify),
        // Which record ends a wait depends on a count, or on when a graph runs.
        "aclrtCntNotifyRecord" | "aclrtCntNotifyWaitWithTimeout" => Some(EventKind::Shared),
        "aclrtRecordEventWithFlag" | "rtEventRecordWithFlag" if call.arg32(2) != 0 => {
            Some(EventKind::Shared)
        }
        "aclrtStreamWaitEventWithFlag" | "rtStreamWaitEventWithFlag" if call.arg32(3) != 0 => {
            Some(EventKind::Shared)
        }
        _ => None,
    }
}

pub fn sites(table: &mut Table) {
    lifetime_sites(table);
    step_sites(table);
    value_sites(table);
}

fn site(name: &'static str, arguments: usize) -> Site {
    Site::cann(name, arguments).purpose(Purpose::Ordering)
}

fn lifetime_sites(table: &mut Table) {
    for (name, handle, kind_of) in CREATORS {
        let mut create = site(name, 2);
        create.direct_only = name.starts_with("rt");
        let handle = create.at_return().read(Read::new(arg(handle), 8));
        table.check(create.on_success(move |cx, call, exit| match exit.u64(handle, 0) {
            Some(handle) => created(cx, EventId(handle), kind_of(call.arg32(1))),
            None => cx.lose(),
        }));
    }
    // An event counts as shared once it is exported, and not when it is created, because torch_npu
    // orders a copy between devices with IPC events that never leave the process.
    for name in ["aclrtIpcGetEventHandle", "aclrtNotifyGetExportKey"] {
        table.check(site(name, 1).on_success(|cx, call, _| {
            created(cx, EventId(call.arg(0)), EventKind::Shared);
        }));
    }
    for name in ["aclrtDestroyEvent", "aclrtDestroyNotify"] {
        table.check(Site::export(name, 1).on_entry(|cx, call| {
            cx.process.since_cut.notifies.remove(&call.arg(0));
            cx.process.awaited_events.remove(&call.arg(0));
            // A queue thread destroys an event some time after its task, which has said so.
            if !cx.on_queue {
                cx.emit(Kind::EventDestroyed { event: EventId(call.arg(0)) });
            }
        }));
    }
}

fn step_sites(table: &mut Table) {
    for (name, event, stream, step) in STEPS {
        let site = site(name, 4).with(STACK);
        table.check(
            site.on_success(move |cx, call, _| stepped(cx, call, (name, event, stream, step))),
        );
    }
    // Every ACL call passes through one of these, so they get one probe and count as successful.
    for (name, event, stream, step) in DIRECT_STEPS {
        let site = site(name, 4).with(STACK).direct_only();
        table.check(site.on_entry(move |cx, call| stepped(cx, call, (name, event, stream, step))));
    }
}

fn value_sites(table: &mut Table) {
    table.check(site("aclrtValueWrite", 4).with(STACK).on_success(|cx, call, _| {
        if let Some(stream) = own_stream(cx, call, 0, 3) {
            cx.emit(Kind::ValueWrite { address: call.arg(0), value: call.arg(1), stream });
        }
    }));
    table.check(site("aclrtValueWait", 4).with(STACK).on_success(|cx, call, _| {
        let conditions = [Condition::AtLeast, Condition::Equal, Condition::And, Condition::Nor];
        let Some(&until) = conditions.get(call.arg32(2) as usize) else { return cx.lose() };
        if let Some(stream) = own_stream(cx, call, 0, 3) {
            cx.emit(Kind::ValueWait { address: call.arg(0), value: call.arg(1), until, stream });
        }
    }));
}

fn stepped(cx: &mut Context, call: &Hit, (name, event_at, stream_at, step): StepCall) {
    let event = EventId(call.arg(event_at));
    match step(event, StreamId(0)) {
        Kind::Wait { .. } => cx.process.awaited_events.insert(event.0, ()),
        _ => _ = cx.process.awaited_events.remove(&event.0),
    }
    let Some(stream) = own_stream(cx, call, event_at, stream_at) else { return };
    if let Some(kind) = implied_kind(name, call)
        && !cx.process.since_cut.notifies.contains(&event.0)
    {
        created(cx, event, kind);
    }
    let kind = step(event, stream);
    let records = matches!(kind, Kind::Record { .. });
    cx.emit(kind);
    if records {
        allocator::event_recorded(cx, event, stream);
    }
}

fn created(cx: &mut Context, event: EventId, kind: EventKind) {
    if kind == EventKind::Latest {
        cx.process.since_cut.notifies.remove(&event.0);
    } else {
        cx.process.since_cut.notifies.insert(event.0, ());
    }
    cx.emit(Kind::EventCreated { event, kind });
}

/// The call's stream, unless the call only carries out a queued task or serves another call.
///
/// A collective or an operator forks to streams of its own and joins them, often by a notify that
/// only a kernel records. It is checked as one piece of work on its caller's stream. Those streams
/// serve every caller, and a program cannot rely on the order that they happen to give.
fn own_stream(cx: &mut Context, call: &Hit, subject: usize, stream: usize) -> Option<StreamId> {
    let handle = call.arg(stream);
    cx.thread.drives_streams = true;
    if cx.thread.calls.orders_privately() {
        return None;
    }
    if cx.enclosed {
        cx.process.since_cut.atb.ordered(cx.provenance.thread, &mut cx.thread.calls);
    }
    queue::carried_out(cx, handle, call.arg(subject)).is_none().then(|| cx.stream(handle))
}
