//! Which threads of a process run the program's own code, and so are worth a watchpoint.
//!
//! Those are the main thread and the ones that the Python interpreter lists. A runtime's own
//! threads, which may carry out a copy with loads and stores, are neither.

use npusan_activity::limit;
use npusan_common::stack::Config;
use rustc_hash::FxHashMap;

use crate::stacks::thread_states;
use crate::target::{Process, procfs};

limit!(WATCHED = "threads with watchpoints": 16, "oldest Python threads of a process",
    Detail("The loads and stores of the others are not seen"));

#[derive(Default)]
pub struct ProgramThreads {
    /// By each thread's id in npusan's PID namespace, its id in its own.
    inner_ids: FxHashMap<u32, u32>,
}

impl ProgramThreads {
    pub fn context_switches(process: &Process, threads: &[u32]) -> u64 {
        threads.iter().map(|&thread| procfs::context_switches(process.pid(), thread)).sum()
    }

    /// The threads as they are now, numbered as in npusan's PID namespace.
    pub fn list(&mut self, process: &Process, config: &Config) -> Vec<u32> {
        let pid = process.pid();
        let known = std::mem::take(&mut self.inner_ids);
        let inner_id = |id| known.get(&id).copied().or_else(|| procfs::inner_thread_id(pid, id));
        self.inner_ids = procfs::threads(pid).filter_map(|id| Some((id, inner_id(id)?))).collect();
        let python = thread_states::list(process, config);
        let others =
            self.inner_ids.iter().filter(|&(&id, inner)| id != pid && python.contains_key(inner));
        let mut others: Vec<u32> = others.map(|(&id, _)| id).collect();
        others.sort_unstable();
        [pid].into_iter().chain(others).take(WATCHED.size).collect()
    }
}
