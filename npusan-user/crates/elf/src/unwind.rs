//! The unwind tables, which stripping leaves, and the bounds of functions that they give.

use gimli::{
    BaseAddresses, CallFrameInstruction, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindSection, Vendor,
};

use super::{Arch, Elf};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// An entry of `.eh_frame`, with what gimli needs to evaluate it.
pub struct UnwindEntry<'a> {
    pub entry: FrameDescriptionEntry<Bytes<'a>>,
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
}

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
    /// The unwind entry that covers `address`.
    pub fn unwind_entry(&self, address: u64) -> Option<UnwindEntry<'_>> {
        let header_at = self.unwind_table()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_at);
        let header =
            EhFrameHdr::new(self.bytes_from(header_at)?, LittleEndian).parse(&bases, 8).ok()?;
        let section_at = header.eh_frame_ptr().direct().ok()?;
        let bases = bases.set_eh_frame(section_at);
        let mut section = EhFrame::new(self.bytes_from(section_at)?, LittleEndian);
        if self.arch() == Arch::Aarch64 {
            section.set_vendor(Vendor::AArch64);
        }
        // gimli's `fde_for_address` would subtract unchecked.
        let entry_at = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        let offset = usize::try_from(entry_at.checked_sub(section_at)?).ok()?;
        let entry =
            section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset).ok()?;
        entry.contains(address).then_some(UnwindEntry { entry, section, bases })
    }

    /// The function, or cold part of one, that holds `address`.
    pub fn extent(&self, address: u64) -> Option<Extent> {
        use CallFrameInstruction::{AdvanceLoc, Nop, SetLoc};
        let UnwindEntry { entry, section, bases } = self.unwind_entry(address)?;
        let start = entry.initial_address();
        // The entry of a cold part describes a frame before it steps to any later code.
        let first = entry.instructions(&section, &bases).next();
        let cold = !matches!(first, Ok(None | Some(Nop | AdvanceLoc { .. } | SetLoc { .. })));
        Some(Extent { start, end: start.checked_add(entry.len())?, cold })
    }
}
