//! Tells the probes where each Python thread has its state.
//!
//! A probe finds that by following the interpreter's list, but it cannot get past a state whose
//! page the kernel has unmapped. Under NUMA balancing, the state of an idle thread stays so.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use aya::maps::{HashMap, MapData};
use bytemuck::cast;
use npusan_activity::ProcessId;
use npusan_common::stack::{Config, ThreadKey};

use super::thread_states;
use crate::target::{Jobs, Process};

const INTERVAL: Duration = Duration::from_secs(5);

/// From a `ThreadKey` to the address of a thread state.
pub type HintMap = Arc<Mutex<HashMap<MapData, [u32; 2], u64>>>;

#[derive(Default)]
pub struct Hints {
    jobs: Jobs<()>,
    last_start: Option<Instant>,
}

impl Hints {
    pub fn renew_if_due(&mut self, map: &HintMap, id: ProcessId, process: &Process, of: Config) {
        if self.last_start.is_some_and(|start| start.elapsed() < INTERVAL) {
            return;
        }
        self.last_start = Some(Instant::now());
        let (map, process) = (Arc::clone(map), process.clone());
        self.jobs.start(move || {
            let states = thread_states::list(&process, &of);
            let mut map = map.lock().unwrap_or_else(PoisonError::into_inner);
            for (thread, state) in states {
                // Without its hint, a thread still searches the list.
                let _ =
                    map.insert(cast::<_, [u32; 2]>(ThreadKey { process: id.0, thread }), state, 0);
            }
        });
    }
}
