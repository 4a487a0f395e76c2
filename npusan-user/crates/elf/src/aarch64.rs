//! aarch64 instructions. Few kinds matter here, and each is a mask over one 32-bit word.

use super::bytes::u32_at;
use super::instruction::{
    Convention, Effect, Flow, Instruction, Listing, Move, Reference, Register, Registers, Store,
};

const LINK: Register = 30;
/// As a base or a destination. Elsewhere this number means zero.
const STACK: Register = 31;

pub const CONVENTION: Convention = Convention {
    first_argument: 0,
    result: 0,
    // x0 to x7, and x8 for the address of a large result.
    arguments: 0x1ff,
    frame: 1 << LINK | 1 << STACK,
};

/// The top byte of `ldr xT, label`.
const LOAD_LITERAL: u8 = 0x58;
/// The registers that a call may change.
const CALL_CLOBBERS: Registers = 0x7ffff | 1 << LINK;
/// How far the second half of an address may be from its `adrp`, in instructions.
const PAIR_DISTANCE: usize = 64;

pub fn list(code: &[u8], address: u64, listing: &mut Listing) -> Result<(), u64> {
    if !address.is_multiple_of(4) {
        return Err(address);
    }
    // A switch adds an entry of its table to a base. A function pointer is never such a sum.
    let mut sums: Registers = 0;
    for (index, word) in code.as_chunks().0.iter().enumerate() {
        let (word, at) = (u32::from_le_bytes(*word), address + 4 * index as u64);
        if is_adr(word) {
            addresses(code, address, 4 * index, &mut |to| listing.data.push(to));
        } else if (word >> 24) as u8 == LOAD_LITERAL {
            listing.data.push(relative(at, word, 5, 19));
        }
        let flow = match flow(word, at) {
            Flow::Next => {
                let is_sum = word >> 24 == 0x8b;
                sums = if is_sum { sums | 1 << rd(word) } else { sums & !writes(word) };
                continue;
            }
            Flow::Indirect if sums & 1 << rn(word) != 0 => Flow::Switch,
            flow => flow,
        };
        sums = 0;
        listing.transfers.push(Instruction { address: at, flow });
    }
    Ok(())
}

pub fn jump_slot(code: &[u8], address: u64, jump: u64) -> Option<u64> {
    /// `autia1716` and `autib1716`, with which a PLT entry may check its pointer.
    const AUTHENTICATE: [u32; 2] = [0xd503_219f, 0xd503_21df];
    // By register: the page that it holds, and the address that it was loaded from.
    let (mut pages, mut slots) = ([None::<u64>; 32], [None; 32]);
    for at in (address..jump).step_by(4) {
        let word = u32_at(code, (at - address) as usize)?;
        let slot = moves(word).and_then(|Move { from, load, .. }| match load {
            Some(offset) => Some(pages[usize::from(from)]?.wrapping_add(offset)),
            None => slots[usize::from(from)],
        });
        let written = if AUTHENTICATE.contains(&word) { 0 } else { writes(word) };
        for index in (0..32).filter(|index| written & 1 << index != 0) {
            (pages[index], slots[index]) = (is_adrp(word).then(|| adr_target(word, at)), slot);
        }
    }
    slots[usize::from(rn(u32_at(code, jump.checked_sub(address)? as usize)?))]
}

