//! Holds npusan's report on one round of `program.py` against the bugs that are planted in it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

pub const PROGRAM: &str = include_str!("program.py");
pub const PROGRAM_NAME: &str = "npusan_self_test.py";

/// Whether the cases run with their bugs or with their fixes.
#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    Bugs,
    Fixes,
}

impl Round {
    /// The program's word for it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Bugs => "bugs",
            Self::Fixes => "fixes",
        }
    }
}

/// What the program says after a round.
#[derive(Deserialize)]
pub struct Account {
    pub versions: BTreeMap<String, String>,
    pub workers: Vec<Worker>,
}

#[derive(Deserialize)]
pub struct Worker {
    pub pid: u32,
    pub device: String,
    queue_mode: u8,
    /// Each case that it ran, with its error if it had one.
    errors: BTreeMap<String, Option<String>>,
}

/// The parts of the JSON report that are judged.
#[derive(Deserialize)]
pub struct Report {
    findings: Vec<Conflict>,
    doubts: Vec<Doubt>,
}

#[derive(Deserialize)]
struct Conflict {
    kind: String,
    headline: String,
    pids: Vec<u32>,
    accesses: Vec<Access>,
    #[serde(default)]
    related: Vec<Conflict>,
}

#[derive(Deserialize)]
struct Access {
    stack: Vec<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    file: String,
    line: usize,
}

#[derive(Deserialize)]
struct Doubt {
    kind: String,
}

/// A finding's kind, and the program's lines that are at fault.
type Bug<'a> = (&'a str, BTreeSet<usize>);

impl Account {
    pub fn cases_run(&self) -> usize {
        self.workers.iter().map(|worker| worker.errors.len()).sum()
    }

    /// A sentence for each case that raised an error or computed a wrong result.
    pub fn errors(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for Worker { queue_mode, errors, .. } in &self.workers {
            for (case, error) in errors {
                let cause = error.iter().filter_map(|error| error.lines().rfind(is_cause));
                let cause = cause.chain(error.as_deref()).next();
                sentences.extend(
                    cause.map(|cause| format!("{case} failed in queue mode {queue_mode}: {cause}")),
                );
            }
        }
        sentences
    }
}

fn is_cause(line: &&str) -> bool {
    line.contains("Error")
}

/// A sentence for each way in which the report, or the exit code that came with it, is wrong.
pub fn mistakes(
    round: Round,
    account: &Account,
    report: &Report,
    exit: Option<i32>,
) -> Vec<String> {
    let mut mistakes = account.errors();
    let planted = if round == Round::Bugs { planted() } else { BTreeMap::new() };
    let conflicts = report.findings.iter().flat_map(|one| [one].into_iter().chain(&one.related));
    let conflicts: Vec<_> = conflicts.collect();
    for Worker { pid, queue_mode, errors, .. } in &account.workers {
        for (case, bug) in planted.iter().filter(|(case, _)| errors.contains_key(**case)) {
            if !conflicts.iter().any(|found| found.pids.contains(pid) && found.bug() == *bug) {
                mistakes.push(format!("missed {case} in queue mode {queue_mode}"));
            }
        }
    }
    let false_ones = conflicts.iter().filter(|it| !planted.values().any(|bug| it.bug() == *bug));
    mistakes.extend(false_ones.map(|it| format!("a finding was not planted: {}", it.headline)));
    mistakes
        .extend(report.doubts.iter().map(|doubt| format!("npusan has a doubt: {}", doubt.kind)));
    let expected = if round == Round::Bugs { 66 } else { 0 };
    if exit != Some(expected) {
        let exit = exit.map_or("a signal".to_owned(), |code| code.to_string());
        mistakes.push(format!("npusan ended with {exit} instead of {expected}"));
    }
    mistakes
}

impl Conflict {
    fn bug(&self) -> Bug<'_> {
        // The second access of a missing record_stream is its victim.
        let at_fault = if self.kind == "missing_record_stream" { 1 } else { 2 };
        let line = |access: &Access| {
            let own = access.stack.iter().find(|frame| frame.file.ends_with(PROGRAM_NAME));
            own.map_or(0, |frame| frame.line)
        };
        (&self.kind, self.accesses.iter().take(at_fault).map(line).collect())
    }
}

/// The bug of each case, from the program's comments.
fn planted() -> BTreeMap<&'static str, Bug<'static>> {
    let (mut bugs, mut function) = (BTreeMap::<_, Bug>::new(), "");
    for (line, number) in PROGRAM.lines().zip(1..) {
        if let Some((name, _)) = line.strip_prefix("def ").and_then(|rest| rest.split_once('(')) {
            function = name;
        } else if let Some((_, kind)) = line.split_once("# planted: ") {
            bugs.entry(function).or_insert((kind, BTreeSet::new())).1.insert(number);
        }
    }
    bugs
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const CASE: &str = "read_on_another_stream";

    fn judge(round: Round, findings: Value, exit: i32) -> Vec<String> {
        let worker = json!({"pid": 7, "device": "", "queue_mode": 1, "errors": {CASE: null}});
        let account = from_value(json!({"versions": {}, "workers": [worker]})).unwrap();
        let report = from_value(json!({"findings": findings, "doubts": []})).unwrap();
        mistakes(round, &account, &report, Some(exit))
    }

    fn race(pid: u32, shift: usize) -> Value {
        let access = |line| json!({"stack": [{"file": PROGRAM_NAME, "line": line + shift}]});
        let accesses: Vec<_> = planted()[CASE].1.iter().map(access).collect();
        json!([{"kind": "data_race", "headline": "h", "pids": [pid], "accesses": accesses}])
    }

    #[test]
    fn only_the_planted_finding_at_its_lines_and_in_its_process_passes() {
        assert_eq!(judge(Round::Bugs, race(7, 0), 66), [""; 0]);
        assert_eq!(judge(Round::Fixes, json!([]), 0), [""; 0]);
        let missed = format!("missed {CASE} in queue mode 1");
        assert_eq!(judge(Round::Bugs, race(8, 0), 66), [&*missed]);
        assert_eq!(judge(Round::Bugs, race(7, 1), 66), [&missed, "a finding was not planted: h"]);
        assert_eq!(judge(Round::Fixes, race(7, 0), 66).len(), 2);
        assert_eq!(judge(Round::Fixes, json!([]), 67), ["npusan ended with 67 instead of 0"]);
    }
}
