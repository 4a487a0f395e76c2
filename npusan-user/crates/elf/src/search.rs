//! Byte search through the C library, which is optimised whatever this build's profile is. The
//! `memchr` crate is not, and a debug build would spend seconds on 80 MB of code.

/// The index of the first `byte` in `haystack`.
pub fn find_byte(haystack: &[u8], byte: u8) -> Option<usize> {
    let start = haystack.as_ptr();
    // SAFETY: the pointer and the length describe one live slice, which memchr only reads.
    let found = unsafe { libc::memchr(start.cast(), byte.into(), haystack.len()) };
    if found.is_null() { None } else { Some(found as usize - start as usize) }
}

/// The index of the first `needle` in `haystack`.
pub fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    let start = haystack.as_ptr();
    // SAFETY: each pointer and its length describe one live slice, which memmem only reads.
    let found =
        unsafe { libc::memmem(start.cast(), haystack.len(), needle.as_ptr().cast(), needle.len()) };
    if found.is_null() { None } else { Some(found as usize - start as usize) }
}
