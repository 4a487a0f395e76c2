//! A node's metrics, kept for each container and labelled as NPU Exporter labels its own.
//!
//! No label holds a PID or an address, so a restarted worker continues its series.

mod container;
mod exposition;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

pub use container::Snapshot;
use container::{Container, Labels, StepTotals};
pub use exposition::{Page, Type};
use npusan_activity::{
    Activity, Catalog, Kind, Metric, NameId, ProcessId, ProcessInfo, StreamId, Timing, limit,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::latency::OTHER;
use super::steps;

limit!(CONTAINERS = "labelled containers": 128, "containers of a node, in the metrics",
    Detail("Further ones share the name `(other)`"));
limit!(ROUTES = "cached series": 8192, "series that one process has recently added to",
    Detail("The cache starts again"));
limit!(HITS = "findings in the metrics": 65_536, "pairs of a finding and a process that hit it",
    Detail("Further ones are reported, but left out of `npusan_findings`"));

/// A finding, as far as metrics tell of it.
pub struct Found<'a> {
    pub kind: &'static str,
    pub severity: &'static str,
    /// Unique among the findings of its severity.
    pub id: usize,
    pub pids: &'a [u32],
}

/// Gives the node's number for each device of a process, by PID, in the process's own order.
pub type DeviceNumbers = fn(u32) -> Vec<u16>;

pub struct Metrics {
    max_names: usize,
    device_numbers: DeviceNumbers,
    containers: BTreeMap<Arc<Labels>, Container>,
    members: FxHashMap<ProcessId, Member>,
    /// Each hit is a severity, a finding and a PID. It is counted once, so a PID's next owner is never blamed.
    hits: FxHashSet<(&'static str, usize, u32)>,
}

/// A process of a container. After its end it is kept until the next snapshot, for its last findings.
struct Member {
    pid: u32,
    labels: Arc<Labels>,
    alive: bool,
    numbers: Vec<u16>,
    /// The device that it last worked on, by the node's number.
    device: Option<u16>,
    /// Indices into its container's series.
    routes: FxHashMap<(Metric, NameId, Option<u16>), usize>,
    /// What it has added to its container's totals of steps, by their name.
    steps: FxHashMap<String, StepTotals>,
}

impl Metrics {
    /// In each container, the first `max_names` names have series of their own.
    pub fn new(max_names: usize, device_numbers: DeviceNumbers) -> Self {
        let (containers, members, hits) = Default::default();
        Self { max_names, device_numbers, containers, members, hits }
    }

    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let id = activity.process;
        match &activity.kind {
            Kind::Process(info) => return self.enrol(id, catalog.process(id).unwrap_or(info)),
            Kind::Timing(_) | Kind::Stream { .. } | Kind::Cut(_) | Kind::Blind(_) => {}
            Kind::Failure { .. } | Kind::End { .. } => {}
            Kind::Stall(_) | Kind::StallEnd | Kind::OutOfMemory { .. } => {}
            _ => return,
        }
        let Some(member) = self.members.get_mut(&id) else { return };
        let Some(container) = self.containers.get_mut(&member.labels) else { return };
        match &activity.kind {
            Kind::Timing(timing) => {
                member.work_on(id, timing.stream, catalog);
                let series = member.route(timing, container, self.max_names, catalog);
                container.record(series, timing);
            }
            Kind::Stream { stream, .. } => member.work_on(id, Some(*stream), catalog),
            Kind::End { .. } => {
                member.alive = false;
                container.leave(id);
            }
            _ => container.observe(activity),
        }
    }

    /// `rows` are all those so far.
    pub fn count_steps(&mut self, rows: &[steps::Row]) {
        for row in rows {
            let Some(member) = self.members.get_mut(&row.process) else { continue };
            let Some(container) = self.containers.get_mut(&member.labels) else { continue };
            let counted = member.steps.entry(row.name.clone()).or_default();
            let now = [row.count, row.python_ns, row.launching_ns, row.blocked_ns];
            // The latest steps can be cut in another way later, and a counter must never fall.
            for ((total, counted), now) in
                container.steps(&row.name).iter_mut().zip(counted).zip(now)
            {
                add(total, now.saturating_sub(*counted));
                *counted = now.max(*counted);
            }
        }
    }

    /// `findings` are all those so far. Containers that have long been idle are dropped.
    pub fn snapshot<'a>(
        &mut self,
        findings: impl Iterator<Item = Found<'a>>,
        now: Instant,
    ) -> Snapshot {
        findings.for_each(|finding| self.attribute(&finding));
        self.members.retain(|_, member| member.alive);
        self.containers.retain(|_, container| !container.has_expired(now));
        Snapshot::new(self.containers.clone())
    }

    /// A process is told of again when more is learnt, which may move it to another container.
    fn enrol(&mut self, id: ProcessId, info: &ProcessInfo) {
        let mut labels = Arc::new(Labels::of(info));
        if !CONTAINERS.has_room_for(&self.containers, &labels) {
            labels = Arc::new(Labels { container_name: OTHER.to_owned(), ..Labels::default() });
        }
        let old = self.members.get(&id);
        if old.is_some_and(|old| old.labels == labels) {
            return;
        }
        let left = old.and_then(|old| self.containers.get_mut(&old.labels));
        let troubles = left.map(|container| container.leave(id)).unwrap_or_default();
        self.containers.entry(labels.clone()).or_default().join(id, troubles);
        let (pid, device) = (info.pid, old.and_then(|old| old.device));
        let (numbers, (routes, steps)) = ((self.device_numbers)(pid), Default::default());
        self.members
            .insert(id, Member { pid, labels, alive: true, numbers, device, routes, steps });
    }

    fn attribute(&mut self, found: &Found) {
        let Found { severity, id, pids, .. } = *found;
        for &pid in pids {
            if HITS.is_reached(self.hits.len()) || !self.hits.insert((severity, id, pid)) {
                continue;
            }
            // After an exec, two members have the PID for a moment.
            let members = self.members.iter().filter(|(_, member)| member.pid == pid);
            if let Some((_, member)) = members.min_by_key(|&(id, _)| id)
                && let Some(container) = self.containers.get_mut(&member.labels)
            {
                container.add_finding(member.device, found);
            }
        }
    }
}

impl Member {
    fn work_on(&mut self, id: ProcessId, stream: Option<StreamId>, catalog: &Catalog) {
        if let Some(device) = stream.and_then(|stream| catalog.stream(id, stream).device) {
            self.device = Some(self.numbers.get(usize::from(device)).copied().unwrap_or(device));
        }
    }

    fn route(
        &mut self,
        timing: &Timing,
        container: &mut Container,
        max_names: usize,
        catalog: &Catalog,
    ) -> usize {
        ROUTES.clear_if_full(&mut self.routes);
        *self.routes.entry((timing.metric, timing.name, self.device)).or_insert_with(|| {
            container.series(self.device, timing.metric, catalog.name(timing.name), max_names)
        })
    }
}

fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}
