//! Turns `.eh_frame` into the simple rules by which the probe, too, can unwind.

use gimli::{
    AArch64, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindSection, Vendor, X86_64,
};
use npusan_common::stack::{Cursor, MAX_NATIVE_FRAMES, PAGE, Rule, StackCopy};
use npusan_elf::{Arch, Elf};

/// The addresses of a copied stack's frames, innermost first.
pub fn frames(copy: &StackCopy, mut rule_at: impl FnMut(u64) -> Rule) -> Vec<u64> {
    let first_page = copy.start.stack & !(PAGE as u64 - 1);
    let read = |address: u64| {
        let rest = copy.pages.as_flattened().get(address.wrapping_sub(first_page) as usize..);
        rest.and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
    };
    let (mut cursor, mut addresses): (Cursor, _) = (copy.start, Vec::new());
    while addresses.len() < MAX_NATIVE_FRAMES {
        addresses.push(cursor.address);
        if !cursor.step(&rule_at(cursor.address), read) {
            break;
        }
    }
    addresses
}

/// None where unwinding ends: at a thread's first function, at a signal handler's frame, and in
/// code that has no table or needs an expression.
pub fn rule(elf: &Elf, address: u64) -> Option<Rule> {
    let (stack, frame, link) = match elf.arch() {
        Arch::X86_64 => (X86_64::RSP, X86_64::RBP, X86_64::RA),
        Arch::Aarch64 => (AArch64::SP, AArch64::X29, AArch64::X30),
    };
    let header_at = elf.unwind_table()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header_at);
    let header = EhFrameHdr::new(elf.bytes_from(header_at)?, LittleEndian).parse(&bases, 8).ok()?;
    let section_at = header.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(section_at);
    let mut section = EhFrame::new(elf.bytes_from(section_at)?, LittleEndian);
    if elf.arch() == Arch::Aarch64 {
        section.set_vendor(Vendor::AArch64);
    }
    // gimli's `fde_for_address` would subtract unchecked.
    let entry_at = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
    let offset = usize::try_from(entry_at.checked_sub(section_at)?).ok()?;
    let entry = section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;

    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let base =
        [(stack, Rule::STACK), (frame, Rule::FRAME)].into_iter().find(|b| b.0 == register)?.1;
    // gimli reads a register that the table does not mention as undefined.
    let saved = |register: Register| match row.register(register) {
        RegisterRule::Offset(offset) => i32::try_from(offset).ok(),
        RegisterRule::Undefined | RegisterRule::SameValue => Some(0),
        _ => None,
    };
    Some(Rule {
        base,
        top: offset.try_into().ok()?,
        return_address: saved(link)?,
        saved_frame: saved(frame)?,
    })
}
