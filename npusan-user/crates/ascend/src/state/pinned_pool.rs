//! The live blocks of torch_npu's pool of pinned memory.

use super::HandleMap;

#[derive(Default)]
pub struct PinnedPool {
    /// The address of each live block, by the context that its deleter will be given.
    blocks: HandleMap<u64, u64>,
    is_opaque: bool,
}

impl PinnedPool {
    pub fn allocate(&mut self, context: u64, address: u64) {
        self.blocks.insert(context, address);
    }

    /// Gives the block's address, if its allocation was seen. Only a report's detail depends on it.
    pub fn free(&mut self, context: u64) -> Option<u64> {
        self.blocks.remove(&context)
    }

    /// Whether the pool has reused blocks after queries that are not counted as syncs. Any use of
    /// pinned memory could then look early.
    pub fn is_opaque(&self) -> bool {
        self.is_opaque
    }

    pub fn make_opaque(&mut self) {
        self.is_opaque = true;
    }

    pub fn cut(&mut self) {
        self.blocks = HandleMap::default();
    }
}
