//! Pairs each return with its call, and tells which calls are inside which.
//!
//! A call is known by its frame: the stack pointer at its entry, which is the same at its `ret`.
//! The stack grows down, so the calls inside it have lower frames, and a function that it
//! tail-calls has the same one.

use npusan_activity::limit;
use npusan_common::record::WATCHPOINT_SITE;
use npusan_trace::capture::Hit;

use crate::cann::errors;
use crate::context::Context;
use crate::site::{Lookup, SiteTable};
use crate::state::calls::{CallStack, OpenCall};
use crate::torch::{allocator, pools};
use crate::transfers::{downloads, touches};

limit!(OPEN_CALLS = "open calls": 16, "probed calls that one thread is inside",
    Refuses("A further one counts as a lost record"));

/// Whether `hit` shows that the thread has left one of its `open` calls unseen. A call that was
/// left, and whose return does not matter, is dropped.
pub fn missed_a_return(
    table: &SiteTable,
    tail_calls: &[(u16, u16)],
    open: &mut CallStack,
    hit: &Hit,
    returning: bool,
) -> bool {
    let is_left =
        |open: &OpenCall| open.frame < hit.frame() || !returning && open.frame == hit.frame();
    open.pop_if(|open| is_left(open) && table.get(open.site).is_some_and(|site| site.only_labels));
    let (Some(innermost), number) = (open.innermost(), hit.call.header.site) else { return false };
    let is_caught =
        || !returning && table.get(number).is_some_and(|site| site.name == errors::CATCH);
    let is_tail_call =
        || innermost.frame == hit.frame() && tail_calls.contains(&(innermost.site, number));
    is_left(innermost) && !is_caught() && !is_tail_call()
}

pub fn enter(table: &SiteTable, cx: &mut Context, hit: &Hit, spare_records: &mut Vec<Vec<u8>>) {
    let (number, frame) = (hit.call.header.site, hit.frame());
    if number == WATCHPOINT_SITE {
        return touches::hit(cx, hit);
    }
    let Some(site) = table.get(number) else { return };
    let (pid, thread) = (cx.process.pid, cx.provenance.thread);
    log::trace!("{pid} {thread}: {} {:#x} {:#x}", site.name, hit.arg(0), hit.arg(1));
    // A preloaded library, such as a profiler's, wraps CANN's functions under their own names.
    let is_wrapped = cx.thread.calls.caller() == Some(site.name) && !site.owns_work;
    if is_wrapped || site.direct_only && cx.thread.calls.caller().is_some() {
        return;
    }
    let in_torch = matches!(site.lookup, Lookup::Torch(_));
    cx.enclosed = !in_torch && cx.thread.calls.owns_work();

    cx.resolve_stack(hit);
    if !site.takes_tensor() {
        cx.thread.operands.seal();
    }
    allocator::interrupt(cx, site);
    downloads::interrupt(cx, site);
    pools::poll(cx);
    if let Some(handle) = &site.on_entry {
        handle(cx, hit);
    }
    cx.thread.has_called = true;
    if site.on_return.is_none() {
        return;
    }
    if OPEN_CALLS.is_reached(cx.thread.calls.depth()) {
        return cx.lose();
    }
    let mut record = spare_records.pop().unwrap_or_default();
    record.clear();
    record.extend_from_slice(hit.bytes());
    cx.thread.calls.push(OpenCall {
        site: number,
        name: site.name,
        frame,
        entered: hit.time(),
        owns_work: site.owns_work,
        inside: site.inside,
        stack: cx.provenance.stack,
        record,
        timed: cx.timed,
    });
}

/// One `ret` ends a function and all that have tail-called it. It ends none if the call was entered
/// before the cut, or if the code also serves callers that are not probed.
pub fn leave(table: &SiteTable, cx: &mut Context, exit: &Hit, spare_records: &mut Vec<Vec<u8>>) {
    while let Some(open) = cx.thread.calls.pop_if(|open| open.frame == exit.frame()) {
        if let (Some(site), Some(call)) = (table.get(open.site), Hit::parse(&open.record)) {
            cx.enclosed = cx.thread.calls.owns_work();
            (cx.provenance.time, cx.provenance.stack, cx.timed) =
                (call.time(), open.stack, open.timed);
            if let Some(handle) = &site.on_return {
                handle(cx, &call, exit);
            }
            if site.gives_status && exit.status() != 0 && !cx.enclosed {
                errors::report(cx, site.name, exit.status());
            }
        }
        spare_records.push(open.record);
    }
    cx.thread.bulk.clear();
}
