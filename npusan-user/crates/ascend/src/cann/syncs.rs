//! The host waits for the device, or asks whether it is done. Either orders only if it succeeds.

use npusan_activity::{EventId, Kind, Metric, Scope};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, Read, arg};

use crate::context::Context;
use crate::site::{Site, Table};

use crate::site::Purpose;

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

/// Each with the status that means "done".
const QUERIES: [(&str, Subject, u32); 4] = [
    ("aclrtStreamQuery", Subject::Stream, 0),
    ("aclrtQueryEventStatus", Subject::Event, 1),
    ("aclrtQueryEvent", Subject::Event, 0),
    ("rtEventQueryStatus", Subject::Event, 1),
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

pub fn sites(table: &mut Table) {
    for (name, subject) in SYNCS {
        let site = Site::cann(name, 1).purpose(Purpose::Ordering).with(STACK);
        let site = site.on_entry(move |cx, call| begin(cx, subject, call));
        table.add(site.on_return(move |cx, call, exit| {
            end(cx, subject, call, exit.status() == 0);
            cx.timed.name = cx.name(name.trim_end_matches("WithTimeout"));
            cx.time(Metric::Sync, call, exit);
        }));
    }
    for (name, subject) in DIRECT_SYNCS {
        let site = Site::export(name, 1).purpose(Purpose::Ordering).direct_only();
        let site = site.on_entry(move |cx, call| begin(cx, subject, call));
        table.check(
            site.on_return(move |cx, call, exit| end(cx, subject, call, exit.status() == 0)),
        );
    }
    for (name, subject, done) in QUERIES {
        let mut site = Site::cann(name, 2).purpose(Purpose::Ordering);
        site.direct_only = name.starts_with("rt");
        let status = site.at_return().read(Read::new(arg(1), 4));
        let site = site.on_entry(move |cx, call| {
            if !is_the_allocators(cx, subject, call) {
                begin(cx, subject, call);
            }
        });
        table.check(site.on_return(move |cx, call, exit| match exit.u32(status, 0) {
            _ if is_the_allocators(cx, subject, call) => {}
            None if exit.status() == 0 => cx.lose(),
            status => end(cx, subject, call, exit.status() == 0 && status == Some(done)),
        }));
    }

    // It tells whether the waits for an event have passed, and says so too if there are none. A
    // wait that has passed proves the record before it.
    let mut site = Site::cann("aclrtQueryEventWaitStatus", 2).purpose(Purpose::Ordering);
    let status = site.at_return().read(Read::new(arg(1), 4));
    let site = site.on_entry(|cx, call| begin(cx, Subject::Event, call));
    table.check(site.on_return(move |cx, call, exit| match exit.u32(status, 0) {
        None if exit.status() == 0 => cx.lose(),
        status => {
            let awaited = cx.process.awaited_events.contains(&call.arg(0));
            end(cx, Subject::Event, call, exit.status() == 0 && status == Some(0) && awaited);
        }
    }));
}

fn is_the_allocators(cx: &Context, subject: Subject, query: &Hit) -> bool {
    matches!(subject, Subject::Event)
        && cx.process.since_cut.guard_events.contains(EventId(query.arg(0)))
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
    cx.thread.drives_streams = true;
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
