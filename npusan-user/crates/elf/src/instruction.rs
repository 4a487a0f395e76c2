//! What the analyses need to know of an instruction, on either architecture.

/// Where execution goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// A call, with its target unless it goes through a pointer.
    Call(Option<u64>),
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    /// A jump to an address computed from a table, which stays inside the function.
    Switch,
    /// Any other jump through a pointer.
    Indirect,
    Return,
    Trap,
}

impl Flow {
    /// The target of a direct jump, conditional or not.
    pub fn jump_target(self) -> Option<u64> {
        match self {
            Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub flow: Flow,
}

/// A use of the address `to` by the instruction that holds the address `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    pub from: u64,
    pub to: u64,
    /// It is called or jumped to. Otherwise the address is taken, or read.
    pub call: bool,
}

/// The decoded code of a function.
#[derive(Default)]
pub struct Listing {
    /// Those that do anything but go on to the next.
    pub transfers: Vec<Instruction>,
    /// The addresses that it takes or reads.
    pub data: Vec<u64>,
}

/// A general register, by its number in the instruction set.
pub type Register = u8;

/// A set of general registers, with a bit for each.
pub type Registers = u32;

/// A whole register's new value: another register, or the word at an offset from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub to: Register,
    pub from: Register,
    pub load: Option<u64>,
}

/// The memory that an instruction may write, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Nothing,
    Stack,
    Anything,
}

/// What one instruction does. Where that is not known exactly, it errs towards more writes.
#[derive(Clone, Copy, Debug)]
pub struct Effect {
    pub length: u64,
    pub flow: Flow,
    pub writes: Registers,
    pub store: Store,
    pub moves: Option<Move>,
    /// A uprobe here costs one trap, since the kernel emulates it and need not single-step.
    pub emulated: bool,
    /// It only marks a target of indirect calls: `endbr64` or `bti`.
    pub marker: bool,
}

/// The registers of a calling convention.
pub struct Convention {
    pub first_argument: Register,
    pub result: Register,
    pub arguments: Registers,
    /// The stack pointer, and the return address where a register holds it.
    pub frame: Registers,
}
