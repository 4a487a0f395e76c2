//! The results of all processes: one finding for each bug, however often and wherever it is hit.

use npusan_activity::{NameId, ProcessId, StackId};
use rustc_hash::FxHashMap;

use super::{Coverage, Doubt, Finding, FindingKind};

/// Findings and warnings have this many places each, so that warnings crowd out no finding.
const MAX_FINDINGS: usize = 1000;
const MAX_PROCESSES_LISTED: usize = 1024;

/// A place in the program: the operator, and the stack that issued it.
pub type Site = (NameId, StackId);

/// What makes two hits the same bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: FindingKind,
    pub doubt: Option<Doubt>,
    /// Sorted: in a loop, each of a racing pair comes first in turn.
    sites: [Option<Site>; 2],
}

impl Key {
    pub fn new(kind: FindingKind, doubt: Option<Doubt>, one: Site, other: Option<Site>) -> Self {
        let one = Some(one);
        Self { kind, doubt, sites: [one.min(other), one.max(other)] }
    }
}

struct Listing {
    index: usize,
    last_activity: u64,
}

#[derive(Default)]
pub struct Ledger {
    pub coverage: Coverage,
    findings: Vec<Finding>,
    listings: FxHashMap<Key, Listing>,
    warnings: usize,
    activity: u64,
}

impl Ledger {
    pub fn next_activity(&mut self) {
        self.activity += 1;
    }

    pub fn activity(&self) -> u64 {
        self.activity
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub fn finding_mut(&mut self, key: Key) -> Option<&mut Finding> {
        self.findings.get_mut(self.listings.get(&key)?.index)
    }

    /// Counts a hit, once for each activity: an operator with ten racing tensors is one hit.
    pub fn hit(&mut self, key: Key, process: ProcessId, describe: impl FnOnce() -> Finding) {
        if self.listings.get(&key).is_none_or(|listing| listing.last_activity != self.activity) {
            self.add(key, process, 1, describe);
        }
    }

    /// Counts `hits`. Only the first of a bug is described.
    pub fn add(
        &mut self,
        key: Key,
        process: ProcessId,
        hits: u64,
        describe: impl FnOnce() -> Finding,
    ) {
        if let Some(listing) = self.listings.get_mut(&key) {
            listing.last_activity = self.activity;
            let Finding { count, processes, .. } = &mut self.findings[listing.index];
            *count += hits;
            if !processes.contains(&process) && processes.len() < MAX_PROCESSES_LISTED {
                processes.push(process);
            }
            return;
        }
        let (table, held) = match key.doubt {
            Some(_) => ("warnings", self.warnings),
            None => ("findings", self.findings.len() - self.warnings),
        };
        if held >= MAX_FINDINGS {
            return self.coverage.count_dropped(table, 1);
        }
        self.warnings += usize::from(key.doubt.is_some());
        let listing = Listing { index: self.findings.len(), last_activity: self.activity };
        self.listings.insert(key, listing);
        self.findings.push(Finding { doubt: key.doubt, count: hits, ..describe() });
    }
}
