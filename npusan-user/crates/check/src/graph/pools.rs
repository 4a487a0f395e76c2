//! Which blocks belong to a graph's private pool.
//!
//! Such a block stays its graph's after it is freed, and only a capture into the same pool can be
//! given it again. The allocator's own fields tell a block's pool. Where they are not known, a block
//! counts as private if its stream was capturing when it was allocated.

use npusan_activity::{Origin, PoolId, StreamId, limit};
use rustc_hash::FxHashSet;

use crate::memory::Freed;

limit!(KNOWN = "pools of graphs": 1 << 16, "pools, and streams that have captured, of a process",
    Refuses("Every private pool is taken for a graph's"));

#[derive(Default)]
pub struct GraphPools {
    /// A private pool that no graph uses, such as a `MemPool`, is like the common one.
    pools: FxHashSet<PoolId>,
    have_captured: FxHashSet<StreamId>,
}

impl GraphPools {
    pub fn note_pool(&mut self, pool: PoolId) {
        if !KNOWN.is_reached(self.pools.len()) {
            self.pools.insert(pool);
        }
    }

    pub fn note_capturing(&mut self, stream: StreamId) {
        if !KNOWN.is_reached(self.have_captured.len()) {
            self.have_captured.insert(stream);
        }
    }

    pub fn contains(&self, pool: PoolId) -> bool {
        self.pools.contains(&pool) || KNOWN.is_reached(self.pools.len())
    }

    /// Whether a block that is allocated now is a graph's. `capturing` is true of its stream.
    pub fn allocate(&mut self, origin: Origin, capturing: bool) -> bool {
        match origin {
            Origin::KnownPool { private: Some(pool), .. } => {
                if capturing {
                    self.note_pool(pool);
                }
                self.contains(pool)
            }
            Origin::Pool { .. } => capturing,
            _ => false,
        }
    }

    /// Whether the block that was just freed is a graph's.
    pub fn holds(&self, freed: &Freed) -> bool {
        match freed.origin {
            Origin::KnownPool { private, .. } => private.is_some_and(|pool| self.contains(pool)),
            Origin::Pool { owner } if freed.allocation.allocated.is_none() => {
                self.have_captured.contains(&owner)
            }
            _ => freed.private.is_some(),
        }
    }
}
