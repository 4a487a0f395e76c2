//! Reads the arguments of a phase 1, by its signature or, if it has none, by their looks.

use std::cell::LazyCell;

use abi::memory::load;
use abi::nnopbase::sim_resolve;
use abi::number::Number;
use abi::status::{ACLNN_INVALID_PARAM, ACLNN_NULL_POINTER, Outcome, require};
use abi::value::Value;

const INTEGER_REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };

/// More than the longest operator has.
const MOST_ARGUMENTS: usize = 96;

#[repr(C)]
pub struct Registers {
    integers: [usize; INTEGER_REGISTERS],
    floats: [u64; 8],
}

/// One parameter, from its letter in a signature (see `catalogue`).
#[derive(Clone, Copy)]
pub struct Parameter(pub u8);

impl Parameter {
    pub fn is_tensor(self) -> bool {
        b"toOrRw_".contains(&self.0)
    }

    pub fn is_list(self) -> bool {
        b"lmMK".contains(&self.0)
    }

    pub fn is_const(self) -> bool {
        b"tORlMK_".contains(&self.0)
    }

    pub fn is_input(self) -> bool {
        !b"oOmM".contains(&self.0)
    }

    pub fn is_written(self) -> bool {
        b"oOrRwmMK".contains(&self.0)
    }

    /// Whether CANN lists it among the outputs.
    pub fn is_output(self) -> bool {
        self.is_written() && self.0 != b'w'
    }
}

pub struct Argument {
    pub parameter: Parameter,
    pub word: usize,
    pub value: Value,
}

pub struct Arguments {
    pub list: Vec<Argument>,
    /// Where the two results go.
    pub workspace: usize,
    pub executor: usize,
}

/// Hands out arguments as the C calling convention placed them.
pub struct Reader<'a> {
    integers: &'a [usize],
    floats: &'a [u64],
    stack: usize,
}

impl<'a> Reader<'a> {
    pub fn new(registers: &'a Registers, stack: usize) -> Self {
        Self { integers: &registers.integers, floats: &registers.floats, stack }
    }

    fn word(&mut self) -> usize {
        self.integers.split_off_first().copied().unwrap_or_else(|| self.pop())
    }

    fn float(&mut self) -> u64 {
        self.floats.split_off_first().copied().unwrap_or_else(|| self.pop() as u64)
    }

    fn pop(&mut self) -> usize {
        self.stack += 8;
        load(self.stack - 8)
    }

    pub fn by_signature(mut self, signature: &str) -> Outcome<Arguments> {
        let mut list = Vec::new();
        for letter in signature.bytes() {
            let word = match letter {
                b'd' | b'f' => self.float() as usize,
                b'_' => 0,
                _ => self.word(),
            };
            let value = match letter {
                b'd' => Value::Number(Number::Real(f64::from_bits(word as u64))),
                b'f' => Value::Number(Number::Real(f32::from_bits(word as u32).into())),
                b'i' => Value::Number(Number::Int(word as i64)),
                b'n' => Value::Number(Number::Int((word as i32).into())),
                b'b' => Value::Number(Number::Int((word as i8).into())),
                b'x' => Value::Absent,
                _ if word == 0 => Value::Absent,
                _ => sim_resolve(word).ok_or(ACLNN_INVALID_PARAM)?,
            };
            list.push(Argument { parameter: Parameter(letter), word, value });
        }
        let (workspace, executor) = (self.word(), self.word());
        require(workspace != 0 && executor != 0, ACLNN_NULL_POINTER)?;
        Ok(Arguments { list, workspace, executor })
    }

    /// Takes every live tensor and tensor list as a const input, up to the two results: adjacent
    /// pointers to zeroed words in the caller's stack, as torch_npu passes them.
    pub fn by_looks(mut self) -> Outcome<Arguments> {
        let stack = self.stack..STACK_TOP.with(|top| **top);
        let is_result = |word: usize| {
            stack.contains(&word) && word.is_multiple_of(8) && load::<usize>(word) == 0
        };
        let (mut list, mut word) = (Vec::new(), self.word());
        for _ in 0..MOST_ARGUMENTS {
            require(self.stack < stack.end, ACLNN_NULL_POINTER)?;
            let next = self.word();
            if word != next && is_result(word) && is_result(next) {
                return Ok(Arguments { list, workspace: word, executor: next });
            }
            if let Some(value) = sim_resolve(word).filter(|value| !value.tensors().is_empty()) {
                let letter = if matches!(value, Value::List(_)) { b'l' } else { b't' };
                list.push(Argument { parameter: Parameter(letter), word, value });
            }
            word = next;
        }
        Err(ACLNN_NULL_POINTER)
    }
}

/// At least as large as `pthread_attr_t`.
type Attributes = [usize; 16];

unsafe extern "C" {
    safe fn pthread_self() -> usize;
    safe fn pthread_getattr_np(thread: usize, attributes: &mut Attributes) -> i32;
    safe fn pthread_attr_getstack(
        attributes: &Attributes,
        low: &mut usize,
        size: &mut usize,
    ) -> i32;
    safe fn pthread_attr_destroy(attributes: &mut Attributes) -> i32;
}

thread_local! {
    static STACK_TOP: LazyCell<usize> = LazyCell::new(|| {
        let (mut attributes, mut low, mut size) = ([0; 16], 0, 0);
        if pthread_getattr_np(pthread_self(), &mut attributes) == 0 {
            pthread_attr_getstack(&attributes, &mut low, &mut size);
            pthread_attr_destroy(&mut attributes);
        }
        low + size
    });
}
