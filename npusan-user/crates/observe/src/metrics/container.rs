//! The metrics of one container, and how they are written out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use npusan_activity::{Check, Metric, ProcessId, ProcessInfo, Timing, limit};

use super::add;
use super::exposition::{Page, Type};
use crate::latency::{OTHER, metric_name};

limit!(NAME_LABEL = "name in a metric": 100, "characters", Detail("The rest is cut off"));
limit!(DEVICES = "labelled devices": 64, "devices of a node, in the metrics",
    Detail("A device with a higher number has an empty label"));
limit!(STEP_NAMES = "labelled steps": 32, "kinds of step in a container, in the metrics",
    Detail("Further ones share the name `(other)`"));
/// The upper bounds of the histograms' buckets.
const BOUNDS_US: [u64; 12] = [5, 10, 20, 50, 100, 200, 500, 1000, 5000, 20_000, 100_000, 1_000_000];
/// This label stands for a name that has an address in it.
const UNNAMED: &str = "(unnamed)";
/// The length of a container's id as container tools show it.
const SHORT_ID_CHARS: usize = 12;

/// What is not known is empty, which to Prometheus is the same as absent.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels {
    pub namespace: String,
    pub pod_name: String,
    pub container_name: String,
}

/// A number of steps, and their nanoseconds in each of [`STEP_PARTS`].
pub type StepTotals = [u64; 4];
const STEP_PARTS: [&str; 3] = ["python", "launching", "blocked"];

#[derive(Clone, Default)]
pub struct Container {
    pub processes: BTreeSet<ProcessId>,
    pub idle_since: Option<Instant>,
    /// The checks that are off, and for whom.
    pub blind: BTreeSet<(Check, ProcessId)>,
    pub lost_records: u64,
    pub unobserved_ns: u64,
    pub failures: u64,
    pub refused_allocations: u64,
    pub stalls: u64,
    /// The threads that are stalled now.
    pub stalled: BTreeSet<(ProcessId, u32)>,
    steps: BTreeMap<String, StepTotals>,
    /// The findings' ids, by device, kind and severity.
    pub findings: BTreeMap<(Option<u16>, &'static str, &'static str), BTreeSet<usize>>,
    /// The operators and kernels that have series of their own. The runtime's own calls are few, and always have series.
    operators: BTreeSet<Arc<str>>,
    series: Vec<Series>,
}

#[derive(Clone)]
struct Series {
    device: Option<u16>,
    metric: Metric,
    name: Arc<str>,
    /// There is one count for each bound, and one for the timings above them all.
    counts: [u64; BOUNDS_US.len() + 1],
    total_ns: u64,
    bytes: u64,
}

impl Labels {
    pub fn of(info: &ProcessInfo) -> Self {
        let short_id = || Some(info.container_id.as_ref()?.chars().take(SHORT_ID_CHARS).collect());
        Self {
            namespace: info.namespace.clone().unwrap_or_default(),
            pod_name: info.pod_name.clone().unwrap_or_default(),
            container_name: info.container_name.clone().or_else(short_id).unwrap_or_default(),
        }
    }

    fn pairs(&self) -> [(&str, &str); 3] {
        let Self { namespace, pod_name, container_name } = self;
        [("namespace", namespace), ("pod_name", pod_name), ("container_name", container_name)]
    }
}

impl Container {
    pub fn leave(&mut self, process: ProcessId) {
        self.processes.remove(&process);
        self.blind.retain(|&(_, blind)| blind != process);
        self.stalled.retain(|&(stalled, _)| stalled != process);
    }

    pub fn steps(&mut self, name: &str) -> &mut StepTotals {
        let name: String = name.chars().take(NAME_LABEL.size).collect();
        let fits = STEP_NAMES.has_room_for(&self.steps, &name) && !has_address(&name);
        self.steps.entry(if fits { name } else { OTHER.into() }).or_default()
    }

    /// The index of the series for these timings, which is made if need be.
    pub fn series(
        &mut self,
        device: Option<u16>,
        metric: Metric,
        name: &str,
        max_names: usize,
    ) -> usize {
        let device = device.filter(|&device| !DEVICES.is_reached(device.into()));
        let name = self.admit(metric, name, max_names);
        let same = |it: &Series| (it.device, it.metric, &it.name) == (device, metric, &name);
        self.series.iter().position(same).unwrap_or_else(|| {
            let counts = Default::default();
            self.series.push(Series { device, metric, name, counts, total_ns: 0, bytes: 0 });
            self.series.len() - 1
        })
    }

    pub fn record(&mut self, series: usize, timing: &Timing) {
        let Some(series) = self.series.get_mut(series) else { return };
        series.counts[BOUNDS_US.partition_point(|bound| bound * 1000 < timing.duration_ns)] += 1;
        add(&mut series.total_ns, timing.duration_ns);
        add(&mut series.bytes, timing.bytes);
    }

    fn admit(&mut self, metric: Metric, name: &str, max_names: usize) -> Arc<str> {
        let name: Arc<str> = match name {
            _ if has_address(name) => UNNAMED.into(),
            _ => name.chars().take(NAME_LABEL.size).collect::<String>().into(),
        };
        let is_operator = matches!(metric, Metric::Launch | Metric::Queue);
        if is_operator && self.operators.len() < max_names {
            self.operators.insert(name.clone());
        }
        if is_operator && !self.operators.contains(&name) { OTHER.into() } else { name }
    }
}

