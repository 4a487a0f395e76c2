//! Copies, blocking and not.

use npusan_activity::{Download, Gap, Kind, LaunchKind, Metric, Scope, StreamId};
use npusan_common::plan::{FRAME, STACK};
use npusan_trace::capture::{Chunk, Hit, Read, Reads, arg};

use super::callbacks::{self, Unclaimed};
use super::unknown;
use crate::context::Context;
use crate::operands::Work;
use crate::site::{Purpose, Site, SiteTable};
use crate::state::calls::TimedWork;
use crate::state::downloads::IfPageable;
use crate::torch::queue;
use crate::transfers::copy::{BY_ADDRESS, DEVICE_TO_DEVICE, DOWNLOAD, Memcpy, UPLOAD};
use crate::transfers::samples::{self, Sampled, sample, sample_list, sample_rows};
use crate::transfers::{ASYNC, downloads, launch, touches, will_be_looked_up};

/// libruntime's number for `BY_ADDRESS`.
const RT_BY_ADDRESS: u32 = 8;

/// How a function's arguments describe its copy.
#[derive(Clone, Copy)]
enum Shape {
    Linear,
    Pitched,
}

impl Shape {
    /// How many arguments describe the copy. An asynchronous function takes its stream next.
    fn arguments(self) -> usize {
        match self {
            Self::Linear => 5,
            Self::Pitched => 7,
        }
    }

    fn copy(self, call: &Hit) -> Memcpy {
        match self {
            Self::Linear => Memcpy::linear(call),
            Self::Pitched => Memcpy::pitched(call),
        }
    }

    fn sample(self, reads: &mut Reads) -> Sampled {
        match self {
            Self::Linear => sample(reads, arg(2), arg(3), arg(4).narrow()),
            Self::Pitched => sample_rows(reads, Read::new(arg(2), arg(3)), arg(5), arg(6).narrow()),
        }
    }
}

pub fn sites(table: &mut SiteTable) {
    blocking_sites(table);
    asynchronous_sites(table);
    direct_sites(table);
    // The driver prepares a DMA transfer only for a copy that is queued.
    let prepare = Site::export("drvMemConvertAddr", 0).purpose(Purpose::Work);
    table.add_for_checks(prepare.on_entry(|cx, _| cx.thread.prepared_transfers += 1));
    batch_sites(table);
}

fn site(name: &'static str, arguments: usize) -> Site {
    Site::cann(name, arguments).owns_work().with(STACK)
}

fn blocking_sites(table: &mut SiteTable) {
    for (name, shape) in [("aclrtMemcpy", Shape::Linear), ("aclrtMemcpy2d", Shape::Pitched)] {
        let mut site = site(name, shape.arguments());
        if table.needs().downloads && matches!(shape, Shape::Linear) {
            let (kind, download) = (arg(4).narrow(), DOWNLOAD.into());
            site.at_return().bulk(Read::new(arg(0), arg(3)).when(kind, download..=download));
        }
        table.add(site.on_success(move |cx, call, exit| {
            let copy = shape.copy(call);
            let data = std::mem::take(&mut cx.thread.bulk);
            let download = (!data.is_empty()).then(|| Download { source: copy.source(), data });
            on_host(cx, name, copy.work(cx.memory()), download);
            cx.emit_timing(Metric::Copy, call, exit);
        }));
    }
}

fn asynchronous_sites(table: &mut SiteTable) {
    for (name, shape) in [
        ("aclrtMemcpyAsync", Shape::Linear),
        ("aclrtMemcpyAsyncWithCondition", Shape::Linear),
        ("aclrtMemcpy2dAsync", Shape::Pitched),
    ] {
        let stream_at = shape.arguments();
        let mut site = site(name, stream_at + 1).with(FRAME).on_entry(begin);
        let sampled = table.needs().checks.then(|| shape.sample(&mut site.entry));
        table.add(site.on_success(move |cx, call, exit| {
            if !cx.enclosed {
                direct(cx, call, &shape.copy(call), call.arg(stream_at), sampled);
                cx.emit_timing(Metric::Copy, call, exit);
            }
        }));
    }
}

