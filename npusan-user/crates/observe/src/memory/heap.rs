//! The device memory of one process, by the line that allocated it.
//!
//! A framework takes large segments from the runtime, and hands out blocks of those. So a line's
//! allocations from the runtime count only if that line has none from the framework.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use npusan_activity::{Activity, Block, Cut, Guards, Holdings, Kind, Origin, StackId, limit};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::delayed::Delayed;
use super::shortage::{Shortage, Shortages};
use crate::series::Series;
use crate::steps::Period;

limit!(BLOCKS = "blocks in the memory table": 1 << 20, "live blocks of a process",
    Detail("Further ones are not counted"));
limit!(LINES = "allocating lines": 4096, "lines of a process", Detail("Further ones share a row with no stack"));
limit!(CHANGES = "changes during a read of the allocator": 1 << 16, "addresses",
    Detail("The memory that is older than the attach is not counted"));

/// A report of a shortage names this many lines in each of its tables.
const LARGEST: usize = 10;
/// The index of the account of the blocks that are older than the attach.
const OLDER: usize = 0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holder {
    /// One of the stacks that pass through the line.
    pub line: StackId,
    pub live_bytes: u64,
    pub live_blocks: u64,
    pub peak_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub allocated_bytes: u64,
    pub peak_bytes: u64,
    /// What has been taken from the runtime, where that is known.
    pub reserved_bytes: Option<u64>,
    /// The part of `allocated_bytes` that is older than the attach. If that is not known, older
    /// memory is not counted at all.
    pub older_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Framework,
    Runtime,
}

struct Account {
    holder: Holder,
    source: Source,
    peaks: Series,
}

/// How much of the memory from before the last cut is known.
enum Past {
    Known,
    /// The allocator is being read. The blocks at these addresses have changed since the cut.
    Awaited(FxHashSet<u64>),
    Unknown,
}

pub struct Heap {
    accounts: Vec<Account>,
    by_line: FxHashMap<(StackId, Source), usize>,
    /// The account and the size of each live block.
    blocks: FxHashMap<(u64, Source), (usize, u64)>,
    delayed: Delayed<(usize, u64)>,
    past: Past,
    /// The live bytes from each source, in the order of `Source`.
    live: [u64; 2],
    /// The source that the program itself allocates from.
    program_source: Source,
    /// The runtime's memory that was taken before the attach.
    older_reserved: u64,
    peak_bytes: u64,
    series: Series,
    shortages: Shortages,
    /// The program is shutting down, and what it frees now says nothing of it.
    is_frozen: bool,
}

impl Default for Heap {
    fn default() -> Self {
        Self {
            accounts: vec![Account::new(StackId::NONE, Source::Framework)],
            by_line: FxHashMap::default(),
            blocks: FxHashMap::default(),
            delayed: Delayed::default(),
            past: Past::Known,
            live: [0; 2],
            program_source: Source::Runtime,
            older_reserved: 0,
            peak_bytes: 0,
            series: Series::default(),
            shortages: Shortages::default(),
            is_frozen: false,
        }
    }
}

impl Heap {
    /// `line` gives the stack that stands for all those through the same line.
    #[inline]
    pub fn observe(&mut self, activity: &Activity, line: impl FnOnce(StackId) -> StackId) {
        if self.is_frozen {
            return;
        }
        self.delayed.observe(activity);
        match &activity.kind {
            Kind::Alloc(block) => self.allocate(block, line(activity.stack), activity.time),
            Kind::Free { block, guards } => self.free(block, guards, activity.thread),
            Kind::Cut(cut) => self.cut(*cut),
            Kind::Holdings(holdings) => self.add_older(holdings, activity.time),
            Kind::OutOfMemory { bytes } => self.run_out(*bytes, activity),
            Kind::ShuttingDown => self.is_frozen = true,
            _ => {}
        }
    }

    fn allocate(&mut self, block: &Block, line: StackId, time: u64) {
        let Some(source) = Source::of(block) else { return };
        match source {
            Source::Framework => self.shortages.note_block(),
            Source::Runtime => self.shortages.note_segment(block.span.len),
        }
        let line =
            if LINES.has_room_for(&self.by_line, &(line, source)) { line } else { StackId::NONE };
        let index = *self.by_line.entry((line, source)).or_insert_with(|| {
            self.accounts.push(Account::new(line, source));
            self.accounts.len() - 1
        });
        self.note_change(block.span.start);
        self.insert(block.span.start, block.span.len, index, time);
    }

