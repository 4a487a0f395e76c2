//! `atb::OperationBase`. Executing one launches a kernel of its name on the addresses of its inputs
//! and then its outputs. Only element-wise addition and multiplication compute.

use std::mem::offset_of;
use std::sync::Mutex;

use abi::ffi::{In, Out};
use abi::handles::{Handles, lock};
use abi::launch::Stubs;
use abi::number::Dtype;
use abi::status::{Outcome, require};
use abi::{export, memory};

use crate::context::{self, LAUNCH, PRELAUNCH};
use crate::{INVALID_PARAM, RUNTIME_FAILED, Vtable, not_simulated};

const ELEWISE_ADD: usize = 8;
const ELEWISE_MUL: usize = 9;

/// `atb::Tensor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    dtype: Dtype,
    format: i32,
    shape: [i64; 8],
    rank: usize,
    on_device: usize,
    on_host: usize,
    bytes: usize,
}

/// `atb::SVector<Tensor>`. A `VariantPack` is two of them.
#[repr(C)]
struct Tensors {
    capacity: usize,
    count: usize,
    inline: [Tensor; 65],
    heap: usize,
}

#[repr(C)]
struct Operation {
    /// Points at the functions of a `Class`.
    vtable: &'static Vtable<8>,
    name: &'static str,
    /// The first field of its parameters, which for `Elewise` says what it computes.
    kind: u32,
    stream_index: u32,
    /// The argument block, kept between the two calls of a split execution.
    prepared: Vec<usize>,
}

static OPERATIONS: Mutex<Handles<Operation>> = Mutex::new(Handles::EMPTY);
static STUBS: Stubs = Stubs::none();

/// A vtable, with the run-time type information that comes before it.
#[repr(C)]
struct Class {
    type_info: &'static TypeInfo,
    functions: Vtable<8>,
}

#[repr(C)]
struct TypeInfo {
    vtable: usize,
    mangled_name: &'static u8,
}

const FUNCTIONS: Vtable<8> = Vtable([
    not_simulated as _,
    destroy as _,
    not_simulated as _,
    not_simulated as _,
    not_simulated as _,
    not_simulated as _,
    setup as _,
    execute as _,
]);

fn tensors(vector: usize) -> Vec<Tensor> {
    let first = match memory::load(vector + offset_of!(Tensors, heap)) {
        0 => vector + offset_of!(Tensors, inline),
        heap => heap,
    };
    In::at(first).array(memory::load(vector + offset_of!(Tensors, count))).to_vec()
}

/// The tensors' addresses; then the kind, the last tensor's type and the smallest one's bytes.
fn block(pack: usize, kind: u32) -> Outcome<Vec<usize>> {
    require(pack != 0, INVALID_PARAM)?;
    let all = [tensors(pack), tensors(pack + size_of::<Tensors>())].concat();
    let dtype = all.last().ok_or(INVALID_PARAM)?.dtype.0 as usize;
    let bytes = all.iter().map(|tensor| tensor.bytes).min().unwrap_or(0);
    Ok(all.iter().map(|tensor| tensor.on_device).chain([kind as usize, dtype, bytes]).collect())
}

extern "C" fn elewise(arguments: usize, size: usize) -> i32 {
    if let [a, b, out, kind @ (ELEWISE_ADD | ELEWISE_MUL), dtype, bytes] =
        *In::at(arguments).array(size / size_of::<usize>())
    {
        let dtype = Dtype(dtype as i32);
        for at in (0..bytes).step_by(dtype.width().max(1)) {
            let (a, b) = (dtype.load(a + at), dtype.load(b + at));
            dtype.store(out + at, if kind == ELEWISE_ADD { a + b } else { a * b });
        }
    }
    0
}

fn create(
    name: &'static str,
    class: &'static Class,
    parameters: In<u32>,
    operation: Out<usize>,
) -> Outcome {
    let kind = parameters.get().or(Err(INVALID_PARAM))?;
    let vtable = &class.functions;
    let new = Operation { vtable, name, kind, stream_index: 0, prepared: Vec::new() };
    operation.set(lock(&OPERATIONS).add(new)).or(Err(INVALID_PARAM))
}

