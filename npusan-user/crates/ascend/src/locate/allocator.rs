//! The sites of the caching allocator (torch_npu's NPUCachingAllocator.cpp).

use npusan_elf::code::Body;
use npusan_elf::references::distinct;
use npusan_elf::{Elf, getter};

use super::evidence::{Clue, Evidence};
use super::{Allocator, BlockLayout, Why, only};

pub const GLOBAL: &str = "_ZN7c10_npu19NPUCachingAllocator9allocatorE";
pub const FREE_BLOCK: &str = "_ZN7c10_npu19NPUCachingAllocator9FreeBlockEPv";
const GET_BLOCK_SIZE: &str = "_ZN7c10_npu19NPUCachingAllocator12GetBlockSizeEPKv";
const GET_BLOCK_PTR: &str = "_ZN7c10_npu19NPUCachingAllocator11GetBlockPtrEPKv";
const NATIVE_CLASS: &str = "N7c10_npu19NPUCachingAllocator19NpuCachingAllocatorE";

/// The vtable of what `reportMemoryDataToNpuProfiler` builds.
pub const REPORT_CLUE: Clue = Clue::Import("_ZTVN9torch_npu7toolkit8profiler10MemoryDataE");
/// The report function is called on allocation, on free and on reuse, and by the workspace
/// allocator. The clue's other users, such as destructors, are called less.
const REPORT_CALLS: std::ops::RangeInclusive<usize> = 3..=64;
/// Larger offsets than this are not of a `Block`, which has about 200 bytes.
const PLAUSIBLE_FIELD_OFFSET: u64 = 1024;

/// The function that reports memory to the profiler, whether or not that is on, and its callers.
pub struct Reporters<'a> {
    report: u64,
    callers: Vec<Body<'a>>,
}

impl<'a> Reporters<'a> {
    pub(super) fn find(evidence: &Evidence<'a>) -> Result<Self, Why> {
        let (elf, references) = (evidence.elf, evidence.references()?);
        let is_called = |&entry: &u64| REPORT_CALLS.contains(&references.calls(entry).count());
        let report = only(
            evidence.users(REPORT_CLUE)?.filter(is_called),
            "function that reports memory to the profiler",
        )?;
        let extents = references.calls(report).filter_map(|call| elf.extent(call));
        let entries = distinct(extents.map(|extent| extent.start));
        let callers = entries.into_iter().filter_map(|entry| elf.body(entry).ok()).collect();
        Ok(Self { report, callers })
    }

    /// The call is probed, as the report function's entry fires three times for each tensor.
    pub(super) fn alloc(&self) -> Result<u64, Why> {
        let callers = self.callers.iter().filter(|caller| caller.is_named("alloc_found_block"));
        let calls = callers.flat_map(Body::calls).filter(|&(_, target)| target == self.report);
        only(calls.map(|(call, _)| call), "report to the profiler in alloc_found_block")
    }

    pub(super) fn free(&self, elf: &Elf) -> Result<u64, Why> {
        let free_block = elf.body(export(elf, FREE_BLOCK, "FreeBlock")?);
        let free_block = free_block.map_err(|error| format!("in FreeBlock, {error}"))?;
        let reports = |callee: &u64| self.callers.iter().any(|caller| caller.entry == *callee);
        let free = only(
            free_block.calls().map(|(_, callee)| callee).filter(reports),
            "callee of FreeBlock that reports to the profiler",
        )?;
        // Were `free` cloned or inlined for its other callers, a probe here would miss their frees.
        let copies = self.callers.iter().filter(|caller| caller.mentions("CachingAllocator free:"));
        only(copies.map(|copy| copy.entry).chain([free]), "copy of the allocator's free")
    }
}

/// The class of torch_npu's own allocator. Its slots move between versions, so none is assumed.
pub struct Native<'a> {
    vtable: u64,
    methods: Vec<Body<'a>>,
}

impl<'a> Native<'a> {
    pub(super) fn find(evidence: &Evidence<'a>) -> Result<Self, Why> {
        let vtable = evidence.vtable(NATIVE_CLASS, "NpuCachingAllocator")?;
        Ok(Self { vtable: vtable.address, methods: evidence.methods(&vtable) })
    }

    pub(super) fn record_stream(&self) -> Result<u64, Why> {
        // An overload that takes a `c10::Stream` only forwards, and looks up no block.
        let looks_up = |method: &&Body| method.mentions("No allocated block can be found");
        only(
            self.named("recordStream").filter(looks_up).map(|method| method.entry),
            "virtual function of the allocator that is named recordStream and looks up a block",
        )
    }

    pub(super) fn erase_stream(&self) -> Result<u64, Why> {
        only(
            self.named("eraseStream").map(|method| method.entry),
            "virtual function of the allocator that is named eraseStream",
        )
    }

    pub(super) fn identity(&self, elf: &Elf) -> Result<Allocator, Why> {
        let global = elf.object(GLOBAL).ok_or("NPUCachingAllocator::allocator is not exported")?;
        Ok(Allocator { global, native_vtable: self.vtable })
    }

    pub(super) fn methods(&self) -> &[Body<'a>] {
        &self.methods
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Body<'a>> {
        self.methods.iter().filter(move |method| method.is_named(name))
    }
}

pub(super) fn block_layout(elf: &Elf) -> Result<BlockLayout, Why> {
    let field = |symbol, name| {
        getter::field_offset(elf, export(elf, symbol, name)?)
            .filter(|&offset| offset <= PLAUSIBLE_FIELD_OFFSET)
            .ok_or_else(|| Why::from(format!("{name} does not simply return a field")))
    };
    let size = field(GET_BLOCK_SIZE, "GetBlockSize")?;
    Ok(BlockLayout { size, ptr: field(GET_BLOCK_PTR, "GetBlockPtr")? })
}

fn export(elf: &Elf, symbol: &str, name: &str) -> Result<u64, Why> {
    let address = elf.function(symbol).and_then(|function| elf.address_of(function.offset));
    address.ok_or_else(|| format!("{name} is not exported").into())
}
