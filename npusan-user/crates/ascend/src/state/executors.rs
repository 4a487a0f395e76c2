//! aclnn's executors, each with the tensors that its first phase was given.

use super::HandleMap;
use super::tensors::TensorHandles;
use crate::operands::Operands;

#[derive(Default)]
pub struct Executors {
    by_handle: HandleMap<u64, Executor>,
    sees_first_phases: bool,
}

struct Executor {
    operands: Operands,
    /// The executor outlives its run, and reads its tensors' addresses anew at each run.
    repeatable: bool,
}

impl Executors {
    /// Whether the ends of first phases are seen. If so, an unknown executor is older than the cut.
    pub fn sees_first_phases(&self) -> bool {
        self.sees_first_phases
    }

    pub fn prepare(&mut self, handle: u64, operands: Operands) {
        self.by_handle.insert(handle, Executor { operands, repeatable: false });
        self.sees_first_phases = true;
    }

    pub fn operands(&mut self, handle: u64) -> Option<&mut Operands> {
        self.by_handle.get_mut(&handle).map(|executor| &mut executor.operands)
    }

    /// Where the ends of first phases are not seen, the executor can only be the one that the thread
    /// has just prepared, so it takes the thread's `latest` operands.
    pub fn make_repeatable(&mut self, handle: u64, latest: &mut Operands) {
        if let Some(executor) = self.by_handle.get_mut(&handle) {
            executor.repeatable = true;
        } else if !self.sees_first_phases {
            self.by_handle
                .insert(handle, Executor { operands: std::mem::take(latest), repeatable: true });
        }
    }

    pub fn destroy(&mut self, handle: u64) {
        self.by_handle.remove(&handle);
    }

    /// Gives what an executor runs on, and forgets the executor unless it is repeatable.
    pub fn run(&mut self, handle: u64, tensors: &TensorHandles) -> Option<Operands> {
        if !self.by_handle.get(&handle)?.repeatable {
            return self.by_handle.remove(&handle).map(|executor| executor.operands);
        }
        let mut operands = self.by_handle.get(&handle)?.operands.clone();
        operands.first_phase().refresh(|tensor| tensors.tensor(tensor));
        Some(operands)
    }
}
