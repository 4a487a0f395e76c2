//! Where the capture leaves its latest figures, and the HTTP server finds them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use hyper::body::Bytes;
use nix::time::{ClockId, clock_gettime};
use npusan_files::status::Status;
use npusan_observe::metrics::{Page, Snapshot, Type};
use npusan_report::Coverage;

use super::http::{self, Response};
use crate::live::Heartbeat;

/// The agent is unhealthy while its ring has not been read for this long.
const SILENT: Duration = Duration::from_secs(5);
/// With no new figures for this long, the capture is stuck. Attaching to the workers of a whole
/// node on an old kernel can hold it up for a good part of that.
const STALE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Board {
    figures: Mutex<Option<Arc<Figures>>>,
    heartbeat: OnceLock<Heartbeat>,
}

pub struct Figures {
    time: Instant,
    containers: Snapshot,
    /// The hits of all findings, by kind and severity.
    hits: BTreeMap<(&'static str, &'static str), u64>,
    launches: u64,
    checked: u64,
    dropped: u64,
    max_overhead: f64,
    /// The first scrape that wants the page writes it, so that the capture never has to.
    page: OnceLock<Bytes>,
}

impl Board {
    pub fn listen_to(&self, heartbeat: Heartbeat) {
        self.heartbeat.get_or_init(|| heartbeat);
    }

    pub fn publish(&self, figures: Figures) {
        *self.figures.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(figures));
    }

    pub fn answer(&self, path: &str) -> Response {
        const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
        let latest = self.figures.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match (path, latest) {
            ("/metrics" | "/healthz", None) => http::text(UNAVAILABLE, "starting"),
            ("/metrics" | "/healthz", Some(figures)) if figures.time.elapsed() > STALE => {
                http::text(UNAVAILABLE, "the capture is stuck")
            }
            ("/healthz", _) if self.heartbeat.get().is_some_and(|it| it.silence() > SILENT) => {
                http::text(UNAVAILABLE, "the ring is not being read")
            }
            ("/healthz", _) => http::text(StatusCode::OK, "ok"),
            ("/metrics", Some(figures)) => {
                let page = figures.page.get_or_init(|| figures.write().into());
                http::response(StatusCode::OK, Page::CONTENT_TYPE, page.clone())
            }
            _ => http::text(StatusCode::NOT_FOUND, "npusan serves /metrics and /healthz"),
        }
    }
}

impl Figures {
    /// `findings` gives each one's kind and severity, and how often it was hit.
    pub fn new(
        containers: Snapshot,
        findings: impl Iterator<Item = ((&'static str, &'static str), u64)>,
        coverage: &Coverage,
        max_overhead: f64,
    ) -> Self {
        let mut hits = BTreeMap::<_, u64>::new();
        for (labels, count) in findings {
            let total = hits.entry(labels).or_default();
            *total = total.saturating_add(count);
        }
        let Coverage { launches, checked, .. } = *coverage;
        let dropped = coverage.dropped.values().copied().fold(0, u64::saturating_add);
        let (time, page) = (Instant::now(), OnceLock::new());
        Self { time, containers, hits, launches, checked, dropped, max_overhead, page }
    }

    fn write(&self) -> String {
        let mut page = Page::default();
        page.family("npusan_build_info", Type::Gauge, "Always 1.");
        page.sample("", &[&[("version", env!("CARGO_PKG_VERSION"))]], 1);
        self.write_checks(&mut page);
        self.write_cost(&mut page);
        self.containers.write(&mut page);
        page.into_text()
    }

    fn write_checks(&self, page: &mut Page) {
        let help = "Times that a bug was hit, within sampling windows.";
        page.family("npusan_sampled_finding_hits_total", Type::Counter, help);
        for (&(kind, severity), count) in &self.hits {
            page.sample("", &[&[("kind", kind), ("severity", severity)]], count);
        }
        let help = "Launches and replayed graph nodes, within sampling windows.";
        page.single("npusan_sampled_launches_total", Type::Counter, help, self.launches);
        let help = "Those of the launches whose every extent and direction was known.";
        page.single("npusan_sampled_checked_launches_total", Type::Counter, help, self.checked);
        let help = "Facts that the checker forgot to stay within its caps.";
        page.single("npusan_dropped_facts_total", Type::Counter, help, self.dropped);
    }

    fn write_cost(&self, page: &mut Page) {
        let help = "The share of a target's time that sampling lets the probes take.";
        page.single("npusan_max_overhead_ratio", Type::Gauge, help, self.max_overhead);
        if let Ok(time) = clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID) {
            let (help, seconds) = ("The agent's own CPU time.", Duration::from(time).as_secs_f64());
            page.single("process_cpu_seconds_total", Type::Counter, help, seconds);
        }
        if let Some(bytes) = resident_bytes() {
            page.single(
                "process_resident_memory_bytes",
                Type::Gauge,
                "The agent's own memory.",
                bytes,
            );
        }
    }
}

fn resident_bytes() -> Option<i64> {
    Some(i64::from(Status::of(std::process::id()).ok()?.number("VmRSS")?) << 10)
}
