//! Which threads of a process run the program's own code, and so are worth a watchpoint.
//!
//! Those are the main thread and the ones that the Python interpreter lists. A runtime's own
//! threads, which may carry out a copy with loads and stores, are neither.

use std::task::Poll;
use std::time::Duration;

use npusan_activity::limit;
use npusan_common::stack::Config;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::stacks::thread_states;
use crate::target::{Jobs, Process, procfs};

limit!(WATCHED = "threads with watchpoints": 16, "oldest Python threads of a process",
    Detail("The loads and stores of the others are not seen"));

/// How long a turn waits for the interpreter's list. If that is late, the turn uses the last one.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct ProgramThreads {
    /// By each thread's id in npusan's PID namespace, its id in its own.
    inner_ids: FxHashMap<u32, u32>,
    /// The inner ids of the interpreter's threads, and the read of the target that renews them.
    python: FxHashSet<u32>,
    listing: Jobs<FxHashSet<u32>>,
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
        self.renew_python_threads(process, *config);
        let others =
            self.inner_ids.iter().filter(|&(&id, inner)| id != pid && self.python.contains(inner));
        let mut others: Vec<u32> = others.map(|(&id, _)| id).collect();
        others.sort_unstable();
        [pid].into_iter().chain(others).take(WATCHED.size).collect()
    }

    fn renew_python_threads(&mut self, process: &Process, config: Config) {
        self.take_listing(Duration::ZERO);
        let process = process.clone();
        if self.listing.start(move || thread_states::list(&process, &config).into_keys().collect())
        {
            self.take_listing(PATIENCE);
        }
    }

    fn take_listing(&mut self, timeout: Duration) {
        if let Poll::Ready(Some(threads)) = self.listing.finish(timeout) {
            self.python = threads;
        }
    }
}
