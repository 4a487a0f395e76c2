//! Collectives and point-to-point calls. Their stream is HCCL's own, whichever one was queued on.

use npusan_activity::{Access, Extent, Gap, Kind, LaunchKind, Metric, Mode, Region, limit};
use npusan_common::plan::{FRAME, STACK};
use npusan_trace::capture::{Chunk, Hit, Read, Reads, arg};

use super::atb;
use crate::context::Context;
use crate::dtypes;
use crate::operands::Work;
use crate::site::{Site, SiteTable};
use crate::state::communicators::Communicator;
use crate::torch::groups;

limit!(RANKS = "ranks with counts": 128, "ranks of a collective that takes a count for each rank",
    Refuses("The launch is not checked"));
limit!(MATRIX_RANKS = "ranks with a matrix": 16, "ranks of an `HcclAlltoAllVC`",
    Refuses("The launch is not checked"));

const BATCH_ITEM: usize = 32;

/// What is known of the communicator `handle`, from HCCL or else from the process group.
fn known_of(cx: &Context, call: &Hit, handle: u64) -> Communicator {
    let seen = cx.process.communicators.get(handle);
    let group = groups::of(cx, call);
    Communicator {
        size: seen.size.or(group.map(|group| group.size.into())),
        rank: seen.rank.or(group.map(|group| group.rank)),
    }
}

