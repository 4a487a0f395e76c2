//! What orders one stream after another: events, notifies, and words of memory.

use npusan_activity::{Condition, EventId, EventKind, Kind, StreamId};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, Read, arg};

use self::Action::{Record, Reset, Wait};
use self::Implies::{CountingNotify, ExternalIfFlagged, Notify};
use crate::context::Context;
use crate::site::{Layer, Purpose, Site, SiteTable};
use crate::torch::{allocator, queue};

const FLAG_SYNC: u32 = 0x1;
const FLAG_EXTERNAL: u32 = 0x20;

struct Creator {
    name: &'static str,
    layer: Layer,
    /// The position of the argument through which it gives the handle.
    handle_at: usize,
    /// The kind of event that it makes, by its second argument.
    kind_of: fn(u32) -> EventKind,
}

const CREATORS: [Creator; 7] = {
    const fn acl(name: &'static str, kind_of: fn(u32) -> EventKind) -> Creator {
        Creator { name, layer: Layer::Acl, handle_at: 0, kind_of }
    }
    [
        acl("aclrtCreateEvent", |_| EventKind::Latest),
        acl("aclrtCreateEventExWithFlag", |_| EventKind::Latest),
        acl("aclrtCreateEventWithFlag", by_flags),
        Creator { layer: Layer::Runtime, ..acl("rtEventCreateWithFlag", by_flags) },
        Creator {
            handle_at: HANDLE_AFTER_IPC_KEY,
            ..acl("aclrtIpcOpenEventHandle", |_| EventKind::Shared)
        },
        acl("aclrtCreateNotify", |_| EventKind::Notify),
        acl("aclrtNotifyImportByKey", |_| EventKind::Shared),
    ]
};

fn by_flags(flags: u32) -> EventKind {
    if flags & (FLAG_SYNC | FLAG_EXTERNAL) == 0 { EventKind::Latest } else { EventKind::Flag }
}

/// The 64-byte key goes by value: on the stack on x86_64, and by its address on aarch64.
const HANDLE_AFTER_IPC_KEY: usize = if cfg!(target_arch = "x86_64") { 0 } else { 1 };

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Record,
    Wait,
    Reset,
}

/// What a call shows about an event whose creation was not seen, or did not tell.
#[derive(Clone, Copy)]
enum Implies {
    Nothing,
    Notify,
    /// Which record ends a wait depends on a count.
    CountingNotify,
    /// If the flags at this position are set, which record ends a wait depends on when a graph runs.
    ExternalIfFlagged(usize),
}

/// A function that records, awaits or resets an event. Its first two arguments are the event and the
/// stream.
#[derive(Clone, Copy)]
struct EventCall {
    name: &'static str,
    action: Action,
    event_at: usize,
    implies: Implies,
}

impl EventCall {
    const fn event_first(name: &'static str, action: Action) -> Self {
        Self { name, action, event_at: 0, implies: Implies::Nothing }
    }

    const fn stream_first(name: &'static str, action: Action) -> Self {
        Self { event_at: 1, ..Self::event_first(name, action) }
    }

    const fn implies(self, implies: Implies) -> Self {
        Self { implies, ..self }
    }

    fn implied_kind(self, call: &Hit) -> Option<EventKind> {
        match self.implies {
            Implies::Nothing => None,
            Implies::Notify => Some(EventKind::Notify),
            Implies::CountingNotify => Some(EventKind::Shared),
            Implies::ExternalIfFlagged(at) => (call.arg32(at) != 0).then_some(EventKind::Shared),
        }
    }
}

const ACL_CALLS: [EventCall; 10] = [
    EventCall::event_first("aclrtRecordEvent", Record),
    EventCall::event_first("aclrtRecordEventWithFlag", Record).implies(ExternalIfFlagged(2)),
    EventCall::event_first("aclrtResetEvent", Reset),
    EventCall::stream_first("aclrtStreamWaitEvent", Wait),
    EventCall::stream_first("aclrtStreamWaitEventWithTimeout", Wait),
    EventCall::stream_first("aclrtStreamWaitEventWithFlag", Wait).implies(ExternalIfFlagged(3)),
    EventCall::event_first("aclrtRecordNotify", Record).implies(Notify),
    EventCall::event_first("aclrtWaitAndResetNotify", Wait).implies(Notify),
    EventCall::event_first("aclrtCntNotifyRecord", Record).implies(CountingNotify),
    EventCall::event_first("aclrtCntNotifyWaitWithTimeout", Wait).implies(CountingNotify),
];

/// libruntime's forms, by which GE orders its streams.
const RUNTIME_CALLS: [EventCall; 7] = [
    EventCall::event_first("rtEventRecord", Record),
    EventCall::event_first("rtEventRecordWithFlag", Record).implies(ExternalIfFlagged(2)),
    EventCall::event_first("rtEventReset", Reset),
    EventCall::stream_first("rtStreamWaitEvent", Wait),
    EventCall::stream_first("rtStreamWaitEventWithTimeout", Wait),
    EventCall::stream_first("rtStreamWaitEventWithFlag", Wait).implies(ExternalIfFlagged(3)),
    EventCall::stream_first("rtsEventWait", Wait),
];

