//! The thread states of a Python interpreter and their frames, read from outside the process.
//!
//! The process runs on meanwhile, so a list can end early, and a busy thread's frames can be torn.

use std::iter::successors;

use npusan_activity::limit;
use npusan_common::stack::{Config, Layout, MAX_PYTHON_FRAMES, PythonFrame};
use rustc_hash::FxHashMap;

use crate::target::Process;

limit!(STATES = "Python threads listed": 1024, "newest thread states of an interpreter",
    Detail("Older threads get no watchpoints, except for the main one, and no Python stack in a stall"));

/// The address of each thread's state, by the id that the thread has in its own PID namespace.
pub fn list(process: &Process, config: &Config) -> FxHashMap<u32, u64> {
    let Config { interpreter, pthread_tid, layout, .. } = *config;
    let field = |base, offset: u16| word(process, base, offset.into());
    let first = field(interpreter, 0).and_then(|main| field(main, layout.threads));
    let states = successors(first, |&state| field(state, Layout::STATE_NEXT as u16));
    let id = |state| word(process, field(state, layout.state_pthread)?, pthread_tid.into());
    states.take(STATES.size).filter_map(|state| Some((id(state)? as u32, state))).collect()
}

/// The frames of a thread state, innermost first, as the probe would send them.
pub fn frames(process: &Process, layout: &Layout, state: u64) -> Vec<PythonFrame> {
    let field = |base, offset: u16| word(process, base, offset.into());
    let innermost = field(state, layout.state_frame).and_then(|at| match layout.cframe_frame {
        Layout::ABSENT => Some(at),
        offset => field(at, offset),
    });
    let is_shim =
        |&at: &u64| field(at, layout.frame_owner).unwrap_or(0) as u16 & 0xff == layout.shim_owner;
    let frame = |at| {
        let position = field(at, layout.frame_position).unwrap_or(0) & u64::from(u32::MAX);
        Some(PythonFrame { code: field(at, layout.frame_code)?, position })
    };
    let all = successors(innermost, |&at| field(at, layout.frame_previous));
    let own = all.take(2 * MAX_PYTHON_FRAMES).filter(|at| !is_shim(at));
    own.map_while(frame).take(MAX_PYTHON_FRAMES).collect()
}

/// A word that is not 0.
fn word(process: &Process, base: u64, offset: u64) -> Option<u64> {
    process.read_u64(base.wrapping_add(offset)).filter(|word| *word != 0)
}
