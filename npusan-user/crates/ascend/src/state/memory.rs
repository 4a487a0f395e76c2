//! Which addresses the runtime has allocated, on the device or as pinned memory on the host.

use std::collections::BTreeMap;
use std::ops::Range;

use npusan_activity::limit::Overflows;
use npusan_activity::{Span, limit};
use rustc_hash::FxHashSet;

limit!(ALLOCATIONS = "runtime allocations": 1 << 18, "live allocations of CANN in a process",
    Hides("Further ones count as if they were older than the attach"));
limit!(GRANULES = "address granules": 4096, "stretches of 4 GiB in which a process has allocated",
    Hides("A kernel's pointers into further ones are taken for numbers"));

/// Where the driver maps ordinary device memory.
pub const DEVICE_ADDRESSES: Range<u64> = 16 * TIB..24 * TIB;
/// Where it maps all that it allocates: pinned memory at 7 or 8 TiB, managed memory from 9, pools
/// from 12, and the rest from 16. It can go past 40 TiB, but so can the heap and the libraries.
const DRIVER_ADDRESSES: [Range<u64>; 2] = [7 * TIB..14 * TIB, 16 * TIB..40 * TIB];
const TIB: u64 = 1 << 40;

#[derive(Default)]
pub struct Memory {
    allocations: BTreeMap<u64, Allocation>,
    overflowed: bool,
    /// The highest end of any memory that has been freed.
    freed_end: u64,
    /// The granules in which anything has ever been allocated.
    granules: FxHashSet<u32>,
}

pub struct Allocation {
    pub len: u64,
    pub time: u64,
    /// It is a queue thread's workspace, which no launch is seen to touch.
    pub private: bool,
}

impl Memory {
    pub fn note_address(&mut self, address: u64, overflows: &mut Overflows) {
        let granule = granule(address);
        if !self.granules.contains(&granule) && overflows.admit(&GRANULES, self.granules.len()) {
            self.granules.insert(granule);
        }
    }

    pub fn insert(&mut self, start: u64, allocation: Allocation, overflows: &mut Overflows) {
        let end = Span { start, len: allocation.len }.end();
        for granule in (granule(start)..=granule(end)).take(GRANULES.size) {
            self.note_address(u64::from(granule) << 32, overflows);
        }
        if overflows.admit(&ALLOCATIONS, self.allocations.len()) {
            self.allocations.insert(start, allocation);
        } else {
            self.overflowed = true;
        }
    }

    pub fn starts_allocation(&self, address: u64) -> bool {
        self.allocations.contains_key(&address)
    }

    pub fn remove(&mut self, start: u64) -> Option<Allocation> {
        self.allocations.remove(&start)
    }

    pub fn note_freed(&mut self, span: Span) {
        self.freed_end = self.freed_end.max(span.start.saturating_add(span.len.max(1)));
    }

    /// The freed memory that a mapping of unknown size at `start` can cover. Such a mapping can
    /// reach as far as the next allocation.
    pub fn freed_after(&self, start: u64) -> Span {
        let next = self.allocations.range(start..).next().map_or(u64::MAX, |(next, _)| *next);
        Span { start, len: next.min(self.freed_end).saturating_sub(start) }
    }

    /// `seen_from_start` says that every allocation of the process has been probed.
    pub fn address_space(&self, seen_from_start: bool) -> AddressSpace<'_> {
        AddressSpace { memory: self, complete: seen_from_start && !self.overflowed }
    }
}

/// Answers questions about addresses.
#[derive(Clone, Copy)]
pub struct AddressSpace<'a> {
    memory: &'a Memory,
    /// Every live allocation is known.
    complete: bool,
}

impl AddressSpace<'_> {
    /// Whether the device can reach it, pinned or its own. `None` if it could have been pinned
    /// unseen.
    pub fn is_pinned(&self, address: u64) -> Option<bool> {
        if self.is_runtime_memory(address) {
            return Some(true);
        }
        self.complete.then_some(false)
    }

    pub fn is_runtime_memory(&self, address: u64) -> bool {
        DRIVER_ADDRESSES.iter().any(|range| range.contains(&address)) || self.is_allocated(address)
    }

    pub fn is_device_memory(&self, address: u64) -> bool {
        DEVICE_ADDRESSES.contains(&address)
    }

    pub fn is_allocated(&self, address: u64) -> bool {
        let before = self.memory.allocations.range(..=address).next_back();
        before.is_some_and(|(start, allocation)| address - start < allocation.len)
    }

    /// Whether a word of a kernel's arguments could point at the runtime's memory, freed or not.
    pub fn could_be_pointer(&self, word: u64) -> bool {
        let near_one = word >> 32 != 0 && self.memory.granules.contains(&granule(word));
        near_one || !self.complete && DEVICE_ADDRESSES.contains(&word)
    }
}

/// A word's high half. Two 32-bit scalars pass for a pointer only if the second is one in use.
fn granule(address: u64) -> u32 {
    (address >> 32) as u32
}