    fn insert(&mut self, address: u64, bytes: u64, index: usize, time: u64) {
        if BLOCKS.is_reached(self.blocks.len()) {
            return;
        }
        let source = self.accounts[index].source;
        if let Some(replaced) = self.blocks.insert((address, source), (index, bytes)) {
            self.release(replaced);
        }
        self.accounts[index].add(bytes, time);
        self.live[source as usize] = self.live[source as usize].saturating_add(bytes);
        if source == Source::Framework && self.program_source == Source::Runtime {
            // What the runtime has given so far was the framework's first segment.
            (self.program_source, self.peak_bytes, self.series) = (source, 0, Series::default());
        }
        if source == self.program_source {
            let allocated = self.live[source as usize];
            self.peak_bytes = self.peak_bytes.max(allocated);
            self.series.push(time, allocated);
        }
    }

    fn free(&mut self, block: &Block, guards: &Guards, thread: u32) {
        let Some(source) = Source::of(block) else { return };
        self.note_change(block.span.start);
        let known = self.blocks.remove(&(block.span.start, source));
        known.inspect(|&known| self.release(known));
        if let Guards::Known(streams) = guards
            && !streams.is_empty()
        {
            let freed = known.unwrap_or((OLDER, block.span.len));
            self.delayed.free(thread, block.span.start, freed, streams.len());
        }
    }

    fn release(&mut self, (index, bytes): (usize, u64)) {
        let Account { holder, source, .. } = &mut self.accounts[index];
        holder.live_bytes = holder.live_bytes.saturating_sub(bytes);
        holder.live_blocks -= 1;
        self.live[*source as usize] = self.live[*source as usize].saturating_sub(bytes);
    }

    fn note_change(&mut self, address: u64) {
        if let Past::Awaited(changed) = &mut self.past {
            changed.insert(address);
            if CHANGES.is_reached(changed.len()) {
                self.past = Past::Unknown;
            }
        }
    }

    /// Any block may have been freed unseen, and would look like a leak.
    fn cut(&mut self, cut: Cut) {
        std::mem::take(&mut self.blocks).into_values().for_each(|block| self.release(block));
        (self.delayed, self.older_reserved) = Default::default();
        self.past =
            if cut == Cut::Attach { Past::Awaited(FxHashSet::default()) } else { Past::Unknown };
    }

    fn add_older(&mut self, Holdings { live, cached }: &Holdings, time: u64) {
        let Past::Awaited(changed) = &mut self.past else { return };
        let changed = std::mem::take(changed);
        self.past = Past::Known;
        for span in live.iter().filter(|span| !changed.contains(&span.start)) {
            self.insert(span.start, span.len, OLDER, time);
        }
        let reserved = live.iter().map(|span| span.len).fold(*cached, u64::saturating_add);
        // A segment that was taken after the cut is counted already. The read may have missed it.
        let mut starts: Vec<_> = live.iter().map(|span| span.start).collect();
        starts.sort_unstable();
        let holds_a_block = |start: u64, len: u64| {
            let next = starts.get(starts.partition_point(|&block| block < start));
            next.is_some_and(|&block| block - start < len)
        };
        let segments = self.blocks.iter().filter(|((_, source), _)| *source == Source::Runtime);
        let read = segments.filter(|&(&(start, _), &(_, len))| holds_a_block(start, len));
        self.older_reserved = read.map(|(_, &(_, len))| len).fold(reserved, u64::saturating_sub);
    }

