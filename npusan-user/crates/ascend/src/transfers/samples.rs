//! Digests of an upload's source, by which the checker sees that the host has changed it.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use npusan_activity::{Piece, Span};
use npusan_trace::capture::{Chunk, Hit, Number, Read, Reads};

use super::copy::UPLOAD;

/// Of an upload's source, this much of the start is sampled; then a window in the middle and one
/// at the end.
const HEAD: u16 = 2048;
const WINDOW: i32 = 512;

/// The parts of an upload's source that the probe copies. Only their digests are kept.
#[derive(Clone, Copy)]
pub struct Sampled([Chunk; 3]);

pub fn sample(reads: &mut Reads, source: Number, len: Number, kind: Number) -> Sampled {
    let head =
        reads.read(Read::new(source, len).at_most(HEAD).when(kind, UPLOAD.into()..=UPLOAD.into()));
    let mut window = |end: Number| {
        reads.read(
            Read::new(end.plus(-WINDOW), WINDOW)
                .after(head)
                .when(len, u64::from(HEAD) + 1..=u64::MAX),
        )
    };
    Sampled([head, window(source.plus_scaled(len, 1, 1)), window(source.plus_scaled(len, 1, 0))])
}

pub fn pieces(hit: &Hit, Sampled([head, middle, tail]): Sampled, source: Span) -> Box<[Piece]> {
    // The key is in no output, so a recording's digests cannot be turned back into the data.
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let piece = |start: u64, bytes: &[u8]| Piece {
        span: Span { start, len: bytes.len() as u64 },
        digest: KEY.hash_one(bytes),
    };
    let chunk = |chunk| hit.chunk(chunk).unwrap_or_default();
    // Prefixes, so that uploads of different lengths from one buffer have pieces in common.
    let head = chunk(head);
    let prefixes =
        (2..).map(|power| 1 << power).take_while(|len| *len < head.len()).chain([head.len()]);
    let prefixes = prefixes.map(|len| piece(source.start, &head[..len]));
    let windows = [(source.len / 2, middle), (source.len, tail)].map(|(end, window)| {
        piece(source.start.wrapping_add(end).wrapping_sub(WINDOW as u64), chunk(window))
    });
    prefixes.chain(windows).filter(|piece| piece.span.len > 0).collect()
}
