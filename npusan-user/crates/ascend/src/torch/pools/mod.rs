//! The allocator's private pools: which one a graph uses, and what they held at a cut.
//!
//! The pool of a graph whose capture is seen shows in the blocks that it allocates. For an older
//! graph, the probe on `NPUGraph::replay` gives the pool's id, and the allocator is read from
//! outside. That read runs beside the decoder, which keeps a place in program order for its result.
//! It starts at the attach, so that the target has had no time to change its pools or to exit, and
//! otherwise at the first replay after a cut. Whatever changes later is seen by the probes.

mod background;
mod snapshot;
mod users;

use std::task::Poll;
use std::time::{Duration, Instant};

use background::Background;
use npusan_activity::{Check, GraphId, Kind, PoolContents, PoolId, StackId, StreamId, limit};
use npusan_trace::target::Process;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use snapshot::{Memory, Pool};
pub use users::Users;

use crate::context::Cx;
use crate::locate::pools::PoolLayout;
use crate::locate::{Allocator, TorchSites};
use crate::order::Ticket;
use crate::program::{Origin, Program};

limit!(HELD = "activities behind an allocator read": 20_000,
    "activities that wait while a process's allocator is read",
    Refuses("It is read again at a later replay"));
limit!(SECONDS = "allocator read time": 5, "seconds that a read of an allocator may take",
    Refuses("It is read again at a later replay"));

/// How long a cut, or the end of watching, waits for a read that a replay needs.
const LAST_CHANCE: Duration = Duration::from_millis(100);

const UNCONFIRMED: &str = "the layout of the private pools in libtorch_npu.so could not be \
    confirmed, so the outputs of graphs whose capture was not seen are not known; `npusan doctor \
    --library` gives the reason";
const UNREADABLE: &str = "torch_npu's allocator could not be read in time, or kept changing, so the \
    outputs of graphs whose capture was not seen were not known at some replays";

/// torch_npu's name for a pool. The first word counts the pools that captures made for themselves,
/// and the second those that the program asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MempoolId(pub u64, pub u64);

impl MempoolId {
    fn is_made_by_a_capture(self) -> bool {
        self.0 != 0
    }
}

/// What one libtorch_npu.so allows, with the addresses that it has in the process.
#[derive(Clone, Copy, Default)]
pub struct Support {
    /// A block's fields name its pool.
    pub names_pools: bool,
    readable: Option<(Allocator, PoolLayout)>,
}

impl Support {
    pub fn of(sites: &TorchSites, allocator: Option<Allocator>) -> Self {
        let names_pools = sites.block_pool().is_ok();
        let readable = allocator.zip(sites.pool_layout().ok()).filter(|_| names_pools);
        Self { names_pools, readable }
    }

    /// Where an `NPUGraph` keeps its pool's id.
    pub fn graph_pool_id(&self) -> Option<usize> {
        self.readable.map(|(_, layout)| layout.graph_pool_id as usize)
    }
}

#[derive(Default)]
pub struct State {
    pub support: Support,
    pub users: Users,
    process: Option<Process>,
    background: Background<Option<Vec<Pool>>>,
    progress: Progress,
}

/// How far the allocator has been read since the last cut.
#[derive(Default)]
enum Progress {
    #[default]
    Unread,
    Reading {
        place: Ticket,
        since: Instant,
        replays: Vec<Replayed>,
    },
    /// Each device can have a pool under the same id.
    Read(FxHashMap<MempoolId, SmallVec<[Found; 1]>>),
}

struct Found {
    address: PoolId,
    device: u16,
    serves_one_graph: bool,
}

#[derive(Clone, Copy)]
struct Replayed {
    graph: GraphId,
    pool: MempoolId,
    device: Option<u16>,
}

impl State {
    pub fn describe(&mut self, process: &Process, support: Support) {
        (self.process, self.support) = (Some(process.clone()), support);
    }

    pub fn cut(&mut self) {
        self.users.cut();
        self.progress = Progress::Unread;
    }

    /// What to say of a graph, once the allocator has been read.
    fn assign(&mut self, Replayed { graph, pool, device }: Replayed) -> SmallVec<[Kind; 2]> {
        let Progress::Read(pools) = &self.progress else { return SmallVec::new() };
        let found = match pools.get(&pool).map(SmallVec::as_slice) {
            Some([only]) => Some(only),
            twins => twins.into_iter().flatten().find(|twin| Some(twin.device) == device),
        };
        let Some(found) = found else { return SmallVec::new() };
        self.users.assign(graph, found.address, found.serves_one_graph)
    }
}

