//! Writes the metrics of all containers out, family by family.

use std::collections::BTreeMap;
use std::sync::Arc;

use npusan_activity::{Check, Metric};

use super::{BOUNDS_US, Container, Labels, STEP_PARTS, Series};
use crate::latency::metric_name;
use crate::metrics::exposition::{Page, Type};

/// The metrics at one moment, which another thread can write out.
#[derive(Default)]
pub struct Snapshot(BTreeMap<Arc<Labels>, Container>);

impl Snapshot {
    pub(in crate::metrics) fn new(containers: BTreeMap<Arc<Labels>, Container>) -> Self {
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
