//! Which threads of a process run the program's own code, and so are worth a watchpoint.
//!
//! Those are the main thread and the ones that the Python interpreter lists. A runtime's own
//! threads, which may carry out a copy with loads and stores, are neither.

use npusan_activity::limit;
use npusan_common::stack::{Config, Layout};
use rustc_hash::FxHashMap;

use crate::target::{Process, procfs};

limit!(WATCHED = "threads with watchpoints": 16, "oldest Python threads of a process",
    Detail("The loads and stores of the others are not seen"));
limit!(STATES = "Python threads listed": 1024, "newest thread states of an interpreter",
    Detail("Older ones get no watchpoints, except for the main thread"));

#[derive(Default)]
pub struct ProgramThreads {
    /// By each thread's id in npusan's PID namespace, its id in its own.
    inner_ids: FxHashMap<u32, u32>,
}

impl ProgramThreads {
    /// The threads as they are now, numbered as in npusan's PID namespace.
    pub fn list(&mut self, process: &Process, config: &Config) -> Vec<u32> {
        let pid = process.pid();
        let known = std::mem::take(&mut self.inner_ids);
        let with_inner_id = |id| Some((id, known.get(&id).copied().or_else(|| inner_id(pid, id))?));
        self.inner_ids = procfs::threads(pid).filter_map(with_inner_id).collect();
        let python = python_threads(process, config);
        let others =
            self.inner_ids.iter().filter(|&(&id, inner)| id != pid && python.contains(inner));
        let mut others: Vec<u32> = others.map(|(&id, _)| id).collect();
        others.sort_unstable();
        [pid].into_iter().chain(others).take(WATCHED.size).collect()
    }
}

fn inner_id(pid: u32, thread: u32) -> Option<u32> {
    let status = procfs::text(procfs::directory(pid).join(format!("task/{thread}/status"))).ok()?;
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
    ids.split_whitespace().last()?.parse().ok()
}

/// The list can change while it is read. That can only leave a thread out until the next time.
fn python_threads(process: &Process, config: &Config) -> Vec<u32> {
    let word = |base: u64, offset: u64| {
        let mut bytes = [0; 8];
        process.read(base.wrapping_add(offset), &mut bytes).ok()?;
        Some(u64::from_le_bytes(bytes)).filter(|word| *word != 0)
    };
    let Config { interpreter, pthread_tid, layout, .. } = *config;
    let first = word(interpreter, 0).and_then(|main| word(main, layout.threads.into()));
    let states = std::iter::successors(first, |&state| word(state, Layout::STATE_NEXT as u64));
    let id = |state| word(word(state, layout.state_pthread.into())?, pthread_tid.into());
    states.take(STATES.size).filter_map(id).map(|id| id as u32).collect()
}
