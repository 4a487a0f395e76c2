//! Copies, blocking and not.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use npusan_activity::{
    Access, Accesses, Dim, Download, Dtype, Extent, Gap, Kind, LaunchKind, Metric, Mode, Piece,
    Region, Scope, Span, StreamId,
};
use npusan_common::plan::{FRAME, STACK};
use npusan_trace::capture::{Chunk, Hit, Number, Read, Reads, arg};

use super::callbacks::{self, Unclaimed};
use super::{syncs, unknown};
use crate::context::{Cx, Work};
use crate::program::Note;
use crate::site::{Site, Table};
use crate::survey::Stake;
use crate::torch::downloads::{self, IfPageable};
use crate::torch::queue;

const UPLOAD: u32 = 1;
const DOWNLOAD: u32 = 2;
const DEVICE_TO_DEVICE: u32 = 3;
const BY_ADDRESS: u32 = 4;
/// libruntime's number for it.
const RT_BY_ADDRESS: u32 = 8;

/// Of an upload's source, this much of the start is sampled; then a window in the middle and one
/// at the end.
const HEAD: u16 = 2048;
const WINDOW: i32 = 512;

pub struct Copy {
    to: Region,
    from: Region,
    kind: u32,
}

impl Copy {
    pub fn plain(to: u64, from: u64, len: u64, kind: u32) -> Self {
        let bytes = |start| Region::bytes(Span { start, len });
        Self { to: bytes(to), from: bytes(from), kind }
    }

    fn linear(call: &Hit) -> Self {
        Self::plain(call.arg(0), call.arg(2), call.arg(3), call.arg32(4))
    }

    fn pitched(call: &Hit) -> Self {
        let rows = |start, stride| {
            let dims = [Dim { size: call.arg(5), stride }, Dim { size: call.arg(4), stride: 1 }];
            Region { start, item_size: 1, dtype: Dtype::Unknown, dims: dims.into_iter().collect() }
        };
        Self {
            to: rows(call.arg(0), call.arg(1)),
            from: rows(call.arg(2), call.arg(3)),
            kind: call.arg32(6),
        }
    }

    fn bytes(&self) -> u64 {
        self.from.dims.iter().fold(1, |bytes, dim| bytes.saturating_mul(dim.size))
    }

    /// Pageable memory is left out: the call is done with it, and it changes hands unseen.
    fn accesses(&self, cx: &Cx) -> Accesses {
        let ends = [(Mode::Read, &self.from), (Mode::Write, &self.to)].into_iter();
        ends.filter(|(_, end)| self.to != self.from && cx.is_pinned(end.start) != Some(false))
            .map(|(mode, end)| exact(mode, end.clone()))
            .collect()
    }

    fn work(&self, cx: &Cx) -> Work {
        let host_destinations = Vec::from_iter(self.host_destination(cx));
        Work {
            accesses: self.accesses(cx),
            bytes: self.bytes(),
            host_destinations,
            ..Work::default()
        }
    }

    fn host_destination(&self, cx: &Cx) -> Option<Span> {
        let is_host = match self.kind {
            UPLOAD | DEVICE_TO_DEVICE => false,
            DOWNLOAD => true,
            _ => !cx.is_device_memory(self.to.start),
        };
        (is_host && cx.is_pinned(self.to.start) != Some(false)).then(|| self.to.hull())
    }

    /// Whether its host memory is pinned, as it must be for the copy to be asynchronous.
    fn is_asynchronous(&self, cx: &Cx) -> Option<bool> {
        let (to, from) = (self.to.start, self.from.start);
        match self.kind {
            UPLOAD => cx.is_pinned(from),
            DOWNLOAD => cx.is_pinned(to),
            DEVICE_TO_DEVICE => Some(true),
            _ => Some(cx.is_pinned(to)? && cx.is_pinned(from)?),
        }
    }
}

pub(super) fn exact(mode: Mode, region: Region) -> Access {
    Access { mode, extent: Extent::Exact, region }
}

/// The parts of an upload's source that the probe copies. Only their digests are kept.
#[derive(Clone, Copy)]
pub struct Sampled([Chunk; 3]);

pub fn sample(reads: &mut Reads, source: Number, len: Number, kind: Number) -> Sampled {
    let head =
        reads.read(Read::new(source, len).at_most(HEAD).when(kind, UPLOAD.into()..=UPLOAD.into()));
    let mut window = |end: Number| {
        reads.read(
            Read::new(end.plus(-WINDOW), WINDOW)
                .after(head)
                .when(len, u64::from(HEAD) + 1..=u64::MAX),
        )
    };
    Sampled([head, window(source.plus_scaled(len, 1, 1)), window(source.plus_scaled(len, 1, 0))])
}

