//! Device memory: who holds it, what grows, and how things stood when it ran out.

mod delayed;
mod heap;
mod shortage;
#[cfg(test)]
mod tests;
mod totals;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use heap::Heap;
pub use heap::{Figures, Holder};
use npusan_activity::{Activity, Catalog, Kind, ProcessId, StackId, limit};
use rustc_hash::FxHashMap;
pub use shortage::Shortage;
pub use totals::{Memory, Usage};

use crate::line::Lines;
use crate::series::Series;
use crate::steps::Period;

limit!(PROCESSES = "processes with memory figures": 1024, "processes at once",
    Detail("The memory of further ones is not shown"));
limit!(ENDED = "ended processes with memory figures": 256, "processes",
    Detail("The memory of older ones is left out"));

/// One allocating line, summed over the processes that ran it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub holder: Holder,
    pub processes: Vec<ProcessId>,
    /// It is 0 unless the line has kept growing while its process took steps.
    pub growth_per_step: u64,
}

#[derive(Default)]
pub struct Holders {
    watched: FxHashMap<ProcessId, Heap>,
    ended: VecDeque<(ProcessId, Heap)>,
    lines: Lines,
}

impl Holders {
    #[inline]
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let id = activity.process;
        match activity.kind {
            Kind::Timing(_) | Kind::Launch(_) => {}
            Kind::Process(_) if PROCESSES.has_room_for(&self.watched, &id) => {
                self.watched.entry(id).or_default();
            }
            Kind::End { .. } => {
                if let Some(heap) = self.watched.remove(&id) {
                    ENDED.push_back(&mut self.ended, (id, heap.ended()));
                }
            }
            _ => {
                if let Some(heap) = self.watched.get_mut(&id) {
                    heap.observe(activity, |stack| self.lines.representative(stack, catalog));
                }
            }
        }
    }

    /// The most live bytes come first.
    pub fn rows(&self, periods: &BTreeMap<ProcessId, Period>) -> Vec<Row> {
        let mut rows = BTreeMap::<StackId, Row>::new();
        for (id, heap) in self.heaps() {
            for (holder, growth) in heap.holders(periods.get(&id).copied()) {
                let row = rows.entry(holder.line).or_default();
                row.holder = holder.plus(row.holder);
                row.processes.push(id);
                row.growth_per_step = row.growth_per_step.saturating_add(growth);
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| Reverse((row.holder.live_bytes, row.holder.peak_bytes)));
        rows
    }

    /// The totals of a process, and its allocated bytes over time. It has none if no memory was seen.
    pub fn figures(&self, process: ProcessId) -> Option<(Figures, &Series)> {
        let heap = self.heap(process)?;
        Some((heap.figures(), heap.series())).filter(|(figures, _)| figures.peak_bytes > 0)
    }

    /// The latest time at which a process ran out of memory.
    pub fn shortage(&self, process: ProcessId) -> Option<&Shortage> {
        self.heap(process)?.shortage()
    }

    fn heap(&self, process: ProcessId) -> Option<&Heap> {
        let ended = || self.ended.iter().find(|(id, _)| *id == process).map(|(_, heap)| heap);
        self.watched.get(&process).or_else(ended)
    }

    fn heaps(&self) -> BTreeMap<ProcessId, &Heap> {
        let ended = self.ended.iter().map(|(id, heap)| (*id, heap));
        self.watched.iter().map(|(id, heap)| (*id, heap)).chain(ended).collect()
    }
}
