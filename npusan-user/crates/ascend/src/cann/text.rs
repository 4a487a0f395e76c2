//! C strings that a probe could not read.
//!
//! A probe cannot bring a page in, and a name is often a literal that nothing has touched yet. Such
//! a name is in its library's file, which is still at hand when the process has exited.

use std::borrow::Cow;

use npusan_activity::NameId;
use npusan_trace::capture::{Chunk, Hit};

use crate::context::Cx;

const MAX_LEN: usize = 256;

impl Cx<'_> {
    /// The string at `address`, which `chunks` were to read.
    pub fn text<'a, const N: usize>(
        &self,
        hit: &Hit<'a>,
        chunks: [Chunk; N],
        address: u64,
    ) -> Option<Cow<'a, [u8]>> {
        // A short read may have stopped inside the string.
        let whole = |bytes: &[u8]| bytes.is_empty() || bytes.contains(&0) || bytes.len() >= MAX_LEN;
        if chunks.iter().any(|chunk| hit.chunk(*chunk).is_some_and(whole)) {
            return hit.text(chunks).map(Cow::Borrowed);
        }
        let literal = self.shared.stacks.literal(self.program.id, address)?;
        (!literal.is_empty()).then(|| literal[..literal.len().min(MAX_LEN)].to_vec().into())
    }

    /// As `text`, as a name.
    pub fn named<const N: usize>(
        &mut self,
        hit: &Hit,
        chunks: [Chunk; N],
        address: u64,
        otherwise: &str,
    ) -> NameId {
        let text = self.text(hit, chunks, address);
        self.name(text.as_deref().unwrap_or(otherwise.as_bytes()))
    }
}
