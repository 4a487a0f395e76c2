//! What npusan tells its user: the model behind every format, its wording, and the formats.
//!
//! All text from the target is made harmless by `safe` before it reaches the catalog. The formats
//! add only what they need of their own, such as HTML's escapes.

pub mod analysis;
mod ascend;
mod bugs;
pub mod compare;
mod coverage;
mod describe;
mod doubts;
mod explain;
mod failures;
mod finding;
#[cfg(test)]
pub mod fixture;
mod host_buffers;
mod html;
pub mod json;
mod memory;
pub mod outputs;
mod runs;
pub mod safe;
mod site;
mod stalls;
pub mod steps;
pub mod suppressions;
mod suspects;
mod tables;
mod text;

use bugs::BugList;
use coverage::Circumstances;
pub use coverage::Coverage;
use describe::Definitions;
use doubts::Doubts;
pub use doubts::{Doubt, DoubtKind, Verdict};
pub use failures::Failure;
use failures::Failures;
pub use finding::{Finding, Severity, kind_name};
pub use memory::{Holding, OutOfMemory, WatchedProcess};
use npusan_observe::units::{self, counted};
use npusan_observe::{latency, values};
pub use runs::Run;
use serde::Serialize;
pub use stalls::Stall;
pub use steps::Step;

/// The number is raised only when a field changes its meaning or goes. See docs/report.schema.json.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub version: &'static str,
    pub verdict: Verdict,
    pub doubts: Vec<Doubt>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub suppressions: Vec<suppressions::Outcome>,
    pub failures: Vec<Failure>,
    /// Failed calls that were past the cap on `failures`.
    pub failures_omitted: u64,
    pub stalls: Vec<Stall>,
    pub out_of_memory: Vec<OutOfMemory>,
    /// There is one run, unless several recordings are replayed together.
    pub runs: Vec<Run>,
    pub processes: Vec<WatchedProcess>,
    pub coverage: Coverage,
    pub steps: Vec<Step>,
    /// The line with the most live bytes comes first.
    pub memory: Vec<Holding>,
    /// Every figure here is host time.
    pub latency: Vec<latency::Row>,
    pub values: Option<values::Summary>,
}

impl Report {
    /// The whole report in one line.
    fn conclusion(&self) -> String {
        let mut parts = vec![match self.findings.len() {
            _ if self.coverage.latency_only => "latency only, nothing checked".to_owned(),
            0 => "no findings".to_owned(),
            count => counted(count as u64, "finding"),
        }];
        if !self.warnings.is_empty() {
            parts.push(counted(self.warnings.len() as u64, "warning"));
        }
        let suppressed: u64 = self.suppressions.iter().map(|rule| rule.findings).sum();
        if suppressed > 0 {
            parts.push(format!("{} suppressed", units::number(suppressed)));
        }
        let failed = self.failures.iter().map(|failure| failure.count).sum::<u64>();
        if failed > 0 {
            parts.push(counted(failed + self.failures_omitted, "failed call"));
        }
        if !self.stalls.is_empty() {
            parts.push(counted(self.stalls.len() as u64, "stall"));
        }
        if self.out_of_memory.iter().any(|shortage| !shortage.recovered) {
            parts.push("out of memory".to_owned());
        }
        match self.coverage.incomplete.as_slice() {
            reasons @ [_, ..] if self.verdict == Verdict::Incomplete => {
                format!("{}; incomplete: {}", parts.join(", "), reasons.join(", and "))
            }
            _ => parts.join(", "),
        }
    }
}

#[cfg(test)]
mod tests;
