//! The caching allocator's `Block`, as a probe or a read from outside copies it.

use bytemuck::pod_read_unaligned;
use npusan_activity::Span;

use super::BlockLayout;

/// The survey checks this against the library's own getters.
pub const LAYOUT: BlockLayout = BlockLayout { size: 0x30, ptr: 0x48 };
/// How many of a block's bytes are needed.
pub const LEN: usize = LAYOUT.ptr as usize + 8;
const STREAM: u64 = 8;
const RECORDED_STREAMS: u64 = 0x28;

pub struct RawBlock {
    pub device: u32,
    /// The handle of the stream that owns it.
    pub stream: u64,
    /// How many streams `record_stream` has named for it.
    pub recorded_streams: u64,
    pub span: Span,
}

impl RawBlock {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..LEN)?;
        let word = |offset: u64| pod_read_unaligned(&bytes[offset as usize..][..8]);
        Some(Self {
            device: pod_read_unaligned(&bytes[..4]),
            stream: word(STREAM),
            recorded_streams: word(RECORDED_STREAMS),
            span: Span { start: word(LAYOUT.ptr), len: word(LAYOUT.size) },
        })
    }
}
