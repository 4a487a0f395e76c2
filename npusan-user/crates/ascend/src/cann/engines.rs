//! The transfer engines HIXL and ADXL, which move memory between hosts and wait for no stream.
//!
//! Mooncake's direct transport calls ADXL. LLM-DataDist gives `HcclBatchPut` and `HcclBatchGet` a
//! stream of its own, so it needs no site here.

use npusan_activity::{Mode, Region, Span, limit};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Read, arg};

use super::copies::on_host;
use crate::operands::Work;
use crate::site::{Site, SiteTable};
use crate::transfers::copy::exact;

limit!(PIECES = "pieces of a transfer": 170, "pieces of one call of a transfer engine",
    Hides("Further ones are not checked"));

/// A `TransferOpDesc` holds the local address, the remote address and the length.
const PIECE_BYTES: usize = 24;
/// The `TransferOp` that sends local memory. The other one fetches into it.
const WRITE: u32 = 1;

/// Each takes the engine, the peer, the operation and a `std::vector` of pieces.
const TRANSFERS: [(&str, &str); 4] = [
    (
        "AdxlEngine::TransferSync",
        "_ZN4adxl10AdxlEngine12TransferSyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EEi",
    ),
    (
        "AdxlEngine::TransferAsync",
        "_ZN4adxl10AdxlEngine13TransferAsyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EERKNS_12TransferArgsERPv",
    ),
    (
        "Hixl::TransferSync",
        "_ZN4hixl4Hixl12TransferSyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EEi",
    ),
    (
        "Hixl::TransferAsync",
        "_ZN4hixl4Hixl13TransferAsyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EERKNS_12TransferArgsERPv",
    ),
];

pub fn sites(table: &mut SiteTable) {
    for (name, symbol) in TRANSFERS {
        let mut site = Site::export(symbol, 4).owns_work().encloses().with(STACK);
        let vector = site.entry.read(Read::new(arg(3), 16));
        let (begin, end) = (vector.u64(0), vector.u64(8));
        let most = (PIECES.size * PIECE_BYTES) as u16;
        let pieces = site.entry.read(Read::new(begin, end.plus_scaled(begin, -1, 0)).at_most(most));
        table.add_for_checks(site.on_entry(move |cx, call| {
            let (Some(begin), Some(end)) = (call.u64(vector, 0), call.u64(vector, 8)) else {
                return cx.lose();
            };
            let mode = if call.arg32(2) == WRITE { Mode::Read } else { Mode::Write };
            let piece =
                |at| Some(Span { start: call.u64(pieces, at)?, len: call.u64(pieces, at + 16)? });
            let spans: Vec<_> = (0..).step_by(PIECE_BYTES).map_while(piece).collect();
            let count = end.saturating_sub(begin) as usize / PIECE_BYTES;
            cx.out.overflows().count(&PIECES, count.saturating_sub(spans.len()));
            let reachable =
                spans.into_iter().filter(|it| cx.memory().is_pinned(it.start) != Some(false));
            let accesses = reachable.map(|span| exact(mode, Region::bytes(span))).collect();
            // An engine launches and awaits work of its own, which a stream's callback may not do.
            cx.thread.note_stream_call();
            on_host(cx, name, Work { accesses, ..Work::default() }, None);
        }));
    }
}
