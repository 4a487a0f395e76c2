//! mstx ranges, where the program emits them.

use npusan_trace::capture::arg;

use crate::site::{Site, SiteTable};
use crate::state::calls::Inside;
use crate::torch::{begin_range, end_range};

/// Keeps these ranges apart from `record_function`'s, whose token is 0.
const MSTX: u64 = 1 << 63;

pub fn sites(table: &mut SiteTable) {
    if !table.needs().ranges {
        return;
    }
    // The second pair takes a domain first.
    for (start, end, first) in
        [("mstxRangeStartA", "mstxRangeEnd", 0), ("mstxDomainRangeStartA", "mstxDomainRangeEnd", 1)]
    {
        // It may hand the range to a profiler by a jump through a pointer.
        let mut site = Site::export(start, 2).inside(Inside::Program).only_labels();
        let text = site.entry.text(arg(first));
        table.add(site.on_return(move |cx, call, exit| {
            let text = cx.text(call, text, call.arg(first));
            begin_range(cx, text.as_deref().unwrap_or(b"?"), exit.result() | MSTX)
        }));
        table.add(
            Site::export(end, 2).on_entry(move |cx, call| end_range(cx, call.arg(first) | MSTX)),
        );
    }
}
