//! What the operator libraries call in libnnopbase.

use std::ffi::CStr;

use crate::ffi::Text;
use crate::launch::Body;
use crate::status::{Outcome, Status};
use crate::value::{Tensor, Value};

/// What phase 1 works out: everything about a launch but the addresses.
pub struct Plan {
    pub name: &'static CStr,
    pub body: Body,
    pub tiling: Vec<usize>,
    pub workspace: u64,
    /// The last tensor's shape depends on the data. The kernel leaves its rank and sizes in the
    /// workspace, and phase 2 waits for them.
    pub reshapes: bool,
}

/// The symbol of one of libnnopbase's internal functions.
#[rustfmt::skip]
#[cfg(not(feature = "hide-internals"))]
#[macro_export]
macro_rules! internal {
    (begin_phase_one) => { "_Z19InitL2Phase1ContextPKcPP13aclOpExecutor" };
    (begin_phase_two) => { "_Z19InitL2Phase2ContextPKcP13aclOpExecutor" };
    (key_tensor) => { "_ZN2op8internal13AddParamToBufEP9aclTensor" };
    (key_const_tensor) => { "_ZN2op8internal13AddParamToBufEPK9aclTensor" };
    (key_list) => { "_ZN2op8internal13AddParamToBufEP13aclTensorList" };
    (key_const_list) => { "_ZN2op8internal13AddParamToBufEPK13aclTensorList" };
    (find_cached) => { "_ZN2op8internal12GetFromCacheEPP13aclOpExecutorPm" };
    (add_to_cache) => { "_ZN13aclOpExecutor8AddCacheEv" };
    (run_written) => { "_Z19CommonOpExecutorRunPvmP13aclOpExecutorS_" };
    (get_executor) => { "NnopbaseGetExecutor" };
    (add_input) => { "NnopbaseAddInput" };
    (add_output) => { "NnopbaseAddOutput" };
    (add_dynamic_input) => { "NnopbaseAddDynamicInput" };
    (add_dynamic_output) => { "NnopbaseAddDynamicOutput" };
    (size_workspace) => { "NnopbaseRunForWorkspace" };
    (run_generated) => { "NnopbaseRunWithWorkspace" };
}

#[cfg(feature = "hide-internals")]
#[macro_export]
macro_rules! internal {
    ($name:ident) => {
        concat!("private_", stringify!($name))
    };
}

macro_rules! import {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        unsafe extern "C-unwind" {$(
            #[link_name = internal!($name)]
            pub safe fn $name($($argument: $kind),*) $(-> $result)?;
        )*}
    };
}

import! {
    fn begin_phase_one(name: Text, executor: usize);
    fn begin_phase_two(name: Text, executor: usize);
    fn key_tensor(tensor: usize);
    fn key_const_tensor(tensor: usize);
    fn key_list(list: usize);
    fn key_const_list(list: usize);
    fn find_cached(executor: usize, workspace: usize) -> bool;
    fn add_to_cache(executor: usize);
    fn run_written(workspace: usize, size: u64, executor: usize, stream: usize) -> Status;
    fn get_executor(
        space: usize, name: Text, inputs: usize, input_count: u32,
        outputs: usize, output_count: u32, attributes: usize, attribute_count: u32
    ) -> usize;
    fn add_input(executor: usize, tensor: usize, index: u32) -> Status;
    fn add_output(executor: usize, tensor: usize, index: u32) -> Status;
    fn add_dynamic_input(executor: usize, list: usize, index: u32) -> Status;
    fn add_dynamic_output(executor: usize, list: usize, index: u32) -> Status;
    fn size_workspace(executor: usize, size: usize) -> Status;
    fn run_generated(executor: usize, stream: usize, workspace: usize, size: u64) -> Status;
}

// These stand for the many C++ methods through which real operators read their arguments and
// build an executor. Both sides come from one build, so Rust types can cross.
unsafe extern "Rust" {
    /// What a handle from `aclCreateTensor` or its kin holds.
    pub safe fn sim_resolve(handle: usize) -> Option<Value>;
    /// A hand-written operator's executor, and its workspace size.
    pub safe fn sim_create_executor(plan: Plan, tensors: &[&Tensor]) -> Outcome<(usize, u64)>;
    /// Completes a generated operator's executor.
    pub safe fn sim_complete_executor(executor: usize, plan: Plan, tensors: &[&Tensor]) -> Outcome;
}
