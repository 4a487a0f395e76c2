//! Histograms of host time, by metric and name. No figure here is device time.

mod interval_log;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

pub use interval_log::IntervalLog;
use npusan_activity::{
    Activity, Catalog, Kind, Metric, NameId, ProcessId, StackId, StreamId, Timing, limit,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::histogram::{Histogram, LONGEST_NS, histogram, record};
use super::line::{Line, Lines};

limit!(ROWS = "latency rows": 2048, "histograms, of about 7 KB each",
    Detail("Further timings share their metric's row `(other)`"));
/// The name of a row that holds everything past the cap.
pub const OTHER: &str = "(other)";

/// What else to split rows by, besides metric and name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Breakdown {
    Process,
    Device,
    Stream,
    Annotation,
}

/// The texts of a row come from the target.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub name: String,
    /// `launch`, `queue`, `sync`, `replay`, `collective` or `copy`.
    pub metric: &'static str,
    pub count: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
    pub total_ns: u64,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The PID with the process's title and rank.
    #[serde(skip)]
    pub process: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u16>,
    /// The runtime's handle, in hexadecimal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotation: Option<String>,
    /// Where a sync was called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<Line>,
    /// Each twice as wide as the last, from the first that holds a timing to the last that does.
    pub buckets: Vec<Bucket>,
}

/// The timings from half of `below_ns` up to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bucket {
    pub below_ns: u64,
    pub count: u64,
}

pub fn metric_name(metric: Metric) -> &'static str {
    match metric {
        Metric::Launch => "launch",
        Metric::Queue => "queue",
        Metric::Sync => "sync",
        Metric::Replay => "replay",
        Metric::Collective => "collective",
        Metric::Copy => "copy",
    }
}

pub struct Latency {
    by: Vec<Breakdown>,
    series: FxHashMap<Key, Series>,
    lines: Lines,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    metric: Metric,
    /// An overflow row has no name.
    name: Option<NameId>,
    line: StackId,
    process: Option<ProcessId>,
    device: Option<u16>,
    stream: Option<StreamId>,
    range: NameId,
}

struct Series {
    histogram: Histogram,
    max_ns: u64,
    total_ns: u64,
    bytes: u64,
}

impl Latency {
    pub fn new(by: &[Breakdown]) -> Self {
        Self { by: by.to_vec(), series: FxHashMap::default(), lines: Lines::default() }
    }

    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let Kind::Timing(timing) = &activity.kind else { return };
        let mut key = self.key(activity, timing, catalog);
        if let Some(series) = self.series.get_mut(&key) {
            return series.record(timing);
        }
        if ROWS.is_reached(self.series.len()) {
            key = Key::plain(timing.metric, None);
        }
        self.series.entry(key).or_insert_with(Series::new).record(timing);
    }

    /// The rows are sorted by metric, and then with the most time first.
    pub fn rows(&self, catalog: &Catalog) -> Vec<Row> {
        let mut all: Vec<_> = self.series.iter().collect();
        all.sort_by_key(|&(key, series)| (key.metric, Reverse(series.total_ns), key));
        all.into_iter().map(|(key, series)| series.row(key, catalog)).collect()
    }

    fn key(&mut self, activity: &Activity, timing: &Timing, catalog: &Catalog) -> Key {
        let mut key = Key::plain(timing.metric, Some(timing.name));
        if timing.metric == Metric::Sync {
            key.line = self.lines.representative(activity.stack, catalog);
        }
        let process = activity.process;
        for by in &self.by {
            match by {
                Breakdown::Process => key.process = Some(process),
                Breakdown::Device => {
                    key.device = timing.stream.and_then(|id| catalog.stream(process, id).device);
                }
                // A handle means nothing outside its process.
                Breakdown::Stream => (key.process, key.stream) = (Some(process), timing.stream),
                Breakdown::Annotation => key.range = timing.range,
            }
        }
        key
    }
}

impl Key {
    fn plain(metric: Metric, name: Option<NameId>) -> Self {
        let (line, range) = (StackId::NONE, NameId::NONE);
        Self { metric, name, line, process: None, device: None, stream: None, range }
    }
}

impl Series {
    fn new() -> Self {
        Self { histogram: histogram(), max_ns: 0, total_ns: 0, bytes: 0 }
    }

    fn record(&mut self, timing: &Timing) {
        record(&mut self.histogram, timing.duration_ns);
        self.max_ns = self.max_ns.max(timing.duration_ns);
        self.total_ns = self.total_ns.saturating_add(timing.duration_ns);
        self.bytes = self.bytes.saturating_add(timing.bytes);
    }

    fn row(&self, key: &Key, catalog: &Catalog) -> Row {
        let quantile = |quantile| self.histogram.value_at_quantile(quantile).min(self.max_ns);
        let stream = key.process.zip(key.stream).map(|(process, id)| catalog.stream(process, id));
        let process = key.process.and_then(|id| catalog.process(id));
        Row {
            name: key.name.map_or(OTHER, |name| catalog.name(name)).to_owned(),
            metric: metric_name(key.metric),
            count: self.histogram.len(),
            p50_ns: quantile(0.5),
            p90_ns: quantile(0.9),
            p99_ns: quantile(0.99),
            p999_ns: quantile(0.999),
            max_ns: self.max_ns,
            total_ns: self.total_ns,
            bytes: self.bytes,
            pid: process.map(|process| process.pid),
            process: process.map(|process| process.label()),
            device: key.device,
            stream: stream.map(|stream| format!("{:#x}", stream.handle)),
            annotation: (key.range != NameId::NONE).then(|| catalog.name(key.range).to_owned()),
            line: Line::of(key.line, catalog),
            buckets: self.buckets(),
        }
    }

    /// The histogram's own buckets never straddle a power of two, so these counts are exact.
    fn buckets(&self) -> Vec<Bucket> {
        let bits = |value: u64| u64::BITS - value.leading_zeros();
        let bucket = |bits: u32| {
            let below_ns = 1 << bits;
            Bucket { below_ns, count: self.histogram.count_between(below_ns / 2, below_ns - 1) }
        };
        (bits(self.histogram.min())..=bits(self.max_ns.min(LONGEST_NS))).map(bucket).collect()
    }
}