pub fn scan(code: &[u8], address: u64, targets: &[u64], found: &mut dyn FnMut(Reference)) {
    // Which low bits a target's page and word have: a quick refusal of almost every instruction.
    let (mut pages, mut words) = ([false; 1 << 12], [false; 1 << 12]);
    for target in targets {
        pages[(target >> 12 & 0xfff) as usize] = true;
        words[(target >> 2 & 0xfff) as usize] = true;
    }
    let mut rest = code;
    let mut from = address;
    // A slice pattern, because this loop runs 17 million times in unoptimised builds too.
    while let [a, b, c, top, tail @ ..] = rest {
        let (is_jump, is_adr) = (*top & 0x7c == 0x14, *top & 0x1f == 0x10);
        if is_jump || is_adr || *top == LOAD_LITERAL {
            let word = *a as u32 | (*b as u32) << 8 | (*c as u32) << 16 | (*top as u32) << 24;
            let mut report = |to, call| {
                if targets.contains(&to) {
                    found(Reference { from, to, call });
                }
            };
            if is_jump {
                if words[((from >> 2) + word as u64) as usize & 0xfff] {
                    report(relative(from, word, 0, 26), true);
                }
            } else if !is_adr {
                report(relative(from, word, 5, 19), false);
            } else if !is_adrp(word) || pages[(adr_target(word, from) >> 12 & 0xfff) as usize] {
                addresses(code, address, (from - address) as usize, &mut |to| report(to, false));
            }
        }
        rest = tail;
        from += 4;
    }
}

pub fn effect(code: &[u8], address: u64) -> Option<Effect> {
    let word = u32_at(code, 0).filter(|_| address.is_multiple_of(4))?;
    let flow = flow(word, address);
    let is_direct = matches!(flow, Flow::Call(Some(_)) | Flow::Jump(_) | Flow::Branch(_));
    Some(Effect {
        length: 4,
        flow,
        writes: writes(word),
        store: store(word),
        moves: moves(word),
        // As in the kernel's arch/arm64/kernel/probes/decode-insn.c. It also emulates loads of
        // literals, but wrongly for user code in older kernels.
        emulated: is_direct || is_adr(word),
        marker: is_bti(word),
    })
}

fn rd(word: u32) -> Register {
    (word & 31) as Register
}

fn rn(word: u32) -> Register {
    (word >> 5 & 31) as Register
}

/// The target of a jump whose signed distance in words is the `bits` bits from `shift` up.
fn relative(address: u64, word: u32, shift: u32, bits: u32) -> u64 {
    let distance = ((word << (32 - shift - bits)) as i32) >> (32 - bits);
    address.wrapping_add_signed(4 * i64::from(distance))
}

