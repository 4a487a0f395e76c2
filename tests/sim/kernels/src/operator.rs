//! An operator's two phases, with the calls that each makes in libnnopbase.

use std::ffi::{CStr, CString};
use std::panic;
use std::sync::OnceLock;

use abi::Returned;
use abi::ffi::{In, Text};
use abi::memory::store;
use abi::nnopbase::{self as base, Plan};
use abi::status::{Outcome, Status, outcome};
use abi::value::{Block, Tensor, Value};

use crate::arguments::{Argument, Arguments, Parameter, Reader, Registers};
use crate::call::Call;
use crate::kernel::Kernel;

pub struct Description {
    pub signature: String,
    pub kernel: Kernel,
    /// Made by CANN's code generator, and so run through the `Nnopbase*` functions.
    pub generated: bool,
    pub workspace: u64,
    pub reshapes: bool,
    /// The name under which phase 1 reports itself, if it calls that of another operator. An
    /// in-place operator passes that one its first tensor as the output too.
    pub forwards_to: Option<CString>,
}

impl Description {
    pub fn hand_written(signature: &str, kernel: Kernel) -> Self {
        Self {
            signature: signature.to_owned(),
            kernel,
            generated: false,
            workspace: 0,
            reshapes: false,
            forwards_to: None,
        }
    }

    pub fn generated(signature: &str, kernel: Kernel) -> Self {
        Self { generated: true, ..Self::hand_written(signature, kernel) }
    }
}

pub struct Operator {
    name: &'static CStr,
    describe: fn(&str) -> Option<Description>,
    description: OnceLock<Option<Box<Description>>>,
}

impl Operator {
    pub const fn new(name: &'static CStr, describe: fn(&str) -> Option<Description>) -> Self {
        Self { name, describe, description: OnceLock::new() }
    }

    fn description(&self) -> Option<&Description> {
        let describe = || (self.describe)(self.name.to_str().ok()?).map(Box::new);
        self.description.get_or_init(describe).as_deref()
    }

    fn is_generated(&self) -> bool {
        self.description().is_some_and(|description| description.generated)
    }

    fn forwards_to(&self) -> Option<&CStr> {
        self.description()?.forwards_to.as_deref()
    }

    #[inline(never)]
    pub fn phase_two(&self, workspace: usize, size: u64, executor: usize, stream: usize) -> Status {
        if self.is_generated() {
            return base::run_generated(executor, stream, workspace, size);
        }
        base::begin_phase_two(Text::of(self.name), executor);
        base::run_written(workspace, size, executor, stream)
    }

    fn phase_one(&'static self, reader: Reader) -> Outcome {
        let description = self.description();
        let arguments = match description {
            Some(description) => reader.by_signature(&description.signature)?,
            None => reader.by_looks()?,
        };
        let mut tiling = vec![&raw const *self as usize];
        arguments.list.iter().for_each(|argument| argument.value.pack(&mut tiling));
        let (workspace, reshapes) =
            description.map_or((0, false), |it| (it.workspace, it.reshapes));
        let plan = Plan { name: self.name, body, tiling, workspace, reshapes };
        let tensors: Vec<_> = arguments.list.iter().flat_map(|it| it.value.tensors()).collect();
        if self.is_generated() {
            self.generated(&arguments, plan, &tensors)
        } else {
            self.hand_written(&arguments, plan, &tensors)
        }
    }

    fn hand_written(&self, arguments: &Arguments, plan: Plan, tensors: &[&Tensor]) -> Outcome {
        let forwards_to = self.forwards_to();
        base::begin_phase_one(Text::of(forwards_to.unwrap_or(self.name)), arguments.executor);
        for output in [false, true] {
            for &Argument { parameter, word, .. } in &arguments.list {
                let is_const = if forwards_to.is_some() { !output } else { parameter.is_const() };
                match (parameter.is_tensor(), parameter.is_list(), is_const) {
                    _ if !listed(parameter, output) => {}
                    (true, _, true) => base::key_const_tensor(word),
                    (true, _, false) => base::key_tensor(word),
                    (_, true, true) => base::key_const_list(word),
                    (_, true, false) => base::key_list(word),
                    _ => {}
                }
            }
        }
        if base::find_cached(arguments.executor, arguments.workspace) {
            return Ok(());
        }
        let (executor, workspace) = base::sim_create_executor(plan, tensors)?;
        base::add_to_cache(executor);
        store(arguments.workspace, workspace);
        store(arguments.executor, executor);
        Ok(())
    }

    fn generated(&self, arguments: &Arguments, plan: Plan, tensors: &[&Tensor]) -> Outcome {
        let side = |output| {
            let all = arguments.list.iter().filter(move |it| listed(it.parameter, output));
            all.filter(|it| it.parameter.is_tensor() || it.parameter.is_list())
        };
        // For each input or output: 1 if it is one tensor, 2 if it is a list.
        let kinds = |output| side(output).map(|it| 1 + u8::from(it.parameter.is_list())).collect();
        let (inputs, outputs): (Vec<u8>, Vec<u8>) = (kinds(false), kinds(true));
        let executor = base::get_executor(
            &raw const *self as usize,
            Text::of(self.forwards_to().unwrap_or(&self.name["aclnn".len()..])),
            inputs.as_ptr() as usize,
            inputs.len() as u32,
            outputs.as_ptr() as usize,
            outputs.len() as u32,
            0,
            0,
        );
        store(arguments.executor, executor);
        for output in [false, true] {
            for (index, argument) in (0..).zip(side(output)) {
                let add = match (output, argument.parameter.is_list()) {
                    (false, false) => base::add_input,
                    (false, true) => base::add_dynamic_input,
                    (true, false) => base::add_output,
                    (true, true) => base::add_dynamic_output,
                };
                outcome(add(executor, argument.word, index))?;
            }
        }
        base::sim_complete_executor(executor, plan, tensors)?;
        outcome(base::size_workspace(executor, arguments.workspace))
    }
}

fn listed(parameter: Parameter, as_output: bool) -> bool {
    if as_output { parameter.is_output() } else { parameter.is_input() }
}

pub extern "C" fn phase_one(
    operator: &'static Operator,
    registers: &Registers,
    stack: usize,
) -> Status {
    operator.phase_one(Reader::new(registers, stack)).to_c()
}

/// The code of every operator's kernel. Arguments that make no sense are a device fault.
extern "C" fn body(arguments: usize, size: usize) -> i32 {
    let run = || run(In::at(arguments).array(size / size_of::<usize>()));
    i32::from(!matches!(panic::catch_unwind(run), Ok(Some(()))))
}

fn run(words: &[usize]) -> Option<()> {
    let Block { mut addresses, workspace, mut tiling } = Block::split(words)?;
    // SAFETY: `phase_one` put the address of a static `Operator` first in the tiling data.
    let operator = unsafe { &*(*tiling.split_off_first()? as *const Operator) };
    let Some(description) = operator.description() else { return Some(()) };
    let mut call = Call { inputs: Vec::new(), outputs: Vec::new(), workspace };
    for parameter in description.signature.bytes().map(Parameter) {
        let value = Value::unpack(&mut tiling, &mut addresses)?;
        if value.tensors().iter().any(|tensor| tensor.data == 0 && !tensor.shape.contains(&0)) {
            return None;
        }
        if parameter.is_written() {
            call.outputs.push(value.clone());
        }
        if parameter.is_input() {
            call.inputs.push(value);
        }
    }
    description.kernel.run(&call)
}
