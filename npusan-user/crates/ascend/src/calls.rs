//! Pairs each return with its call, and tells which calls are inside which.
//!
//! A call is known by its frame: the stack pointer at its entry, which is the same at its `ret`.
//! The stack grows down, so the calls inside it have lower frames, and a function that it
//! tail-calls has the same one.

use npusan_activity::{Kind, limit};
use npusan_trace::capture::Hit;

use super::cann::errors;
use super::context::Cx;
use super::program::Open;
use super::site::{Inside, Place, Table};
use super::torch::{allocator, downloads, pools};

limit!(OPEN_CALLS = "open calls": 16, "probed calls that one thread is inside",
    Refuses("A further one counts as a lost record"));

/// Whether `hit` shows that the thread has left one of its `open` calls unseen. A call that was
/// left, and whose return does not matter, is dropped.
pub fn missed_a_return(
    table: &Table,
    tail_calls: &[(u16, u16)],
    open: &mut Vec<Open>,
    hit: &Hit,
    returning: bool,
) -> bool {
    let is_left = |open: &Open| open.frame < hit.frame() || !returning && open.frame == hit.frame();
    open.pop_if(|open| is_left(open) && table.get(open.site).is_some_and(|site| site.only_labels));
    let (Some(innermost), number) = (open.last(), hit.call.header.site) else { return false };
    let is_caught =
        || !returning && table.get(number).is_some_and(|site| site.name == errors::CATCH);
    let is_tail_call =
        || innermost.frame == hit.frame() && tail_calls.contains(&(innermost.site, number));
    is_left(innermost) && !is_caught() && !is_tail_call()
}

impl Cx<'_> {
    /// The name of the probed function that made this call, unless the program made it.
    pub fn caller(&self) -> Option<&'static str> {
        self.thread.open.last().filter(|open| open.inside != Inside::Program).map(|open| open.name)
    }

    /// Whether a record or a wait here only serves a call that is checked as one piece of work.
    pub fn orders_privately(&self) -> bool {
        self.thread.open.iter().any(|open| open.owns_work && open.inside == Inside::Private)
    }
}

pub fn enter(table: &Table, cx: &mut Cx, hit: &Hit, spare_records: &mut Vec<Vec<u8>>) {
    let (number, frame) = (hit.call.header.site, hit.frame());
    let Some(site) = table.get(number) else { return };
    let (pid, thread) = (cx.program.pid, cx.origin.thread);
    log::trace!("{pid} {thread}: {} {:#x} {:#x}", site.name, hit.arg(0), hit.arg(1));
    // A preloaded library, such as a profiler's, wraps CANN's functions under their own names.
    let is_wrapped = cx.caller() == Some(site.name) && !site.owns_work;
    if is_wrapped || site.direct_only && cx.caller().is_some() {
        return;
    }
    let in_torch = matches!(site.place, Place::Torch(_));
    cx.enclosed = !in_torch && cx.thread.open.iter().any(|open| open.owns_work);

    if hit.call.header.stack != 0 {
        let (id, frames) = cx.shared.stacks.resolve(cx.program.id, hit.call.header.stack);
        if let Some(frames) = frames {
            cx.define(Kind::Stack { id, frames });
        }
        cx.origin.stack = id;
    }
    if !site.takes_tensor() {
        cx.thread.operands.seal();
    }
    allocator::interrupt(cx, site);
    downloads::interrupt(cx, site);
    pools::poll(cx);
    if let Some(handle) = &site.on_entry {
        handle(cx, hit);
    }
    cx.thread.seen = true;
    if site.on_return.is_none() {
        return;
    }
    if OPEN_CALLS.is_reached(cx.thread.open.len()) {
        return cx.lose();
    }
    let mut record = spare_records.pop().unwrap_or_default();
    record.clear();
    record.extend_from_slice(hit.bytes());
    cx.thread.open.push(Open {
        site: number,
        name: site.name,
        frame,
        owns_work: site.owns_work,
        inside: site.inside,
        stack: cx.origin.stack,
        record,
        note: cx.note,
    });
}

/// One `ret` ends a function and all that have tail-called it. It ends none if the call was entered
/// before the cut, or if the code also serves callers that are not probed.
pub fn leave(table: &Table, cx: &mut Cx, exit: &Hit, spare_records: &mut Vec<Vec<u8>>) {
    while let Some(open) = cx.thread.open.pop_if(|open| open.frame == exit.frame()) {
        if let (Some(site), Some(call)) = (table.get(open.site), Hit::parse(&open.record)) {
            cx.enclosed = cx.thread.open.iter().any(|open| open.owns_work);
            (cx.origin.time, cx.origin.stack, cx.note) = (call.time(), open.stack, open.note);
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
