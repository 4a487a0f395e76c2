//! Where the caching allocator keeps its private pools, read from the code that uses them.
//!
//! These offsets move with every field that a release adds, and with the size of a mutex, which
//! differs between the architectures. Each is taken from one statement, which is known by its
//! pattern of loads and stores.

use npusan_elf::code::Body;
use npusan_elf::fields::{self, FieldUse};
use npusan_elf::instruction::Flow;
use npusan_elf::{Elf, Function, Way};

use super::evidence::{Clue, Evidence};
use super::{BlockLayout, Why, only};

/// A release that lacks this has no graphs, and so no private pools.
pub const REPLAY: &str = "_ZN7c10_npu8NPUGraph6replayEv";
/// Where there are both, the second only calls the first.
const GRAPH_POOL: [&str; 2] = ["_ZNK7c10_npu8NPUGraph4poolEv", "_ZN7c10_npu8NPUGraph4poolEv"];
pub const RELEASE_CLUE: Clue = Clue::Name("release_block");

/// `Block::pool` and `BlockPool::owner_PrivatePool`. The probes follow these two with one plan for
/// all libraries, so they are confirmed and not looked up.
pub const BLOCK_POOL: usize = 0x40;
pub const POOL_OWNER: usize = 0x68;

/// An entry of `graph_pools` holds a tag, the two words of an id, and the pool's address.
pub const POOL_ENTRY_SIZE: usize = 32;
pub const POOL_ENTRY_VALUE: usize = 24;
/// In one of torch's flat hash tables, the byte by which a hash is shifted.
const TABLE_SHIFT: i64 = 16;
/// A virtual function with more calls than this does more than forward to a device's allocator.
const FORWARDING_CALLS: usize = 32;
/// How deep a hash table's code may lie below the function that uses it.
const CALL_DEPTH: usize = 3;
const RAX: u8 = 0;
const NO_BOUNDS: &str = "alloc_found_block has no bounds";

/// The offsets by which the pools are read from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolLayout {
    /// `NpuCachingAllocator::device_allocator`, a vector.
    pub devices: u64,
    /// `DeviceCachingAllocator::active_blocks`, a hash set.
    pub active_blocks: u64,
    /// `DeviceCachingAllocator::graph_pools`, a hash map.
    pub graph_pools: u64,
    /// `PrivatePool::use_count`.
    pub use_count: u64,
    /// `Block::allocated`.
    pub allocated: u64,
    /// `NPUGraph::mempool_id_`.
    pub graph_pool_id: u64,
}

