//! Executors: made by phase 1 or by the cache, and spent by phase 2 unless they are repeatable.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use abi::export;
use abi::ffi::Text;
use abi::handles::{Handles, lock};
use abi::launch::sim_set_kernel;
use abi::nnopbase::Plan;
use abi::status::{ACLNN_INVALID_PARAM, ACLNN_NULL_POINTER, Outcome, Status, outcome, require};
use abi::value::{Block, Tensor, dense_strides};

use crate::objects::{member, with_tensor};

const BLOCKS: u32 = 8;
const DEVICE_TO_HOST: u32 = 2;

unsafe extern "C-unwind" {
    safe fn sim_workspace() -> u64;
    safe fn aclrtBinaryLoadFromData(
        data: Text,
        size: usize,
        options: usize,
        binary: &mut usize,
    ) -> Status;
    safe fn aclrtBinaryGetFunction(binary: usize, name: Text, function: &mut usize) -> Status;
    safe fn aclrtLaunchKernelWithHostArgs(
        function: usize,
        blocks: u32,
        stream: usize,
        config: usize,
        arguments: *const usize,
        size: usize,
        placeholders: usize,
        count: usize,
    ) -> Status;
    safe fn aclrtSynchronizeStream(stream: usize) -> Status;
    safe fn aclrtMemcpy(
        to: &mut [i64; 3],
        room: usize,
        from: usize,
        size: usize,
        kind: u32,
    ) -> Status;
}

/// A plan, with its kernel loaded.
pub struct Kernel {
    pub plan: Plan,
    function: usize,
}

#[derive(Clone, Default)]
struct Executor {
    /// A generated operator's executor has none until its phase 1 ends.
    kernel: Option<Arc<Kernel>>,
    addresses: Vec<usize>,
    /// The `aclTensor` behind each address. One from the cache has none.
    tensors: Vec<usize>,
    repeatable: bool,
}

static EXECUTORS: Mutex<Handles<Executor>> = Mutex::new(Handles::EMPTY);

impl Kernel {
    fn load(plan: Plan) -> Outcome<Arc<Self>> {
        static FUNCTIONS: Mutex<BTreeMap<&CStr, usize>> = Mutex::new(BTreeMap::new());
        let mut functions = lock(&FUNCTIONS);
        let function = functions.entry(plan.name).or_default();
        if *function == 0 {
            let (name, mut binary) = (Text::of(plan.name), 0);
            sim_set_kernel(name, Some(plan.body));
            outcome(aclrtBinaryLoadFromData(name, plan.name.count_bytes(), 0, &mut binary))?;
            outcome(aclrtBinaryGetFunction(binary, name, function))?;
        }
        Ok(Arc::new(Self { plan, function: *function }))
    }

    pub fn workspace(&self) -> u64 {
        self.plan.workspace.max(sim_workspace())
    }
}

impl Executor {
    fn new(kernel: Arc<Kernel>, tensors: &[&Tensor]) -> Self {
        let (addresses, tensors) = tensors.iter().map(|it| (it.data, it.handle)).unzip();
        Self { kernel: Some(kernel), addresses, tensors, repeatable: false }
    }
}

/// Gives the new executor's handle, and its kernel.
pub fn create(plan: Plan, tensors: &[&Tensor]) -> Outcome<(usize, Arc<Kernel>)> {
    let kernel = Kernel::load(plan)?;
    Ok((lock(&EXECUTORS).add(Executor::new(kernel.clone(), tensors)), kernel))
}

/// Generated operators never enter the cache that torch_npu looks in.
#[unsafe(no_mangle)]
pub fn sim_complete_executor(executor: usize, plan: Plan, tensors: &[&Tensor]) -> Outcome {
    let complete = Executor::new(Kernel::load(plan)?, tensors);
    with(executor, |executor| *executor = complete)
}

pub fn empty() -> usize {
    lock(&EXECUTORS).add(Executor::default())
}

pub fn from_cache(kernel: Arc<Kernel>, addresses: Vec<usize>) -> usize {
    lock(&EXECUTORS).add(Executor { kernel: Some(kernel), addresses, ..Executor::default() })
}

