//! The findings of all processes: one for each bug, however often and wherever it is hit.

use npusan_activity::{Limit, Overflows, ProcessId, StackId, limit};
use rustc_hash::FxHashMap;

use crate::finding::{Finding, FindingKind, Uncertainty};
use crate::limits::size;
use crate::usage::Site;

// Each has room of its own, so that warnings and suppressed findings crowd out no finding.
limit!(FINDINGS = "findings": 10_000, "different pairs of stacks, in all processes",
    Hides("Further ones are only counted"));
limit!(WARNINGS = "warnings": 10_000, "different pairs of stacks, in all processes",
    Hides("Further ones are only counted"));
limit!(SUPPRESSED = "suppressed findings": 100_000, "different pairs of stacks, in all processes",
    Refuses("Further ones take the room of findings and warnings"));
limit!(PROCESSES = "processes of a finding": 1024, "processes", Detail("The rest are not listed"));

/// What makes two hits the same bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: FindingKind,
    pub uncertainty: Option<Uncertainty>,
    /// Sorted, because in a loop each of a racing pair comes first in turn.
    sites: [Option<Site>; 2],
}

impl Key {
    pub fn new(
        kind: FindingKind,
        uncertainty: Option<Uncertainty>,
        one: Site,
        other: Option<Site>,
    ) -> Self {
        let one = Some(one);
        Self { kind, uncertainty, sites: [one.min(other), one.max(other)] }
    }

    pub fn with_uncertainty(self, uncertainty: Option<Uncertainty>) -> Self {
        Self { uncertainty, ..self }
    }
}

struct Listing {
    index: usize,
    last_activity: u64,
}

#[derive(Default)]
pub struct Findings {
    all: Vec<Finding>,
    listings: FxHashMap<Key, Listing>,
    /// How many findings and how many warnings count against their limits.
    counted_findings: usize,
    counted_warnings: usize,
    suppressed: usize,
    activity: u64,
}

impl Findings {
    pub fn next_activity(&mut self) {
        self.activity += 1;
    }

    /// Numbers the activity in hand.
    pub fn activity(&self) -> u64 {
        self.activity
    }

    pub fn all(&self) -> &[Finding] {
        &self.all
    }

    /// Whether this very bug has been found. Without stacks, an equal key may be that of other code.
    pub fn has(&self, key: Key) -> bool {
        self.listings.contains_key(&key)
            && key.sites.iter().flatten().all(|&(_, stack)| stack != StackId::NONE)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Finding> {
        self.all.get_mut(self.listings.get(&key)?.index)
    }

    /// Gives back the room of a finding that a rule hides. Call it at most once for each.
    pub fn suppress(&mut self, index: usize) {
        if let Some(finding) = self.all.get(index)
            && self.suppressed < size(&SUPPRESSED)
        {
            self.suppressed += 1;
            *self.room(finding.uncertainty).1 -= 1;
        }
    }

    /// The limit that applies to a finding or a warning, and how many count against it.
    fn room(&mut self, uncertainty: Option<Uncertainty>) -> (&'static Limit, &mut usize) {
        match uncertainty {
            None => (&FINDINGS, &mut self.counted_findings),
            Some(_) => (&WARNINGS, &mut self.counted_warnings),
        }
    }

    pub fn add(
        &mut self,
        key: Key,
        process: ProcessId,
        hits: Option<u64>,
        describe: impl FnOnce() -> Finding,
        overflows: &mut Overflows,
    ) {
        if let Some(listing) = self.listings.get_mut(&key) {
            let Finding { count, processes, .. } = &mut self.all[listing.index];
            let is_new =
                std::mem::replace(&mut listing.last_activity, self.activity) != self.activity;
            *count += hits.unwrap_or(is_new.into());
            if !processes.contains(&process) && !PROCESSES.is_reached(processes.len()) {
                processes.push(process);
            }
            return;
        }
        let (limit, counted) = self.room(key.uncertainty);
        if *counted >= size(limit) {
            return overflows.count(limit, 1);
        }
        *counted += 1;
        self.listings.insert(key, Listing { index: self.all.len(), last_activity: self.activity });
        self.all.push(Finding {
            uncertainty: key.uncertainty,
            count: hits.unwrap_or(1),
            ..describe()
        });
    }
}