    fn run_out(&mut self, requested_bytes: u64, &Activity { time, thread, stack, .. }: &Activity) {
        if self.shortages.is_retry(stack, requested_bytes) {
            return;
        }
        let mut delayed = BTreeMap::<StackId, Holder>::new();
        for &(index, live_bytes) in self.delayed.blocks() {
            let line = self.accounts[index].holder.line;
            let block = Holder { line, live_bytes, live_blocks: 1, peak_bytes: 0 };
            delayed.entry(line).and_modify(|sum| *sum = sum.plus(block)).or_insert(block);
        }
        self.shortages.begin(Shortage {
            time,
            thread,
            stack,
            requested_bytes,
            recovered: false,
            count: self.shortages.latest().map_or(0, |earlier| earlier.count) + 1,
            figures: self.figures(),
            holders: largest(self.holders(None).map(|(holder, _)| holder)),
            delayed: largest(delayed.into_values()),
        });
    }

    /// Drops what only a running process needs.
    pub fn ended(self) -> Self {
        Self { blocks: FxHashMap::default(), delayed: Delayed::default(), is_frozen: true, ..self }
    }

    /// Each line with its growth in one step of `period`.
    pub fn holders(&self, period: Option<Period>) -> impl Iterator<Item = (Holder, u64)> {
        let is_segments = |account: &&Account| {
            account.source == Source::Runtime
                && self.by_line.contains_key(&(account.holder.line, Source::Framework))
        };
        let accounts = self.accounts.iter().skip(1).filter(move |account| !is_segments(account));
        accounts
            .map(move |it| (it.holder, period.and_then(|period| it.growth(period)).unwrap_or(0)))
    }

    pub fn figures(&self) -> Figures {
        let [framework, runtime] = self.live;
        let is_known = matches!(self.past, Past::Known);
        Figures {
            allocated_bytes: self.live[self.program_source as usize],
            peak_bytes: self.peak_bytes,
            reserved_bytes: is_known
                .then(|| runtime.saturating_add(self.older_reserved).max(framework)),
            older_bytes: is_known.then(|| self.accounts[OLDER].holder.live_bytes),
        }
    }

    pub fn series(&self) -> &Series {
        &self.series
    }

    pub fn shortage(&self) -> Option<&Shortage> {
        self.shortages.latest()
    }
}

impl Source {
    fn of(block: &Block) -> Option<Self> {
        match block.origin {
            Origin::Pool { .. } | Origin::KnownPool { .. } => Some(Self::Framework),
            Origin::Device => Some(Self::Runtime),
            Origin::Pinned => None,
        }
    }
}

impl Account {
    fn new(line: StackId, source: Source) -> Self {
        Self { holder: Holder { line, ..Holder::default() }, source, peaks: Series::default() }
    }

    fn add(&mut self, bytes: u64, time: u64) {
        let holder = &mut self.holder;
        (holder.live_bytes, holder.live_blocks) =
            (holder.live_bytes.saturating_add(bytes), holder.live_blocks + 1);
        if holder.live_bytes > holder.peak_bytes {
            holder.peak_bytes = holder.live_bytes;
            self.peaks.push(time, holder.peak_bytes);
        }
    }

    /// A line grows if it has reached a new peak in each third of the period, and still holds most
    /// of the last one.
    fn growth(&self, Period { start, end, steps, .. }: Period) -> Option<u64> {
        let (peaks, third) = (self.peaks.points(), end.checked_sub(start)? / 3);
        let before = |time| peaks.partition_point(|peak| peak.time < time);
        let marks = [start, start + third, end - third, end].map(before);
        let rises = marks.is_sorted_by(|one, next| one < next);
        let first = marks[0].checked_sub(1).map_or(0, |index| peaks[index].value);
        let still_holds = self.holder.live_bytes >= self.holder.peak_bytes / 2;
        (rises && still_holds).then(|| (peaks[marks[3] - 1].value - first) / steps.max(1))
    }
}

impl Holder {
    /// The sum of two holders, under the line of the first.
    pub fn plus(self, other: Self) -> Self {
        Self {
            line: self.line,
            live_bytes: self.live_bytes.saturating_add(other.live_bytes),
            live_blocks: self.live_blocks.saturating_add(other.live_blocks),
            peak_bytes: self.peak_bytes.saturating_add(other.peak_bytes),
        }
    }
}

fn largest(holders: impl Iterator<Item = Holder>) -> Vec<Holder> {
    let mut holders: Vec<_> = holders.filter(|holder| holder.live_bytes > 0).collect();
    holders.sort_by_key(|holder| Reverse(holder.live_bytes));
    holders.truncate(LARGEST);
    holders
}
