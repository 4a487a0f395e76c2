//! Which fields a function reads and writes, each named by its path from an argument.
//!
//! The code is run on symbols instead of values. Paths with fewer calls go first, because the code
//! after a call that never returns belongs to another path. An instruction is run again only when a
//! register holds a pointer there for the first time, so loops end and a use can be missed.
//! A variable that is added to a pointer counts as 0, so every item of an array is its first. So
//! does a constant in a register, which aarch64 uses only for fields that lie beyond 4 KiB.

mod aarch64;
mod x86_64;

use std::collections::{HashMap, VecDeque};

use super::instruction::{Flow, Register, Registers};
use super::{Arch, Elf};

/// How many pointers in a row are followed.
const PATH_LENGTH: usize = 5;
/// How many instructions are run in all. torch_npu's functions take up to 22,000.
const FUEL: usize = 1 << 18;
/// How many stack slots are remembered. Every branch copies them.
const SLOTS: usize = 64;

/// One read or write of memory that an argument leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldUse {
    pub argument: usize,
    /// The offsets of the pointers that were followed, then that of the field.
    pub path: Vec<i64>,
    /// In bytes.
    pub width: usize,
    pub writes: bool,
}

/// The fields that the function at `entry` uses, in the order in which they are reached. Calls that
/// pass one of its objects first are followed, `depth` deep. There is no answer for code that is too
/// large to follow.
pub fn uses(elf: &Elf, entry: u64, depth: usize) -> Option<Vec<FieldUse>> {
    let machine = match elf.arch() {
        Arch::X86_64 => &x86_64::MACHINE,
        Arch::Aarch64 => &aarch64::MACHINE,
    };
    let mut run = Run { elf, machine, fuel: FUEL, uses: Vec::new() };
    let argument = |position| Some(Pointer::at(Root::Argument(position)));
    run.function(entry, std::array::from_fn(argument), depth);
    (run.fuel > 0).then_some(run.uses)
}

/// What the analysis needs to know of an architecture.
struct Machine {
    arguments: [Register; 6],
    stack: Register,
    /// The registers that a call leaves as they were.
    preserved: Registers,
    /// What the instruction at the start of some code does with pointers.
    steps: fn(&[u8]) -> Vec<Step>,
}

/// A register plus a constant, and perhaps plus another register that is not scaled.
#[derive(Clone, Copy)]
struct Address {
    base: Register,
    index: Option<Register>,
    offset: i64,
}

impl Address {
    fn new(base: Register, offset: i64) -> Self {
        Self { base, index: None, offset }
    }
}

/// A load or a store names its register only if it moves the whole of a general one.
#[derive(Clone, Copy)]
enum Step {
    Point { to: Register, at: Address },
    Load { to: Option<Register>, at: Address, width: usize },
    Store { from: Option<Register>, at: Address, width: usize },
}

#[derive(Clone, Copy, PartialEq)]
enum Root {
    Stack,
    Argument(usize),
}

/// The value that following `loads[..depth]` from `root` gives, plus `offset`.
#[derive(Clone, Copy)]
struct Pointer {
    root: Root,
    loads: [i64; PATH_LENGTH],
    depth: usize,
    offset: i64,
}

impl Pointer {
    fn at(root: Root) -> Self {
        Self { root, loads: [0; PATH_LENGTH], depth: 0, offset: 0 }
    }

    fn loaded(mut self) -> Option<Self> {
        *self.loads.get_mut(self.depth)? = self.offset;
        Some(Self { depth: self.depth + 1, offset: 0, ..self })
    }

    fn outside_stack(&self) -> bool {
        self.root != Root::Stack
    }
}

#[derive(Clone)]
struct State {
    registers: [Option<Pointer>; 32],
    /// What has been spilled to the stack, by offset.
    slots: HashMap<i64, Pointer>,
}

impl State {
    fn get(&self, register: Register) -> Option<Pointer> {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: Register, value: Option<Pointer>) {
        self.registers[usize::from(register)] = value;
    }

    /// The registers that hold a pointer from an argument.
    fn pointers(&self) -> Registers {
        let held = |&register: &Register| self.get(register).is_some_and(|it| it.outside_stack());
        (0..32).filter(held).fold(0, |set, register| set | 1 << register)
    }

    fn forget(&mut self, registers: Registers) {
        for register in (0..32).filter(|register| registers >> register & 1 == 1) {
            self.set(register, None);
        }
    }

