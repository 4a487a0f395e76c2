//! Reads the private pools out of the allocator of a running process.
//!
//! The allocator's lock cannot be taken from outside, so a pass can see a table half changed or a
//! block already deleted. Each pass therefore checks the links that it follows, and its result is
//! accepted only when the next pass gives the same. The common pool may change all the while.

use bytemuck::pod_read_unaligned;
use npusan_activity::{Holdings, PoolId, Span, limit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::MempoolId;
use crate::locate::Allocator;
use crate::locate::block::{self, RawBlock};
use crate::locate::pools::{BLOCK_POOL, POOL_ENTRY_SIZE, POOL_ENTRY_VALUE, POOL_OWNER, PoolLayout};

limit!(READS = "allocator reads": 1 << 20, "reads in one pass over a process's allocator",
    Refuses("The outputs of its older graphs stay unknown"));
limit!(BYTES = "allocator bytes": 128 << 20, "bytes in one pass over a process's allocator",
    Refuses("The outputs of its older graphs stay unknown"));
limit!(PASSES = "allocator passes": 6, "passes over an allocator that keeps changing",
    Refuses("It is read again at a later replay"));

/// A flat hash table holds its entries' address, its slots less one, and at this byte how many
/// entries follow the last slot. An entry starts with a tag that is negative if it is empty.
const TABLE_OVERHANG: usize = 17;
const SET_ENTRY_SIZE: usize = 16;
/// A `BlockPool` starts with the `std::set` of its free blocks. These are libstdc++'s offsets.
const TREE_ROOT: usize = 16;
const TREE_SIZE: usize = 40;
const NODE_CHILDREN: [usize; 2] = [16, 24];
const NODE_VALUE: usize = 32;
/// A `PrivatePool` holds its two `BlockPool`s within this many words.
const POOL_WORDS: u64 = 128;

pub trait Memory {
    /// Fills all of `buffer`, or fails.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;
}

/// A private pool that is in use.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub address: PoolId,
    pub id: MempoolId,
    pub device: u16,
    /// How many graphs and pool objects hold it.
    pub users: u32,
    /// Allocated and free, in the order of their addresses.
    pub blocks: Vec<PoolBlock>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolBlock {
    pub span: Span,
    pub stream: u64,
    pub allocated: bool,
}

impl Pool {
    /// Whether all its blocks are taken to be one graph's. Graph trees and a `MemPool` count as users
    /// too. A pool that the program named may also hold what a `MemPool` has left behind, which
    /// shows as blocks of another stream than the capture's.
    pub fn serves_one_graph(&self) -> bool {
        let has_one_stream = self.blocks.windows(2).all(|pair| pair[0].stream == pair[1].stream);
        self.users == 1 && (self.id.is_made_by_a_capture() || has_one_stream)
    }

    /// Its memory, with adjacent blocks joined.
    pub fn segments(&self) -> Vec<Span> {
        let runs = self.blocks.chunk_by(|one, next| one.span.end() == next.span.start);
        let span = |run: &[PoolBlock]| {
            let start = run[0].span.start;
            Span { start, len: run[run.len() - 1].span.end() - start }
        };
        runs.map(span).collect()
    }
}

/// `allocator` has the addresses that it has in the process.
pub fn read(memory: &impl Memory, allocator: Allocator, layout: PoolLayout) -> Option<Vec<Pool>> {
    let mut last = None;
    for _ in 0..PASSES.size {
        let pools = Pass { memory, layout, reads: 0, bytes: 0 }.all_pools(allocator);
        if pools.is_some() && pools == last {
            return pools;
        }
        last = pools;
    }
    None
}

/// The blocks of every pool. One pass is enough, since the probes see each block that changes.
pub fn holdings(
    memory: &impl Memory,
    allocator: Allocator,
    layout: PoolLayout,
) -> Option<Holdings> {
    let mut pass = Pass { memory, layout, reads: 0, bytes: 0 };
    let (mut live, mut halves) = (Vec::new(), FxHashSet::default());
    for object in pass.devices(allocator)? {
        let table = pass.table(object.checked_add(layout.active_blocks)?, SET_ENTRY_SIZE)?;
        for entry in occupied(&table, SET_ENTRY_SIZE) {
            if let Some((half, block)) = pass.block(word(entry, 8)) {
                halves.insert(half);
                live.extend(block.allocated.then_some(block.span));
            }
        }
    }
    let mut free_bytes = |half| {
        let mut blocks = Vec::new();
        pass.free_blocks(half, &mut blocks)?;
        Some(blocks.iter().map(|block| block.span.len).fold(0, u64::saturating_add))
    };
    let cached =
        halves.into_iter().filter_map(|half| (0..PASSES.size).find_map(|_| free_bytes(half)));
    Some(Holdings { live, cached: cached.fold(0, u64::saturating_add) })
}

struct Pass<'a, M> {
    memory: &'a M,
    layout: PoolLayout,
    reads: u64,
    bytes: u64,
}

