//! Fills, blocking and not, and the reduction of one buffer into another.

use npusan_activity::{LaunchKind, Metric, Mode, Region, Span};
use npusan_common::plan::STACK;
use npusan_trace::capture::Hit;

use super::copies::{on_host, on_stream};
use crate::operands::Work;
use crate::site::Purpose;
use crate::site::{Site, SiteTable};
use crate::transfers::copy::exact;

pub fn sites(table: &mut SiteTable) {
    let site = |name, arguments| Site::cann(name, arguments).owns_work().with(STACK);
    // Each with the bytes of one item.
    for (blocking, queued, width) in
        [("aclrtMemset", "aclrtMemsetAsync", 1), ("aclrtMemsetD32", "aclrtMemsetD32Async", 4)]
    {
        table.add(site(blocking, 4).on_success(move |cx, call, exit| {
            on_host(cx, blocking, fill(call, width), None);
            cx.emit_timing(Metric::Copy, call, exit);
        }));
        table.add(site(queued, 5).on_success(move |cx, call, exit| {
            on_stream(cx, LaunchKind::Fill, queued, call.arg(4), fill(call, width));
            cx.emit_timing(Metric::Copy, call, exit);
        }));
    }
    let direct = |name| Site::export(name, 5).purpose(Purpose::Work).with(STACK).direct_only();
    table.add_for_checks(
        direct("rtMemset").on_entry(|cx, call| on_host(cx, "rtMemset", fill(call, 1), None)),
    );
    table.add_for_checks(direct("rtMemsetAsync").on_entry(|cx, call| {
        on_stream(cx, LaunchKind::Fill, "rtMemsetAsync", call.arg(4), fill(call, 1));
    }));

    table.add(site("aclrtReduceAsync", 6).on_success(|cx, call, exit| {
        let bytes = call.arg(2);
        let end = |(mode, at)| exact(mode, Region::bytes(Span { start: call.arg(at), len: bytes }));
        let accesses = [(Mode::Read, 1), (Mode::Write, 0)].into_iter().map(end).collect();
        let work = Work { accesses, bytes, ..Work::default() };
        on_stream(cx, LaunchKind::Copy, "aclrtReduceAsync", call.arg(5), work);
        cx.emit_timing(Metric::Copy, call, exit);
    }));
}

fn fill(call: &Hit, width: u64) -> Work {
    let span = Span { start: call.arg(0), len: call.arg(3).saturating_mul(width) };
    let accesses = [exact(Mode::Write, Region::bytes(span))].into_iter().collect();
    Work { accesses, bytes: span.len, ..Work::default() }
}