    fn resolve(&self, at: Address) -> Option<Pointer> {
        let index = at.index.and_then(|index| self.get(index));
        let pointer = self.get(at.base).xor(index)?;
        Some(Pointer { offset: pointer.offset.wrapping_add(at.offset), ..pointer })
    }
}

struct Run<'a> {
    elf: &'a Elf,
    machine: &'a Machine,
    fuel: usize,
    uses: Vec<FieldUse>,
}

impl Run<'_> {
    /// Runs a function, and gives its result if that is a pointer from an argument.
    fn function(
        &mut self,
        entry: u64,
        arguments: [Option<Pointer>; 6],
        depth: usize,
    ) -> Option<Pointer> {
        let mut state = State { registers: [None; 32], slots: HashMap::new() };
        state.set(self.machine.stack, Some(Pointer::at(Root::Stack)));
        for (register, argument) in self.machine.arguments.into_iter().zip(arguments) {
            state.set(register, argument);
        }
        let result_register = self.elf.arch().convention().result;
        let mut paths = VecDeque::from([(entry, state)]);
        // By instruction: the registers that have held a pointer from an argument there.
        let mut visits: HashMap<u64, Registers> = HashMap::new();
        let mut result = None;
        while let Some((address, mut state)) = paths.pop_front() {
            let before = visits.get(&address).copied();
            let known = before.unwrap_or(0) | state.pointers();
            let is_news = visits.insert(address, known) != Some(known);
            let Some(effect) = is_news.then(|| self.elf.effect(address)).flatten() else {
                continue;
            };
            self.fuel = self.fuel.checked_sub(1)?;
            let next = address.wrapping_add(effect.length);
            match effect.flow {
                Flow::Next => {
                    self.instruction(address, effect.writes, &mut state);
                    paths.push_front((next, state));
                }
                Flow::Jump(target) => paths.push_front((target, state)),
                Flow::Branch(target) => {
                    paths.push_front((target, state.clone()));
                    paths.push_front((next, state));
                }
                Flow::Call(target) => {
                    let returned = target.and_then(|target| self.call(target, &state, depth));
                    state.forget(!self.machine.preserved);
                    state.set(result_register, returned);
                    // A call that ends its piece of code never returns.
                    if self.elf.extent(address).is_some_and(|piece| piece.contains(next)) {
                        paths.push_back((next, state));
                    }
                }
                Flow::Return => result = result.or(state.get(result_register)),
                Flow::Switch | Flow::Indirect | Flow::Trap => {}
            }
        }
        result.filter(Pointer::outside_stack)
    }

    fn call(&mut self, target: u64, state: &State, depth: usize) -> Option<Pointer> {
        let passed = |register| state.get(register).filter(Pointer::outside_stack);
        let arguments = self.machine.arguments.map(passed);
        let followed = depth > 0 && arguments[0].is_some();
        followed.then(|| self.function(target, arguments, depth - 1))?
    }

    fn instruction(&mut self, address: u64, writes: Registers, state: &mut State) {
        let code = self.elf.bytes_from(address).unwrap_or_default();
        let mut results = Vec::new();
        for step in (self.machine.steps)(code) {
            match step {
                Step::Point { to, at } => results.push((to, state.resolve(at))),
                Step::Load { to, at, width } => {
                    let Some(at) = state.resolve(at) else { continue };
                    self.note(at, width, false);
                    let value = match at.root {
                        Root::Stack => state.slots.get(&at.offset).copied(),
                        Root::Argument(_) => at.loaded(),
                    };
                    results.extend(to.map(|to| (to, value)));
                }
                Step::Store { from, at, width } => {
                    let Some(at) = state.resolve(at) else { continue };
                    self.note(at, width, true);
                    if at.root == Root::Stack {
                        state.slots.remove(&at.offset);
                        let value = from.and_then(|from| state.get(from));
                        let value = value.filter(|_| state.slots.len() < SLOTS);
                        state.slots.extend(value.map(|value| (at.offset, value)));
                    }
                }
            }
        }
        // `writes` errs towards more, and only the steps above ever move the stack pointer.
        state.forget(writes & !(1 << self.machine.stack));
        for (register, value) in results {
            state.set(register, value);
        }
    }

    fn note(&mut self, at: Pointer, width: usize, writes: bool) {
        if let Root::Argument(argument) = at.root {
            let path = [&at.loads[..at.depth], &[at.offset]].concat();
            self.uses.push(FieldUse { argument, path, width, writes });
        }
    }
}
