//! Collectives and point-to-point calls. Their stream is HCCL's own, whichever one was queued on.

use npusan_activity::{Access, Extent, Gap, Kind, LaunchKind, Metric, Mode, Region, limit};
use npusan_common::plan::{FRAME, STACK};
use npusan_trace::capture::{Chunk, Hit, Read, arg};

use super::atb;
use crate::context::Context;
use crate::dtypes;
use crate::operands::Work;
use crate::site::{Site, Table};
use crate::state::Communicator;
use crate::torch::groups;

limit!(RANKS = "ranks with counts": 128, "ranks of a collective that takes a count for each rank",
    Refuses("The launch is not checked"));
limit!(MATRIX_RANKS = "ranks with a matrix": 16, "ranks of an `HcclAlltoAllVC`",
    Refuses("The launch is not checked"));

const BATCH_ITEM: usize = 32;

/// What is known of the communicator `handle`, from HCCL or else from the process group.
fn known_of(cx: &Context, call: &Hit, handle: u64) -> Communicator {
    let seen = cx.process.communicators.get(&handle).copied().unwrap_or_default();
    let group = groups::of(cx, call);
    Communicator {
        size: seen.size.or(group.map(|group| group.size.into())),
        rank: seen.rank.or(group.map(|group| group.rank)),
    }
}

/// The largest communicator is the likeliest to be the whole job's.
fn announce_rank(cx: &mut Context, Communicator { size, rank }: Communicator) {
    if let Some((size, rank)) = size.zip(rank)
        && size > cx.process.largest_communicator.max(1)
    {
        cx.process.largest_communicator = size;
        cx.out.define(cx.provenance, Kind::Rank(rank));
    }
}

#[derive(Clone, Copy)]
enum Count {
    /// The argument at this position.
    Own(usize),
    /// That many for each rank.
    PerRank(usize),
    /// Arrays of counts and of displacements, by rank, at this position and the next.
    Varying(usize),
    /// The sum of the rank's row in the square matrix of counts at this position.
    Row(usize),
    Column(usize),
}

/// On which ranks a buffer is used, by the position of the root.
#[derive(Clone, Copy)]
enum Use {
    Read,
    Write,
    RootReads(usize),
    RootWrites(usize),
    RootReadsOthersWrite(usize),
}

/// The positions of a buffer and of its type, with its count and its use.
type Buffer = (usize, usize, Count, Use);

/// Each with the position of its communicator, which its stream follows.
const CALLS: [(&str, usize, &[Buffer]); 14] = {
    use Count::{Column, Own, PerRank, Row, Varying};
    use Use::{Read, RootReads, RootReadsOthersWrite, RootWrites, Write};
    [
        ("HcclBarrier", 0, &[]),
        ("HcclAllReduce", 5, &[(0, 3, Own(2), Read), (1, 3, Own(2), Write)]),
        ("HcclReduce", 6, &[(0, 3, Own(2), Read), (1, 3, Own(2), RootWrites(5))]),
        ("HcclBroadcast", 4, &[(0, 2, Own(1), RootReadsOthersWrite(3))]),
        ("HcclAllGather", 4, &[(0, 3, Own(2), Read), (1, 3, PerRank(2), Write)]),
        ("HcclReduceScatter", 5, &[(0, 3, PerRank(2), Read), (1, 3, Own(2), Write)]),
        ("HcclScatter", 5, &[(0, 3, PerRank(2), RootReads(4)), (1, 3, Own(2), Write)]),
        ("HcclSend", 4, &[(0, 2, Own(1), Read)]),
        ("HcclRecv", 4, &[(0, 2, Own(1), Write)]),
        ("HcclAlltoAll", 6, &[(0, 2, PerRank(1), Read), (3, 5, PerRank(4), Write)]),
        ("HcclAlltoAllV", 8, &[(0, 3, Varying(1), Read), (4, 7, Varying(5), Write)]),
        ("HcclAlltoAllVC", 5, &[(0, 2, Row(1), Read), (3, 4, Column(1), Write)]),
        ("HcclAllGatherV", 6, &[(0, 5, Own(1), Read), (2, 5, Varying(3), Write)]),
        ("HcclReduceScatterV", 7, &[(0, 5, Varying(1), Read), (3, 5, Own(4), Write)]),
    ]
};