impl Memory for Process {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        Process::read(self, address, buffer).ok()
    }
}

/// Starts to read the allocator, if that is possible and has not been done since the last cut.
pub fn start_reading(program: &mut Program) {
    let state = &mut program.pools;
    if let (Progress::Unread, Some(process), Some((allocator, layout))) =
        (&state.progress, state.process.clone(), state.support.readable)
        && state.background.start(move || snapshot::read(&process, allocator, layout))
    {
        let place = program.order.reserve();
        state.progress = Progress::Reading { place, since: Instant::now(), replays: Vec::new() };
    }
}

/// torch_npu is about to replay a graph on `stream`. `pool` is the id that the graph holds.
pub fn replaying(cx: &mut Cx, graph: GraphId, pool: Option<MempoolId>, stream: StreamId) {
    if cx.program.cut_at.is_none() || cx.program.pools.users.is_settled(graph) {
        return;
    }
    let Some(pool) = pool else { return cx.admit(Check::Races, UNCONFIRMED) };
    let replayed = Replayed { graph, pool, device: cx.device_of(stream) };
    start_reading(cx.program);
    let state = &mut cx.program.pools;
    match &mut state.progress {
        Progress::Unread => cx.admit(Check::Races, UNREADABLE),
        Progress::Reading { replays, .. } => {
            replays.push(replayed);
            state.users.settle(graph);
        }
        Progress::Read(_) => {
            state.users.settle(graph);
            state.assign(replayed).into_iter().for_each(|kind| cx.emit(kind));
        }
    }
}

/// Puts the result of a read in its place if it has come, and gives up one that is overdue.
pub fn poll(cx: &mut Cx) {
    let Progress::Reading { since, .. } = cx.program.pools.progress else { return };
    match cx.program.pools.background.finish(Duration::ZERO) {
        Poll::Ready(pools) => conclude(cx, pools.flatten()),
        Poll::Pending => {
            if HELD.is_reached(cx.program.order.len())
                || SECONDS.is_passed(since.elapsed().as_secs())
            {
                conclude(cx, None);
            }
        }
    }
}

/// Ends a read now, because all that is held is about to be let go.
pub fn finish(cx: &mut Cx) {
    let state = &mut cx.program.pools;
    let Progress::Reading { replays, .. } = &state.progress else { return };
    let patience = if replays.is_empty() { Duration::ZERO } else { LAST_CHANCE };
    match state.background.finish(patience) {
        Poll::Ready(pools) => conclude(cx, pools.flatten()),
        Poll::Pending => conclude(cx, None),
    }
}

fn conclude(cx: &mut Cx, pools: Option<Vec<Pool>>) {
    let progress = std::mem::take(&mut cx.program.pools.progress);
    let Progress::Reading { place, replays, .. } = progress else { return };
    let mut kinds = Vec::new();
    if let Some(pools) = pools {
        let mut by_id: FxHashMap<_, SmallVec<_>> = FxHashMap::default();
        for pool in pools {
            kinds.push(Kind::PoolContents(Box::new(contents(cx, &pool))));
            let (Pool { address, device, .. }, serves_one_graph) = (&pool, pool.serves_one_graph());
            let found = Found { address: *address, device: *device, serves_one_graph };
            by_id.entry(pool.id).or_default().push(found);
        }
        cx.program.pools.progress = Progress::Read(by_id);
        kinds.extend(replays.into_iter().flat_map(|replayed| cx.program.pools.assign(replayed)));
    } else {
        for replayed in replays {
            cx.program.pools.users.forget(replayed.graph);
            cx.admit(Check::Races, UNREADABLE);
        }
    }
    let origin = Origin { stack: StackId::NONE, ..cx.origin };
    let activities = kinds.into_iter().map(|kind| cx.shared.activity(cx.program.id, origin, kind));
    let activities: Vec<_> = activities.collect();
    if let Some(place) = cx.program.order.at(place) {
        place.extend(activities);
    }
    cx.program.order.close(place, &mut cx.shared.out);
}

fn contents(cx: &mut Cx, pool: &Pool) -> PoolContents {
    let live = pool.blocks.iter().filter(|block| block.allocated);
    let live = live.map(|block| (block.span, cx.stream_on(block.stream, pool.device))).collect();
    PoolContents { pool: pool.address, segments: pool.segments(), live }
}