fn with<T>(operation: usize, visit: impl FnOnce(&mut Operation) -> T) -> Outcome<T> {
    lock(&OPERATIONS).get(operation).map(visit).or(Err(INVALID_PARAM))
}

/// Each instance of `atb::CreateOperation`, by the stem of its types' names, between the lengths
/// of its parameter type's name and of its class's.
macro_rules! creators {
    ($($length:literal $name:ident $class_length:literal,)*) => {export!($(
        #[symbol(concat!(
            "_ZN3atb15CreateOperationINS_5infer", $length, stringify!($name),
            "ParamEEEiRKT_PPNS_9OperationE"
        ))]
        fn $name(parameters: In<u32>, operation: Out<usize>) -> Outcome {
            const MANGLED: &str = concat!("N3atb", $class_length, stringify!($name), "OperationE\0");
            static CLASS: Class = Class {
                type_info: &TypeInfo { vtable: 0, mangled_name: &MANGLED.as_bytes()[0] },
                functions: FUNCTIONS,
            };
            create(concat!(stringify!($name), "Operation"), &CLASS, parameters, operation)
        }
    )*);};
}
creators! {
    12 Elewise 16, 14 GroupTopk 18, 11 Linear 15, 19 PagedAttention 23, 20 ReshapeAndCache 24,
    12 RmsNorm 16, 9 Rope 13, 18 SelfAttention 22,
}

export!(
    #[symbol("_ZN3atb16DestroyOperationEPNS_9OperationE")]
    fn destroy(operation: usize) -> Outcome {
        lock(&OPERATIONS).remove(operation).map(drop).or(Err(INVALID_PARAM))
    }

    #[symbol("_ZN3atb18SetExecuteStreamIdEPNS_9OperationEj")]
    fn set_stream_index(operation: usize, index: u32) -> Outcome {
        with(operation, |operation| operation.stream_index = index)
    }

    #[symbol("_ZN3atb5Utils13GetTensorSizeERKNS_6TensorE")]
    fn size(tensor: In<Tensor>) -> u64 {
        let Ok(Tensor { dtype, shape, rank: rank @ 1.., .. }) = tensor.get() else { return 0 };
        shape.iter().take(rank).product::<i64>() as u64 * dtype.width() as u64
    }

    #[symbol("_ZN3atb13OperationBase5SetupERKNS_11VariantPackERmPNS_7ContextE")]
    fn setup(operation: usize, pack: usize, workspace: Out<u64>, context: usize) -> Outcome {
        context::with(context, |_| ())?;
        block(pack, with(operation, |operation| operation.kind)?)?;
        workspace.set(sim_workspace()).or(Err(INVALID_PARAM))
    }

    #[symbol("_ZN3atb13OperationBase7ExecuteERKNS_11VariantPackEPhmPNS_7ContextE")]
    fn execute(
        operation: usize,
        pack: usize,
        _workspace: usize,
        _size: u64,
        context: usize,
    ) -> Outcome {
        let (name, kind, index) = with(operation, |it| (it.name, it.kind, it.stream_index))?;
        let (stream, step) = context::with(context, |it| {
            (it.streams.get(index as usize).copied(), it.execute_type)
        })?;
        if step != LAUNCH {
            let block = block(pack, kind)?;
            with(operation, |operation| operation.prepared = block)?;
        }
        if step == PRELAUNCH {
            return Ok(());
        }
        let block = with(operation, |operation| operation.prepared.clone())?;
        let body = (name == "ElewiseOperation").then_some(elewise as _);
        STUBS.launch(name, body, &block, stream.ok_or(INVALID_PARAM)?).or(Err(RUNTIME_FAILED))
    }
);

unsafe extern "C-unwind" {
    safe fn sim_workspace() -> u64;
}
