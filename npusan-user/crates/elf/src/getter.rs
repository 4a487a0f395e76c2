//! The offset of a field, read from the code of a function that returns it.

use npusan_activity::limit;

use super::Elf;
use super::instruction::{Flow, Move};

limit!(STEPS = "getter length": 512, "instructions of a getter, over all paths",
    Refuses("The sites that depend on it count as missing"));

#[derive(Clone, Copy)]
enum Value {
    Unknown,
    Argument,
    Field(u64),
}

/// The offset `n` when the function at `entry` returns the word at its first argument plus `n`,
/// on every path that returns without a call. Those with a call are its failed checks.
pub fn field_offset(elf: &Elf, entry: u64) -> Option<u64> {
    let convention = elf.arch().convention();
    let mut registers = [Value::Unknown; 32];
    registers[usize::from(convention.first_argument)] = Value::Argument;
    let mut paths = vec![(entry, registers)];
    let mut offset = None;
    for _ in 0..STEPS.size {
        let Some((address, mut registers)) = paths.pop() else { return offset };
        let effect = elf.effect(address)?;
        let moved = effect.moves.map(|step| (step.to, value(step, &registers)));
        for (register, value) in registers.iter_mut().enumerate() {
            if effect.writes >> register & 1 == 1 {
                *value = Value::Unknown;
            }
        }
        if let Some((register, value)) = moved {
            registers[usize::from(register)] = value;
        }
        let next = address + effect.length;
        match effect.flow {
            Flow::Next => paths.push((next, registers)),
            Flow::Jump(target) => paths.push((target, registers)),
            Flow::Branch(target) => paths.extend([(target, registers), (next, registers)]),
            Flow::Call(_) | Flow::Trap => {}
            Flow::Switch | Flow::Indirect => return None,
            Flow::Return => match registers[usize::from(convention.result)] {
                Value::Field(found) if offset.is_none_or(|known| known == found) => {
                    offset = Some(found);
                }
                _ => return None,
            },
        }
    }
    None
}

fn value(step: Move, registers: &[Value; 32]) -> Value {
    match (registers[usize::from(step.from)], step.load) {
        (value, None) => value,
        (Value::Argument, Some(offset)) => Value::Field(offset),
        _ => Value::Unknown,
    }
}
