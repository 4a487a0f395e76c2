//! A line of text for the start and the finish of each piece of work.

mod filter;
mod pairing;
#[cfg(test)]
mod tests;

use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

pub use filter::{Filter, pattern};
use npusan_activity::{Access, Activity, Catalog, Cut, Kind, Metric, NameId, StreamId, Timing};
use pairing::Pairing;

use super::graphs::Graphs;
use super::line::Line;
use super::ranges::Ranges;
use super::tensor::Described;
use crate::units;

const REPLAY: &str = "replay graph";

pub struct Trace {
    filter: Filter,
    whole_stacks: bool,
    ranges: Ranges,
    graphs: Graphs,
    pairing: Pairing,
    text: String,
    lost_records: bool,
}

/// What a start line says.
struct Start<'a> {
    /// The id is 0 for work that has no number.
    id: u64,
    name: &'a str,
    stream: Option<StreamId>,
    accesses: &'a [Access],
}

impl Trace {
    pub fn new(filter: Filter, whole_stacks: bool) -> Self {
        let (ranges, graphs, pairing, text) = Default::default();
        Self { filter, whole_stacks, ranges, graphs, pairing, text, lost_records: false }
    }

    /// The catalog's text is written as it is, so it must be fit for a terminal.
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        self.ranges.observe(activity);
        self.graphs.observe(activity, NameId::NONE);
        let Activity { process, time, .. } = *activity;
        match &activity.kind {
            Kind::Name { .. } | Kind::Stack { .. } | Kind::Stream { .. } => {}
            Kind::Process(_) | Kind::Rank(_) => {
                let label = catalog.process(process).map(|info| info.label()).unwrap_or_default();
                _ = writeln!(
                    self.text,
                    "{}process {label}",
                    head(time, "note", 0, activity, catalog)
                );
            }
            Kind::Stall(stall) => {
                let (call, waited) = (catalog.name(stall.call), units::duration(stall.waited_ns));
                self.text += &head(time, "stall", 0, activity, catalog);
                self.text +=
                    &format!("thread {} has waited in {call} for {waited}", activity.thread);
                self.text += &self.place(NameId::NONE, activity, catalog);
            }
            kind if kind.is_commentary() => {}
            Kind::Timing(timing) => self.finish(timing, activity, catalog),
            Kind::Blind(blind) => {
                _ = writeln!(
                    self.text,
                    "{}{}",
                    head(time, "note", 0, activity, catalog),
                    blind.why
                );
            }
            Kind::Failure { call, code, meaning, .. } => {
                let (call, meaning) = (catalog.name(*call), catalog.name(*meaning));
                self.text += &head(time, "error", 0, activity, catalog);
                self.text += format!("{call} = {code} {meaning}").trim_end();
                self.text += &self.place(self.ranges.innermost(activity), activity, catalog);
            }
            Kind::End { .. } => self.pairing.end(process, &mut self.text),
            _ => {
                self.pairing.reach(process, time.saturating_sub(1), &mut self.text);
                self.ordered(activity, catalog);
                self.pairing.reach(process, time, &mut self.text);
            }
        }
    }

    /// The text that is ready to be written, which is whole lines.
    pub fn ready(&mut self) -> &mut String {
        &mut self.text
    }

    /// Writes the finish lines that have waited too long for their start lines. At the `last` call, it
    /// writes all of them.
    pub fn tick(&mut self, last: bool) {
        self.pairing.tick(last, &mut self.text);
    }

    /// The trace is whole until records have been lost.
    pub fn is_whole(&self) -> bool {
        !self.lost_records
    }

    /// An activity that comes in program order.
    fn ordered(&mut self, activity: &Activity, catalog: &Catalog) {
        let mut start = |id, name: &str, stream, accesses| {
            self.start(Start { id, name, stream, accesses }, activity, catalog);
        };
        match &activity.kind {
            Kind::Launch(it) => start(it.id, catalog.name(it.name), Some(it.stream), &it.accesses),
            Kind::HostAccess { name, accesses } => start(0, catalog.name(*name), None, accesses),
            Kind::Replay(it) => start(it.id, REPLAY, Some(it.stream), &[]),
            Kind::Record { event, stream } => {
                start(0, &format!("record event {:#x}", event.0), Some(*stream), &[]);
            }
            Kind::Wait { event, stream } => {
                start(0, &format!("wait for event {:#x}", event.0), Some(*stream), &[]);
            }
            Kind::Cut(cut) => self.cut(*cut, activity, catalog),
            _ => {}
        }
    }

    fn start(&mut self, start: Start, activity: &Activity, catalog: &Catalog) {
        if !self.filter.accepts(start.name) {
            return;
        }
        let process = activity.process;
        let captured = start.stream.is_some_and(|stream| self.graphs.is_capturing(process, stream));
        let verb = if captured { "capture" } else { "start" };
        self.text += &head(activity.time, verb, start.id, activity, catalog);
        self.text += start.name;
        for (index, access) in start.accesses.iter().enumerate() {
            _ = write!(self.text, "{}{}", if index == 0 { "(" } else { ", " }, Described(access));
        }
        if !start.accesses.is_empty() {
            self.text.push(')');
        }
        self.text += &on_stream(start.stream, activity, catalog);
        self.text += &self.place(self.ranges.innermost(activity), activity, catalog);
        if start.id != 0 {
            self.pairing.start(process, start.id, &mut self.text);
        }
    }

    fn finish(&mut self, timing: &Timing, activity: &Activity, catalog: &Catalog) {
        let name = if timing.metric == Metric::Replay { REPLAY } else { catalog.name(timing.name) };
        if timing.metric == Metric::Queue || !self.filter.accepts(name) {
            return;
        }
        let end = activity.time.saturating_add(timing.duration_ns);
        let head = head(end, "finish", timing.launch, activity, catalog);
        let result = timing.result.map_or("?".to_owned(), |result| result.to_string());
        let mut line = format!("{head}{name} = {result} <{}>", units::duration(timing.duration_ns));
        // A sync has no start line to say where it was.
        if timing.metric == Metric::Sync {
            line += &on_stream(timing.stream, activity, catalog);
            line += &self.place(timing.range, activity, catalog);
        } else {
            line.push('\n');
        }
        self.pairing.finish(activity.process, timing.launch, activity.time, line, &mut self.text);
    }

    fn cut(&mut self, cut: Cut, activity: &Activity, catalog: &Catalog) {
        let what = match cut {
            Cut::Attach => return,
            Cut::Loss(records) => {
                self.lost_records = true;
                format!("{} lost", units::counted(records, "record"))
            }
            Cut::Window { unobserved_ns } => {
                format!("{} not watched", units::duration(unobserved_ns))
            }
        };
        _ = writeln!(self.text, "{}{what}", head(activity.time, "gap", 0, activity, catalog));
    }

    /// The end of a line, which says where in the program it was.
    fn place(&self, range: NameId, activity: &Activity, catalog: &Catalog) -> String {
        let mut text = String::new();
        if range != NameId::NONE {
            _ = write!(text, " in [{}]", catalog.name(range));
        }
        if let Some(line) = Line::of(activity.stack, catalog) {
            _ = write!(text, " at {line}");
        }
        for frame in catalog.stack(activity.stack).filter(|_| self.whole_stacks) {
            _ = match frame.line {
                0 => write!(text, "\n    {} in {}", frame.file, frame.function),
                line => write!(text, "\n    {}:{line} in {}", frame.file, frame.function),
            };
        }
        text + "\n"
    }
}

/// The time of day in UTC, the PID, what happened, and the launch's number if it has one.
fn head(time: u64, verb: &str, id: u64, activity: &Activity, catalog: &Catalog) -> String {
    let stamp =
        humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(time)).to_string();
    let clock = stamp.split(['T', 'Z']).nth(1).unwrap_or_default();
    let pid = catalog.process(activity.process).map_or(0, |process| process.pid);
    match id {
        0 => format!("{clock} {pid} {verb:7} "),
        _ => format!("{clock} {pid} {verb:7} #{id} "),
    }
}

fn on_stream(stream: Option<StreamId>, activity: &Activity, catalog: &Catalog) -> String {
    let handle = stream.map(|id| catalog.stream(activity.process, id).handle);
    handle.map(|handle| format!(" on stream {handle:#x}")).unwrap_or_default()
}