/// libruntime's forms. Every ACL copy passes through one, so they are taken at their entry.
fn direct_sites(table: &mut SiteTable) {
    let blocking = Site::export("rtMemcpy", 5).purpose(Purpose::Work).with(STACK).direct_only();
    table.add_for_checks(blocking.on_entry(|cx, call| {
        on_host(cx, "rtMemcpy", Memcpy::linear(call).work(cx.memory()), None);
    }));
    for name in [
        "rtMemcpyAsync",
        "rtMemcpyAsyncEx",
        "rtMemcpyAsyncWithCfg",
        "rtMemcpyAsyncWithCfgV2",
        "rtMemcpyAsyncWithoutCheckKind",
    ] {
        let site = Site::export(name, 6).purpose(Purpose::Work).with(STACK | FRAME).direct_only();
        table.add_for_checks(site.on_entry(move |cx, call| {
            begin(cx, call);
            if matches!(call.arg32(4), UPLOAD | DOWNLOAD | DEVICE_TO_DEVICE | RT_BY_ADDRESS) {
                direct(cx, call, &Memcpy::linear(call), call.arg(5), None);
            } else {
                // The other kinds stage the data, or read their addresses from the device.
                let name = cx.name(name);
                unknown::launch(cx, name, call.arg(5));
            }
        }));
    }
}

fn begin(cx: &mut Context, _: &Hit) {
    cx.thread.prepared_transfers = 0;
}

fn batch_sites(table: &mut SiteTable) {
    for (name, stream_at) in [
        ("aclrtMemcpyBatch", None),
        ("aclrtMemcpyBatchV2", None),
        ("aclrtMemcpyBatchAsync", Some(9)),
        ("aclrtMemcpyBatchAsyncV2", Some(8)),
    ] {
        let mut site = site(name, stream_at.unwrap_or(4) + 1).with(FRAME).on_entry(begin);
        let arrays = [0, 2, 3]
            .map(|array| site.entry.read(Read::new(arg(array), arg(4).times(8)).at_most(2560)));
        let sampled = (table.needs().checks && stream_at.is_some())
            .then(|| sample_list(&mut site.entry, [arrays[1], arrays[2]], arg(4)));
        table.add(site.on_success(move |cx, call, exit| {
            let copies = batch(call, arrays);
            match stream_at {
                None => on_host(cx, name, batch_work(cx, call, &copies), None),
                Some(at) => batch_on_stream(cx, name, call, &copies, call.arg(at), sampled),
            }
            cx.emit_timing(Metric::Copy, call, exit);
        }));
    }
}

fn batch_work(cx: &Context, call: &Hit, copies: &[Memcpy]) -> Work {
    let memory = cx.memory();
    Work {
        accesses: copies.iter().flat_map(|copy| copy.accesses(memory)).collect(),
        gap: ((copies.len() as u64) < call.arg(4)).then_some(Gap::UnseenTensors),
        bytes: copies.iter().map(Memcpy::bytes).fold(0, u64::saturating_add),
        host_destinations: copies.iter().filter_map(|it| it.host_destination(memory)).collect(),
        blocks: 0,
    }
}

fn batch_on_stream(
    cx: &mut Context,
    name: &str,
    call: &Hit,
    copies: &[Memcpy],
    handle: u64,
    sampled: Option<Sampled>,
) {
    if cx.enclosed {
        return;
    }
    let (stream, asynchronous) = (cx.stream(handle), are_asynchronous(cx, call, copies));
    if let Some(sampled) = sampled.filter(|_| asynchronous) {
        samples::emit(cx, stream, copies, call, sampled);
        copies.iter().for_each(|copy| touches::note_copy(cx, copy, stream));
    }
    on_stream(cx, LaunchKind::Copy, name, handle, batch_work(cx, call, copies));
    if !asynchronous {
        blocked(cx, stream);
    }
}

