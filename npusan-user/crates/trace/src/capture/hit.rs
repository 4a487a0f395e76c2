//! A record from the ring, taken apart.

use bytemuck::pod_read_unaligned;
use npusan_common::plan::MAX_STEPS;
use npusan_common::record::{self, Call, Header, UNREADABLE, word};

use super::Chunk;

pub enum Record<'a> {
    Entry(Hit<'a>),
    Return(Hit<'a>),
    Stack { process: u32, payload: &'a [u8] },
    Bulk { header: Header, offset: usize, data: &'a [u8] },
    Source { header: Header, address: u64, data: &'a [u8] },
}

impl<'a> Record<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, payload) = bytes.split_at_checked(size_of::<Header>())?;
        let header: Header = pod_read_unaligned(header);
        match header.kind {
            record::ENTRY => Hit::parse(bytes).map(Self::Entry),
            record::RETURN => Hit::parse(bytes).map(Self::Return),
            record::STACK => Some(Self::Stack { process: header.process, payload }),
            record::BULK => {
                let [offset, len]: [u32; 2] = pod_read_unaligned(payload.get(..8)?);
                let data = payload[8..].get(..len as usize)?;
                Some(Self::Bulk { header, offset: offset as usize, data })
            }
            record::SOURCE => {
                let [address, len]: [u64; 2] = pod_read_unaligned(payload.get(..16)?);
                Some(Self::Source { header, address, data: payload[16..].get(..len as usize)? })
            }
            _ => None,
        }
    }
}

/// One call or return, with what its plan read.
pub struct Hit<'a> {
    pub call: Call,
    bytes: &'a [u8],
    starts: [u16; MAX_STEPS + 1],
}

impl<'a> Hit<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut call: Call = pod_read_unaligned(bytes.get(..size_of::<Call>())?);
        call.lens.get_mut(usize::from(call.chunks)..)?.fill(0);
        let mut starts = [0; MAX_STEPS + 1];
        let mut end = size_of::<Call>();
        for (start, &len) in starts.iter_mut().zip(&call.lens).take(call.chunks.into()) {
            *start = end as u16;
            if len != UNREADABLE {
                end += usize::from(len).next_multiple_of(8);
            }
        }
        (end <= bytes.len()).then_some(Self { call, bytes, starts })
    }

    /// The whole record, for `parse` to read again later.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn time(&self) -> u64 {
        self.call.header.time
    }

    /// Empty if the read was skipped; `None` if it failed.
    pub fn chunk(&self, chunk: Chunk) -> Option<&'a [u8]> {
        let (start, len) =
            (self.starts[usize::from(chunk.0)], self.call.lens[usize::from(chunk.0)]);
        (len != UNREADABLE).then(|| &self.bytes[start.into()..][..len.into()])
    }

    pub fn u64(&self, chunk: Chunk, offset: usize) -> Option<u64> {
        Some(pod_read_unaligned(self.chunk(chunk)?.get(offset..offset + 8)?))
    }

    pub fn u32(&self, chunk: Chunk, offset: usize) -> Option<u32> {
        Some(pod_read_unaligned(self.chunk(chunk)?.get(offset..offset + 4)?))
    }

    /// An array of `count` words, if all of it was read.
    pub fn words(&self, chunk: Chunk, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        let bytes = self.chunk(chunk)?.get(..usize::try_from(count).ok()?.checked_mul(8)?)?;
        Some(bytes.chunks_exact(8).map(pod_read_unaligned))
    }

    /// A C string, cut at the end of the first chunk that was read.
    pub fn text(&self, chunks: impl IntoIterator<Item = Chunk>) -> Option<&'a [u8]> {
        let bytes = chunks.into_iter().find_map(|chunk| self.chunk(chunk))?;
        let text = &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())];
        (!text.is_empty()).then_some(text)
    }

    pub fn arg(&self, position: usize) -> u64 {
        self.word(word::ARGUMENTS + position)
    }

    pub fn arg32(&self, position: usize) -> u32 {
        self.arg(position) as u32
    }

    pub fn frame(&self) -> u64 {
        self.word(word::FRAME)
    }

    pub fn return_address(&self) -> u64 {
        self.word(word::RETURN_ADDRESS)
    }

    pub fn instruction(&self) -> u64 {
        self.word(word::INSTRUCTION)
    }

    pub fn result(&self) -> u64 {
        self.word(word::RESULT)
    }

    /// The result as a C error code.
    pub fn status(&self) -> i32 {
        self.result() as i32
    }

    fn word(&self, index: usize) -> u64 {
        self.u64(Chunk(0), index * 8).unwrap_or(0)
    }
}
