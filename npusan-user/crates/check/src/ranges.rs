//! The named ranges of the program's own that each thread is inside.

use npusan_activity::{NameId, limit};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

limit!(DEPTH = "nested ranges": 64, "open ranges of a thread", Detail("The outermost is forgotten"));
limit!(THREADS = "threads in ranges": 4096, "threads of a process", Detail("Their ranges are forgotten"));

/// Each thread's open ranges, innermost last.
#[derive(Default)]
pub struct Ranges(FxHashMap<u32, SmallVec<[NameId; 4]>>);

impl Ranges {
    pub fn begin(&mut self, thread: u32, name: NameId) {
        if THREADS.is_reached(self.0.len()) && !self.0.contains_key(&thread) {
            self.0.clear();
        }
        let open = self.0.entry(thread).or_default();
        if DEPTH.is_reached(open.len()) {
            open.remove(0);
        }
        open.push(name);
    }

    pub fn end(&mut self, thread: u32, name: NameId) {
        let Some(open) = self.0.get_mut(&thread) else { return };
        if let Some(innermost) = open.iter().rposition(|own| *own == name) {
            open.remove(innermost);
        }
        if open.is_empty() {
            self.0.remove(&thread);
        }
    }

    pub fn innermost(&self, thread: u32) -> NameId {
        self.0.get(&thread).and_then(|open| open.last().copied()).unwrap_or(NameId::NONE)
    }
}
