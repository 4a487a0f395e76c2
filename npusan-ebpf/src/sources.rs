//! Sends the memory that a call is about to upload, of which user space keeps digests.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use npusan_common::plan::Sources;
use npusan_common::record::{self, SOURCE_PART, SOURCE_PARTS, Source};

use crate::chunks::Chunks;
use crate::ring::{self, NO_WAKEUP, RING};
use crate::volatile::{reload, store};

/// How far the sending has got. It lives in the thread's map value, of which the verifier knows
/// nothing, so every turn of the loop looks the same to it.
#[repr(C)]
pub struct Cursor {
    /// How many sources there are, and how many have been begun.
    count: u64,
    begun: u64,
    /// What is left of the source in hand.
    address: u64,
    left: u64,
}

#[inline(never)]
pub fn send(chunks: &Chunks, cursor: &mut Cursor, sources: &Sources) -> u64 {
    // Sources can be large, and must not crowd out the records whose loss would make a cut.
    if !chunks.applies(&sources.first) || ring::is_fuller_than(1) {
        return 0;
    }
    let count = chunks.field(&sources.count) + u64::from(sources.count.bytes == 0);
    store(&mut cursor.count, count);
    store(&mut cursor.begun, 0);
    store(&mut cursor.left, 0);
    for _ in 0..SOURCE_PARTS {
        if !send_part(chunks, cursor, sources) {
            break;
        }
    }
    0
}

/// Returns false if there is no more to send.
#[inline(never)]
fn send_part(chunks: &Chunks, cursor: &mut Cursor, sources: &Sources) -> bool {
    if reload(&cursor.left) == 0 {
        let index = reload(&cursor.begun);
        if index >= reload(&cursor.count) {
            return false;
        }
        store(&mut cursor.begun, index + 1);
        let address = chunks.field_after(&sources.first.address.base, index as u16 * 8);
        let len = chunks.field_after(&sources.first.len.base, index as u16 * 8);
        let len = len.wrapping_mul(chunks.field(&sources.rows).max(1));
        if len <= sources.longer_than
            || address.wrapping_sub(sources.skipped_start) < sources.skipped_len
        {
            return true;
        }
        store(&mut cursor.address, address);
        store(&mut cursor.left, len);
    }
    // A part ends where a page does, so it is readable whole or not at all.
    let (address, left) = (reload(&cursor.address), reload(&cursor.left));
    let in_page = SOURCE_PART as u64 - address % SOURCE_PART as u64;
    // From 1 to SOURCE_PART, in a form that the verifier can follow.
    let len = (reload(&left.min(in_page).wrapping_sub(1)) & (SOURCE_PART as u64 - 1)) + 1;
    store(&mut cursor.address, address.wrapping_add(len));
    store(&mut cursor.left, left.wrapping_sub(len));
    // No branch from here to `submit`, for the reason that `Chunks::send_bulk` gives.
    let Some(mut entry) = RING.reserve::<Source>(0) else { return false };
    let part = entry.as_mut_ptr();
    // SAFETY: the entry is ours until it is submitted, and `len` is within its data.
    unsafe {
        ring::copy_header(&raw mut (*part).header, &chunks.call.header);
        (*part).header.kind = record::SOURCE;
        (*part).address = address;
        let error = bpf_probe_read_user((&raw mut (*part).data).cast(), len as u32, address as _);
        (*part).len = len & !reload(&(error >> 63)) as u64;
    }
    entry.submit(NO_WAKEUP);
    true
}
