//! What has changed from one report to another.

mod changes;
mod findings;
mod input;
#[cfg(test)]
mod tests;
mod text;

use changes::Change;
use findings::FindingDiff;
pub use input::Input;
use serde::Serialize;

use crate::{DoubtKind, Verdict};

#[derive(Serialize)]
pub struct Comparison<'a> {
    schema: u32,
    /// It is `findings` if one is new, and `incomplete` if a doubt is, or a check did not run.
    pub verdict: Verdict,
    #[serde(flatten)]
    findings: FindingDiff<'a>,
    warnings: FindingDiff<'a>,
    /// The doubts of the later run.
    doubts: Vec<Doubt>,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Doubt {
    kind: String,
    cause: String,
    /// The earlier run did not have it, or lacked one of its warnings.
    new: bool,
    allowed: bool,
}

impl Doubt {
    /// Two runs that were both not checked do not show that nothing is new.
    fn counts(&self) -> bool {
        let unchecked = [DoubtKind::CheckOff, DoubtKind::CommandFailed];
        !self.allowed && (self.new || unchecked.iter().any(|kind| kind.name() == self.kind))
    }
}

impl<'a> Comparison<'a> {
    pub fn new(before: &'a Input, after: &'a Input, allowed: &[DoubtKind]) -> Self {
        let findings = FindingDiff::new(&before.findings, &after.findings);
        let warnings = FindingDiff::new(&before.warnings, &after.warnings);
        let earlier = before.doubts();
        let has_new_warning =
            |kind: &str| kind == DoubtKind::Warning.name() && !warnings.new.is_empty();
        let doubts = after.doubts().into_iter().map(|doubt| Doubt {
            new: earlier.iter().all(|other| other.kind != doubt.kind)
                || has_new_warning(&doubt.kind),
            allowed: doubt.allowed || allowed.iter().any(|kind| kind.name() == doubt.kind),
            kind: doubt.kind,
            cause: doubt.cause,
        });
        let doubts: Vec<_> = doubts.collect();
        let verdict = match findings.new.len() {
            1.. => Verdict::Findings,
            0 if doubts.iter().any(Doubt::counts) => Verdict::Incomplete,
            0 => Verdict::Clean,
        };
        let changes = changes::between(before, after);
        Self { schema: crate::SCHEMA, verdict, findings, warnings, doubts, changes }
    }
}
