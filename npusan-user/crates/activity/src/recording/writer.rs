//! Writes a recording.

use std::io::{self, Write};

use super::{BLOCK_BYTES, Contents, LARGEST_BLOCK, MAGIC, VERSION, seal};
use crate::Activity;

pub struct Writer<W> {
    output: W,
    block: Vec<u8>,
    /// Times are stored as differences, which take two or three bytes rather than nine.
    previous_time: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W, contents: Contents) -> io::Result<Self> {
        // In one write, so that an output which fails in the background never fails this call.
        output
            .write_all(&[&MAGIC[..], &seal([VERSION, contents.latency_only.into(), 0])].concat())?;
        Ok(Self { output, block: Vec::new(), previous_time: 0 })
    }

    pub fn write(&mut self, activity: &Activity) -> io::Result<()> {
        let Activity { time, process, thread, stack, kind } = activity;
        let step = time.wrapping_sub(self.previous_time).cast_signed();
        self.previous_time = *time;
        postcard::to_io(&(step, process, thread, stack, kind), &mut self.block)
            .map_err(io::Error::other)?;
        if self.block.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Closes the open block, so that a crash loses nothing written so far.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.block.is_empty() {
            return Ok(());
        }
        if self.block.len() > LARGEST_BLOCK.size {
            return Err(io::Error::other("one activity is too large for a recording"));
        }
        let packed = lz4_flex::block::compress(&self.block);
        let header = [packed.len() as u32, self.block.len() as u32, crc32fast::hash(&packed)];
        self.block.clear();
        self.previous_time = 0;
        self.output.write_all(&seal(header))?;
        self.output.write_all(&packed)?;
        self.output.flush()
    }

    /// Marks the recording as whole.
    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.output.write_all(&seal([0; 3]))?;
        self.output.flush()
    }
}
