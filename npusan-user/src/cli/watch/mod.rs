//! `npusan watch`: the node agent. Findings go out as JSON lines, and figures to Prometheus.

mod board;
mod devices;
mod http;

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use board::{Board, Figures};
use npusan_activity::{Activity, Sink};
use npusan_observe::metrics::{Found, Metrics};
use npusan_report::analysis::Analysis;
use npusan_report::{Finding, kind_name};

use super::live::{self, Capture, Selection};
use super::outputs::Outputs;
use crate::live::notice;

/// The share of a target's time that the agent may take, unless told otherwise.
const DEFAULT_OVERHEAD: f64 = 0.02;
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Unless told otherwise, watch uses --max-overhead 2% and --json-lines -.")]
pub struct Args {
    /// Watch only the processes in this cgroup and below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Where to serve /metrics and /healthz; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9466")]
    listen: SocketAddr,
    /// How many operators of each container have series of their own; the rest share one
    #[arg(long, value_name = "N", default_value_t = 100)]
    max_operator_names: u16,
    #[command(flatten)]
    capture: Capture,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let max_overhead = *args.capture.max_overhead.get_or_insert(DEFAULT_OVERHEAD);
    if !args.outputs.uses_standard_output() {
        args.outputs.paths.set_default("json-lines", "-");
    }
    let board = Arc::new(Board::default());
    let served = board.clone();
    let address = http::serve(args.listen, move |path| served.answer(path)).with_context(|| {
        format!("cannot listen on {}; choose another with --listen", args.listen)
    })?;

    let ready = live::prepare("watch", Selection::Node { cgroup: args.cgroup }, &args.capture)?;
    let analysis = args.outputs.open(args.capture.inputs())?;
    board.listen_to(ready.heartbeat());
    notice(format_args!("serving http://{address}/metrics"));
    let needs = analysis.needs();
    let metrics = Metrics::new(args.max_operator_names.into(), devices::numbers);
    let mut agent = Agent { analysis, metrics, board, max_overhead, published: None };
    let _ending = ready.observe(needs, &mut agent)?;
    Ok(agent.analysis.finish()?.exit_code().into())
}

struct Agent {
    analysis: Analysis,
    metrics: Metrics,
    board: Arc<Board>,
    max_overhead: f64,
    published: Option<Instant>,
}

impl Agent {
    fn publish(&mut self, now: Instant) {
        let report = self.analysis.report();
        let findings = report.findings.iter().chain(&report.warnings);
        let hits = findings.clone().map(|finding| (labels(finding), finding.count));
        let found = findings.map(|finding| {
            let (kind, severity) = labels(finding);
            Found { kind, severity, id: finding.id, pids: &finding.pids }
        });
        self.metrics.count_steps(&report.steps);
        let containers = self.metrics.snapshot(found, now);
        self.board.publish(Figures::new(containers, hits, &report.coverage, self.max_overhead));
        self.published = Some(now);
    }
}

impl Sink for Agent {
    fn activity(&mut self, activity: &Activity) {
        self.analysis.activity(activity);
        self.metrics.observe(activity, self.analysis.catalog());
    }

    fn report_so_far(&mut self) {
        self.analysis.report_so_far();
    }

    fn tick(&mut self) -> ControlFlow<()> {
        let now = Instant::now();
        if self.published.is_none_or(|published| now - published >= PUBLISH_INTERVAL) {
            self.publish(now);
        }
        self.analysis.tick()
    }
}

/// Gives the finding's kind and severity, as the JSON report spells them.
fn labels(finding: &Finding) -> (&'static str, &'static str) {
    (kind_name(finding.kind), finding.severity.level())
}