impl PoolLayout {
    pub fn named_offsets(self) -> [(&'static str, u64); 6] {
        [
            ("device_allocator", self.devices),
            ("active_blocks", self.active_blocks),
            ("graph_pools", self.graph_pools),
            ("use_count", self.use_count),
            ("allocated", self.allocated),
            ("mempool_id", self.graph_pool_id),
        ]
    }
}

pub(super) fn has_graphs(elf: &Elf) -> bool {
    elf.function(REPLAY).is_some()
}

/// Confirms `BLOCK_POOL` and `POOL_OWNER` by `block->pool->owner_PrivatePool->npuMalloc_count--`.
pub(super) fn confirm_block_pool(evidence: &Evidence, block: BlockLayout) -> Result<(), Why> {
    let elf = evidence.elf;
    let counts = |&entry: &u64| elf.body(entry).is_ok_and(|it| it.mentions("npuMalloc_count > 0"));
    let entry = only(evidence.users(RELEASE_CLUE)?.filter(counts), "release_block")?;
    let uses = uses(elf, entry, 0, "release_block")?;
    let is_block =
        |argument| uses.iter().any(|it| it.argument == argument && it.path == [block.ptr as i64]);
    let confirms = |it: &FieldUse| {
        is_count(&uses, it)
            && it.path.len() == 3
            && it.path[..2] == [BLOCK_POOL as i64, POOL_OWNER as i64]
            && is_block(it.argument)
    };
    if uses.iter().any(confirms) {
        Ok(())
    } else {
        Err("release_block does not reach a block's pool by the fields that npusan knows".into())
    }
}

/// Where the function that holds the call at `report` is about to return, with the new block in the
/// result register. That is the stack protector's jump, which is cheap to probe, or else the `ret`.
pub(super) fn new_block(elf: &Elf, report: u64) -> Result<u64, Why> {
    let entry = elf.offset_of(entry_of(elf, report)?).ok_or(NO_BOUNDS)?;
    let returns = elf.returns(Function { offset: entry, size: 0 });
    let mut returns = returns.map_err(|why| format!("in alloc_found_block, {why}"))?;
    // A jump to a cold part is no way out.
    returns.retain(|it| it.way != Way::Local);
    if !returns.iter().all(|it| matches!(it.way, Way::Ret(_))) {
        return Err("alloc_found_block ends in a tail call".into());
    }
    let offset = only(returns.iter().map(|it| it.offset), "return from alloc_found_block")?;
    let mut address = elf.address_of(offset).ok_or(NO_BOUNDS)?;
    if matches!(returns[0].way, Way::Ret(Some(rest)) if rest.result != RAX) {
        while let Some(effect) = elf.effect(address).filter(|it| it.flow != Flow::Return) {
            address += effect.length;
        }
    }
    Ok(address)
}

fn entry_of(elf: &Elf, report: u64) -> Result<u64, Why> {
    Ok(elf.extent(report).ok_or(NO_BOUNDS)?.start)
}

/// `methods` are the native allocator's, `report` is the call in `alloc_found_block`, and `free` is
/// the entry of `DeviceCachingAllocator::free`.
pub(super) fn layout(
    elf: &Elf,
    methods: &[Body],
    report: u64,
    free: u64,
) -> Result<PoolLayout, Why> {
    let [devices, graph_pools, use_count] = path_to_use_count(elf, methods)?;
    Ok(PoolLayout {
        devices,
        active_blocks: active_blocks(elf, entry_of(elf, report)?)?,
        graph_pools,
        use_count,
        allocated: allocated(elf, free)?,
        graph_pool_id: graph_pool_id(elf)?,
    })
}

/// Follows `--device_allocator[device]->graph_pools.find(id)->second->use_count` in `releasePool`.
fn path_to_use_count(elf: &Elf, methods: &[Body]) -> Result<[u64; 3], Why> {
    let counts_down = |body: &Body| body.mentions("uc >= 0");
    let forwards = |method: &Body| {
        let mut callees = method.calls().filter_map(|(_, callee)| elf.body(callee).ok());
        method.calls().count() <= FORWARDING_CALLS && callees.any(|callee| counts_down(&callee))
    };
    let matches = methods.iter().filter(|method| counts_down(method) || forwards(method));
    let entry = only(matches.map(|it| it.entry), "virtual function that releases a pool")?;
    // The function goes on to empty the cache, which changes other counts. So calls are followed
    // only as deep as they must be, and the first count that is reached is the one.
    for depth in 0..=CALL_DEPTH {
        let uses = uses(elf, entry, depth, "releasePool")?;
        let path =
            uses.iter().filter(|it| it.argument == 0 && is_count(&uses, it)).find_map(|it| {
                let [devices, 0, table, entry, count] = it.path[..] else { return None };
                let is_pool = entry % POOL_ENTRY_SIZE as i64 == POOL_ENTRY_VALUE as i64;
                let path = [devices, table, count].map(i64::cast_unsigned);
                (is_pool && is_table(&uses, &[devices, 0], table)).then_some(path)
            });
        if let Some(path) = path {
            return Ok(path);
        }
    }
    Err("releasePool changes no count that it finds through a hash table".into())
}

/// Follows `active_blocks.insert(block)`.
fn active_blocks(elf: &Elf, alloc_found_block: u64) -> Result<u64, Why> {
    let uses = uses(elf, alloc_found_block, CALL_DEPTH, "alloc_found_block")?;
    let fields = own_fields(&uses, 0).filter(|(field, it)| it.width == 8 && *field > 0);
    let shared = fields.map(|(field, _)| field).filter(|&field| is_table(&uses, &[], field));
    offset(shared, "hash table that alloc_found_block adds to")
}

/// Follows `block->allocated = false`.
fn allocated(elf: &Elf, free: u64) -> Result<u64, Why> {
    let uses = uses(elf, free, 0, "free")?;
    let flags = own_fields(&uses, 1).filter(|(_, it)| it.writes && it.width == 1);
    offset(flags.map(|(field, _)| field), "flag of a block that free writes")
}

/// Follows `return mempool_id_`, which is two words.
fn graph_pool_id(elf: &Elf) -> Result<u64, Why> {
    let function = GRAPH_POOL.into_iter().find_map(|symbol| elf.function(symbol));
    let entry = function.and_then(|function| elf.address_of(function.offset));
    let uses = uses(elf, entry.ok_or("NPUGraph::pool is not exported")?, 0, "NPUGraph::pool")?;
    let words = || own_fields(&uses, 0).filter(|(_, it)| it.width == 8).map(|(field, _)| field);
    let pairs = words().filter(|first| words().any(|second| second == first.wrapping_add(8)));
    offset(pairs, "pair of words that NPUGraph::pool reads")
}

fn uses(elf: &Elf, entry: u64, depth: usize, name: &str) -> Result<Vec<FieldUse>, Why> {
    fields::uses(elf, entry, depth).ok_or_else(|| format!("{name} is too large to follow").into())
}

/// The uses of the object that an argument points at, each with its field's offset.
fn own_fields(uses: &[FieldUse], argument: usize) -> impl Iterator<Item = (i64, &FieldUse)> {
    let own = uses.iter().filter(move |it| it.argument == argument && it.path.len() == 1);
    own.map(|it| (it.path[0], it))
}

/// Whether `field` writes an `int` that is also read.
fn is_count(uses: &[FieldUse], field: &FieldUse) -> bool {
    field.writes && field.width == 4 && uses.contains(&FieldUse { writes: false, ..field.clone() })
}

/// Whether a hash table is searched at `field` of the object that `object` leads to from the first
/// argument. A search reads the table's shift, and then the tag of an entry.
fn is_table(uses: &[FieldUse], object: &[i64], field: i64) -> bool {
    let reads_byte = |rest: &[i64]| {
        let reads = |it: &&FieldUse| it.argument == 0 && it.width == 1 && !it.writes;
        uses.iter().filter(reads).any(|it| it.path.strip_prefix(object) == Some(rest))
    };
    reads_byte(&[field, 0]) && reads_byte(&[field.wrapping_add(TABLE_SHIFT)])
}

fn offset(matches: impl Iterator<Item = i64>, what: &str) -> Result<u64, Why> {
    only(matches.filter_map(|field| u64::try_from(field).ok()), what)
}
