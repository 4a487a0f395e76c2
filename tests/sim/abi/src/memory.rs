//! Loads and stores by address, as a device makes them.
//!
//! Every address comes from the program under test. Device and pinned memory stay mapped for the
//! life of the process, so a stale address gives wrong data and no crash. For any other address
//! the program vouches, as it does with CANN. No reference is formed, since racy programs are the
//! point.

use std::ptr;

#[inline]
pub fn load<T: Copy>(address: usize) -> T {
    // SAFETY: the address is mapped (see above), and is only ever read as plain data.
    unsafe { ptr::read_unaligned(address as *const T) }
}

#[inline]
pub fn store<T: Copy>(address: usize, value: T) {
    // SAFETY: the address is mapped and belongs to the program (see above).
    unsafe { ptr::write_unaligned(address as *mut T, value) }
}

#[inline]
pub fn copy(to: usize, from: usize, bytes: usize) {
    if bytes != 0 {
        // SAFETY: both ranges are mapped (see above), and `copy` lets them overlap.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) }
    }
}

pub fn fill(to: usize, byte: u8, bytes: usize) {
    if bytes != 0 {
        // SAFETY: the range is mapped and belongs to the program (see above).
        unsafe { ptr::write_bytes(to as *mut u8, byte, bytes) }
    }
}
