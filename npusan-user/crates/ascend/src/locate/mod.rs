//! The probe sites of libtorch_npu.so, which is stripped.
//!
//! Its checks and log lines embed the name of the function that holds them, and stripping leaves
//! those strings. Each site is the one function that both refers to such a string and stands where
//! it should: in a vtable, or at the end of a call. No match, or several, makes that site missing.

mod allocator;
pub(crate) mod block;
mod evidence;
#[cfg(test)]
mod fuzz;
mod pinned;
pub mod pools;
mod queue;
mod tensors;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use evidence::Evidence;
use npusan_elf::Elf;
use pools::PoolLayout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TorchSite {
    /// The call that reports a new block to the profiler. Argument 0 points at the report.
    Alloc,
    /// `DeviceCachingAllocator::free`. Argument 1 is the block.
    Free,
    /// `NpuCachingAllocator::recordStream`. Arguments 1 and 2 point at the data and the stream.
    RecordStream,
    /// `NpuCachingAllocator::eraseStream`, with the same arguments.
    EraseStream,
    /// `Repository::Enqueue`. Argument 1 is the task.
    Enqueue,
    /// `ExecFuncOpApi`. Argument 0 is the task.
    DequeueOpApi,
    /// `ExecFunc`. Argument 0 is the task.
    DequeueLegacy,
    /// `add_param_to_buf(const Tensor&)`.
    Tensor,
    /// `add_param_to_buf(const TensorWrapper&)`, which older versions lack.
    TensorWrapper,
    /// `add_param_to_buf_v2(TensorStructPtr)`.
    TensorV2,
    /// The return from `alloc_found_block`, whose result is the block. It is probed in place of
    /// `Alloc` wherever a block's pool can be read, and counts as absent elsewhere.
    NewBlock,
    /// A call that the pinned allocator makes only after a copy with pageable memory. Only the
    /// releases that do not sync after such a download have it.
    PageableCopy,
    /// The pinned allocator's `allocate`, which returns a `DataPtr`.
    PinnedAlloc,
    /// The deleter in that `DataPtr`. Argument 0 is its context.
    PinnedFree,
}

impl TorchSite {
    /// These add to what the listed sites show.
    const UNLISTED: [Self; 4] =
        [Self::NewBlock, Self::PageableCopy, Self::PinnedAlloc, Self::PinnedFree];
    /// The sites whose offsets `doctor` lists.
    pub const LISTED: [Self; 10] = [
        Self::Alloc,
        Self::Free,
        Self::RecordStream,
        Self::EraseStream,
        Self::Enqueue,
        Self::DequeueOpApi,
        Self::DequeueLegacy,
        Self::Tensor,
        Self::TensorWrapper,
        Self::TensorV2,
    ];

    /// Whether the site is a function, and not one instruction inside a function.
    pub fn is_entry(self) -> bool {
        !matches!(self, Self::Alloc | Self::NewBlock | Self::PageableCopy)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Alloc => "alloc",
            Self::Free => "free",
            Self::RecordStream => "record_stream",
            Self::EraseStream => "erase_stream",
            Self::Enqueue => "enqueue",
            Self::DequeueOpApi => "dequeue_op_api",
            Self::DequeueLegacy => "dequeue_legacy",
            Self::Tensor => "tensor",
            Self::TensorWrapper => "tensor_wrapper",
            Self::TensorV2 => "tensor_v2",
            Self::NewBlock => "new_block",
            Self::PageableCopy => "pageable_copy",
            Self::PinnedAlloc => "pinned_alloc",
            Self::PinnedFree => "pinned_free",
        }
    }
}

/// Where a `Block` keeps its size and its device address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockLayout {
    pub size: u64,
    pub ptr: u64,
}

/// What tells torch_npu's own allocator from a pluggable one. Both are virtual addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocator {
    /// The variable that points at the allocator in use.
    pub global: u64,
    /// The first word of that allocator when it is the native one.
    pub native_vtable: u64,
}

/// Something that was not found, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    name: &'static str,
    why: Why,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Why {
    Absent,
    Failed(String),
}

impl<T: Into<String>> From<T> for Why {
    fn from(reason: T) -> Self {
        Self::Failed(reason.into())
    }
}

impl Missing {
    /// A site's name, `block_layout`, `allocator`, `block_pool` or `pool_layout`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn reason(&self) -> &str {
        match &self.why {
            Why::Absent => "this version has no such function",
            Why::Failed(reason) => reason,
        }
    }

    /// Whether this version simply has no such function, so that nothing goes unseen.
    pub fn is_absent(&self) -> bool {
        self.why == Why::Absent
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} was not found in libtorch_npu.so: {}", self.name, self.reason())
    }
}

impl std::error::Error for Missing {}

