//! The internal functions that every operator passes through.
//!
//! In CANN some of them only feed logs and cache keys. They do nothing here, but are called with
//! the same arguments and in the same order.

use std::hint::black_box;
use std::sync::RwLock;

use abi::ffi::{Out, Text};
use abi::status::Outcome;
use abi::{export, export_behind_thunk, internal};

use crate::executor;

type Hook = Option<extern "C-unwind" fn()>;

static HOOK: RwLock<Hook> = RwLock::new(None);

fn run(executor: usize, workspace: usize, size: u64, stream: usize) -> Outcome {
    if let Some(hook) = HOOK.read().ok().and_then(|hook| *hook) {
        hook();
    }
    executor::run(executor, workspace, size, stream)
}

export!(
    /// The hook is called at the start of each run, and may throw.
    fn sim_set_run_hook(hook: Hook) {
        if let Ok(mut slot) = HOOK.write() {
            *slot = hook;
        }
    }

    #[symbol(internal!(begin_phase_one))]
    fn begin_phase_one(name: Text, executor: usize) {
        black_box((name, executor));
    }

    #[symbol(internal!(begin_phase_two))]
    fn begin_phase_two(name: Text, executor: usize) {
        black_box((name, executor));
    }

    #[symbol(internal!(key_tensor))]
    fn key_tensor(tensor: usize) {
        key_const_tensor(tensor);
    }

    #[symbol(internal!(key_const_tensor))]
    fn key_const_tensor(tensor: usize) {
        black_box(tensor);
    }

    #[symbol(internal!(key_list))]
    fn key_list(list: usize) {
        key_const_list(list);
    }

    /// As in CANN, the members do not pass through the overload for a tensor.
    #[symbol(internal!(key_const_list))]
    fn key_const_list(list: usize) {
        black_box(list);
    }

    /// Phase 1's own cache, which always misses here.
    #[symbol(internal!(find_cached))]
    fn find_cached(executor: usize, workspace: usize) -> bool {
        black_box((executor, workspace, false)).2
    }

    #[symbol(internal!(add_to_cache))]
    fn add_to_cache(executor: usize) {
        black_box(executor);
    }

    #[symbol(internal!(run_written))]
    fn run_written(workspace: usize, size: u64, executor: usize, stream: usize) -> Outcome {
        run(executor, workspace, size, stream)
    }

    #[symbol(internal!(get_executor))]
    fn get_executor(_space: usize, _name: Text) -> usize {
        executor::empty()
    }

    #[symbol(internal!(add_input))]
    fn add_input(executor: usize, _tensor: usize, _index: u32) -> Outcome {
        executor::check(executor)
    }

    #[symbol(internal!(add_output))]
    fn add_output(executor: usize, _tensor: usize, _index: u32) -> Outcome {
        executor::check(executor)
    }

    #[symbol(internal!(add_dynamic_input))]
    fn add_dynamic_input(executor: usize, _list: usize, _index: u32) -> Outcome {
        executor::check(executor)
    }

    #[symbol(internal!(add_dynamic_output))]
    fn add_dynamic_output(executor: usize, _list: usize, _index: u32) -> Outcome {
        executor::check(executor)
    }

    #[symbol(internal!(size_workspace))]
    fn size_workspace(executor: usize, size: Out<u64>) -> Outcome {
        size.set(executor::workspace(executor)?)
    }
);

export_behind_thunk!(
    #[symbol(internal!(run_generated), "NnopbaseExecutorRunWithWorkspace")]
    fn run_generated(executor: usize, stream: usize, workspace: usize, size: u64) -> Outcome {
        run(executor, workspace, size, stream)
    }
);
