//! The host waits for the device, or asks whether it is done. Either orders only if it succeeds.

use npusan_activity::{Asker, EventId, Kind, Metric, Scope};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, Read, arg};

use crate::context::Context;
use crate::site::{Layer, Purpose, Site, SiteTable};
use crate::torch::queries;

#[derive(Clone, Copy)]
enum Subject {
    Stream,
    Event,
    Device,
}

const SYNCS: [(&str, Subject); 6] = [
    ("aclrtSynchronizeStream", Subject::Stream),
    ("aclrtSynchronizeStreamWithTimeout", Subject::Stream),
    ("aclrtSynchronizeEvent", Subject::Event),
    ("aclrtSynchronizeEventWithTimeout", Subject::Event),
    ("aclrtSynchronizeDevice", Subject::Device),
    ("aclrtSynchronizeDeviceWithTimeout", Subject::Device),
];

struct Query {
    name: &'static str,
    layer: Layer,
    subject: Subject,
    /// The status that means "done".
    done: u32,
}

const QUERIES: [Query; 4] = [
    Query { name: "aclrtStreamQuery", layer: Layer::Acl, subject: Subject::Stream, done: 0 },
    Query { name: "aclrtQueryEventStatus", layer: Layer::Acl, subject: Subject::Event, done: 1 },
    Query { name: "aclrtQueryEvent", layer: Layer::Acl, subject: Subject::Event, done: 0 },
    Query { name: "rtEventQueryStatus", layer: Layer::Runtime, subject: Subject::Event, done: 1 },
];

/// libruntime's forms, which GE and Triton's launcher call. Each has succeeded, or has found the
/// work done, if it gives 0.
const DIRECT_SYNCS: [(&str, Subject); 8] = [
    ("rtStreamSynchronize", Subject::Stream),
    ("rtStreamSynchronizeWithTimeout", Subject::Stream),
    ("rtStreamQuery", Subject::Stream),
    ("rtEventSynchronize", Subject::Event),
    ("rtEventSynchronizeWithTimeout", Subject::Event),
    ("rtEventQuery", Subject::Event),
    ("rtDeviceSynchronize", Subject::Device),
    ("rtDeviceSynchronizeWithTimeout", Subject::Device),
];

pub fn sites(table: &mut SiteTable) {
    sync_sites(table);
    query_sites(table);
}

fn sync_sites(table: &mut SiteTable) {
    for (name, subject) in SYNCS {
        let site = Site::cann(name, 1).purpose(Purpose::Ordering).with(STACK);
        let site = site.on_entry(move |cx, call| begin(cx, subject, call));
        table.add(site.on_return(move |cx, call, exit| {
            end(cx, subject, call, exit.status() == 0);
            cx.timed.name = cx.name(name.trim_end_matches("WithTimeout"));
            cx.emit_timing(Metric::Sync, call, exit);
        }));
    }
    for (name, subject) in DIRECT_SYNCS {
        let site = Site::export(name, 1).purpose(Purpose::Ordering).direct_only();
        let site = site.on_entry(move |cx, call| begin(cx, subject, call));
        table.add_for_checks(
            site.on_return(move |cx, call, exit| end(cx, subject, call, exit.status() == 0)),
        );
    }
}

fn query_sites(table: &mut SiteTable) {
    for Query { name, layer, subject, done } in QUERIES {
        let mut site = Site::cann(name, 2).purpose(Purpose::Ordering).in_layer(layer);
        let status = site.at_return().read(Read::new(arg(1), 4));
        let site = site.on_entry(move |cx, call| {
            if asker(cx, subject, call).is_none() {
                begin(cx, subject, call);
            }
        });
        table.add_for_checks(site.on_return(move |cx, call, exit| {
            let status = exit.u32(status, 0);
            let is_done = exit.status() == 0 && status == Some(done);
            match asker(cx, subject, call) {
                _ if exit.status() == 0 && status.is_none() => cx.lose(),
                None => end(cx, subject, call, is_done),
                Some(asker) if is_done && counts(cx) => {
                    cx.emit(Kind::FrameworkQuery { event: EventId(call.arg(0)), asker });
                }
                Some(_) => {}
            }
        }));
    }

    // It tells whether the waits for an event have passed, and says so too if there are none. A
    // wait that has passed proves the record before it.
    let mut site = Site::cann("aclrtQueryEventWaitStatus", 2).purpose(Purpose::Ordering);
    let status = site.at_return().read(Read::new(arg(1), 4));
    let site = site.on_entry(|cx, call| begin(cx, Subject::Event, call));
    table.add_for_checks(site.on_return(move |cx, call, exit| match exit.u32(status, 0) {
        None if exit.status() == 0 => cx.lose(),
        status => {
            let awaited = cx.process.events.is_awaited(EventId(call.arg(0)));
            end(cx, Subject::Event, call, exit.status() == 0 && status == Some(0) && awaited);
        }
    }));
}

fn asker(cx: &Context, subject: Subject, query: &Hit) -> Option<Asker> {
    match subject {
        Subject::Event => queries::asker(cx, query),
        Subject::Stream | Subject::Device => None,
    }
}

fn scope(cx: &mut Context, subject: Subject, call: &Hit) -> Scope {
    match subject {
        Subject::Stream => Scope::Stream(cx.stream(call.arg(0))),
        Subject::Event => Scope::Event(EventId(call.arg(0))),
        Subject::Device => cx.context_scope(),
    }
}

/// A queue thread's syncs, such as when its workspace grows, are nothing a program can rely on.
fn counts(cx: &Context) -> bool {
    cx.needs().checks && !cx.on_queue
}

fn begin(cx: &mut Context, subject: Subject, call: &Hit) {
    let scope = scope(cx, subject, call);
    if let Scope::Stream(stream) = scope {
        cx.timed.stream = Some(stream);
    }
    cx.thread.note_stream_call();
    if counts(cx) {
        cx.emit(Kind::SyncBegin(scope));
    }
}

fn end(cx: &mut Context, subject: Subject, call: &Hit, done: bool) {
    if counts(cx) {
        cx.emit(Kind::SyncEnd { done });
        if done {
            let scope = scope(cx, subject, call);
            cx.process.callbacks.synced(scope, call.time(), cx.out);
        }
    }
}