fn pieces(hit: &Hit, Sampled([head, middle, tail]): Sampled, source: Span) -> Box<[Piece]> {
    // The key is in no output, so a recording's digests cannot be turned back into the data.
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let piece = |start: u64, bytes: &[u8]| Piece {
        span: Span { start, len: bytes.len() as u64 },
        digest: KEY.hash_one(bytes),
    };
    let chunk = |chunk| hit.chunk(chunk).unwrap_or_default();
    // Prefixes, so that uploads of different lengths from one buffer have pieces in common.
    let head = chunk(head);
    let prefixes =
        (2..).map(|power| 1 << power).take_while(|len| *len < head.len()).chain([head.len()]);
    let prefixes = prefixes.map(|len| piece(source.start, &head[..len]));
    let windows = [(source.len / 2, middle), (source.len, tail)].map(|(end, window)| {
        piece(source.start.wrapping_add(end).wrapping_sub(WINDOW as u64), chunk(window))
    });
    prefixes.chain(windows).filter(|piece| piece.span.len > 0).collect()
}

pub fn sites(table: &mut Table) {
    let site = |name, arguments| Site::cann(name, arguments).owns_work().with(STACK);
    type Shape = fn(&Hit) -> Copy;

    let mut blocking = site("aclrtMemcpy", 5);
    if table.needs.downloads {
        let kind = arg(4).narrow();
        blocking
            .at_return()
            .bulk(Read::new(arg(0), arg(3)).when(kind, DOWNLOAD.into()..=DOWNLOAD.into()));
    }
    for (site, shape) in
        [(blocking, Copy::linear as Shape), (site("aclrtMemcpy2d", 7), Copy::pitched)]
    {
        let name = site.name;
        table.add(site.on_success(move |cx, call, exit| {
            let copy = shape(call);
            let data = std::mem::take(&mut cx.thread.bulk);
            let download = (!data.is_empty()).then(|| Download { source: copy.from.hull(), data });
            on_host(cx, name, copy.work(cx), download);
            cx.time(Metric::Copy, call, exit);
        }));
    }

    for (name, shape, stream) in [
        ("aclrtMemcpyAsync", Copy::linear as Shape, 5),
        ("aclrtMemcpyAsyncWithCondition", Copy::linear, 5),
        ("aclrtMemcpy2dAsync", Copy::pitched, 7),
    ] {
        let mut site = site(name, stream + 1).with(FRAME).on_entry(begin);
        let sampled = (table.needs.checks && stream == 5)
            .then(|| sample(&mut site.entry, arg(2), arg(3), arg(4).narrow()));
        table.add(site.on_success(move |cx, call, exit| {
            if !cx.enclosed {
                direct(cx, call, &shape(call), call.arg(stream), sampled);
                cx.time(Metric::Copy, call, exit);
            }
        }));
    }
    direct_sites(table);
    // The driver prepares a DMA transfer only for a copy that is queued.
    let prepare = Site::export("drvMemConvertAddr", 0).stake(Stake::Work);
    table.check(prepare.on_entry(|cx, _| cx.thread.prepared_transfers += 1));
    batch_sites(table);
}

/// libruntime's forms. Every ACL copy passes through one, so they are taken at their entry.
fn direct_sites(table: &mut Table) {
    for name in [
        "rtMemcpyAsync",
        "rtMemcpyAsyncEx",
        "rtMemcpyAsyncWithCfg",
        "rtMemcpyAsyncWithCfgV2",
        "rtMemcpyAsyncWithoutCheckKind",
    ] {
        let site = Site::export(name, 6).stake(Stake::Work).with(STACK | FRAME).direct_only();
        table.check(site.on_entry(move |cx, call| {
            begin(cx, call);
            if matches!(call.arg32(4), UPLOAD | DOWNLOAD | DEVICE_TO_DEVICE | RT_BY_ADDRESS) {
                direct(cx, call, &Copy::linear(call), call.arg(5), None);
            } else {
                // The other kinds stage the data, or read their addresses from the device.
                let name = cx.name(name);
                unknown::launch(cx, name, call.arg(5));
            }
        }));
    }
}

fn begin(cx: &mut Cx, _: &Hit) {
    cx.thread.prepared_transfers = 0;
}

fn batch_sites(table: &mut Table) {
    for (name, stream) in [
        ("aclrtMemcpyBatch", None),
        ("aclrtMemcpyBatchV2", None),
        ("aclrtMemcpyBatchAsync", Some(9)),
        ("aclrtMemcpyBatchAsyncV2", Some(8)),
    ] {
        let mut site = Site::cann(name, stream.unwrap_or(4) + 1)
            .owns_work()
            .with(STACK | FRAME)
            .on_entry(begin);
        let arrays = [0, 2, 3]
            .map(|array| site.entry.read(Read::new(arg(array), arg(4).times(8)).at_most(2560)));
        table.add(site.on_success(move |cx, call, exit| {
            let copies = batch(call, arrays);
            let work = Work {
                accesses: copies.iter().flat_map(|copy| copy.accesses(cx)).collect(),
                gap: ((copies.len() as u64) < call.arg(4)).then_some(Gap::UnseenTensors),
                bytes: copies.iter().map(Copy::bytes).fold(0, u64::saturating_add),
                host_destinations: copies
                    .iter()
                    .filter_map(|copy| copy.host_destination(cx))
                    .collect(),
                blocks: 0,
            };
            match stream {
                None => on_host(cx, name, work, None),
                Some(stream) => on_stream(cx, LaunchKind::Copy, name, call.arg(stream), work),
            }
            let blocks = !are_asynchronous(cx, call, &copies);
            if let Some(stream) = cx.note.stream.filter(|_| blocks) {
                blocked(cx, stream);
            }
            cx.time(Metric::Copy, call, exit);
        }));
    }
}

