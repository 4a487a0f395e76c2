//! Device memory as the report shows it: by process, by allocating line, and when it ran out.

use npusan_activity::{Catalog, ProcessId, StackId};
use npusan_check::Place;
use npusan_observe::memory::{self, Figures, Holder, Holders};
use npusan_observe::series::Series;
use npusan_observe::units::bytes;
use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::site::{Frame, Process, Site, sorted_set};

#[derive(Clone, Debug, Serialize)]
pub struct WatchedProcess {
    #[serde(flatten)]
    pub process: Process,
    /// There are no figures if no allocation was seen.
    pub memory: Option<Figures>,
    /// Its allocated bytes over time.
    #[serde(skip)]
    pub series: Series,
}

impl WatchedProcess {
    /// A process that npusan lost and found again has several ids, and is listed once.
    pub(crate) fn list(holders: &Holders, catalog: &Catalog) -> Vec<Self> {
        let mut seen = FxHashSet::default();
        let describe = |id| {
            let (process, known) = (Process::new(id, catalog), holders.figures(id));
            let is_first = seen.insert((process.host.clone(), process.pid, process.title.clone()));
            let series = known.map(|(_, series)| series.clone()).unwrap_or_default();
            let memory = known.map(|(figures, _)| figures);
            (is_first || memory.is_some()).then_some(Self { process, memory, series })
        };
        catalog.processes().into_iter().filter_map(describe).collect()
    }
}

/// The memory that one line has allocated.
#[derive(Clone, Debug, Serialize)]
pub struct Holding {
    pub live_bytes: u64,
    pub live_blocks: u64,
    pub peak_bytes: u64,
    /// It is 0 unless the line kept growing for as long as its process took steps.
    pub growth_per_step_bytes: u64,
    pub pids: Vec<u32>,
    /// One of the stacks through the line. It is empty for memory that is older than the attach.
    pub stack: Vec<Frame>,
    pub culprit: Option<usize>,
}

impl Holding {
    pub(crate) fn new(row: &memory::Row, catalog: &Catalog) -> Self {
        let Holder { line, live_bytes, live_blocks, peak_bytes } = row.holder;
        let Site { stack, culprit, .. } = Site::of_stack(line, catalog);
        let pids =
            sorted_set(row.processes.iter().filter_map(|&id| Some(catalog.process(id)?.pid)));
        let growth_per_step_bytes = row.growth_per_step;
        Self { live_bytes, live_blocks, peak_bytes, growth_per_step_bytes, pids, stack, culprit }
    }

    pub fn frame(&self) -> Option<&Frame> {
        self.stack.get(self.culprit?)
    }
}

/// The latest time at which the device refused memory to one process.
#[derive(Clone, Debug, Serialize)]
pub struct OutOfMemory {
    pub pid: u32,
    pub process: Process,
    pub requested_bytes: u64,
    /// How often the process has been refused.
    pub count: u64,
    /// The allocator gave back its cache, asked again, and got the memory.
    pub recovered: bool,
    #[serde(flatten)]
    pub site: Site,
    #[serde(flatten)]
    pub figures: Figures,
    /// The largest holders at that time.
    pub holders: Vec<Holding>,
    /// The freed blocks that `record_stream` kept from being used again.
    pub delayed: Vec<Holding>,
}

impl OutOfMemory {
    pub(crate) fn of(id: ProcessId, holders: &Holders, catalog: &Catalog) -> Option<Self> {
        let shortage = holders.shortage(id)?;
        let memory::Shortage { time, thread, stack, requested_bytes, .. } = *shortage;
        let holding = |&holder: &Holder| {
            Holding::new(&memory::Row { holder, processes: vec![id], growth_per_step: 0 }, catalog)
        };
        let process = Process::new(id, catalog);
        Some(Self {
            pid: process.pid,
            process,
            requested_bytes,
            count: shortage.count,
            recovered: shortage.recovered,
            site: Site::new(Place { time, thread, stack }, catalog),
            figures: shortage.figures,
            holders: shortage.holders.iter().map(holding).collect(),
            delayed: shortage.delayed.iter().map(holding).collect(),
        })
    }

    pub fn headline(&self) -> String {
        format!("the device could not give {}", bytes(self.requested_bytes))
    }

    /// Reserved memory against allocated, and how much of it is older than the attach.
    pub(crate) fn balance(&self) -> String {
        let Figures { allocated_bytes, reserved_bytes, older_bytes, .. } = self.figures;
        let mut text = format!("{} allocated", bytes(allocated_bytes));
        if let Some(reserved) = reserved_bytes {
            let unused = bytes(reserved.saturating_sub(allocated_bytes));
            text += &format!(" of {} reserved, so {unused} is cached or delayed", bytes(reserved));
        }
        match older_bytes {
            Some(0) => text,
            Some(older) => format!("{text}; {} is older than the attach", bytes(older)),
            None => format!("{text} since watching began; older memory is not counted"),
        }
    }
}

/// The lines at which running out of memory has been told. A service can run out at every step.
#[derive(Default)]
pub struct ToldShortages(Vec<Option<npusan_activity::Frame>>);

impl ToldShortages {
    const MOST: usize = 8;

    pub fn is_news(&mut self, stack: StackId, catalog: &Catalog) -> bool {
        let line = catalog.culprit(stack).cloned();
        let is_news = self.0.len() < Self::MOST && !self.0.contains(&line);
        self.0.extend(is_news.then_some(line));
        is_news
    }
}
