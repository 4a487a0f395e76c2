//! Digests of an upload's source, by which the checker sees that the host has changed it.
//!
//! The checker compares pieces with equal spans. So a source is cut at aligned addresses, and uploads
//! that only overlap have pieces in common.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use npusan_activity::span::intersection;
use npusan_activity::{Kind, Piece, Span, StreamId, limit};
use npusan_common::record::{SOURCE_PART, SOURCE_PARTS};
use npusan_trace::capture::{Chunk, Hit, Number, Read, Reads, Spread};

use super::copy::{Memcpy, UPLOAD};
use crate::context::Context;
use crate::state::memory::DEVICE_ADDRESSES;

limit!(BYTES = "digested source": SOURCE_PART * SOURCE_PARTS, "bytes of the pages that one call uploads from",
    Detail("Of the rest, only 512 bytes in the middle and at the end of a plain copy are compared"));
limit!(ROWS = "digested rows": 1024, "rows of a 2D upload", Detail("Further ones are not compared"));

/// A source up to this size comes with its call's own record, which costs the ring less.
const HEAD: u16 = 2048;
const WINDOW: i32 = 512;
/// The size of a piece. The first one and a shorter last one are also cut into words.
const BLOCK: u64 = 256;
const WORD: u64 = 8;

/// Where the bytes of an upload's source are found. Only their digests are kept.
#[derive(Clone, Copy)]
pub enum Sampled {
    /// In records of their own, and in these chunks: its start, its middle and its end.
    Plain([Chunk; 3]),
    /// Only in records of their own.
    Spread,
}

fn if_upload(read: Read, kind: Number) -> Read {
    read.when(kind, UPLOAD.into()..=UPLOAD.into())
}

pub fn sample(reads: &mut Reads, source: Number, len: Number, kind: Number) -> Sampled {
    let whole = if_upload(Read::new(source, len), kind);
    reads.sources(whole, Spread::LongerThan(HEAD), DEVICE_ADDRESSES);
    let head = reads.read(whole.at_most(HEAD));
    let mut window = |end: Number| {
        reads.read(
            Read::new(end.plus(-WINDOW), WINDOW)
                .after(head)
                .when(len, u64::from(HEAD) + 1..=u64::MAX),
        )
    };
    let [middle, end] = [1, 0].map(|halvings| window(source.plus_scaled(len, 1, halvings)));
    Sampled::Plain([head, middle, end])
}

/// `first_row` is as long as the pitch.
pub fn sample_rows(reads: &mut Reads, first_row: Read, rows: Number, kind: Number) -> Sampled {
    reads.sources(if_upload(first_row, kind), Spread::Rows(rows), DEVICE_ADDRESSES);
    Sampled::Spread
}

/// The chunks hold the addresses and the lengths of `count` sources.
pub fn sample_list(reads: &mut Reads, [addresses, lens]: [Chunk; 2], count: Number) -> Sampled {
    reads.sources(Read::new(addresses.u64(0), lens.u64(0)), Spread::List(count), DEVICE_ADDRESSES);
    Sampled::Spread
}

/// Emits the digests of the uploads among `copies`. Their launch must follow.
pub fn emit(cx: &mut Context, stream: StreamId, copies: &[Memcpy], call: &Hit, sampled: Sampled) {
    let sent = cx.thread.sources.take(call.time());
    let mut runs: Vec<_> = sent.iter().map(|(start, bytes)| (*start, &bytes[..])).collect();
    let mut pieces = Vec::new();
    if let (Sampled::Plain([head, middle, tail]), [copy]) = (sampled, copies) {
        let (source, chunk) = (copy.source(), |chunk| call.chunk(chunk).unwrap_or_default());
        if runs.is_empty() {
            runs.push((source.start, chunk(head)));
        }
        for (end, window) in [(source.len / 2, middle), (source.len, tail)] {
            let start = source.start.wrapping_add(end).wrapping_sub(WINDOW as u64);
            pieces.push(piece((start, chunk(window))));
        }
    }
    for copy in copies.iter().filter(|copy| copy.is_upload(cx.memory())) {
        for (index, row) in copy.source_rows().take(ROWS.size).enumerate() {
            // The sources of a batch may overlap, and one run is enough for each.
            let within = runs.iter().filter_map(|&run| part_of(run, row));
            let Some(run) = within.max_by_key(|(_, bytes)| bytes.len()) else { continue };
            cut_up(run, index == 0, &mut pieces);
        }
    }
    pieces.retain(|piece| piece.span.len > 0);
    if !pieces.is_empty() && !cx.process.pinned_pool.is_opaque() {
        cx.emit(Kind::Sample { stream, pieces: pieces.into() });
    }
}

/// Bytes, and the address of the first.
type Run<'a> = (u64, &'a [u8]);

fn part_of((start, bytes): Run, wanted: Span) -> Option<Run> {
    let part = intersection(Span { start, len: bytes.len() as u64 }, wanted);
    let offset = part.start.checked_sub(start)? as usize;
    Some((part.start, bytes.get(offset..)?.get(..(part.len as usize).min(BYTES.size))?))
}

fn piece((start, bytes): Run) -> Piece {
    // The key is in no output, so a recording's digests cannot be turned back into the data.
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    Piece { span: Span { start, len: bytes.len() as u64 }, digest: KEY.hash_one(bytes) }
}

/// Cuts the run at each address that is a multiple of `size`.
fn aligned((mut start, mut bytes): Run, size: u64) -> impl Iterator<Item = Run> {
    std::iter::from_fn(move || {
        let len = ((size - start % size) as usize).min(bytes.len());
        let part = (start, bytes.split_off(..len).filter(|part| !part.is_empty())?);
        start = start.wrapping_add(len as u64);
        Some(part)
    })
}

/// With `in_words`, short uploads of different lengths have pieces in common too.
fn cut_up(run: Run, in_words: bool, pieces: &mut Vec<Piece>) {
    for (index, block) in aligned(run, BLOCK).enumerate() {
        let is_whole = block.1.len() as u64 == BLOCK;
        if is_whole || !in_words {
            pieces.push(piece(block));
        }
        if in_words && (index == 0 || !is_whole) {
            pieces.extend(aligned(block, WORD).map(piece));
        }
    }
    // The shortest upload is often a single 32-bit item.
    pieces.extend(run.1.get(..4).filter(|_| in_words).map(|item| piece((run.0, item))));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(memory: &[u8], range: std::ops::Range<usize>) -> Vec<Piece> {
        let mut pieces = Vec::new();
        cut_up((range.start as u64, &memory[range]), true, &mut pieces);
        pieces
    }

    fn differ(old: &[Piece], new: &[Piece]) -> bool {
        old.iter().any(|old| new.iter().any(|new| old.span == new.span && old.digest != new.digest))
    }

    #[test]
    fn any_changed_byte_shows_in_the_same_range_and_in_a_shared_block() {
        let (before, whole, part) = (vec![0; 1200], 3..1111, 200..900);
        let old = pieces(&before, whole.clone());
        assert!(!differ(&old, &pieces(&before, part.clone())));
        for changed in 0..before.len() {
            let mut after = before.clone();
            after[changed] = 1;
            assert_eq!(differ(&old, &pieces(&after, whole.clone())), whole.contains(&changed));
            assert_eq!(differ(&old, &pieces(&after, part.clone())), (200..768).contains(&changed));
        }
    }
}
