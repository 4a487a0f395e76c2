//! Remembers the native frames below each Python instruction, since they are slow to unwind.
//!
//! An instruction that reaches a probe with the same stack pointer again is taken to have come
//! through the same native functions.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

const SLOTS: u32 = 1 << 14;

#[repr(C)]
struct Entry {
    key: u64,
    /// The path's hash, exclusive-or `key`. So an entry that two threads tear matches no path.
    check: u64,
}

/// Placed by the path's hash. Where two collide, one is unwound again.
#[map]
static CALLEES: Array<Entry> = Array::with_max_entries(SLOTS, 0);

/// The key of the native stack that was remembered for `path`, or 0.
#[inline(always)]
pub fn recall(path: u64) -> u64 {
    let Some(entry) = CALLEES.get((path >> 32) as u32 % SLOTS) else { return 0 };
    let key = super::reload(&entry.key);
    if entry.check == path ^ key { key } else { 0 }
}

#[inline(always)]
pub fn remember(path: u64, key: u64) {
    if let Some(entry) = CALLEES.get_ptr_mut((path >> 32) as u32 % SLOTS) {
        // SAFETY: an array's values are never freed, and `recall` notices a torn one.
        unsafe { *entry = Entry { key, check: path ^ key } };
    }
}
