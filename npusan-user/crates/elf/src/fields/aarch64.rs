//! What aarch64 instructions do with pointers.

use super::{Address, Machine, Step};
use crate::instruction::Register;

/// As a base or in a sum with a constant. Elsewhere this number means zero.
const STACK: Register = 31;

pub(super) const MACHINE: Machine = Machine {
    arguments: [0, 1, 2, 3, 4, 5],
    stack: STACK,
    // x19 to x29, and the stack pointer.
    preserved: 0xbff8_0000,
    steps,
};

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn bits(self, shift: u32, count: u32) -> u32 {
        self.0 >> shift & ((1 << count) - 1)
    }

    fn bit(self, shift: u32) -> bool {
        self.bits(shift, 1) == 1
    }

    fn signed(self, shift: u32, count: u32) -> i64 {
        i64::from((self.0 << (32 - shift - count)) as i32 >> (32 - count))
    }

    fn register(self, shift: u32) -> Register {
        self.bits(shift, 5) as Register
    }

    /// As `register`, where 31 means zero.
    fn general(self, shift: u32) -> Option<Register> {
        Some(self.register(shift)).filter(|&register| register != STACK)
    }

    fn is_vector(self) -> bool {
        self.bit(26)
    }
}

fn steps(code: &[u8]) -> Vec<Step> {
    let Some(word) = code.first_chunk().map(|bytes| Word(u32::from_le_bytes(*bytes))) else {
        return Vec::new();
    };
    match word.0 & 0x3a00_0000 {
        0x2800_0000 => pair(word),
        0x3800_0000 => single(word),
        _ => arithmetic(word).into_iter().collect(),
    }
}

fn arithmetic(word: Word) -> Option<Step> {
    let constant = i64::from(word.bits(10, 12)) << (12 * word.bits(22, 1));
    let (to, at) = match word.0 >> 24 {
        0x91 if !word.bit(23) => (word.register(0), Address::new(word.register(5), constant)),
        0xd1 if !word.bit(23) => (word.register(0), Address::new(word.register(5), -constant)),
        // mov between general registers.
        0xaa if word.0 & 0x00e0_ffe0 == 0x3e0 => {
            (word.general(0)?, Address::new(word.general(16)?, 0))
        }
        // add of two registers, of which the second may be shifted or extended.
        0x8b => {
            let index = word.general(16).filter(|_| word.0 & 0x00e0_fc00 == 0);
            (word.general(0)?, Address { base: word.general(5)?, index, offset: 0 })
        }
        // madd, which adds a product.
        0x9b if word.0 & 0x0060_8000 == 0 || word.0 & 0x0060_8000 == 0x0020_0000 => {
            (word.general(0)?, Address::new(word.general(10)?, 0))
        }
        _ => return None,
    };
    Some(Step::Point { to, at })
}

/// ldp and stp.
fn pair(word: Word) -> Vec<Step> {
    let width = if word.is_vector() { 4 << word.bits(30, 2) } else { 4 << word.bits(31, 1) };
    let (base, distance) = (word.register(5), word.signed(15, 7) * width as i64);
    let (updates, before) = (word.bit(23), word.bits(23, 2) != 1);
    let first = if before { distance } else { 0 };
    let mut steps = vec![
        transfer(word, 0, word.bit(22), Address::new(base, first), width),
        transfer(word, 10, word.bit(22), Address::new(base, first + width as i64), width),
    ];
    steps.extend(updates.then_some(Step::Point { to: base, at: Address::new(base, distance) }));
    steps
}

/// ldr and str, of every width.
fn single(word: Word) -> Vec<Step> {
    let width = if word.is_vector() && word.bit(23) { 16 } else { 1 << word.bits(30, 2) };
    let loads = word.bit(22) || word.bit(23) && !word.is_vector();
    let (base, distance) = (word.register(5), word.signed(12, 9));
    let at = |at| transfer(word, 0, loads, at, width);
    let update = Step::Point { to: base, at: Address::new(base, distance) };
    match (word.bit(24), word.bit(21), word.bits(10, 2)) {
        (true, ..) => vec![at(Address::new(base, i64::from(word.bits(10, 12)) * width as i64))],
        (_, false, 1) => vec![at(Address::new(base, 0)), update],
        (_, false, 3) => vec![at(Address::new(base, distance)), update],
        (_, false, _) => vec![at(Address::new(base, distance))],
        (_, true, 2) => {
            let index = word.general(16).filter(|_| word.bits(12, 4) == 6);
            vec![at(Address { base, index, offset: 0 })]
        }
        // The atomic ones.
        _ => Vec::new(),
    }
}

/// The load or store of the register whose number lies at bit `shift`.
fn transfer(word: Word, shift: u32, loads: bool, at: Address, width: usize) -> Step {
    let register = word.general(shift).filter(|_| width == 8 && !word.is_vector());
    if loads {
        Step::Load { to: register, at, width }
    } else {
        Step::Store { from: register, at, width }
    }
}
