//! Checked reads of strings and numbers from a file's bytes.

use memchr::memchr;
use npusan_activity::limit;

limit!(STRING_BYTES = "ELF string length": 16 << 10, "bytes of a symbol's name or of a literal",
    Detail("A longer one is not read"));

/// The C string at `offset`, without its terminator.
pub(super) fn string_at(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = bytes.get(offset..)?;
    Some(&rest[..memchr(0, &rest[..rest.len().min(STRING_BYTES.size)])?])
}

pub(super) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
