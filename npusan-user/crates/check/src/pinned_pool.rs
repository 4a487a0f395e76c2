//! The last owner of each block of the framework's pinned pool, for a finding to show.
//!
//! A block is judged when it is handed out again. The pool waits for the copies that the framework
//! has told it of by querying events, which reach the checker as `Kind::FrameworkQuery`.

use npusan_activity::{Span, limit};
use rustc_hash::FxHashMap;

use crate::finding::{Allocation, Place};

limit!(BLOCKS = "pinned blocks": 1 << 14, "blocks of a process's pinned pool",
    Detail("A finding does not show where older ones were allocated and freed"));

#[derive(Default)]
pub struct PinnedPool(FxHashMap<u64, Allocation>);

fn allocation(span: Span, allocated: Option<Place>) -> Allocation {
    Allocation { span, owner: None, allocated, freed: None, record_streams: Vec::new() }
}

impl PinnedPool {
    /// Gives what is known of the bytes' last owner.
    pub fn allocate(&mut self, span: Span, at: Place) -> Allocation {
        BLOCKS.clear_if_full(&mut self.0);
        let last = self.0.insert(span.start, allocation(span, Some(at)));
        Allocation { span, ..last.unwrap_or_else(|| allocation(span, None)) }
    }

    pub fn free(&mut self, address: u64, at: Place) {
        if let Some(block) = self.0.get_mut(&address) {
            block.freed = Some(at);
        }
    }
}
