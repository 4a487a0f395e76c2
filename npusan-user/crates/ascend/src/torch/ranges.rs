//! `torch.profiler.record_function`, which reaches these two functions even with no profiler on.

use npusan_activity::Kind;
use npusan_trace::capture::{Read, arg};

use crate::context::Context;
use crate::site::{Lookup, Site, SiteTable};

const ENTER: &str = "_ZN5torch8autograd8profiler25record_function_enter_newERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt8optionalIS7_E";
const EXIT: &str = "_ZN5torch8autograd8profilerL24record_function_exit_new";

pub fn sites(table: &mut SiteTable) {
    if !table.needs().ranges {
        return;
    }
    // The function returns a class. On x86_64 the result's address takes the first argument.
    let name = usize::from(cfg!(target_arch = "x86_64"));
    // Neither is probed without the other: a range that never ends would mislabel what follows.
    let mut enter = Site::export(ENTER, 2).found_by(Lookup::Paired { local: EXIT });
    let string = enter.entry.read(Read::new(arg(name), 16));
    let text = enter.entry.read(Read::new(string.u64(0), string.u64(8)).at_most(256));
    table.add(enter.on_entry(move |cx, hit| begin_range(cx, hit.text([text]).unwrap_or(b"?"), 0)));
    let exit = Site::export(EXIT, 0).found_by(Lookup::Prefixed { beside: ENTER });
    table.add(exit.on_entry(|cx, _| end_range(cx, 0)));
}

/// `token` is the value by which the program will end the range. With 0 it ends the innermost.
pub fn begin_range(cx: &mut Context, text: &[u8], token: u64) {
    let name = cx.annotation(text);
    if let Some(name) = cx.thread.ranges.begin(name, token) {
        cx.emit(Kind::RangeEnd { name });
    }
    cx.emit(Kind::RangeBegin { name });
}

pub fn end_range(cx: &mut Context, token: u64) {
    if let Some((name, _)) = cx.thread.ranges.end(|(_, own)| *own == token) {
        cx.emit(Kind::RangeEnd { name });
    }
}
