//! Tells from the stacks of a thread whether it waits for the device, and in which call.
//!
//! The calls in which a thread waits for as long as there is nothing to do, such as
//! `aclrtProcessReport`, are not among these. So an idle server has no thread that waits.

use npusan_trace::stacks::ThreadSample;

/// What a thread waits in while torch_npu's queue is full, or must first be emptied for a sync.
const TASK_QUEUE: &str = "torch_npu's task queue";
/// These threads serve a task queue, and wait in the same way while it is empty.
const QUEUE_THREADS: [&str; 2] = ["acl_thread", "release_thread"];

/// The starts of the names of the functions that can wait for the device or for another rank.
const CALLS: [&str; 11] = [
    "aclrtSynchronize",
    "aclrtMemcpy",
    "aclrtLaunchKernel",
    "aclmdlExecute",
    "aclmdlRIExecute",
    "aclnn",
    "Hccl",
    "rtStreamSynchronize",
    "rtEventSynchronize",
    "rtDeviceSynchronize",
    "rtModelExecute",
];

pub fn call_of(sample: &ThreadSample) -> Option<&str> {
    let mut functions = sample.native.iter().rev().map(|place| &*place.function);
    // HCCL's own threads wait in its C++ methods.
    let is_call = |name: &&str| !name.contains("::") && CALLS.iter().any(|it| name.starts_with(it));
    functions.find(is_call).map(plain_name).or_else(|| match sample.native.is_empty() {
        true => spinning_sync(sample),
        false => waits_for_queue(sample).then_some(TASK_QUEUE),
    })
}

/// The name that a program knows a function by, without the suffixes of its layers and variants.
pub fn plain_name(function: &str) -> &str {
    ["Impl", "Inner", "WithTimeout"].iter().fold(function, |name, it| name.trim_end_matches(it))
}

fn waits_for_queue(sample: &ThreadSample) -> bool {
    let mut calls = sample.native.windows(2);
    !QUEUE_THREADS.contains(&sample.name.as_str())
        && calls.any(|pair| {
            &*pair[0].function == "eventfd_read" && pair[1].file.contains("libtorch_npu")
        })
}

/// A thread that spins has no native stack, but its Python stack can still show a sync.
fn spinning_sync(sample: &ThreadSample) -> Option<&str> {
    let innermost = sample.python.first().filter(|place| place.file.contains("/torch_npu/"))?;
    Some(&*innermost.function).filter(|function| *function == "synchronize")
}