pub fn check(executor: usize) -> Outcome {
    with(executor, |_| ())
}

pub fn workspace(executor: usize) -> Outcome<u64> {
    with(executor, |it| it.kernel.as_ref().map(|it| it.workspace()))?.ok_or(ACLNN_INVALID_PARAM)
}

fn with<T>(executor: usize, visit: impl FnOnce(&mut Executor) -> T) -> Outcome<T> {
    lock(&EXECUTORS).get(executor).map(visit).or(Err(ACLNN_NULL_POINTER))
}

/// Spends the executor; or, if it is repeatable, copies it with its tensors' present addresses.
fn take(handle: usize) -> Outcome<Executor> {
    let mut executors = lock(&EXECUTORS);
    let executor = executors.get(handle).or(Err(ACLNN_NULL_POINTER))?;
    if !executor.repeatable {
        return executors.remove(handle);
    }
    for (address, &tensor) in executor.addresses.iter_mut().zip(&executor.tensors) {
        *address = with_tensor(tensor, |tensor| tensor.data).unwrap_or(*address);
    }
    Ok(executor.clone())
}

pub fn run(executor: usize, workspace: usize, size: u64, stream: usize) -> Outcome {
    let Executor { kernel, addresses, tensors, .. } = take(executor)?;
    let Kernel { plan, function } = &*kernel.ok_or(ACLNN_INVALID_PARAM)?;
    require(size == 0 || workspace != 0, ACLNN_NULL_POINTER)?;
    require(size >= plan.workspace, ACLNN_INVALID_PARAM)?;
    let block = Block { addresses: &addresses, workspace, tiling: &plan.tiling }.join();
    let (start, bytes) = (block.as_ptr(), size_of_val(&*block));
    outcome(aclrtLaunchKernelWithHostArgs(*function, BLOCKS, stream, 0, start, bytes, 0, 0))?;
    match tensors.last() {
        Some(&result) if plan.reshapes => reshape(result, workspace, stream),
        _ => Ok(()),
    }
}

/// Waits for the kernel, and gives `tensor` the shape that it left in the workspace.
fn reshape(tensor: usize, workspace: usize, stream: usize) -> Outcome {
    let mut words = [0; 3];
    let size = size_of_val(&words);
    outcome(aclrtSynchronizeStream(stream))?;
    outcome(aclrtMemcpy(&mut words, size, workspace, size, DEVICE_TO_HOST))?;
    // With kernels dropped, the workspace holds no shape.
    let [rank @ (1 | 2), ref sizes @ ..] = words else { return Ok(()) };
    let shape = sizes[..rank as usize].to_vec();
    with_tensor(tensor, |tensor| (tensor.strides, tensor.shape) = (dense_strides(&shape), shape))
}

fn set_address(executor: usize, tensor: usize, address: usize) -> Outcome {
    with(executor, |executor| {
        let slots = executor.addresses.iter_mut().zip(&executor.tensors);
        slots.filter(|&(_, &it)| it == tensor).for_each(|(slot, _)| *slot = address);
    })?;
    with_tensor(tensor, |tensor| tensor.data = address)
}

export!(
    fn aclSetAclOpExecutorRepeatable(executor: usize) -> Outcome {
        with(executor, |executor| executor.repeatable = true)
    }

    fn aclDestroyAclOpExecutor(executor: usize) -> Outcome {
        lock(&EXECUTORS).remove(executor).map(drop).or(Err(ACLNN_NULL_POINTER))
    }
);

macro_rules! setters {
    (tensor: $($single:ident)*; list: $($dynamic:ident)*) => {export!(
        $(fn $single(executor: usize, _index: usize, tensor: usize, address: usize) -> Outcome {
            set_address(executor, tensor, address)
        })*
        $(fn $dynamic(executor: usize, _index: usize, at: usize, list: usize, address: usize)
            -> Outcome
        {
            set_address(executor, member(list, at)?, address)
        })*
    );};
}
setters! {
    tensor: aclSetTensorAddr aclSetInputTensorAddr aclSetOutputTensorAddr;
    list: aclSetDynamicTensorAddr aclSetDynamicInputTensorAddr aclSetDynamicOutputTensorAddr
}
