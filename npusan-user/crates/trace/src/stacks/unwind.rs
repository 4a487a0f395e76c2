//! Turns `.eh_frame` into the simple rules by which the probe, too, can unwind.

use gimli::{AArch64, CfaRule, Register, RegisterRule, UnwindContext, X86_64};
use npusan_activity::limit;
use npusan_common::stack::{self, Cursor, PAGE, Rule, StackCopy};
use npusan_elf::{Arch, Elf, UnwindEntry};

limit!(NATIVE_FRAMES = "native frames": stack::MAX_NATIVE_FRAMES, "frames of a native stack",
    Detail("The outer ones are left out"));
limit!(PYTHON_FRAMES = "Python frames": stack::MAX_PYTHON_FRAMES, "frames of a Python stack",
    Detail("The outer ones are left out"));

/// The addresses of a copied stack's frames, innermost first.
pub fn frames(copy: &StackCopy, mut rule_at: impl FnMut(u64) -> Rule) -> Vec<u64> {
    let first_page = copy.start.stack & !(PAGE as u64 - 1);
    let read = |address: u64| {
        npusan_elf::u64_at(copy.pages.as_flattened(), address.wrapping_sub(first_page) as usize)
            .unwrap_or(0)
    };
    let (mut cursor, mut addresses): (Cursor, _) = (copy.start, Vec::new());
    while !NATIVE_FRAMES.is_reached(addresses.len()) {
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
    let UnwindEntry { entry, section, bases } = elf.unwind_entry(address)?;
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
