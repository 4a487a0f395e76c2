//! The pinned allocator (torch_npu's CachingHostAllocator.cpp): where it hands blocks out and takes
//! them back, and where it finds that a copy's host memory is not its own.

use npusan_elf::Elf;
use npusan_elf::code::Body;

use super::evidence::Evidence;
use super::{Why, only};

/// The first releases that pass this function the copy's kind leave a pageable download unsynced.
const RECORD_EVENT: &str =
    "_ZN6at_npu6native32CachingHostAllocator_recordEventEPv15aclrtMemcpyKindN7c10_npu9NPUStreamE";
/// Later releases sync after every pageable copy, in this function.
const SUCCESSOR: &str = "process_non_blocking_copy";
/// How many of one function's calls are looked into.
const CALLS: usize = 256;

/// Its class in later releases, and in earlier ones.
const CLASSES: [&str; 2] =
    ["N6at_npu6native23NPUCachingHostAllocatorE", "N6at_npu6native20CachingHostAllocatorE"];
/// `c10::Allocator` declares `allocate` straight after its destructor, which takes two slots.
const ALLOCATE_SLOT: usize = 2;

/// `allocate`, and the deleter that it puts in its result, which is known by letting go of the GIL.
pub(super) fn allocate_and_deleter(evidence: &Evidence) -> Result<(u64, u64), Why> {
    let elf = evidence.elf;
    let vtables: Vec<_> = CLASSES.iter().flat_map(|it| evidence.pointers.vtables(it)).collect();
    if vtables.is_empty() && elf.find_strings("aclrtMallocHost").next().is_none() {
        return Err(Why::Absent);
    }
    let slots = vtables.iter().filter_map(|vtable| vtable.functions.get(ALLOCATE_SLOT).copied());
    let allocate = only(slots, "allocate function of the pinned allocator")?;
    let body =
        elf.body(allocate).map_err(|_| "the pinned allocator's allocate cannot be decoded")?;
    let asks_for_gil = |body: &Body| {
        let mut calls = body.calls().take(CALLS);
        calls.any(|(_, target)| elf.import_at(target).as_deref() == Some("PyGILState_Check"))
    };
    let taken = body.listing.data.iter().filter_map(|&address| elf.body(address).ok());
    let deleters = taken.filter(asks_for_gil).map(|deleter| deleter.entry);
    Ok((allocate, only(deleters, "deleter that the pinned allocator's allocate names")?))
}

/// The call of `AclrtMemcpyAsyncWithConditionExist` in the allocator's `recordEvent`, which the
/// exported function calls or holds.
pub(super) fn pageable_copy(elf: &Elf) -> Result<u64, Why> {
    let exported = elf.function(RECORD_EVENT).ok_or(Why::Absent)?;
    if elf.find_strings(SUCCESSOR).next().is_some() {
        return Err(Why::Absent);
    }
    let exported = elf.address_of(exported.offset).and_then(|entry| elf.body(entry).ok());
    let exported = exported.ok_or("CachingHostAllocator_recordEvent cannot be decoded")?;
    let mut candidates: Vec<_> = callees(elf, &exported).map(|(_, callee)| callee).collect();
    candidates.push(exported);
    let method = only(
        candidates.iter().filter(|body| body.is_named("recordEvent")).map(|body| body.entry),
        "function of the pinned allocator that is named recordEvent",
    )?;
    let method = candidates.iter().filter(|body| body.entry == method).take(1);
    let asks = |body: &Body| body.mentions("aclrtMemcpyAsyncWithCondition");
    let calls = method.flat_map(|method| callees(elf, method));
    let calls =
        calls.filter(|(_, callee)| asks(callee) || callees(elf, callee).any(|it| asks(&it.1)));
    only(calls.map(|(call, _)| call), "call in recordEvent that looks for a conditional copy")
}

/// The address of each call in `body`, with the function that it calls.
fn callees<'a>(elf: &'a Elf, body: &Body) -> impl Iterator<Item = (u64, Body<'a>)> {
    let calls = body.calls().filter(|&(_, target)| target != body.entry).take(CALLS);
    calls.filter_map(|(call, target)| Some((call, elf.body(target).ok()?)))
}
