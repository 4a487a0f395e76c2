//! The ring buffer, each process's share of it, and the count of what did not fit.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_CONS_POS, BPF_RB_RING_SIZE};
use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use npusan_common::process::MAX_PROCESSES;
use npusan_common::record::Header;

/// The reader wakes on a timer: waking it would nearly double the cost of a hit.
pub const NO_WAKEUP: u64 = 1;

/// User space sets the size.
#[map]
pub static RING: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

/// By process slot.
#[map]
static LOST: Array<u32> = Array::with_max_entries(MAX_PROCESSES, 0);

/// What a process has put into the ring's last quarter.
#[repr(C)]
struct ReserveUse {
    /// How many quarters of the ring had been read when the count began.
    quarters_read: u64,
    bytes: u64,
}

/// By process slot.
#[map]
static RESERVE_USE: Array<ReserveUse> = Array::with_max_entries(MAX_PROCESSES, 0);

#[inline(always)]
pub fn lost(slot: u32) -> u32 {
    LOST.get(slot).copied().unwrap_or(0)
}

#[inline(always)]
pub fn count_loss(slot: u32) {
    if let Some(count) = LOST.get_ptr_mut(slot) {
        // SAFETY: the pointer is to a live, aligned map value.
        unsafe { atomic_xadd::<u32, u32, { AtomicOrdering::Relaxed }>(count, 1) };
    }
}

/// Whether more than this many quarters of the ring wait to be read.
#[inline(always)]
pub fn is_fuller_than(quarters: u64) -> bool {
    RING.query(BPF_RB_AVAIL_DATA.into()) > RING.query(BPF_RB_RING_SIZE.into()) / 4 * quarters
}

/// Whether the process in `slot` may send `len` bytes now.
#[inline(always)]
pub fn admits(slot: u32, len: u64) -> bool {
    !is_fuller_than(3) || take_from_reserve(slot, len)
}

/// A process may hold as much of the ring's last quarter as is still free, which is the dynamic
/// threshold of network switches. So any number of floods leave room for a quiet process, even
/// while the reader stands still. The count starts again whenever another quarter has been read.
#[inline(never)]
fn take_from_reserve(slot: u32, len: u64) -> bool {
    let Some(used) = RESERVE_USE.get_ptr_mut(slot) else { return false };
    // SAFETY: the pointer is to a live, aligned map value. Threads that race here can leave a
    // record out of the count, which only makes the share a little larger.
    let used = unsafe { &mut *used };
    let size = RING.query(BPF_RB_RING_SIZE.into());
    let free = size.saturating_sub(RING.query(BPF_RB_AVAIL_DATA.into()));
    let quarters_read = RING.query(BPF_RB_CONS_POS.into()) / (size / 4).max(1);
    let before = if used.quarters_read == quarters_read { used.bytes } else { 0 };
    let fits = before + 2 * len <= free;
    if fits {
        *used = ReserveUse { quarters_read, bytes: before + len };
    }
    fits
}

/// Sends the `len` bytes that start with `header`, and tells whether they fitted.
///
/// # Safety
/// Those bytes must lie within one map value or stack variable.
#[inline(always)]
pub unsafe fn send(header: *const Header, len: u64) -> bool {
    let ring = core::ptr::from_ref(&RING).cast_mut().cast();
    // SAFETY: the caller vouches for the bytes, and the verifier checks them.
    unsafe { bpf_ringbuf_output(ring, header.cast_mut().cast(), len, NO_WAKEUP) == 0 }
}

/// A plain assignment would become a `memmove`, which goes by bytes and costs the verifier dearly.
///
/// # Safety
/// `to` must be valid for writes.
#[inline(always)]
pub unsafe fn copy_header(to: *mut Header, from: &Header) {
    for word in 0..size_of::<Header>() / 8 {
        // SAFETY: a header is made of whole, aligned words, and the caller vouches for `to`.
        unsafe {
            let value = core::ptr::from_ref(from).cast::<u64>().add(word).read_volatile();
            to.cast::<u64>().add(word).write_volatile(value);
        }
    }
}
