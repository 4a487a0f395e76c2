//! What orders one stream after another: events, notifies, and words of memory.

use npusan_activity::{Condition, EventId, EventKind, Kind, StreamId};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, Read, arg};

use super::atb;
use crate::context::Cx;
use crate::site::{Site, Table};
use crate::survey::Stake;
use crate::torch::{allocator, queue};

const FLAG_SYNC: u32 = 0x1;
const FLAG_EXTERNAL: u32 = 0x20;

type KindOf = fn(u32) -> EventKind;

/// Each with the argument that gives its handle, and its kind by argument 1, its flags.
const CREATORS: [(&str, usize, KindOf); 6] = [
    ("aclrtCreateEvent", 0, |_| EventKind::Latest),
    ("aclrtCreateEventExWithFlag", 0, |_| EventKind::Latest),
    ("aclrtCreateEventWithFlag", 0, |flags| match flags & (FLAG_SYNC | FLAG_EXTERNAL) {
        0 => EventKind::Latest,
        _ => EventKind::Flag,
    }),
    ("aclrtIpcOpenEventHandle", HANDLE_AFTER_IPC_KEY, |_| EventKind::Shared),
    ("aclrtCreateNotify", 0, |_| EventKind::Notify),
    ("aclrtNotifyImportByKey", 0, |_| EventKind::Shared),
];

/// The 64-byte key goes by value: on the stack on x86_64, and by its address on aarch64.
const HANDLE_AFTER_IPC_KEY: usize = if cfg!(target_arch = "x86_64") { 0 } else { 1 };

type Step = fn(EventId, StreamId) -> Kind;
const RECORD: Step = |event, stream| Kind::Record { event, stream };
const WAIT: Step = |event, stream| Kind::Wait { event, stream };

/// Each with the places of its event and its stream.
const STEPS: [(&str, usize, usize, Step); 10] = [
    ("aclrtRecordEvent", 0, 1, RECORD),
    ("aclrtRecordEventWithFlag", 0, 1, RECORD),
    ("aclrtResetEvent", 0, 1, |event, stream| Kind::Reset { event, stream }),
    ("aclrtStreamWaitEvent", 1, 0, WAIT),
    ("aclrtStreamWaitEventWithTimeout", 1, 0, WAIT),
    ("aclrtStreamWaitEventWithFlag", 1, 0, WAIT),
    ("aclrtRecordNotify", 0, 1, RECORD),
    ("aclrtWaitAndResetNotify", 0, 1, WAIT),
    ("aclrtCntNotifyRecord", 0, 1, RECORD),
    ("aclrtCntNotifyWaitWithTimeout", 0, 1, WAIT),
];

/// What a call shows about an event whose creation was not seen, or did not tell.
fn implied_kind(name: &str, call: &Hit) -> Option<EventKind> {
    match name {
        "aclrtRecordNotify" | "aclrtWaitAndResetNotify" => Some(EventKind::Notify),
        // Which record ends a wait depends on a count, or on when a graph runs.
        "aclrtCntNotifyRecord" | "aclrtCntNotifyWaitWithTimeout" => Some(EventKind::Shared),
        "aclrtRecordEventWithFlag" if call.arg32(2) != 0 => Some(EventKind::Shared),
        "aclrtStreamWaitEventWithFlag" if call.arg32(3) != 0 => Some(EventKind::Shared),
        _ => None,
    }
}

pub fn sites(table: &mut Table) {
    let site = |name, arguments| Site::cann(name, arguments).stake(Stake::Ordering);
    for (name, handle, kind_of) in CREATORS {
        let mut create = site(name, 2);
        let handle = create.at_return().read(Read::new(arg(handle), 8));
        table.check(create.on_success(move |cx, call, exit| match exit.u64(handle, 0) {
            Some(handle) => created(cx, EventId(handle), kind_of(call.arg32(1))),
            None => cx.lose(),
        }));
    }
    // Not at their creation: torch_npu orders a copy between devices with IPC events that it keeps.
    for name in ["aclrtIpcGetEventHandle", "aclrtNotifyGetExportKey"] {
        table.check(site(name, 1).on_success(|cx, call, _| {
            created(cx, EventId(call.arg(0)), EventKind::Shared);
        }));
    }
    for name in ["aclrtDestroyEvent", "aclrtDestroyNotify"] {
        table.check(Site::export(name, 1).on_entry(|cx, call| {
            cx.program.notifies.remove(&call.arg(0));
            // A queue thread destroys an event some time after its task, which has said so.
            if !cx.on_queue {
                cx.emit(Kind::EventDestroyed { event: EventId(call.arg(0)) });
            }
        }));
    }
    for (name, event, stream, step) in STEPS {
        table.check(site(name, 4).with(STACK).on_success(move |cx, call, _| {
            let Some(stream) = own_stream(cx, call, event, stream) else { return };
            let event = EventId(call.arg(event));
            if let Some(kind) = implied_kind(name, call)
                && cx.program.notifies.get(&event.0).is_none()
            {
                created(cx, event, kind);
            }
            let kind = step(event, stream);
            let records = matches!(kind, Kind::Record { .. });
            cx.emit(kind);
            if records {
                allocator::event_recorded(cx, stream);
            }
        }));
    }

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

fn created(cx: &mut Cx, event: EventId, kind: EventKind) {
    if kind == EventKind::Latest {
        cx.program.notifies.remove(&event.0);
    } else {
        cx.program.notifies.insert(event.0, ());
    }
    cx.emit(Kind::EventCreated { event, kind });
}

/// The call's stream, unless the call only carries out a queued task.
fn own_stream(cx: &mut Cx, call: &Hit, subject: usize, stream: usize) -> Option<StreamId> {
    let handle = call.arg(stream);
    cx.thread.drives_streams = true;
    if cx.enclosed {
        atb::ordered(cx);
    }
    queue::carried_out(cx, handle, call.arg(subject)).is_none().then(|| cx.stream(handle))
}
