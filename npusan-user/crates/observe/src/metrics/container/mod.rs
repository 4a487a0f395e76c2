//! The metrics of one container.

mod snapshot;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use npusan_activity::{Activity, Check, Cut, Kind, Metric, ProcessId, ProcessInfo, Timing, limit};

pub use self::snapshot::Snapshot;
use super::{Found, add};
use crate::latency::OTHER;

limit!(NAME_LABEL = "name in a metric": 100, "characters", Detail("The rest is cut off"));
limit!(DEVICES = "labelled devices": 64, "devices of a node, in the metrics",
    Detail("A device with a higher number has an empty label"));
limit!(STEP_NAMES = "labelled steps": 32, "kinds of step in a container, in the metrics",
    Detail("Further ones share the name `(other)`"));
/// How long a container's series outlive its last process, so that alerts can still fire.
pub const LINGER: Duration = Duration::from_secs(15 * 60);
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
    processes: BTreeSet<ProcessId>,
    idle_since: Option<Instant>,
    /// The checks that are off, and for whom.
    blind: BTreeSet<(Check, ProcessId)>,
    lost_records: u64,
    unobserved_ns: u64,
    failures: u64,
    refused_allocations: u64,
    stalls: u64,
    /// The threads that are stalled now.
    stalled: BTreeSet<(ProcessId, u32)>,
    steps: BTreeMap<String, StepTotals>,
    /// The findings' ids, by device, kind and severity.
    findings: BTreeMap<(Option<u16>, &'static str, &'static str), BTreeSet<usize>>,
    /// The operators and kernels that have series of their own. The runtime's own calls are few, and always have series.
    operators: BTreeSet<Arc<str>>,
    series: Vec<Series>,
}

/// What is wrong with a process now, which goes with it to another container.
#[derive(Default)]
pub struct Troubles {
    blind: Vec<(Check, ProcessId)>,
    stalled: Vec<(ProcessId, u32)>,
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
    pub fn join(&mut self, process: ProcessId, Troubles { blind, stalled }: Troubles) {
        self.processes.insert(process);
        self.blind.extend(blind);
        self.stalled.extend(stalled);
    }

    pub fn leave(&mut self, process: ProcessId) -> Troubles {
        self.processes.remove(&process);
        Troubles {
            blind: self.blind.extract_if(.., |&(_, blind)| blind == process).collect(),
            stalled: self.stalled.extract_if(.., |&(stalled, _)| stalled == process).collect(),
        }
    }

    /// Counts an activity of one of its processes. Timings go to `record` instead.
    pub fn observe(&mut self, activity: &Activity) {
        let id = activity.process;
        match &activity.kind {
            Kind::Cut(Cut::Loss(records)) => add(&mut self.lost_records, *records),
            Kind::Cut(Cut::Window { unobserved_ns }) => {
                add(&mut self.unobserved_ns, *unobserved_ns)
            }
            Kind::Blind(blind) if blind.off => _ = self.blind.insert((blind.check, id)),
            Kind::Failure { .. } => add(&mut self.failures, 1),
            Kind::OutOfMemory { .. } => add(&mut self.refused_allocations, 1),
            Kind::Stall(_) => {
                add(&mut self.stalls, 1);
                self.stalled.insert((id, activity.thread));
            }
            Kind::StallEnd => _ = self.stalled.remove(&(id, activity.thread)),
            _ => {}
        }
    }

    pub fn add_finding(&mut self, device: Option<u16>, &Found { kind, severity, id, .. }: &Found) {
        self.findings.entry((device, kind, severity)).or_default().insert(id);
    }

    /// Whether it has had no process for [`LINGER`]. The first call that finds it empty starts that.
    pub fn has_expired(&mut self, now: Instant) -> bool {
        self.idle_since = self.processes.is_empty().then(|| self.idle_since.unwrap_or(now));
        self.idle_since.is_some_and(|since| now.duration_since(since) >= LINGER)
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