fn announce_rank(cx: &mut Context, known: Communicator) {
    if let Some(rank) = cx.process.communicators.better_rank(known) {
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

impl Use {
    /// How this rank uses the buffer, if at all, and whether that is certain.
    fn on(self, rank: Option<u32>, call: &Hit) -> (Option<Mode>, bool) {
        let (root_at, as_root, otherwise) = match self {
            Self::Read => return (Some(Mode::Read), true),
            Self::Write => return (Some(Mode::Write), true),
            Self::RootReads(at) => (at, Mode::Read, None),
            Self::RootWrites(at) => (at, Mode::Write, None),
            Self::RootReadsOthersWrite(at) => (at, Mode::Read, Some(Mode::Write)),
        };
        match rank {
            Some(rank) if rank == call.arg32(root_at) => (Some(as_root), true),
            Some(_) => (otherwise, true),
            // With the rank unknown, only a buffer that every rank touches is sure to be touched.
            None => (otherwise.map(|_| Mode::Unknown), false),
        }
    }
}

/// The arrays of a `Count`, each as the two reads of [`Reads::unbounded`].
#[derive(Clone, Copy)]
struct CountArrays {
    counts: [Chunk; 2],
    displacements: Option<[Chunk; 2]>,
}

impl Count {
    fn read_arrays(self, reads: &mut Reads) -> Option<CountArrays> {
        let mut array = |at, items: usize| reads.unbounded(arg(at), items as i32 * 8);
        match self {
            Self::Own(_) | Self::PerRank(_) => None,
            Self::Varying(at) => Some(CountArrays {
                counts: array(at, RANKS.size),
                displacements: Some(array(at + 1, RANKS.size)),
            }),
            Self::Row(at) | Self::Column(at) => Some(CountArrays {
                counts: array(at, MATRIX_RANKS.size.pow(2)),
                displacements: None,
            }),
        }
    }

    fn is_known(self, known: Communicator) -> bool {
        match self {
            Self::Own(_) => true,
            Self::PerRank(_) | Self::Varying(_) => known.size.is_some(),
            Self::Row(_) | Self::Column(_) => known.size.is_some() && known.rank.is_some(),
        }
    }

    /// The first item and the number of items of each part that is touched. With the communicator's
    /// size unknown, these are the parts that are touched at any size.
    fn parts(
        self,
        call: &Hit,
        arrays: Option<CountArrays>,
        known: Communicator,
    ) -> Option<Vec<(u64, u64)>> {
        let ranks = known.size.unwrap_or(1);
        let array = |reads: [Chunk; 2], len| reads.into_iter().find_map(|it| call.words(it, len));
        Some(match self {
            Self::Own(at) => vec![(0, call.arg(at))],
            Self::PerRank(at) => vec![(0, call.arg(at).checked_mul(ranks)?)],
            Self::Varying(_) => {
                array(arrays?.displacements?, ranks)?.zip(array(arrays?.counts, ranks)?).collect()
            }
            Self::Row(_) | Self::Column(_) if !self.is_known(known) => Vec::new(),
            Self::Row(_) | Self::Column(_) => {
                let rank_at =
                    |at| if matches!(self, Self::Row(_)) { at / ranks } else { at % ranks };
                let (rank, matrix) =
                    (u64::from(known.rank?), array(arrays?.counts, ranks * ranks)?);
                let mut own = (0..).zip(matrix).filter(|&(at, _)| rank_at(at) == rank);
                vec![(0, own.try_fold(0u64, |sum, (_, count)| sum.checked_add(count))?)]
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Buffer {
    address_at: usize,
    dtype_at: usize,
    count: Count,
    usage: Use,
}

struct Collective {
    name: &'static str,
    /// The position of its communicator. Its stream follows.
    communicator_at: usize,
    buffers: &'static [Buffer],
}

const COLLECTIVES: [Collective; 14] = {
    const fn buffer(address_at: usize, dtype_at: usize, count: Count, usage: Use) -> Buffer {
        Buffer { address_at, dtype_at, count, usage }
    }
    const fn collective(
        name: &'static str,
        communicator_at: usize,
        buffers: &'static [Buffer],
    ) -> Collective {
        Collective { name, communicator_at, buffers }
    }
    use Count::{Column, Own, PerRank, Row, Varying};
    use Use::{Read, RootReads, RootReadsOthersWrite, RootWrites, Write};
    [
        collective("HcclBarrier", 0, &[]),
        collective("HcclAllReduce", 5, &[buffer(0, 3, Own(2), Read), buffer(1, 3, Own(2), Write)]),
        collective(
            "HcclReduce",
            6,
            &[buffer(0, 3, Own(2), Read), buffer(1, 3, Own(2), RootWrites(5))],
        ),
        collective("HcclBroadcast", 4, &[buffer(0, 2, Own(1), RootReadsOthersWrite(3))]),
        collective(
            "HcclAllGather",
            4,
            &[buffer(0, 3, Own(2), Read), buffer(1, 3, PerRank(2), Write)],
        ),
        collective(
            "HcclReduceScatter",
            5,
            &[buffer(0, 3, PerRank(2), Read), buffer(1, 3, Own(2), Write)],
        ),
        collective(
            "HcclScatter",
            5,
            &[buffer(0, 3, PerRank(2), RootReads(4)), buffer(1, 3, Own(2), Write)],
        ),
        collective("HcclSend", 4, &[buffer(0, 2, Own(1), Read)]),
        collective("HcclRecv", 4, &[buffer(0, 2, Own(1), Write)]),
        collective(
            "HcclAlltoAll",
            6,
            &[buffer(0, 2, PerRank(1), Read), buffer(3, 5, PerRank(4), Write)],
        ),
        collective(
            "HcclAlltoAllV",
            8,
            &[buffer(0, 3, Varying(1), Read), buffer(4, 7, Varying(5), Write)],
        ),
        collective(
            "HcclAlltoAllVC",
            5,
            &[buffer(0, 2, Row(1), Read), buffer(3, 4, Column(1), Write)],
        ),
        collective(
            "HcclAllGatherV",
            6,
            &[buffer(0, 5, Own(1), Read), buffer(2, 5, Varying(3), Write)],
        ),
        collective(
            "HcclReduceScatterV",
            7,
            &[buffer(0, 5, Varying(1), Read), buffer(3, 5, Own(4), Write)],
        ),
    ]
};

struct Creator {
    name: &'static str,
    size_at: usize,
    rank_at: usize,
    result_at: usize,
}

const CREATORS: [Creator; 3] = [
    Creator { name: "HcclCommInitRootInfo", size_at: 0, rank_at: 2, result_at: 3 },
    Creator { name: "HcclCommInitRootInfoConfig", size_at: 0, rank_at: 2, result_at: 4 },
    Creator { name: "HcclCreateSubCommConfig", size_at: 1, rank_at: 4, result_at: 6 },
];

pub fn sites(table: &mut SiteTable) {
    collective_sites(table);
    batch_sites(table);
    communicator_sites(table);
}

fn site(name: &'static str, arguments: usize) -> Site {
    Site::cann(name, arguments).owns_work().with(STACK | FRAME)
}

fn timed(site: Site) -> Site {
    site.on_return(|cx, call, exit| cx.emit_timing(Metric::Collective, call, exit))
}

fn collective_sites(table: &mut SiteTable) {
    for Collective { name, communicator_at, buffers } in COLLECTIVES {
        let mut site = site(name, communicator_at + 2);
        let arrays: Vec<_> =
            buffers.iter().map(|it| it.count.read_arrays(&mut site.entry)).collect();
        table.add(timed(site.on_entry(move |cx, call| {
            let known = known_of(cx, call, call.arg(communicator_at));
            announce_rank(cx, known);
            let mut work = Work::default();
            for (buffer, arrays) in buffers.iter().zip(&arrays) {
                if add_accesses(&mut work, call, *buffer, *arrays, known).is_none() {
                    work.miss(Gap::UnreadableTensor);
                }
            }
            launch(cx, name, call.arg(communicator_at + 1), work);
        })));
    }
}

fn batch_sites(table: &mut SiteTable) {
    // Each with the position of its items, which their count follows, and of its stream.
    type Item = fn(&Hit, Chunk, usize) -> Option<(Mode, Region)>;
    for (name, items_at, stream, item) in [
        ("HcclBatchSendRecv", 0, 3, two_sided as Item),
        ("HcclBatchPut", 2, 4, |call, items, at| {
            Some((Mode::Read, item_region(call, items, at, 0)?))
        }),
        ("HcclBatchGet", 2, 4, |call, items, at| {
            Some((Mode::Write, item_region(call, items, at, 0)?))
        }),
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
    table.add_for_checks(Site::export("HcclGroupEnd", 0).owns_work().encloses());
}

fn communicator_sites(table: &mut SiteTable) {
    for Creator { name, size_at, rank_at, result_at } in CREATORS {
        let mut create = Site::cann(name, result_at + 1);
        let handle = create.at_return().read(Read::new(arg(result_at), 8));
        table.add_for_checks(create.on_success(move |cx, call, exit| {
            let known = Communicator {
                size: Some(call.arg32(size_at).into()),
                rank: Some(call.arg32(rank_at)),
            };
            announce_rank(cx, known);
            if let Some(handle) = exit.u64(handle, 0) {
                cx.process.communicators.set(handle, known);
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
        table.add_for_checks(get.on_success(move |cx, call, exit| {
            let mut known = cx.process.communicators.get(call.arg(0));
            exit.u32(answer, 0).into_iter().for_each(|answer| learn(&mut known, answer));
            cx.process.communicators.set(call.arg(0), known);
        }));
    }
    table.add_for_checks(Site::export("HcclCommDestroy", 1).on_entry(|cx, call| {
        cx.process.communicators.destroy(call.arg(0));
    }));
}

fn launch(cx: &mut Context, name: &str, stream: u64, work: Work) {
    if cx.enclosed {
        return atb::launched(cx, stream);
    }
    let (name, stream) = (cx.name(name), cx.stream(stream));
    cx.launch(LaunchKind::Collective, name, stream, work);
}

/// Gives `None` if something could not be read.
fn add_accesses(
    work: &mut Work,
    call: &Hit,
    buffer: Buffer,
    arrays: Option<CountArrays>,
    known: Communicator,
) -> Option<()> {
    let (mode, is_certain) = buffer.usage.on(known.rank, call);
    if !is_certain || !buffer.count.is_known(known) {
        work.miss(Gap::UnknownExtent);
    }
    let Some(mode) = mode else { return Some(()) };
    let dtype @ (_, item_size) = dtypes::hccl(call.arg32(buffer.dtype_at))?;
    for (first, count) in buffer.count.parts(call, arrays, known)? {
        let start =
            first.checked_mul(item_size.into())?.checked_add(call.arg(buffer.address_at))?;
        // A buffer that is read or written conflicts with a write either way.
        if mode == Mode::Unknown {
            push(work, Mode::Read, dtypes::items(start, count, dtype));
        }
        push(work, mode, dtypes::items(start, count, dtype));
    }
    Some(())
}

/// The `HcclSendRecvItem` at offset `at`.
fn two_sided(call: &Hit, items: Chunk, at: usize) -> Option<(Mode, Region)> {
    let mode = if call.u32(items, at)? == 0 { Mode::Read } else { Mode::Write };
    Some((mode, item_region(call, items, at, 8)?))
}

/// Items of either kind have their count and their type at the same offsets.
fn item_region(call: &Hit, items: Chunk, at: usize, address_at: usize) -> Option<Region> {
    let dtype = dtypes::hccl(call.u32(items, at + 24)?)?;
    Some(dtypes::items(call.u64(items, at + address_at)?, call.u64(items, at + 16)?, dtype))
}

fn push(work: &mut Work, mode: Mode, region: Region) {
    work.bytes = work.bytes.max(region.hull().len);
    work.accesses.push(Access { mode, extent: Extent::Exact, region });
}
