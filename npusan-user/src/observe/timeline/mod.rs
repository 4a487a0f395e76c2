//! A timeline that Perfetto opens, written as the activities come.
//!
//! A thread's lane holds host time: annotations, and the calls of the runtime. Device time cannot
//! be seen, so the lanes of streams and graph nodes hold order only: a one-microsecond tick for
//! each piece of work, at the time that it was asked for.

mod canvas;
mod format;
mod lanes;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::graphs::Graphs;
use super::ranges::{Range, Ranges};
use crate::activity::{Activity, Catalog, Kind, ProcessId};
use canvas::{Canvas, NodeBudget, Sheet};
use format::{Events, Lane, Point, microseconds};

/// The PIDs of this many processes are kept, for marks that come after a process's end.
const MAX_PIDS: usize = 65_536;

pub struct Timeline<W: Write> {
    events: Events<W>,
    sheets: FxHashMap<ProcessId, Sheet>,
    pids: FxHashMap<ProcessId, u32>,
    ranges: Ranges,
    graphs: Graphs,
    budget: NodeBudget,
    /// The latest time seen, in microseconds.
    latest: u64,
}

impl<W: Write> Timeline<W> {
    /// Does its own buffering.
    pub fn new(writer: W) -> Self {
        Self {
            events: Events::new(writer),
            sheets: FxHashMap::default(),
            pids: FxHashMap::default(),
            ranges: Ranges::default(),
            graphs: Graphs::default(),
            budget: NodeBudget::default(),
            latest: 0,
        }
    }

    /// `catalog` has already seen the activity.
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        match &activity.kind {
            Kind::Name { .. } | Kind::Stack { .. } | Kind::Stream { .. } => return,
            Kind::Process(info) => {
                if self.pids.len() < MAX_PIDS {
                    self.pids.insert(activity.process, info.pid);
                }
                let rank = info.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
                return self.events.name_process(info.pid, &format!("{rank}{}", info.command));
            }
            _ => {}
        }
        self.latest = self.latest.max(microseconds(activity.time));
        let ended = self.ranges.observe(activity);
        let range = self.ranges.innermost(activity);
        let process = activity.process;
        let sheet = self.sheets.entry(process).or_insert_with(|| Sheet::new(process, catalog));
        let mut canvas = Canvas { events: &mut self.events, sheet, activity, catalog, range };
        canvas.ranges(&ended);
        canvas.draw(&self.graphs, &mut self.budget);
        self.graphs.observe(activity, range);
        if let Kind::End { .. } = activity.kind {
            self.sheets.remove(&process);
        }
    }

    /// Marks a finding, at `time` in nanoseconds since the epoch.
    pub fn mark(&mut self, time: u64, process: ProcessId, text: &str) {
        let pid = self.pid(process);
        self.events.marker(pid, microseconds(time), "finding", text);
    }

    /// Ends the ranges that are still open, and reports the first failure of any write.
    pub fn finish(mut self) -> io::Result<()> {
        for Range { process, thread, .. } in self.ranges.close(|_| true) {
            let lane = Lane { pid: self.pid(process), tid: thread };
            self.events.end(Point { lane, ts: self.latest });
        }
        self.events.finish()
    }

    fn pid(&self, process: ProcessId) -> u32 {
        self.pids.get(&process).copied().unwrap_or(process.0)
    }
}