/// The name of a kernel that is known only by its handle has an address in it.
fn has_address(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let is_hex = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    words.any(|word| word.strip_prefix("0x").is_some_and(is_hex))
}

/// The metrics at one moment, which another thread can write out.
#[derive(Default)]
pub struct Snapshot(BTreeMap<Arc<Labels>, Container>);

impl Snapshot {
    pub(super) fn new(containers: BTreeMap<Arc<Labels>, Container>) -> Self {
        Self(containers)
    }

    pub fn write(&self, page: &mut Page) {
        self.findings(page);
        self.totals(page);
        self.blindness(page);
        self.steps(page);
        self.histograms(page);
        self.bytes(page);
    }

    fn findings(&self, page: &mut Page) {
        page.family(
            "npusan_findings",
            Type::Gauge,
            "Distinct bugs that a container's processes have hit.",
        );
        for (labels, container) in &self.0 {
            for (&(device, kind, severity), ids) in &container.findings {
                let own = [("id", &*id(device)), ("kind", kind), ("severity", severity)];
                page.sample("", &[&labels.pairs(), &own], ids.len());
            }
        }
    }

    fn totals(&self, page: &mut Page) {
        let mut family = |name, kind, help, value: fn(&Container) -> f64| {
            page.family(name, kind, help);
            self.0.iter().for_each(|(labels, it)| page.sample("", &[&labels.pairs()], value(it)));
        };
        family("npusan_processes", Type::Gauge, "Processes being watched.", |it| {
            it.processes.len() as f64
        });
        family(
            "npusan_unobserved_seconds_total",
            Type::Counter,
            "Time between sampling windows, summed over processes.",
            |it| seconds(it.unobserved_ns),
        );
        family(
            "npusan_lost_records_total",
            Type::Counter,
            "Records that did not fit the ring buffer.",
            |it| it.lost_records as f64,
        );
        family(
            "npusan_sampled_failed_calls_total",
            Type::Counter,
            "Calls of the runtime that returned an error, within sampling windows.",
            |it| it.failures as f64,
        );
        family(
            "npusan_sampled_out_of_memory_total",
            Type::Counter,
            "Allocations that the device refused, within sampling windows.",
            |it| it.refused_allocations as f64,
        );
        family("npusan_stalled_threads", Type::Gauge, "Threads that are stalled now.", |it| {
            it.stalled.len() as f64
        });
        family("npusan_stalls_total", Type::Counter, "Stalls that have begun.", |it| {
            it.stalls as f64
        });
    }

    fn steps(&self, page: &mut Page) {
        let kinds = || {
            self.0.iter().flat_map(|(labels, it)| it.steps.iter().map(move |kind| (labels, kind)))
        };
        page.family("npusan_sampled_steps_total", Type::Counter, "Steps, within sampling windows.");
        for (labels, (name, [count, ..])) in kinds() {
            page.sample("", &[&labels.pairs(), &[("name", name)]], count);
        }
        let help = "The time of those steps, by what the host did.";
        page.family("npusan_sampled_step_seconds_total", Type::Counter, help);
        for (labels, (name, [_, times @ ..])) in kinds() {
            for (part, &time) in STEP_PARTS.into_iter().zip(times) {
                page.sample(
                    "",
                    &[&labels.pairs(), &[("name", name), ("part", part)]],
                    seconds(time),
                );
            }
        }
    }

    fn blindness(&self, page: &mut Page) {
        page.family(
            "npusan_blind_processes",
            Type::Gauge,
            "Processes for which a check cannot run.",
        );
        for (labels, container) in &self.0 {
            for (check, name) in Check::ALL.map(|check| (check, check.name())) {
                let count = container.blind.iter().filter(|(off, _)| *off == check).count();
                page.sample("", &[&labels.pairs(), &[("check", name)]], count);
            }
        }
    }

    fn histograms(&self, page: &mut Page) {
        let help = "Host time, never device time, within sampling windows.";
        page.family("npusan_sampled_host_seconds", Type::Histogram, help);
        let bounds = BOUNDS_US.map(|bound| seconds(bound * 1000).to_string());
        self.each_series(|labels, series| {
            let mut count = 0;
            for (index, more) in series.counts.iter().enumerate() {
                count += more;
                let bound = bounds.get(index).map_or("+Inf", String::as_str);
                page.sample("_bucket", &[labels, &[("le", bound)]], count);
            }
            page.sample("_sum", &[labels], seconds(series.total_ns));
            page.sample("_count", &[labels], count);
        });
    }

    fn bytes(&self, page: &mut Page) {
        let help = "Bytes of copies and collectives, within sampling windows.";
        page.family("npusan_sampled_bytes_total", Type::Counter, help);
        self.each_series(|labels, series| {
            if matches!(series.metric, Metric::Copy | Metric::Collective) {
                page.sample("", &[labels], series.bytes);
            }
        });
    }

    fn each_series(&self, mut visit: impl FnMut(&[(&str, &str)], &Series)) {
        for (labels, container) in &self.0 {
            for series in &container.series {
                let (id, metric) = (id(series.device), metric_name(series.metric));
                let own = [("id", &*id), ("metric", metric), ("name", &series.name)];
                visit(&[labels.pairs(), own].concat(), series);
            }
        }
    }
}

fn id(device: Option<u16>) -> String {
    device.map(|device| device.to_string()).unwrap_or_default()
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}
