//! Puts each finish after its start.
//!
//! Starts come in program order, so they wait for the task queue. Finishes are told as they happen,
//! which is often sooner.

use std::collections::{BTreeMap, BTreeSet};

use npusan_activity::{ProcessId, limit};
use rustc_hash::FxHashMap;

limit!(UNPAIRED = "unpaired trace lines": 65_536, "starts or finishes that wait for each other in `trace`",
    Detail("A finish may be written before its start"));
/// A finish is written without its start after waiting through this many ticks.
const PATIENCE: u64 = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Awaited {
    Launch(u64),
    /// A call with no number is known by the time at which it began.
    Time(u64),
}

#[derive(Default)]
pub struct Pairing {
    started: BTreeSet<(ProcessId, u64)>,
    /// The latest time that each process's starts have reached.
    reached: FxHashMap<ProcessId, u64>,
    /// The finish lines that came before their starts, with the tick at which each began to wait.
    early: BTreeMap<(ProcessId, Awaited), (u64, String)>,
    ticks: u64,
}

impl Pairing {
    pub fn start(&mut self, process: ProcessId, launch: u64, out: &mut String) {
        if let Some((_, line)) = self.early.remove(&(process, Awaited::Launch(launch))) {
            return out.push_str(&line);
        }
        if UNPAIRED.is_reached(self.started.len()) {
            self.started.pop_first();
        }
        self.started.insert((process, launch));
    }

    pub fn reach(&mut self, process: ProcessId, time: u64, out: &mut String) {
        let reached = self.reached.entry(process).or_default();
        *reached = time.max(*reached);
        let due = (process, Awaited::Time(0))..=(process, Awaited::Time(time));
        out.extend(self.early.extract_if(due, |_, _| true).map(|(_, (_, line))| line));
    }

    /// `launch` is 0 for a call with no number.
    pub fn finish(
        &mut self,
        process: ProcessId,
        launch: u64,
        time: u64,
        line: String,
        out: &mut String,
    ) {
        let (awaited, has_come) = match launch {
            0 => (Awaited::Time(time), self.reached.get(&process).is_some_and(|&it| it >= time)),
            _ => (Awaited::Launch(launch), self.started.remove(&(process, launch))),
        };
        if has_come || UNPAIRED.is_reached(self.early.len()) {
            return out.push_str(&line);
        }
        let (_, lines) =
            self.early.entry((process, awaited)).or_insert((self.ticks, String::new()));
        lines.push_str(&line);
    }

    pub fn end(&mut self, process: ProcessId, out: &mut String) {
        self.reached.remove(&process);
        self.started.retain(|&(owner, _)| owner != process);
        self.release(|owner, _| owner == process, out);
    }

    pub fn tick(&mut self, last: bool, out: &mut String) {
        self.ticks += 1;
        let now = self.ticks;
        self.release(|_, since| last || since + PATIENCE < now, out);
    }

    fn release(&mut self, due: impl Fn(ProcessId, u64) -> bool, out: &mut String) {
        let released =
            self.early.extract_if(.., |&(process, _), &mut (since, _)| due(process, since));
        out.extend(released.map(|(_, (_, line))| line));
    }
}
