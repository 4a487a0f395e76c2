//! Reads a recording, which may be cut short, damaged or hostile.

use std::io::{self, Read};

use super::{Contents, LARGEST_BLOCK, MAGIC, Sealed, VERSION, unseal};
use crate::Activity;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty")]
    Empty,
    #[error("it is not a recording; `--record FILE` makes one")]
    NotARecording,
    #[error("it is cut short within its header, and holds no activity")]
    CutInHeader,
    #[error("its format is version {0}, and this npusan reads up to {VERSION}; use a newer npusan")]
    Newer(u32),
    #[error("it is corrupt at byte {offset}: {cause}")]
    Corrupt { offset: u64, cause: &'static str },
    #[error(
        "the block at byte {offset} holds an activity that this npusan does not know; \
         use the npusan that recorded it, or a newer one"
    )]
    Unknown { offset: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The writer did not finish. Nothing from this byte on could be used.
    CutAt(u64),
}

pub struct Reader<R> {
    input: R,
    contents: Contents,
    /// Where the block being read starts.
    offset: u64,
    packed: Vec<u8>,
    block: Vec<u8>,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self, Error> {
        let mut head = Vec::new();
        let whole = read_up_to(&mut input, MAGIC.len() + size_of::<Sealed>(), &mut head)?;
        if head.is_empty() {
            return Err(Error::Empty);
        }
        if head.iter().zip(MAGIC).any(|(&found, expected)| found != expected) {
            return Err(Error::NotARecording);
        }
        let sealed = head.last_chunk().filter(|_| whole).ok_or(Error::CutInHeader)?;
        // A later version may lay out the rest of its header differently.
        let version = u32::from_le_bytes(sealed.as_chunks().0[0]);
        if version > VERSION {
            return Err(Error::Newer(version));
        }
        let Some([VERSION, flags, _]) = unseal(sealed) else {
            let cause = "its header fails its checksum";
            return Err(Error::Corrupt { offset: MAGIC.len() as u64, cause });
        };
        let contents = Contents { latency_only: flags & 1 != 0 };
        let offset = head.len() as u64;
        Ok(Self { input, contents, offset, packed: Vec::new(), block: Vec::new() })
    }

    pub fn contents(&self) -> Contents {
        self.contents
    }

    /// Hands `visit` the activities of one block. Gives the ending once there are no more.
    pub fn next_block(&mut self, mut visit: impl FnMut(Activity)) -> Result<Option<Ending>, Error> {
        if let Some(ending) = self.load_block()? {
            return Ok(Some(ending));
        }
        let (mut rest, mut time) = (self.block.as_slice(), 0u64);
        while !rest.is_empty() {
            let ((step, process, thread, stack, kind), after) = postcard::take_from_bytes(rest)
                .map_err(|_| Error::Unknown { offset: self.offset })?;
            time = time.wrapping_add_signed(step);
            visit(Activity { time, process, thread, stack, kind });
            rest = after;
        }
        self.offset += (size_of::<Sealed>() + self.packed.len()) as u64;
        Ok(None)
    }

    fn load_block(&mut self) -> Result<Option<Ending>, Error> {
        let offset = self.offset;
        let corrupt = |cause| Error::Corrupt { offset, cause };
        read_up_to(&mut self.input, size_of::<Sealed>(), &mut self.packed)?;
        let Some(sealed) = self.packed.first_chunk() else {
            return Ok(Some(Ending::CutAt(offset)));
        };
        let Some([packed_len, len, checksum]) = unseal(sealed) else {
            return self.cut_or(corrupt("a block's header fails its checksum"));
        };
        let (packed_len, len) = (packed_len as usize, len as usize);
        if len == 0 {
            return match read_up_to(&mut self.input, 1, &mut self.packed)? {
                true => Err(corrupt("more data follows the end of the recording")),
                false => Ok(Some(Ending::Whole)),
            };
        }
        // LZ4 packs at best 255 to 1, so a small file cannot ask for much memory.
        if len > LARGEST_BLOCK.size.min(packed_len.saturating_mul(255))
            || packed_len > lz4_flex::block::get_maximum_output_size(len)
        {
            return Err(corrupt("a block has an impossible size"));
        }
        if !read_up_to(&mut self.input, packed_len, &mut self.packed)? {
            return Ok(Some(Ending::CutAt(offset)));
        }
        if crc32fast::hash(&self.packed) != checksum {
            return self.cut_or(corrupt("a block fails its checksum"));
        }
        self.block.resize(len, 0);
        match lz4_flex::block::decompress_into(&self.packed, &mut self.block) {
            Ok(unpacked) if unpacked == len => Ok(None),
            _ => Err(corrupt("a block cannot be unpacked")),
        }
    }

    /// After a power cut, a file system may keep a file's length but not its last pages. So bad
    /// bytes that run into a stretch of zeros, and nothing else, are a cut rather than damage.
    fn cut_or(&mut self, damage: Error) -> Result<Option<Ending>, Error> {
        let mut zeros = self.packed.iter().rev().take_while(|&&byte| byte == 0).count();
        let mut more = zeros > 0;
        while more {
            more = read_up_to(&mut self.input, 1 << 16, &mut self.packed)?;
            if self.packed.iter().any(|&byte| byte != 0) {
                return Err(damage);
            }
            zeros += self.packed.len();
        }
        if zeros >= size_of::<u32>() { Ok(Some(Ending::CutAt(self.offset))) } else { Err(damage) }
    }
}

/// Replaces `buffer` with the next `len` bytes, or all that are left. Tells whether it got `len`.
fn read_up_to(input: &mut impl Read, len: usize, buffer: &mut Vec<u8>) -> io::Result<bool> {
    buffer.clear();
    Ok(input.take(len as u64).read_to_end(buffer)? == len)
}
