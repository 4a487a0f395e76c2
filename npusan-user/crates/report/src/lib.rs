//! What npusan tells its user: the model behind every format, its wording, and the formats.
//!
//! All text from the target is made harmless by `safe` before it reaches the catalog. The formats
//! add only what they need of their own, such as HTML's escapes.

pub mod analysis;
mod coverage;
mod describe;
mod explain;
mod failures;
mod finding;
#[cfg(test)]
pub mod fixture;
pub mod html;
pub mod json;
mod ledger;
pub mod safe;
mod site;
pub mod suppressions;
mod tables;
pub mod text;

pub use coverage::{Circumstances, Coverage};
pub use describe::Glossary;
pub use failures::{Failure, Failures};
pub use finding::{Finding, Severity, kind_name};
pub use ledger::Ledger;
use npusan_observe::units::{self, counted};
use npusan_observe::{latency, values};
use serde::Serialize;

/// Raised only when a field changes its meaning or goes. See docs/report.schema.json.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub version: &'static str,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub suppressions: Vec<suppressions::Outcome>,
    pub failures: Vec<Failure>,
    /// Failed calls that were past the cap on `failures`.
    pub failures_omitted: u64,
    pub coverage: Coverage,
    /// Host time, all of it.
    pub latency: Vec<latency::Row>,
    pub values: Option<values::Summary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Clean,
    Findings,
    /// Nothing was found, but too much went unseen to call that clean.
    Incomplete,
}

impl Verdict {
    pub fn of(findings: usize, coverage: &Coverage) -> Self {
        match findings {
            1.. => Self::Findings,
            0 if coverage.incomplete.is_empty() => Self::Clean,
            0 => Self::Incomplete,
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Findings => 66,
            Self::Incomplete => 67,
        }
    }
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
        match self.coverage.incomplete.as_slice() {
            [] => parts.join(", "),
            reasons => format!("{}; incomplete: {}", parts.join(", "), reasons.join(", and ")),
        }
    }
}

#[cfg(test)]
mod tests;
