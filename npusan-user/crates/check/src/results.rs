//! What the checkers of all processes share: all that they give out, and the lines of stacks.

use npusan_activity::{Overflows, ProcessId};

use crate::coverage::Coverage;
use crate::finding::Finding;
use crate::findings::{Findings, Key};
use crate::lines::Lines;

#[derive(Default)]
pub struct Results {
    pub findings: Findings,
    pub coverage: Coverage,
    pub lines: Lines,
}

impl Results {
    /// Counts `hits`, or with `None` one hit unless this activity has had one. Only the first hit of
    /// a bug is described.
    pub fn add(
        &mut self,
        key: Key,
        process: ProcessId,
        hits: Option<u64>,
        describe: impl FnOnce() -> Finding,
    ) {
        self.findings.add(key, process, hits, describe, &mut self.coverage.overflows);
    }

    pub fn overflows(&mut self) -> &mut Overflows {
        &mut self.coverage.overflows
    }
}
