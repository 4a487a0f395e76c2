//! Reads and writes that the compiler must make as they are written.
//!
//! They keep a value in map memory, whose contents the verifier does not track. They also stop the
//! compiler from dropping a mask that only the verifier needs.

#[inline(always)]
pub fn reload<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(place) }
}

#[inline(always)]
pub fn store<T>(place: &mut T, value: T) {
    // SAFETY: a mutable reference is valid for writes.
    unsafe { core::ptr::write_volatile(place, value) }
}
