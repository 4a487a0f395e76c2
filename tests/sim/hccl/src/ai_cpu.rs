//! Collectives that the AI CPU runs, which is the default on an A3.
//!
//! The kernel goes to a stream of the communicator's own. The caller's stream then waits for a
//! notify that the kernel records, so the host is seen to wait and never to record.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::env;
use std::sync::Mutex;

use abi::handles::lock;
use abi::status::{Outcome, Status, outcome};

unsafe extern "C-unwind" {
    safe fn aclrtCreateStream(stream: &mut usize) -> Status;
    safe fn aclrtCreateEventExWithFlag(event: &mut usize, flags: u32) -> Status;
    safe fn aclrtCreateNotify(notify: &mut usize, flags: u64) -> Status;
    safe fn aclrtRecordEvent(event: usize, stream: usize) -> Status;
    safe fn aclrtStreamWaitEvent(stream: usize, event: usize) -> Status;
    safe fn aclrtWaitAndResetNotify(notify: usize, stream: usize, seconds: u32) -> Status;
    safe fn aclmdlRICaptureGetInfo(stream: usize, status: &mut u32, model: &mut usize) -> Status;
    safe fn rtStreamAddToModel(stream: usize, model: usize) -> Status;
    safe fn sim_record_on_device(notify: usize, stream: usize) -> Status;
}

#[derive(Default)]
struct Resources {
    stream: usize,
    start: usize,
    /// The notify that ends a collective, by the caller's stream.
    done: BTreeMap<usize, usize>,
}

/// By communicator.
static RESOURCES: Mutex<BTreeMap<usize, Resources>> = Mutex::new(BTreeMap::new());

pub fn is_chosen() -> bool {
    env::var_os("HCCL_OP_EXPANSION_MODE").is_some_and(|mode| mode == "AI_CPU")
}

pub fn forget(communicator: usize) {
    lock(&RESOURCES).remove(&communicator);
}

/// `launch` queues the collective's kernel on the stream that it is given.
pub fn run(communicator: usize, caller: usize, launch: impl Fn(usize) -> Outcome) -> Outcome {
    let mut all = lock(&RESOURCES);
    let own = all.entry(communicator).or_default();
    if own.stream == 0 {
        outcome(aclrtCreateStream(&mut own.stream))?;
        outcome(aclrtCreateEventExWithFlag(&mut own.start, 1))?;
    }
    if let Entry::Vacant(entry) = own.done.entry(caller) {
        outcome(aclrtCreateNotify(entry.insert(0), 0))?;
    }
    let (mut capturing, mut model) = (0, 0);
    outcome(aclmdlRICaptureGetInfo(caller, &mut capturing, &mut model))?;
    if capturing != 0 {
        outcome(rtStreamAddToModel(own.stream, model))?;
    }
    outcome(aclrtRecordEvent(own.start, caller))?;
    outcome(aclrtStreamWaitEvent(own.stream, own.start))?;
    launch(own.stream)?;
    outcome(sim_record_on_device(own.done[&caller], own.stream))?;
    outcome(aclrtWaitAndResetNotify(own.done[&caller], caller, 0))
}
