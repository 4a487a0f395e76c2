//! How much memory one process holds, as far as its allocations and frees were seen.

use npusan_activity::{Block, Kind, Origin, limit};
use rustc_hash::FxHashMap;

limit!(ALLOCATIONS = "counted allocations": 65_536, "live runtime allocations in a process's memory figures",
    Detail("Further ones are not counted"));

/// All figures are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Handed out by the framework's allocator.
    pub allocated: i64,
    /// Taken from the runtime.
    pub reserved: i64,
    pub pinned: i64,
    /// Some of the process's life was not seen, so the figures are the net change in the rest.
    pub relative: bool,
}

#[derive(Default)]
pub struct Memory {
    usage: Usage,
    /// The runtime's free does not say how much it frees.
    sizes: FxHashMap<u64, u64>,
}

impl Memory {
    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn observe(&mut self, kind: &Kind) {
        match kind {
            Kind::Alloc(block) => self.allocate(block),
            Kind::Free { block, .. } => self.free(block),
            Kind::Cut(_) => self.usage.relative = true,
            _ => {}
        }
    }

    fn allocate(&mut self, block: &Block) {
        if block.origin.owner().is_none() {
            if ALLOCATIONS.is_reached(self.sizes.len()) {
                return;
            }
            self.sizes.insert(block.span.start, block.span.len);
        }
        let total = self.total(block.origin);
        *total = total.saturating_add_unsigned(block.span.len);
    }

    fn free(&mut self, block: &Block) {
        let len = match block.origin {
            Origin::Pool { .. } | Origin::KnownPool { .. } => block.span.len,
            _ => self.sizes.remove(&block.span.start).unwrap_or(block.span.len),
        };
        let total = self.total(block.origin);
        *total = total.saturating_sub_unsigned(len);
    }

    fn total(&mut self, origin: Origin) -> &mut i64 {
        match origin {
            Origin::Pool { .. } | Origin::KnownPool { .. } => &mut self.usage.allocated,
            Origin::Device => &mut self.usage.reserved,
            Origin::Pinned => &mut self.usage.pinned,
        }
    }
}