/// As many of a batch's copies as were read.
fn batch(call: &Hit, arrays: [Chunk; 3]) -> Vec<Copy> {
    let read = arrays.map(|array| call.chunk(array).map_or(0, |bytes| bytes.len() as u64 / 8));
    let count = read.into_iter().min().unwrap_or(0);
    let [Some(to), Some(from), Some(lens)] = arrays.map(|array| call.words(array, count)) else {
        return Vec::new();
    };
    to.zip(from).zip(lens).map(|((to, from), len)| Copy::plain(to, from, len, BY_ADDRESS)).collect()
}

pub(super) fn on_stream(cx: &mut Cx, kind: LaunchKind, name: &str, stream: u64, work: Work) {
    if !cx.enclosed {
        let (name, stream) = (cx.name(name), cx.stream(stream));
        cx.launch(kind, name, stream, work);
    }
}

pub(super) fn on_host(cx: &mut Cx, name: &str, work: Work, download: Option<Download>) {
    if cx.enclosed {
        return;
    }
    let name = cx.name(name);
    cx.note = Note { name, bytes: work.bytes, ..Note::default() };
    let download = download.map(|download| Kind::Download(Box::new(download)));
    if !cx.shared.needs.checks {
        return download.into_iter().for_each(|download| cx.emit(download));
    }
    // A queue thread's copy follows a sync of its own, which is left out, so this is too.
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
        if may_be_callback && !cx.thread.runs_callbacks {
            cx.emit(Kind::CallbackEnd);
        }
    }
}

fn direct(cx: &mut Cx, call: &Hit, copy: &Copy, handle: u64, sampled: Option<Sampled>) {
    let stream = cx.stream(handle);
    if let Some(launch) = queue::carried_out(cx, handle, copy.to.start) {
        cx.note = Note { name: cx.name(ASYNC), launch, stream: Some(stream), bytes: copy.bytes() };
        return;
    }
    if will_be_looked_up(cx, copy) && cx.program.torch.contains(&call.return_address()) {
        let was_queued = cx.thread.prepared_transfers > 0 || cx.program.graphs.is_captured(stream);
        let if_pageable = if was_queued { IfPageable::Queues } else { IfPageable::SyncsItsStream };
        let name = cx.name(ASYNC);
        return downloads::launch(cx, name, stream, copy.work(cx), if_pageable);
    }
    let asynchronous = are_asynchronous(cx, call, std::slice::from_ref(copy));
    let is_pinned = asynchronous && copy.is_asynchronous(cx) != Some(false);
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
fn are_asynchronous(cx: &Cx, call: &Hit, copies: &[Copy]) -> bool {
    let from_torch = cx.program.torch.contains(&call.return_address());
    let pageable = copies.iter().filter(|copy| !copy.is_asynchronous(cx).unwrap_or(from_torch));
    pageable.count() <= cx.thread.prepared_transfers
}

/// A copy with pageable memory has waited for its stream. A capture refuses such a copy.
fn blocked(cx: &mut Cx, stream: StreamId) {
    if !cx.on_queue && !cx.program.graphs.is_captured(stream) {
        syncs::completed(cx, Scope::Stream(stream));
    }
}

const ASYNC: &str = "aclrtMemcpyAsync";

/// Whether a copy of torch_npu's is a download whose kind of memory will show at its next step.
fn will_be_looked_up(cx: &Cx, copy: &Copy) -> bool {
    let is_unknown = copy.kind == DOWNLOAD && copy.is_asynchronous(cx).is_none();
    cx.program.sees_pageable && is_unknown && !cx.on_queue
}

/// A copy in torch_npu's queue. If its memory is pageable, most releases sync next.
pub fn queued(cx: &mut Cx, copy: &Copy, stream: StreamId, sample: Option<(&Hit, Sampled)>) {
    if will_be_looked_up(cx, copy) {
        let name = cx.name(ASYNC);
        return downloads::launch(cx, name, stream, copy.work(cx), IfPageable::Queues);
    }
    let sample = sample.filter(|_| copy.is_asynchronous(cx) != Some(false));
    launch(cx, copy, stream, sample);
}

fn launch(cx: &mut Cx, copy: &Copy, stream: StreamId, sample: Option<(&Hit, Sampled)>) {
    if let Some((hit, sampled)) = sample {
        let pieces = pieces(hit, sampled, copy.from.hull());
        if !pieces.is_empty() {
            cx.emit(Kind::Sample { stream, pieces });
        }
    }
    let name = cx.name(ASYNC);
    cx.launch(LaunchKind::Copy, name, stream, copy.work(cx));
}