impl<M: Memory> Pass<'_, M> {
    /// The address of each device's allocator.
    fn devices(&mut self, Allocator { global, native_vtable }: Allocator) -> Option<Vec<u64>> {
        let allocator = self.word(global)?;
        (self.word(allocator)? == native_vtable).then_some(())?;
        let vector = self.bytes(allocator.checked_add(self.layout.devices)?, 16)?;
        let (first, end) = (word(&vector, 0), word(&vector, 8));
        let objects = self.bytes(first, end.checked_sub(first)?)?;
        Some(objects.chunks_exact(8).map(|object| word(object, 0)).collect())
    }

    fn all_pools(&mut self, allocator: Allocator) -> Option<Vec<Pool>> {
        let mut pools = Vec::new();
        for (device, object) in self.devices(allocator)?.into_iter().enumerate() {
            pools.extend(self.pools_of(device.try_into().ok()?, object)?);
        }
        pools.sort_by_key(|pool| pool.address);
        Some(pools)
    }

    fn pools_of(&mut self, device: u16, object: u64) -> Option<Vec<Pool>> {
        let mut pools = Vec::new();
        // By the address of a `BlockPool`: the index of the pool that owns it.
        let mut owners = FxHashMap::default();
        let table = self.table(object.checked_add(self.layout.graph_pools)?, POOL_ENTRY_SIZE)?;
        for entry in occupied(&table, POOL_ENTRY_SIZE) {
            let address = word(entry, POOL_ENTRY_VALUE);
            let count = self.bytes(address.checked_add(self.layout.use_count)?, 4)?;
            let users = u32::try_from(pod_read_unaligned::<i32>(&count)).ok()?;
            if users == 0 {
                continue;
            }
            let mut blocks = Vec::new();
            for half in self.block_pools(address)? {
                owners.insert(half, pools.len());
                self.free_blocks(half, &mut blocks)?;
            }
            let id = MempoolId(word(entry, 8), word(entry, 16));
            pools.push(Pool { address: PoolId(address), id, device, users, blocks });
        }
        if pools.is_empty() {
            return Some(pools);
        }
        let table = self.table(object.checked_add(self.layout.active_blocks)?, SET_ENTRY_SIZE)?;
        for entry in occupied(&table, SET_ENTRY_SIZE) {
            let (half, block) = self.block(word(entry, 8))?;
            if let Some(&owner) = owners.get(&half) {
                pools[owner].blocks.push(block);
            }
        }
        for Pool { blocks, .. } in &mut pools {
            blocks.sort_by_key(|block| block.span.start);
            blocks.is_sorted_by(|one, next| one.span.end() <= next.span.start).then_some(())?;
        }
        Some(pools)
    }

    /// A pool's halves for large and for small blocks. Each is known by its pointer to the pool.
    fn block_pools(&mut self, pool: u64) -> Option<[u64; 2]> {
        let mut fields = (0..POOL_WORDS).map(|index| pool.saturating_add(8 * index));
        let mut half = || {
            let owner = fields.find(|&field| self.word(field) == Some(pool))?;
            owner.checked_sub(POOL_OWNER as u64).filter(|&half| half >= pool)
        };
        Some([half()?, half()?])
    }

    fn free_blocks(&mut self, half: u64, blocks: &mut Vec<PoolBlock>) -> Option<()> {
        let tree = self.bytes(half, TREE_SIZE as u64 + 8)?;
        let (mut nodes, mut left) = (vec![word(&tree, TREE_ROOT)], word(&tree, TREE_SIZE));
        while let Some(node) = nodes.pop() {
            if node != 0 {
                left = left.checked_sub(1)?;
                let node = self.bytes(node, NODE_VALUE as u64 + 8)?;
                nodes.extend(NODE_CHILDREN.map(|child| word(&node, child)));
                let (own_half, block) = self.block(word(&node, NODE_VALUE))?;
                (own_half == half && !block.allocated).then(|| blocks.push(block))?;
            }
        }
        (left == 0).then_some(())
    }

    /// A block, with the address of its `BlockPool`.
    fn block(&mut self, address: u64) -> Option<(u64, PoolBlock)> {
        let flag = self.layout.allocated;
        let bytes = self.bytes(address, flag.saturating_add(1).max(block::LEN as u64))?;
        let RawBlock { span, stream, .. } = RawBlock::parse(&bytes)?;
        let allocated = bytes[flag as usize] != 0;
        Some((word(&bytes, BLOCK_POOL), PoolBlock { span, stream, allocated }))
    }

    /// The entries of a flat hash table, empty ones included.
    fn table(&mut self, address: u64, entry_size: usize) -> Option<Vec<u8>> {
        let header = self.bytes(address, TABLE_OVERHANG as u64 + 1)?;
        let count = word(&header, 8).checked_add(header[TABLE_OVERHANG].into())?;
        self.bytes(word(&header, 0), count.checked_mul(entry_size as u64)?)
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        Some(word(&self.bytes(address, 8)?, 0))
    }

    /// Every read comes through here, so that no length or loop in the target makes a pass long.
    fn bytes(&mut self, address: u64, len: u64) -> Option<Vec<u8>> {
        (self.reads, self.bytes) = (self.reads + 1, self.bytes.saturating_add(len));
        if READS.is_passed(self.reads) || BYTES.is_passed(self.bytes) {
            return None;
        }
        let mut bytes = vec![0; len as usize];
        if len > 0 {
            self.memory.read(address, &mut bytes)?;
        }
        Some(bytes)
    }
}

fn occupied(table: &[u8], entry_size: usize) -> impl Iterator<Item = &[u8]> {
    table.chunks_exact(entry_size).filter(|entry| entry[0].cast_signed() >= 0)
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    pod_read_unaligned(&bytes[offset..offset + 8])
}

#[cfg(test)]
mod tests;
