//! Tells which findings of two runs are the same, although lines have moved or been edited.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::input::{Conflict, Finding};

#[derive(Serialize)]
pub struct FindingDiff<'a> {
    pub(super) new: Vec<&'a Finding>,
    pub(super) fixed: Vec<&'a Finding>,
    /// These are as the later run has them.
    pub(super) same: Vec<&'a Finding>,
}

/// What must be equal in two lines, besides operator, file and function. Each is tried in turn.
#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    NumberAndText,
    Text,
    Number,
}

type Key<'a> = (&'a str, Vec<(&'a str, Option<(&'a str, &'a str, u32, Option<&'a str>)>)>);

impl<'a> FindingDiff<'a> {
    /// Conflicts are paired one to one. How they are grouped into findings can differ from run to
    /// run, so a finding is the same if any of its conflicts has a partner.
    pub(super) fn new(before: &'a [Finding], after: &'a [Finding]) -> Self {
        let conflicts = |findings: &'a [Finding]| -> Vec<_> {
            let findings = findings.iter().enumerate();
            findings.flat_map(|(at, it)| it.conflicts.iter().map(move |it| (at, it))).collect()
        };
        let (mut earlier, mut later) = (conflicts(before), conflicts(after));
        let (mut remains, mut is_known) = (vec![false; before.len()], vec![false; after.len()]);
        for likeness in [Likeness::NumberAndText, Likeness::Text, Likeness::Number] {
            let mut unpaired = FxHashMap::<_, Vec<_>>::default();
            for entry in earlier.drain(..) {
                unpaired.entry(key(entry.1, likeness)).or_default().push(entry);
            }
            later.retain(|&(at, conflict)| {
                let partner = unpaired.get_mut(&key(conflict, likeness)).and_then(Vec::pop);
                partner.inspect(|&(own, _)| (remains[own], is_known[at]) = (true, true)).is_none()
            });
            earlier.extend(unpaired.into_values().flatten());
        }
        let those = |findings: &'a [Finding], marks: &[bool], wanted| {
            findings.iter().zip(marks).filter(|it| *it.1 == wanted).map(|it| it.0).collect()
        };
        Self {
            new: those(after, &is_known, false),
            fixed: those(before, &remains, false),
            same: those(after, &is_known, true),
        }
    }
}

fn key(conflict: &Conflict, likeness: Likeness) -> Key<'_> {
    // Whatever later reuses an unrecorded block is a victim, and no part of the bug.
    let at_fault = if conflict.kind == "missing_record_stream" { 1 } else { usize::MAX };
    let accesses = conflict.accesses.iter().take(at_fault).map(|access| {
        let line = access.site.frame().map(|frame| {
            let text = frame.source.as_deref().filter(|_| likeness != Likeness::Number);
            let number = if likeness == Likeness::Text && text.is_some() { 0 } else { frame.line };
            (frame.file_name(), frame.function.as_str(), number, text)
        });
        (access.op.as_str(), line)
    });
    let mut accesses: Vec<_> = accesses.collect();
    accesses.sort();
    (&conflict.kind, accesses)
}
