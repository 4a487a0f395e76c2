//! The allocator's private pools: which one a graph uses, and what they held at a cut.
//!
//! The pool of a graph whose capture is seen shows in the blocks that it allocates. For an older
//! graph, the probe on `NPUGraph::replay` gives the pool's id, and the allocator is read from
//! outside. That read runs beside the decoder, which keeps a place in program order for its result.
//! It starts at the attach, so that the target has had no time to change its pools or to exit, and
//! otherwise at the first replay after a cut. Whatever changes later is seen by the probes.

mod snapshot;
mod users;

use std::task::Poll;
use std::time::{Duration, Instant};

use npusan_activity::{GraphId, Holdings, Kind, PoolId, limit};
use npusan_trace::target::{Jobs, Process};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use snapshot::Memory;
pub use snapshot::Pool;
pub use users::Users;

use crate::locate::pools::PoolLayout;
use crate::locate::{Allocator, TorchSites};
use crate::output::{Output, Ticket};

limit!(HELD = "activities behind an allocator read": 20_000,
    "activities that wait while a process's allocator is read",
    Refuses("It is read again at a later replay"));
limit!(SECONDS = "allocator read time": 5, "seconds that a read of an allocator may take",
    Refuses("It is read again at a later replay"));

/// How long a cut, or the end of watching, waits for a read that a replay needs.
const LAST_CHANCE: Duration = Duration::from_millis(100);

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
    names_pools: bool,
    readable: Option<(Allocator, PoolLayout)>,
}

impl Support {
    pub fn of(sites: &TorchSites, allocator: Option<Allocator>) -> Self {
        let names_pools = sites.block_pool().is_ok();
        let readable = allocator.zip(sites.pool_layout().ok()).filter(|_| names_pools);
        Self { names_pools, readable }
    }

    pub fn names_pools(&self) -> bool {
        self.names_pools
    }

    /// Where an `NPUGraph` keeps its pool's id.
    pub fn graph_pool_id(&self) -> Option<usize> {
        self.readable.map(|(_, layout)| layout.graph_pool_id as usize)
    }
}

#[derive(Default)]
pub struct Pools {
    support: Support,
    users: Users,
    process: Option<Process>,
    background: Jobs<Option<Vec<Pool>>>,
    progress: Progress,
    /// The read of all blocks. No verdict depends on it, so nothing waits for it.
    holdings: Jobs<Option<Holdings>>,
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
pub struct Replayed {
    pub graph: GraphId,
    pub pool: MempoolId,
    pub device: Option<u16>,
}

/// A read of the allocator that has ended, with or without a result.
pub struct Concluded {
    /// The place in program order that was kept for the result.
    pub place: Ticket,
    /// The pools of the graphs that were replayed meanwhile.
    pub assignments: Vec<Kind>,
    /// There is no result, and a replay needed one.
    pub failed_a_replay: bool,
}

impl Pools {
    pub fn describe(&mut self, process: &Process, support: Support) {
        (self.process, self.support) = (Some(process.clone()), support);
    }

    pub fn cut(&mut self) {
        self.users.cut();
        self.progress = Progress::Unread;
    }

    pub fn support(&self) -> Support {
        self.support
    }

    pub fn users(&mut self) -> &mut Users {
        &mut self.users
    }

    /// Starts to read the allocator, if that is possible and has not been done since the last cut.
    pub fn start_reading(&mut self, out: &mut Output) {
        if let (Progress::Unread, Some(process), Some((allocator, layout))) =
            (&self.progress, self.process.clone(), self.support.readable)
            && self.background.start(move || snapshot::read(&process, allocator, layout))
        {
            self.progress = Progress::Reading {
                place: out.reserve(),
                since: Instant::now(),
                replays: Vec::new(),
            };
        }
    }

    pub fn start_reading_holdings(&mut self) {
        if let Some((process, (allocator, layout))) =
            self.process.clone().zip(self.support.readable)
        {
            self.holdings.start(move || snapshot::holdings(&process, allocator, layout));
        }
    }

    /// The result of that read, once it has come.
    pub fn take_holdings(&mut self) -> Option<Holdings> {
        let Poll::Ready(holdings) = self.holdings.finish(Duration::ZERO) else { return None };
        holdings.flatten()
    }

    /// What can be said of a graph's pool now. It is `None` if the allocator is not being read.
    pub fn replaying(&mut self, replayed: Replayed) -> Option<SmallVec<[Kind; 2]>> {
        match &mut self.progress {
            Progress::Unread => return None,
            Progress::Reading { replays, .. } => replays.push(replayed),
            Progress::Read(_) => {}
        }
        self.users.settle(replayed.graph);
        Some(self.assign(replayed))
    }

    /// The result of the read that is under way. With too many activities `waiting` for it, or after
    /// too long, that is `None`.
    pub fn poll(&mut self, waiting: usize) -> Poll<Option<Vec<Pool>>> {
        let Progress::Reading { since, .. } = self.progress else { return Poll::Pending };
        let is_overdue =
            || HELD.is_reached(waiting) || SECONDS.is_passed(since.elapsed().as_secs());
        match self.background.finish(Duration::ZERO) {
            Poll::Pending if is_overdue() => Poll::Ready(None),
            result => result.map(Option::flatten),
        }
    }

    /// The result of the read that is under way, after a short wait if a replay needs it.
    pub fn last_chance(&mut self) -> Option<Vec<Pool>> {
        let Progress::Reading { replays, .. } = &self.progress else { return None };
        let patience = if replays.is_empty() { Duration::ZERO } else { LAST_CHANCE };
        let Poll::Ready(pools) = self.background.finish(patience) else { return None };
        pools.flatten()
    }

    /// Ends the read that is under way, if there is one.
    pub fn conclude(&mut self, pools: Option<&[Pool]>) -> Option<Concluded> {
        let Progress::Reading { place, replays, .. } = &mut self.progress else { return None };
        let (place, replays) = (*place, std::mem::take(replays));
        let Some(pools) = pools else {
            self.progress = Progress::Unread;
            replays.iter().for_each(|replayed| self.users.forget(replayed.graph));
            return Some(Concluded {
                place,
                assignments: Vec::new(),
                failed_a_replay: !replays.is_empty(),
            });
        };
        let mut by_id: FxHashMap<_, SmallVec<_>> = FxHashMap::default();
        for pool @ &Pool { id, address, device, .. } in pools {
            let serves_one_graph = pool.serves_one_graph();
            by_id.entry(id).or_default().push(Found { address, device, serves_one_graph });
        }
        self.progress = Progress::Read(by_id);
        let assignments = replays.into_iter().flat_map(|replayed| self.assign(replayed)).collect();
        Some(Concluded { place, assignments, failed_a_replay: false })
    }

    /// Gives the `GraphPool` activities of a replayed graph. There are none until the allocator has been
    /// read.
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
