//! `atb::ContextBase`, which holds the streams that operations run on.

use std::sync::Mutex;

use abi::export;
use abi::ffi::{In, Out};
use abi::handles::{Handles, lock};
use abi::status::{Outcome, require};

use crate::{INVALID_PARAM, Vtable, not_simulated};

/// The values of `atb::ExecuteType` that split an execution into two calls.
pub const PRELAUNCH: u32 = 1;
pub const LAUNCH: u32 = 2;

#[repr(C)]
pub struct Context {
    vtable: &'static Vtable<12>,
    pub streams: Vec<usize>,
    pub execute_type: u32,
}

static CONTEXTS: Mutex<Handles<Context>> = Mutex::new(Handles::EMPTY);

static VTABLE: Vtable<12> = Vtable([
    not_simulated as _,
    destroy as _,
    set_stream as _,
    stream as _,
    not_simulated as _,
    not_simulated as _,
    set_streams as _,
    not_simulated as _,
    set_execute_type as _,
    execute_type as _,
    not_simulated as _,
    not_simulated as _,
]);

pub fn with<T>(context: usize, visit: impl FnOnce(&mut Context) -> T) -> Outcome<T> {
    lock(&CONTEXTS).get(context).map(visit).or(Err(INVALID_PARAM))
}

export!(
    #[symbol("_ZN3atb13CreateContextEPPNS_7ContextE")]
    fn create(context: Out<usize>) -> Outcome {
        let new = Context { vtable: &VTABLE, streams: vec![0], execute_type: 0 };
        context.set(lock(&CONTEXTS).add(new)).or(Err(INVALID_PARAM))
    }

    #[symbol("_ZN3atb14DestroyContextEPNS_7ContextE")]
    fn destroy(context: usize) -> Outcome {
        lock(&CONTEXTS).remove(context).map(drop).or(Err(INVALID_PARAM))
    }

    #[symbol("_ZN3atb11ContextBase16SetExecuteStreamEPv")]
    fn set_stream(context: usize, stream: usize) -> Outcome {
        with(context, |context| context.streams[0] = stream)
    }

    #[symbol("_ZNK3atb11ContextBase16GetExecuteStreamEv")]
    fn stream(context: usize) -> usize {
        with(context, |context| context.streams[0]).unwrap_or(0)
    }

    /// A `std::vector` begins with pointers to its first element and past its last.
    #[symbol("_ZN3atb11ContextBase17SetExecuteStreamsERKSt6vectorIPvSaIS2_EE")]
    fn set_streams(context: usize, vector: In<[usize; 2]>) -> Outcome {
        let [first, end] = vector.get().or(Err(INVALID_PARAM))?;
        require(first < end, INVALID_PARAM)?;
        let streams = In::at(first).array((end - first) / size_of::<usize>()).to_vec();
        with(context, |context| context.streams = streams)
    }

    #[symbol("_ZN3atb11ContextBase14SetExecuteTypeENS_11ExecuteTypeE")]
    fn set_execute_type(context: usize, kind: u32) -> Outcome {
        require(kind <= LAUNCH, INVALID_PARAM)?;
        with(context, |context| context.execute_type = kind)
    }

    #[symbol("_ZN3atb11ContextBase14GetExecuteTypeEv")]
    fn execute_type(context: usize) -> u32 {
        with(context, |context| context.execute_type).unwrap_or(0)
    }
);