/// All that the analysis of one library found.
#[derive(Clone, Debug)]
pub struct TorchSites {
    sites: BTreeMap<TorchSite, Result<u64, Missing>>,
    block_layout: Result<BlockLayout, Missing>,
    allocator: Result<Allocator, Missing>,
    pool_layout: Result<PoolLayout, Missing>,
}

impl TorchSites {
    pub fn find(elf: &Elf) -> Self {
        let evidence = Evidence::gather(elf);
        let native = allocator::Native::find(&evidence);
        let native = || native.as_ref().map_err(Why::clone);
        let reporters = allocator::Reporters::find(&evidence);
        let reporters = || reporters.as_ref().map_err(Why::clone);
        let block_layout = allocator::block_layout(elf);
        let with_graphs = || if pools::has_graphs(elf) { Ok(()) } else { Err(Why::Absent) };
        let pinned = pinned::allocate_and_deleter(&evidence);
        let address = |site| match site {
            TorchSite::Alloc => reporters()?.alloc(),
            TorchSite::Free => reporters()?.free(elf),
            TorchSite::RecordStream => native()?.record_stream(),
            TorchSite::EraseStream => native()?.erase_stream(),
            TorchSite::Enqueue => queue::enqueue(&evidence),
            TorchSite::DequeueOpApi => queue::handler(&evidence, queue::OP_API_HANDLER),
            TorchSite::DequeueLegacy => queue::handler(&evidence, queue::LEGACY_HANDLER),
            TorchSite::Tensor => tensors::tensor(&evidence),
            TorchSite::TensorWrapper => tensors::wrapper(&evidence),
            TorchSite::TensorV2 => tensors::v2(&evidence),
            TorchSite::PageableCopy => pinned::pageable_copy(elf),
            TorchSite::PinnedAlloc => Ok(pinned.clone()?.0),
            TorchSite::PinnedFree => Ok(pinned.clone()?.1),
            TorchSite::NewBlock => {
                with_graphs()?;
                pools::confirm_block_pool(&evidence, block_layout.clone()?)?;
                pools::new_block(elf, reporters()?.alloc()?)
            }
        };
        let offset = |site| {
            let address = address(site)?;
            let offset = elf.offset_of(address).filter(|_| elf.is_executable(address));
            offset.ok_or_else(|| Why::from("it lies outside the file's code"))
        };
        let pool_layout = || {
            with_graphs()?;
            let (report, free) = (address(TorchSite::Alloc)?, address(TorchSite::Free)?);
            pools::layout(elf, native()?.methods(), report, free)
        };
        let sites = TorchSite::LISTED.into_iter().chain(TorchSite::UNLISTED);
        let name =
            |site: TorchSite| if site == TorchSite::NewBlock { "block_pool" } else { site.name() };
        Self {
            pool_layout: named("pool_layout", pool_layout()),
            sites: sites.map(|site| (site, named(name(site), offset(site)))).collect(),
            block_layout: named("block_layout", block_layout),
            allocator: named("allocator", native().and_then(|native| native.identity(elf))),
        }
    }

    /// The file offset of the function's entry or of the instruction that the site is.
    pub fn get(&self, site: TorchSite) -> Result<u64, &Missing> {
        static ABSENT: Missing = Missing { name: "new_block", why: Why::Absent };
        match site {
            TorchSite::NewBlock => self.block_pool().map_err(|_| &ABSENT),
            _ => self.sites[&site].as_ref().copied(),
        }
    }

    /// The file offset of `NewBlock`, if the fields that name a block's pool were confirmed.
    pub fn block_pool(&self) -> Result<u64, &Missing> {
        self.sites[&TorchSite::NewBlock].as_ref().copied()
    }

    pub fn pool_layout(&self) -> Result<PoolLayout, &Missing> {
        self.pool_layout.as_ref().copied()
    }

    pub fn block_layout(&self) -> Result<BlockLayout, &Missing> {
        self.block_layout.as_ref().copied()
    }

    pub fn allocator(&self) -> Result<Allocator, &Missing> {
        self.allocator.as_ref().copied()
    }
}

/// Whether this is libtorch_npu.so, whatever its file is called.
pub fn is_torch_npu(elf: &Elf) -> bool {
    elf.object(allocator::GLOBAL).is_some() || elf.function(allocator::FREE_BLOCK).is_some()
}

fn named<T>(name: &'static str, result: Result<T, Why>) -> Result<T, Missing> {
    result.map_err(|why| Missing { name, why })
}

/// The only address among `matches`. `what` describes one, as in "function that calls free".
fn only(matches: impl IntoIterator<Item = u64>, what: &str) -> Result<u64, Why> {
    match npusan_elf::references::distinct(matches)[..] {
        [address] => Ok(address),
        [] => Err(format!("there is no {what}").into()),
        [first, second, ..] => {
            Err(format!("there is more than one {what}, as at {first:#x} and {second:#x}").into())
        }
    }
}
