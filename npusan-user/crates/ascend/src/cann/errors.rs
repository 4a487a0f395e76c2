//! Calls that fail, by a code or by an exception.

use npusan_activity::Kind;

use crate::context::Context;
use crate::site::{Site, SiteTable};

pub const CATCH: &str = "__cxa_begin_catch";

pub const OUT_OF_MEMORY: i32 = 207001;

pub fn sites(table: &mut SiteTable) {
    // The calls that an exception has left have not returned, and nothing of them is missing.
    table.add(Site::export(CATCH, 0).on_entry(|cx, catch| {
        cx.thread.calls.unwind_to(catch.frame());
        cx.thread.prologue = None;
    }));
}

pub fn report(cx: &mut Context, call: &str, code: i32) {
    let (call, meaning) = (cx.name(call), cx.name(meaning(code)));
    cx.emit_now(Kind::Failure { call, code: code.into(), meaning, stream: cx.timed.stream });
}

fn meaning(code: i32) -> &'static str {
    match code {
        100000 | 107000 => "invalid parameter",
        107001 => "invalid device id",
        107002 => "the thread has no context",
        107003 => "the stream is not in the current context",
        107012 => "the thread has not subscribed to a stream",
        107019 => "a wait timed out",
        107020 => "a task timed out",
        107023 => "the stream was aborted",
        107024 => "the event was recorded outside this capture",
        107025 => "a stream was not joined back before the end of the capture",
        107027 => "the stream is being captured",
        107028 => "the event is being captured",
        107030 => "the capture mode forbids this call",
        200000 | OUT_OF_MEMORY => "out of memory",
        207000 => "not supported",
        507009 => "a task group takes only kernels",
        507011 => "a model failed",
        507014 => "an AI Core kernel timed out",
        507015 => "an AI Core kernel faulted",
        507017 => "an AI CPU kernel timed out",
        507018 => "an AI CPU kernel faulted",
        507034 => "a vector core kernel timed out",
        507035 => "a vector core kernel faulted",
        507046 => "the stream sync timed out",
        507047 => "the event sync timed out",
        507053 => "device memory error",
        507054 => "uncorrectable HBM error",
        507899 => "internal driver error",
        _ => "see CANN's list of error codes",
    }
}
