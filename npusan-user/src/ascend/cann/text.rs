//! C strings that a probe could not read.
//!
//! A probe cannot bring a page in, and a name is often a literal that nothing has touched yet. Such
//! a name does not change, so it can be read afterwards.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::activity::NameId;
use crate::ascend::context::Cx;
use crate::capture::{Chunk, Hit};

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
        let memory = File::open(format!("/proc/{}/mem", self.program.pid)).ok()?;
        let mut bytes = vec![0; MAX_LEN];
        let len = memory.read_at(&mut bytes, address).ok()?;
        bytes.truncate(memchr::memchr(0, &bytes[..len]).filter(|end| *end > 0)?);
        Some(Cow::Owned(bytes))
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
