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

use canvas::{Canvas, NodeBudget, ProcessDrawing};
use format::{Details, Events, Lane, Point, microseconds};
use npusan_activity::{Activity, Catalog, Kind, NameId, ProcessId, limit};
use rustc_hash::FxHashMap;

use super::graphs::Graphs;
use super::ranges::{Range, Ranges};
use super::steps;

limit!(PIDS = "processes in the timeline": 65_536, "processes whose PID is kept",
    Detail("A further one's findings and ranges are drawn apart from it"));
limit!(RANGE_NAMES = "range names in the timeline": 4096, "names kept for the ranges that are open at the end",
    Detail("Such a range is named `annotation`"));

pub struct Timeline<W: Write> {
    events: Events<W>,
    drawings: FxHashMap<ProcessId, ProcessDrawing>,
    pids: FxHashMap<ProcessId, u32>,
    ranges: Ranges,
    /// `finish` has no catalog, so it takes the names of the ranges that are still open from here.
    range_names: FxHashMap<NameId, Box<str>>,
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
            drawings: FxHashMap::default(),
            pids: FxHashMap::default(),
            ranges: Ranges::default(),
            range_names: FxHashMap::default(),
            graphs: Graphs::default(),
            budget: NodeBudget::default(),
            latest: 0,
        }
    }

    /// `catalog` has already seen the activity.
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        match &activity.kind {
            Kind::Name { .. } | Kind::Stack { .. } | Kind::Stream { .. } => return,
            Kind::Process(_) | Kind::Rank(_) => {
                let Some(info) = catalog.process(activity.process) else { return };
                PIDS.insert(&mut self.pids, activity.process, info.pid);
                let rank = info.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
                return self.events.name_process(info.pid, &format!("{rank}{}", info.command));
            }
            Kind::RangeBegin { name } if !RANGE_NAMES.is_reached(self.range_names.len()) => {
                self.range_names.entry(*name).or_insert_with(|| catalog.name(*name).into());
            }
            _ => {}
        }
        self.latest = self.latest.max(microseconds(activity.time));
        for range in self.ranges.observe(activity) {
            self.span(range, microseconds(activity.time), catalog.name(range.name));
        }
        let range = self.ranges.innermost(activity);
        let process = activity.process;
        let drawing =
            self.drawings.entry(process).or_insert_with(|| ProcessDrawing::new(process, catalog));
        let mut canvas = Canvas { events: &mut self.events, drawing, activity, catalog, range };
        canvas.draw(&self.graphs, &mut self.budget);
        self.graphs.observe(activity, range);
        if let Kind::End { .. } = activity.kind {
            self.drawings.remove(&process);
        }
    }

    /// Marks a finding, at `time` in nanoseconds since the epoch.
    pub fn mark(&mut self, time: u64, process: ProcessId, text: &str) {
        let pid = self.pid(process);
        self.events.marker(pid, microseconds(time), "finding", text);
    }

    /// Draws the slowest steps of a kind, on a lane of their process.
    pub fn draw_slowest(&mut self, steps: &steps::Row) {
        let lane = lanes::of_slowest_steps(steps.process, steps.pid);
        self.events.name_lane(lane, "slowest steps");
        for slow in &steps.slowest {
            let at = Point { lane, ts: microseconds(slow.start_ns) };
            let numbers = [("p50_ns", steps.p50_ns as i64)];
            let details = Details { numbers: &numbers, ..Details::default() };
            let duration = microseconds(slow.end_ns).saturating_sub(at.ts).max(1);
            self.events.slice(at, duration, "step", &steps.name, &details);
        }
    }

    /// Ends the ranges that are still open, and reports the first failure of any write.
    pub fn finish(mut self) -> io::Result<()> {
        let names = std::mem::take(&mut self.range_names);
        for range in self.ranges.close(|_| true) {
            self.span(range, self.latest, names.get(&range.name).map_or("annotation", |name| name));
        }
        self.events.finish()
    }

    fn span(&mut self, range: Range, end: u64, name: &str) {
        let lane = Lane { pid: self.pid(range.process), tid: range.thread };
        let at = Point { lane, ts: microseconds(range.begin) };
        self.events.slice(
            at,
            end.saturating_sub(at.ts).max(1),
            "annotation",
            name,
            &Details::default(),
        );
    }

    fn pid(&self, process: ProcessId) -> u32 {
        self.pids.get(&process).copied().unwrap_or(process.0)
    }
}