/// Each with the positions of its size, its rank and its result.
const CREATORS: [(&str, usize, usize, usize); 3] = [
    ("HcclCommInitRootInfo", 0, 2, 3),
    ("HcclCommInitRootInfoConfig", 0, 2, 4),
    ("HcclCreateSubCommConfig", 1, 4, 6),
];

pub fn sites(table: &mut Table) {
    collective_sites(table);
    batch_sites(table);
    communicator_sites(table);
}

fn site(name: &'static str, arguments: usize) -> Site {
    Site::cann(name, arguments).owns_work().with(STACK | FRAME)
}

fn timed(site: Site) -> Site {
    site.on_return(|cx, call, exit| cx.time(Metric::Collective, call, exit))
}

fn collective_sites(table: &mut Table) {
    for (name, communicator, buffers) in CALLS {
        let mut site = site(name, communicator + 2);
        let mut arrays = |(.., count, _): &Buffer| match *count {
            Count::Varying(at) => Some(
                [at, at + 1].map(|array| site.entry.unbounded(arg(array), RANKS.size as i32 * 8)),
            ),
            Count::Row(at) | Count::Column(at) => {
                Some([site.entry.unbounded(arg(at), MATRIX_RANKS.size.pow(2) as i32 * 8); 2])
            }
            _ => None,
        };
        let arrays: Vec<_> = buffers.iter().map(&mut arrays).collect();
        table.add(timed(site.on_entry(move |cx, call| {
            let known = known_of(cx, call, call.arg(communicator));
            announce_rank(cx, known);
            let mut work = Work::default();
            for (buffer, arrays) in buffers.iter().zip(&arrays) {
                if add(&mut work, call, *buffer, *arrays, known).is_none() {
                    work.miss(Gap::UnreadableTensor);
                }
            }
            launch(cx, name, call.arg(communicator + 1), work);
        })));
    }
}

fn batch_sites(table: &mut Table) {
    // Each with the position of its items, which their count follows, and of its stream.
    type Item = fn(&Hit, Chunk, usize) -> Option<(Mode, Region)>;
    for (name, items_at, stream, item) in [
        ("HcclBatchSendRecv", 0, 3, two_sided as Item),
        ("HcclBatchPut", 2, 4, |call, items, at| Some((Mode::Read, buffer(call, items, at, 0)?))),
        ("HcclBatchGet", 2, 4, |call, items, at| Some((Mode::Write, buffer(call, items, at, 0)?))),
    ] {
        let mut batch = site(name, stream + 1);
        let len = arg(items_at + 1).narrow().times(BATCH_ITEM as i16);
        let items = batch.entry.read(Read::new(arg(items_at), len));
        table.add(timed(batch.on_entry(move |cx, call| {
            let mut work = Work::default();
            for index in 0..call.arg32(items_at + 1) as usize {
                let Some((mode, region)) = item(call, items, index * BATCH_ITEM) else {
                    work.miss(Gap::UnreadableTensor);
                    break;
                };
                push(&mut work, mode, region);
            }
            launch(cx, name, call.arg(stream), work);
        })));
    }
    // The calls of a group have been counted, and this is where HCCL queues their tasks.
    table.check(Site::export("HcclGroupEnd", 0).owns_work().encloses());
}

fn communicator_sites(table: &mut Table) {
    for (name, size, rank, result) in CREATORS {
        let mut create = Site::cann(name, result + 1);
        let handle = create.at_return().read(Read::new(arg(result), 8));
        table.check(create.on_success(move |cx, call, exit| {
            let known =
                Communicator { size: Some(call.arg32(size).into()), rank: Some(call.arg32(rank)) };
            announce_rank(cx, known);
            if let Some(handle) = exit.u64(handle, 0) {
                cx.process.communicators.insert(handle, known);
            }
        }));
    }
    // These serve a communicator that was made in another way, or before the cut.
    type Learn = fn(&mut Communicator, u32);
    for (name, learn) in [
        ("HcclGetRankSize", (|known, size| known.size = Some(size.into())) as Learn),
        ("HcclGetRankId", |known, rank| known.rank = Some(rank)),
    ] {
        let mut get = Site::cann(name, 2);
        let answer = get.at_return().read(Read::new(arg(1), 4));
        table.check(get.on_success(move |cx, call, exit| {
            let communicators = &mut cx.process.communicators;
            let mut known = communicators.remove(&call.arg(0)).unwrap_or_default();
            exit.u32(answer, 0).into_iter().for_each(|answer| learn(&mut known, answer));
            communicators.insert(call.arg(0), known);
        }));
    }
    table.check(Site::export("HcclCommDestroy", 1).on_entry(|cx, call| {
        cx.process.communicators.remove(&call.arg(0));
    }));
}

