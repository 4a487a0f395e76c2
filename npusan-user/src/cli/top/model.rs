//! What the live view shows, gathered from the activities and the report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use npusan_activity::{Activity, Catalog, Kind, Metric, ProcessId, StreamId, limit};
use npusan_observe::memory::{Memory, Usage};
use npusan_observe::units;
use npusan_report::{Coverage, Finding, Report};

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
    pub entries: Vec<Entry>,
    /// The busiest first.
    pub streams: Vec<String>,
    pub findings: Vec<String>,
}

#[derive(Default)]
pub struct Model {
    rates: Rates,
    elapsed: Duration,
    /// The memory of each process that is being watched.
    memory: BTreeMap<ProcessId, Memory>,
    /// The calls that gave each stream work since the last snapshot.
    streams: BTreeMap<(ProcessId, StreamId), u64>,
}

impl Model {
    pub fn observe(&mut self, activity: &Activity) {
        let process = activity.process;
        match &activity.kind {
            Kind::Process(_) => _ = self.memory.entry(process).or_default(),
            Kind::Timing(timing) if !matches!(timing.metric, Metric::Queue | Metric::Sync) => {
                let Some(key) = timing.stream.map(|stream| (process, stream)) else { return };
                if STREAMS.has_room_for(&self.streams, &key) {
                    *self.streams.entry(key).or_default() += 1;
                }
            }
            Kind::StreamDestroyed { stream } => _ = self.streams.remove(&(process, *stream)),
            Kind::End { .. } => {
                self.memory.remove(&process);
                self.streams.retain(|&(owner, _), _| owner != process);
            }
            kind => {
                if let Some(memory) = self.memory.get_mut(&process) {
                    memory.observe(kind);
                }
            }
        }
    }

    /// `interval` is the time since the last snapshot.
    pub fn snapshot(&mut self, report: Report, catalog: &Catalog, interval: Duration) -> Snapshot {
        self.elapsed += interval;
        let Report { findings, warnings, failures, coverage, latency, .. } = report;
        let failures = failures.iter().map(|failure| failure.count).fold(0, u64::saturating_add);
        let failures = (failures > 0).then(|| units::counted(failures, "failed call"));
        Snapshot {
            title: self.title(catalog),
            incomplete: coverage.lost_records > 0 || coverage.blind.iter().any(|blind| blind.off),
            coverage: coverage_line(&coverage),
            memory: (!coverage.latency_only).then(|| self.memory_line()),
            entries: self.rates.advance(latency, interval),
            streams: self.stream_lines(catalog, interval),
            findings: findings.iter().chain(&warnings).map(finding_line).chain(failures).collect(),
        }
    }

    fn title(&self, catalog: &Catalog) -> String {
        let watched = self.memory.keys().filter_map(|&id| catalog.process(id));
        let who = match watched.collect::<Vec<_>>()[..] {
            [only] => format!("pid {} {}", only.pid, units::shortened(&only.command, 40)),
            ref all => units::counted(all.len() as u64, "process"),
        };
        let time = humantime::format_duration(Duration::from_secs(self.elapsed.as_secs()));
        format!("{who}, watched for {time}")
    }

    fn memory_line(&self) -> String {
        let usages = || self.memory.values().map(Memory::usage);
        let relative = usages().any(|usage| usage.relative);
        let total = |part: fn(Usage) -> i64| {
            let bytes = usages().map(part).fold(0, i64::saturating_add);
            let sign = match bytes {
                ..=-1 => "-",
                1.. if relative => "+",
                _ => "",
            };
            format!("{sign}{}", units::bytes(bytes.unsigned_abs()))
        };
        format!(
            "memory{}: {} allocated, {} reserved, {} pinned",
            if relative { ", as changed while watched" } else { "" },
            total(|usage| usage.allocated),
            total(|usage| usage.reserved),
            total(|usage| usage.pinned)
        )
    }

    fn stream_lines(&mut self, catalog: &Catalog, interval: Duration) -> Vec<String> {
        let taken = self.streams.iter_mut().map(|(&key, calls)| (key, std::mem::take(calls)));
        let mut streams: Vec<_> = taken.collect();
        streams.sort_by_key(|&(_, calls)| Reverse(calls));
        let line = |((process, stream), calls): (_, u64)| {
            let (info, pid) =
                (catalog.stream(process, stream), catalog.process(process).map(|it| it.pid));
            let rate = units::number((calls as f64 / interval.as_secs_f64()).round() as u64);
            let mut line = format!("{rate:>7}/s  {:#x}", info.handle);
            line.extend(info.device.map(|device| format!("  npu:{device}")));
            line.extend(pid.filter(|_| self.memory.len() > 1).map(|pid| format!("  pid {pid}")));
            line
        };
        streams.into_iter().map(line).collect()
    }
}

fn coverage_line(coverage: &Coverage) -> String {
    let Coverage { launches, checked, lost_records, watched_ns, unobserved_ns, .. } = *coverage;
    let mut parts = vec![match coverage.latency_only {
        true => "latency only, nothing checked".to_owned(),
        false => {
            format!(
                "{} of {} checked",
                units::percent(checked, launches),
                units::counted(launches, "launch")
            )
        }
    }];
    parts.push(format!("{} lost", units::counted(lost_records, "record")));
    if unobserved_ns > 0 {
        let share = units::percent(watched_ns.saturating_sub(unobserved_ns), watched_ns);
        parts.push(format!("sampled: {share} of the time observed"));
    }
    let off = coverage.blind.iter().filter(|blind| blind.off);
    parts.extend(off.map(|blind| format!("{} off", blind.check)));
    parts.join(", ")
}

fn finding_line(finding: &Finding) -> String {
    let (noun, times) = (finding.severity.noun(), units::times(finding.count));
    let lines: Vec<_> = finding.accesses.iter().filter_map(|access| access.site.brief()).collect();
    let lines = if lines.is_empty() { String::new() } else { format!(" ({})", lines.join(", ")) };
    format!("{noun} {}, {times}{lines}: {}", finding.id, finding.headline)
}
