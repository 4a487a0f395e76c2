//! The program's own named ranges that are open on each thread.

use npusan_activity::{Activity, Kind, NameId, ProcessId};
use rustc_hash::FxHashMap;

/// Deeper ranges push the outermost out: a program that never ends its ranges must not fill memory.
const MAX_DEPTH: usize = 64;
/// Threads with a range open. The ranges of any more are not seen.
const MAX_THREADS: usize = 16_384;

#[derive(Clone, Copy)]
pub struct Range {
    pub process: ProcessId,
    pub thread: u32,
    pub name: NameId,
    pub begin: u64,
}

#[derive(Default)]
pub struct Ranges {
    open: FxHashMap<(ProcessId, u32), Vec<Range>>,
}

impl Ranges {
    /// Returns the ranges that end here, innermost first. They always nest: one that outlives the
    /// range around it is split in two where that ends.
    pub fn observe(&mut self, activity: &Activity) -> Vec<Range> {
        let Activity { process, thread, time, .. } = *activity;
        match activity.kind {
            Kind::RangeBegin { name } => self.begin(Range { process, thread, name, begin: time }),
            Kind::RangeEnd { name } => return self.end((process, thread), name, time),
            // Their ends may be among what was not seen.
            Kind::Cut(_) | Kind::End { .. } => return self.close(|owner| owner == process),
            _ => {}
        }
        Vec::new()
    }

    /// The innermost range around the activity.
    pub fn innermost(&self, activity: &Activity) -> NameId {
        let open = self.open.get(&(activity.process, activity.thread));
        open.and_then(|open| open.last()).map_or(NameId::NONE, |range| range.name)
    }

    /// Ends every range of the chosen processes.
    pub fn close(&mut self, chosen: impl Fn(ProcessId) -> bool) -> Vec<Range> {
        let threads = self.open.extract_if(|&(process, _), _| chosen(process));
        threads.flat_map(|(_, open)| open.into_iter().rev()).collect()
    }

    fn begin(&mut self, range: Range) {
        let key = (range.process, range.thread);
        if self.open.len() >= MAX_THREADS && !self.open.contains_key(&key) {
            return;
        }
        let open = self.open.entry(key).or_default();
        if open.len() == MAX_DEPTH {
            open.remove(0);
        }
        open.push(range);
    }

    fn end(&mut self, key: (ProcessId, u32), name: NameId, time: u64) -> Vec<Range> {
        let Some(open) = self.open.get_mut(&key) else { return Vec::new() };
        let Some(depth) = open.iter().rposition(|range| range.name == name) else {
            return Vec::new();
        };
        let ended = open[depth..].iter().rev().copied().collect();
        open.remove(depth);
        for inner in &mut open[depth..] {
            inner.begin = time;
        }
        if open.is_empty() {
            self.open.remove(&key);
        }
        ended
    }
}