/// As many of a batch's copies as were read.
fn batch(call: &Hit, arrays: [Chunk; 3]) -> Vec<Memcpy> {
    let read = arrays.map(|array| call.chunk(array).map_or(0, |bytes| bytes.len() as u64 / 8));
    let count = read.into_iter().min().unwrap_or(0);
    let [Some(to), Some(from), Some(lens)] = arrays.map(|array| call.words(array, count)) else {
        return Vec::new();
    };
    to.zip(from)
        .zip(lens)
        .map(|((to, from), len)| Memcpy::plain(to, from, len, BY_ADDRESS))
        .collect()
}

pub(super) fn on_stream(cx: &mut Context, kind: LaunchKind, name: &str, stream: u64, work: Work) {
    if !cx.enclosed {
        let (name, stream) = (cx.name(name), cx.stream(stream));
        cx.launch(kind, name, stream, work);
    }
}

pub(super) fn on_host(cx: &mut Context, name: &str, work: Work, download: Option<Download>) {
    if cx.enclosed {
        return;
    }
    let name = cx.name(name);
    cx.timed = TimedWork { name, bytes: work.bytes, ..TimedWork::default() };
    let download = download.map(|download| Kind::Download(Box::new(download)));
    if !cx.needs().checks {
        return download.into_iter().for_each(|download| cx.emit(download));
    }
    // The sync before a queue thread's blocking copy is not reported. So the copy is left out too, or
    // it would seem to race.
    if let Some(Unclaimed { accesses, download, may_be_callback }) =
        callbacks::claim(cx, work.accesses.clone(), download)
        && !cx.on_queue
    {
        if may_be_callback {
            cx.emit(Kind::CallbackBegin(None));
        }
        cx.name_host_destinations(&work);
        cx.emit(Kind::HostAccess { name, accesses });
        download.into_iter().for_each(|download| cx.emit(download));
        if may_be_callback && !cx.thread.callback.runs_callbacks() {
            cx.emit(Kind::CallbackEnd);
        }
    }
}

fn direct(cx: &mut Context, call: &Hit, copy: &Memcpy, handle: u64, sampled: Option<Sampled>) {
    let stream = cx.stream(handle);
    if let Some(launch) = queue::carried_out(cx, handle, copy.destination()) {
        cx.timed =
            TimedWork { name: cx.name(ASYNC), launch, stream: Some(stream), bytes: copy.bytes() };
        return;
    }
    if will_be_looked_up(cx, copy) && cx.process.probed.torch.contains(&call.return_address()) {
        let was_queued = cx.thread.prepared_transfers > 0 || cx.process.graphs.is_captured(stream);
        let if_pageable = if was_queued { IfPageable::Queues } else { IfPageable::SyncsItsStream };
        let name = cx.name(ASYNC);
        return downloads::launch(cx, name, stream, copy.work(cx.memory()), if_pageable);
    }
    let asynchronous = are_asynchronous(cx, call, std::slice::from_ref(copy));
    let is_pinned = asynchronous && copy.is_asynchronous(cx.memory()) != Some(false);
    launch(cx, copy, stream, sampled.filter(|_| is_pinned).map(|sampled| (call, sampled)));
    if !asynchronous {
        blocked(cx, stream);
    }
}

/// With pageable memory the runtime syncs the stream and copies at once, unless the driver is too
/// old to tell it the kind of memory. The transfers that the driver prepared show what happened.
///
/// Failing those, memory of unknown kind is taken for pageable, which can only hide a finding; but
/// torch_npu does such a sync itself, and its pinned blocks are cached, so most are older than an
/// attach.
fn are_asynchronous(cx: &Context, call: &Hit, copies: &[Memcpy]) -> bool {
    let from_torch = cx.process.probed.torch.contains(&call.return_address());
    let pageable =
        copies.iter().filter(|copy| !copy.is_asynchronous(cx.memory()).unwrap_or(from_torch));
    pageable.count() <= cx.thread.prepared_transfers
}

/// A copy with pageable memory has waited for its stream. A capture refuses such a copy.
fn blocked(cx: &mut Context, stream: StreamId) {
    if !cx.on_queue && !cx.process.graphs.is_captured(stream) {
        cx.emit_sync(Scope::Stream(stream));
    }
}