fn launch(cx: &mut Context, name: &str, stream: u64, work: Work) {
    if cx.enclosed {
        return atb::launched(cx, stream);
    }
    let (name, stream) = (cx.name(name), cx.stream(stream));
    cx.launch(LaunchKind::Collective, name, stream, work);
}

/// With the communicator's size unknown, adds what is touched at any size.
fn add(
    work: &mut Work,
    call: &Hit,
    buffer: Buffer,
    arrays: Option<[[Chunk; 2]; 2]>,
    known: Communicator,
) -> Option<()> {
    let (address, dtype, count, usage) = buffer;
    let is_root = |at| known.rank.map(|rank| rank == call.arg32(at));
    let (root, root_mode, other_mode) = match usage {
        Use::Read => (Some(true), Mode::Read, None),
        Use::Write => (Some(true), Mode::Write, None),
        Use::RootReads(at) => (is_root(at), Mode::Read, None),
        Use::RootWrites(at) => (is_root(at), Mode::Write, None),
        Use::RootReadsOthersWrite(at) => (is_root(at), Mode::Read, Some(Mode::Write)),
    };
    let mode = match root {
        Some(true) => Some(root_mode),
        Some(false) => other_mode,
        // With the rank unknown, only a buffer that every rank touches is sure to be touched.
        None => other_mode.map(|_| Mode::Unknown),
    };
    let unknown_size = match count {
        Count::Own(_) => false,
        Count::PerRank(_) | Count::Varying(_) => known.size.is_none(),
        Count::Row(_) | Count::Column(_) => known.size.zip(known.rank).is_none(),
    };
    if unknown_size || root.is_none() {
        work.miss(Gap::UnknownExtent);
    }
    let Some(mode) = mode else { return Some(()) };
    let (dtype, ranks) = (dtypes::hccl(call.arg32(dtype))?, known.size.unwrap_or(1));
    let mut touch = |first: u64, count: u64| {
        let start = first.checked_mul(dtype.1.into())?.checked_add(call.arg(address))?;
        // A buffer that is read or written conflicts with a write either way.
        if mode == Mode::Unknown {
            push(work, Mode::Read, dtypes::items(start, count, dtype));
        }
        push(work, mode, dtypes::items(start, count, dtype));
        Some(())
    };
    let array = |reads: [Chunk; 2], len| reads.into_iter().find_map(|read| call.words(read, len));
    match count {
        Count::Own(at) => touch(0, call.arg(at)),
        Count::PerRank(at) => touch(0, call.arg(at).checked_mul(ranks)?),
        Count::Varying(_) => {
            let [counts, firsts] = arrays?.map(|reads| array(reads, ranks));
            firsts?.zip(counts?).try_for_each(|(first, count)| touch(first, count))
        }
        Count::Row(_) | Count::Column(_) if unknown_size => Some(()),
        Count::Row(_) | Count::Column(_) => {
            let rank_at = |at| if matches!(count, Count::Row(_)) { at / ranks } else { at % ranks };
            let (rank, matrix) = (u64::from(known.rank?), array(arrays?[0], ranks * ranks)?);
            let mut own = (0..).zip(matrix).filter(|&(at, _)| rank_at(at) == rank);
            touch(0, own.try_fold(0u64, |sum, (_, count)| sum.checked_add(count))?)
        }
    }
}

/// The `HcclSendRecvItem` at offset `at`.
fn two_sided(call: &Hit, items: Chunk, at: usize) -> Option<(Mode, Region)> {
    let mode = if call.u32(items, at)? == 0 { Mode::Read } else { Mode::Write };
    Some((mode, buffer(call, items, at, 8)?))
}

/// Items of either kind have their count and their type at the same offsets.
fn buffer(call: &Hit, items: Chunk, at: usize, address_at: usize) -> Option<Region> {
    let dtype = dtypes::hccl(call.u32(items, at + 24)?)?;
    Some(dtypes::items(call.u64(items, at + address_at)?, call.u64(items, at + 16)?, dtype))
}

fn push(work: &mut Work, mode: Mode, region: Region) {
    work.bytes = work.bytes.max(region.hull().len);
    work.accesses.push(Access { mode, extent: Extent::Exact, region });
}