pub fn sites(table: &mut SiteTable) {
    lifetime_sites(table);
    ordering_sites(table);
    value_sites(table);
}

fn site(name: &'static str, arguments: usize) -> Site {
    Site::cann(name, arguments).purpose(Purpose::Ordering)
}

fn lifetime_sites(table: &mut SiteTable) {
    for Creator { name, layer, handle_at, kind_of } in CREATORS {
        let mut create = site(name, 2).in_layer(layer);
        let handle = create.at_return().read(Read::new(arg(handle_at), 8));
        table.add_for_checks(create.on_success(move |cx, call, exit| match exit.u64(handle, 0) {
            Some(handle) => created(cx, EventId(handle), kind_of(call.arg32(1))),
            None => cx.lose(),
        }));
    }
    // An event counts as shared once it is exported, and not when it is created, because torch_npu
    // orders a copy between devices with IPC events that never leave the process.
    for name in ["aclrtIpcGetEventHandle", "aclrtNotifyGetExportKey"] {
        table.add_for_checks(site(name, 1).on_success(|cx, call, _| {
            created(cx, EventId(call.arg(0)), EventKind::Shared);
        }));
    }
    for name in ["aclrtDestroyEvent", "aclrtDestroyNotify"] {
        table.add_for_checks(Site::export(name, 1).on_entry(|cx, call| {
            cx.process.events.destroy(EventId(call.arg(0)));
            // A queue thread destroys an event some time after its task, which has said so.
            if !cx.on_queue {
                cx.emit(Kind::EventDestroyed { event: EventId(call.arg(0)) });
            }
        }));
    }
}

fn ordering_sites(table: &mut SiteTable) {
    for function in ACL_CALLS {
        let site = site(function.name, 4).with(STACK);
        table.add_for_checks(site.on_success(move |cx, call, _| called(cx, call, function)));
    }
    // Every ACL call passes through one of these, so they get one probe and count as successful.
    for function in RUNTIME_CALLS {
        let site = site(function.name, 4).with(STACK).direct_only();
        table.add_for_checks(site.on_entry(move |cx, call| called(cx, call, function)));
    }
}

fn value_sites(table: &mut SiteTable) {
    table.add_for_checks(site("aclrtValueWrite", 4).with(STACK).on_success(|cx, call, _| {
        if let Some(stream) = own_stream(cx, call, 0, 3) {
            cx.emit(Kind::ValueWrite { address: call.arg(0), value: call.arg(1), stream });
        }
    }));
    table.add_for_checks(site("aclrtValueWait", 4).with(STACK).on_success(|cx, call, _| {
        let conditions = [Condition::AtLeast, Condition::Equal, Condition::And, Condition::Nor];
        let Some(&until) = conditions.get(call.arg32(2) as usize) else { return cx.lose() };
        if let Some(stream) = own_stream(cx, call, 0, 3) {
            cx.emit(Kind::ValueWait { address: call.arg(0), value: call.arg(1), until, stream });
        }
    }));
}

fn called(cx: &mut Context, call: &Hit, function: EventCall) {
    let EventCall { action, event_at, .. } = function;
    let event = EventId(call.arg(event_at));
    match action {
        Wait => cx.process.events.note_wait(event),
        Record | Reset => cx.process.events.forget_waits(event),
    }
    let Some(stream) = own_stream(cx, call, event_at, 1 - event_at) else { return };
    if let Some(kind) = function.implied_kind(call)
        && !cx.process.events.is_special(event)
    {
        created(cx, event, kind);
    }
    match action {
        Record => {
            cx.emit_record(event, stream);
            allocator::event_recorded(cx, event, stream);
        }
        Wait => cx.emit_wait(event, stream),
        Reset => cx.emit(Kind::Reset { event, stream }),
    }
}

fn created(cx: &mut Context, event: EventId, kind: EventKind) {
    cx.process.events.create(event, kind);
    cx.emit(Kind::EventCreated { event, kind });
}

/// The call's stream, unless the call only carries out a queued task or serves another call.
///
/// A collective or an operator forks to streams of its own and joins them, often by a notify that
/// only a kernel records. It is checked as one piece of work on its caller's stream. Those streams
/// serve every caller, and a program cannot rely on the order that they happen to give.
fn own_stream(cx: &mut Context, call: &Hit, subject: usize, stream: usize) -> Option<StreamId> {
    let handle = call.arg(stream);
    cx.thread.note_stream_call();
    if cx.thread.calls.orders_privately() {
        return None;
    }
    if cx.enclosed {
        cx.process.since_cut.atb.ordered(cx.provenance.thread, &mut cx.thread.calls);
    }
    queue::carried_out(cx, handle, call.arg(subject)).is_none().then(|| cx.stream(handle))
}
