//! What the live view shows, gathered from the activities and the report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use npusan_activity::{Activity, Catalog, Kind, Metric, ProcessId, StreamId, limit};
use npusan_observe::units;
use npusan_report::Report;

use super::headlines;
use super::table::{Entry, Rates};

limit!(STREAMS = "streams in top": 1024, "streams of all processes",
    Detail("Further ones are not listed"));

/// One refresh's worth of figures.
pub struct Snapshot {
    pub title: String,
    pub coverage: String,
    /// Records were lost, or a check is off.
    pub incomplete: bool,
    pub memory: Option<String>,
    pub steps: Vec<String>,
    /// The stalls, the findings and whatever else has gone wrong.
    pub alarms: Vec<String>,
    pub entries: Vec<Entry>,
    /// The busiest first.
    pub streams: Vec<String>,
}

#[derive(Default)]
pub struct Model {
    rates: Rates,
    elapsed: Duration,
    /// The processes that are being watched, and those that have ended since the last snapshot.
    processes: BTreeSet<ProcessId>,
    ended: Vec<ProcessId>,
    streams: BTreeMap<(ProcessId, StreamId), Calls>,
}

/// The calls that have given a stream work.
#[derive(Default)]
struct Calls {
    total: u64,
    /// This many of them were counted in earlier snapshots.
    shown: u64,
}

impl Model {
    pub fn observe(&mut self, activity: &Activity) {
        let process = activity.process;
        match &activity.kind {
            Kind::Process(_) => _ = self.processes.insert(process),
            Kind::Timing(timing) if !matches!(timing.metric, Metric::Queue | Metric::Sync) => {
                let Some(key) = timing.stream.map(|stream| (process, stream)) else { return };
                if STREAMS.has_room_for(&self.streams, &key) {
                    self.streams.entry(key).or_default().total += 1;
                }
            }
            Kind::StreamDestroyed { stream } => _ = self.streams.remove(&(process, *stream)),
            Kind::End { .. } => self.ended.push(process),
            _ => {}
        }
    }

    /// `interval` is the time since the last snapshot.
    pub fn snapshot(&mut self, report: Report, catalog: &Catalog, interval: Duration) -> Snapshot {
        self.elapsed += interval;
        let snapshot = self.describe(report, catalog, interval);
        // When the last process ends, it is still wanted for the summary.
        if self.processes.iter().any(|process| !self.ended.contains(process)) {
            for process in self.ended.drain(..) {
                self.processes.remove(&process);
                self.streams.retain(|&(owner, _), _| owner != process);
            }
        }
        snapshot
    }

    /// The last interval can be too short for a rate, so the last snapshot covers the whole run.
    pub fn summary(&mut self, report: Report, catalog: &Catalog, interval: Duration) -> Snapshot {
        self.elapsed += interval;
        self.rates = Rates::default();
        self.streams.values_mut().for_each(|calls| calls.shown = 0);
        let snapshot = self.describe(report, catalog, self.elapsed);
        Snapshot { title: snapshot.title + ", all of which these rates cover", ..snapshot }
    }

    fn describe(&mut self, report: Report, catalog: &Catalog, interval: Duration) -> Snapshot {
        let coverage = &report.coverage;
        let watched: Vec<_> = self.processes.iter().filter_map(|&id| catalog.process(id)).collect();
        let who = match watched[..] {
            [only] => format!("pid {}", units::shortened(&only.label(), 60)),
            _ => units::counted(watched.len() as u64, "process"),
        };
        let time = humantime::format_duration(Duration::from_secs(self.elapsed.as_secs()));
        let is_watched = |pid| watched.iter().any(|process| process.pid == pid);
        Snapshot {
            title: format!("{who}, watched for {time}"),
            incomplete: coverage.lost_records > 0 || coverage.blind.iter().any(|blind| blind.off),
            coverage: headlines::coverage(coverage),
            memory: headlines::memory(&report, is_watched),
            steps: headlines::steps(&report.steps),
            alarms: headlines::alarms(&report),
            streams: self.stream_lines(catalog, interval),
            entries: self.rates.advance(report.latency, interval),
        }
    }

    fn stream_lines(&mut self, catalog: &Catalog, interval: Duration) -> Vec<String> {
        let recent =
            |calls: &mut Calls| calls.total - std::mem::replace(&mut calls.shown, calls.total);
        let mut streams: Vec<_> =
            self.streams.iter_mut().map(|(&key, it)| (key, recent(it))).collect();
        streams.sort_by_key(|&(_, calls)| Reverse(calls));
        let line = |((process, stream), calls): (_, u64)| {
            let info = catalog.stream(process, stream);
            let rate = units::number((calls as f64 / interval.as_secs_f64()).round() as u64);
            let mut line = format!("{rate:>7}/s  {:#x}", info.handle);
            line.extend(info.device.map(|device| format!("  npu:{device}")));
            let owner = catalog.process(process).filter(|_| self.processes.len() > 1);
            line.extend(owner.map(|owner| format!("  pid {}", owner.label())));
            line
        };
        streams.into_iter().map(line).collect()
    }
}
