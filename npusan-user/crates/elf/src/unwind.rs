//! The bounds of functions, from the unwind tables that stripping leaves.
//!
//! Only the 32-bit relative encodings that every linker writes for these architectures are read.

use super::Elf;
use super::elf::u32_at;

/// Version 1, then the encodings of the pointer to `.eh_frame`, of the count and of the table.
const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// The code that one unwind entry describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    /// It starts inside a stack frame, so it is a rarely run part that the compiler moved out of
    /// some function, and not a function.
    pub cold: bool,
}

impl Extent {
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

impl Elf {
    /// The function, or cold part of one, that holds `address`.
    pub fn extent(&self, address: u64) -> Option<Extent> {
        let base = self.unwind_table?;
        let header = self.bytes_from(base)?.strip_prefix(&HEADER)?;
        let rows = header.get(8..)?.as_chunks::<8>().0.get(..u32_at(header, 4)? as usize)?;
        let after = rows.partition_point(|row| relative(base, row, 0) <= Some(address));
        let row = &rows[after.checked_sub(1)?];
        let (start, entry) = (relative(base, row, 0)?, relative(base, row, 4)?);

        // An entry holds its length, its parent, its start, its size and then what is below.
        let bytes = self.bytes_from(entry)?;
        let bytes = bytes.get(..4 + u32_at(bytes, 0)? as usize)?;
        if relative(entry + 8, bytes, 8)? != start {
            return None;
        }
        let end = start.checked_add(u32_at(bytes, 12)?.into())?;
        let augmentation = usize::from(*bytes.get(16)?);
        let cold = bytes.get(17 + augmentation).is_some_and(|&first| changes_frame(first));
        Some(Extent { start, end, cold }).filter(|extent| extent.contains(address))
    }
}

/// The address given by the signed 32-bit distance from `base` that lies at `offset`.
fn relative(base: u64, bytes: &[u8], offset: usize) -> Option<u64> {
    base.checked_add_signed((u32_at(bytes, offset)? as i32).into())
}

/// Whether a call frame instruction is anything but padding or a step to later code.
fn changes_frame(opcode: u8) -> bool {
    !matches!(opcode, 0x00..=0x04 | 0x40..=0x7f)
}
