//! The activity stream as a file. docs/reference/recordings.md gives the layout.
//!
//! A recording is a header, then blocks that each stand alone, then an empty block that marks the
//! end. Every byte after the version is under a checksum, so damage is never taken for data, and
//! a damaged length is never taken for a file that was cut short.

mod merger;
mod reader;
mod writer;

pub use merger::Merger;
pub use reader::{Ending, Error, Reader};
pub use writer::Writer;

use crate::limit;

/// The last bytes catch a copy that changed line ends, as PNG's do.
const MAGIC: [u8; 12] = *b"\x89npusan\0\r\n\x1a\n";
const VERSION: u32 = 1;
/// A block is closed once it holds this much.
const BLOCK_BYTES: usize = 256 << 10;
limit!(LARGEST_BLOCK = "recording block": 128 << 20, "bytes of one block, which a large download can stretch",
    Refuses("The recording is not written, or not read"));

/// What was asked for when it was made, as far as that limits what a replay can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub latency_only: bool,
}

/// Whether a file that starts with these bytes is a recording.
pub fn is_recording(start: &[u8]) -> bool {
    start.starts_with(&MAGIC)
}

/// Three numbers and their checksum. The file's header and each block's have this shape.
type Sealed = [u8; 16];

fn seal(numbers: [u32; 3]) -> Sealed {
    let mut sealed = [0; 16];
    sealed[..12].copy_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
    let checksum = crc32fast::hash(&sealed[..12]);
    sealed[12..].copy_from_slice(&checksum.to_le_bytes());
    sealed
}

fn unseal(sealed: &Sealed) -> Option<[u32; 3]> {
    let numbers = std::array::from_fn(|index| u32::from_le_bytes(sealed.as_chunks().0[index]));
    (seal(numbers) == *sealed).then_some(numbers)
}