fn flow(word: u32, address: u64) -> Flow {
    match word >> 24 {
        0x14..=0x17 => Flow::Jump(relative(address, word, 0, 26)),
        0x94..=0x97 => Flow::Call(Some(relative(address, word, 0, 26))),
        // b.cond, cbz and cbnz; then tbz and tbnz.
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(relative(address, word, 5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(relative(address, word, 5, 14)),
        // br, blr and ret, with or without pointer authentication.
        0xd6 | 0xd7 => match word >> 21 & 7 {
            0 => Flow::Indirect,
            1 => Flow::Call(None),
            2 => Flow::Return,
            _ => Flow::Trap,
        },
        // svc; then brk, hlt and udf.
        0xd4 if word >> 21 & 7 == 0 => Flow::Call(None),
        0xd4 | 0x00 => Flow::Trap,
        _ => Flow::Next,
    }
}

/// `adr` or `adrp`.
fn is_adr(word: u32) -> bool {
    word >> 24 & 0x1f == 0x10
}

fn is_adrp(word: u32) -> bool {
    word >> 24 & 0x9f == 0x90
}

fn adr_target(word: u32, address: u64) -> u64 {
    let distance = i64::from(((word << 8) as i32) >> 13 << 2) | i64::from(word >> 29 & 3);
    if is_adrp(word) {
        (address & !0xfff).wrapping_add_signed(distance << 12)
    } else {
        address.wrapping_add_signed(distance)
    }
}

/// Reports the addresses that the `adr` or `adrp` at `offset` begins. An `adrp` gives a page,
/// which each later `add` or `ldr` completes for as long as the register keeps it.
fn addresses(code: &[u8], address: u64, mut offset: usize, found: &mut dyn FnMut(u64)) {
    let Some(first) = u32_at(code, offset) else { return };
    let (register, page) = (rd(first), adr_target(first, address + offset as u64));
    if !is_adrp(first) {
        return found(page);
    }
    offset += 4;
    for _ in 0..PAIR_DISTANCE {
        let Some(word) = u32_at(code, offset) else { return };
        if rn(word) == register
            && let Some(low) = added(word).or(loaded(word))
        {
            found(page.wrapping_add(low));
        }
        offset = match flow(word, address + offset as u64) {
            _ if writes(word) & 1 << register != 0 => return,
            Flow::Next | Flow::Call(_) | Flow::Branch(_) => offset + 4,
            Flow::Jump(target) => target.wrapping_sub(address) as usize,
            _ => return,
        };
    }
}

/// The constant of `add xD, xN, #constant`.
fn added(word: u32) -> Option<u64> {
    (word >> 22 == 0x244).then_some(u64::from(word >> 10 & 0xfff))
}

/// The offset of `ldr xT, [xN, #offset]`.
fn loaded(word: u32) -> Option<u64> {
    (word >> 22 == 0x3e5).then_some(8 * u64::from(word >> 10 & 0xfff))
}

fn moves(word: u32) -> Option<Move> {
    if word & 0xffe0_ffe0 == 0xaa00_03e0 {
        return Some(Move { to: rd(word), from: (word >> 16 & 31) as Register, load: None });
    }
    Some(Move { to: rd(word), from: rn(word), load: Some(loaded(word)?) })
}

fn is_bti(word: u32) -> bool {
    word & 0xffff_ff3f == 0xd503_241f
}

fn is_memory(word: u32) -> bool {
    word & 0x0a00_0000 == 0x0800_0000
}

/// A load or store of two registers.
fn is_pair(word: u32) -> bool {
    word & 0x3a00_0000 == 0x2800_0000
}

/// A load or store of one register at a constant or register offset, and not an atomic one.
fn is_single(word: u32) -> bool {
    word & 0x3a00_0000 == 0x3800_0000 && (word & 0x0120_0000 != 0x0020_0000 || word >> 10 & 3 == 2)
}

fn is_vector(word: u32) -> bool {
    word >> 26 & 1 == 1
}

fn is_plain_load(word: u32) -> bool {
    let sign_extends = is_single(word) && !is_vector(word) && word >> 23 & 1 == 1;
    (is_pair(word) || is_single(word)) && word >> 22 & 1 == 1 || sign_extends
}

fn store(word: u32) -> Store {
    if !is_memory(word) || is_plain_load(word) {
        Store::Nothing
    } else if rn(word) == STACK {
        Store::Stack
    } else {
        Store::Anything
    }
}

/// The general registers that an instruction may write.
fn writes(word: u32) -> Registers {
    let (first, base, second) = (1 << rd(word), 1 << rn(word), 1 << (word >> 10 & 31));
    let only_if = |condition: bool, registers: Registers| if condition { registers } else { 0 };
    if is_memory(word) {
        let loads = is_plain_load(word) && !is_vector(word);
        return if is_pair(word) {
            only_if(loads, first | second) | only_if(word >> 23 & 1 == 1, base)
        } else if is_single(word) {
            only_if(loads, first) | only_if(word & 0x0120_0400 == 0x400, base)
        } else if word & 0x3fa0_0000 == 0x0880_0000 {
            // ldar and stlr, which guard every static variable.
            only_if(word >> 22 & 1 == 1, first)
        } else {
            Registers::MAX
        };
    }
    match flow(word, 0) {
        Flow::Call(_) => CALL_CLOBBERS,
        Flow::Next if is_bti(word) || word == 0xd503_201f => 0,
        // The other hints, which sign or check the pointer in x30 or x17.
        Flow::Next if word >> 12 == 0xd5032 => 1 << LINK | 1 << 17,
        // Arithmetic that sets the flags, where 31 means that the result is dropped.
        Flow::Next if matches!(word >> 24 & 0x3f, 0x31 | 0x2b) => first & !(1 << STACK),
        Flow::Next => first,
        _ => 0,
    }
}
