//! libacl_op_compiler: old-style operators. Each launches a kernel of its own name on the addresses
//! of its inputs and then its outputs.

use std::collections::BTreeMap;
use std::sync::Mutex;

use abi::export;
use abi::ffi::{In, Text, write_text};
use abi::handles::lock;
use abi::launch::Stubs;
use abi::status::{INVALID_PARAM, Outcome, require};

unsafe extern "C-unwind" {
    safe fn aclGetDataBufferAddr(buffer: usize) -> usize;
}

static OPTIONS: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
static STUBS: Stubs = Stubs::none();

/// torch_npu asks only whether operators are compiled on the fly, which on an A2 they are not.
fn option(option: u32) -> String {
    lock(&OPTIONS).get(&option).map_or("disable", String::as_str).to_owned()
}

export!(
    fn aclSetCompileopt(option: u32, value: Text) -> Outcome {
        lock(&OPTIONS).insert(option, value.read().to_owned());
        Ok(())
    }

    fn aclGetCompileoptSize(which: u32) -> usize {
        option(which).len() + 1
    }

    fn aclGetCompileopt(which: u32, buffer: usize, capacity: usize) -> Outcome {
        write_text(buffer, capacity, &option(which))
    }
);

macro_rules! execute {
    ($($function:ident)*) => {export!($(
        fn $function(
            name: Text,
            input_count: u32, _input_descriptions: usize, inputs: In<usize>,
            output_count: u32, _output_descriptions: usize, outputs: In<usize>,
            _attributes: usize, _engine: u32, _flag: u32, _path: usize, stream: usize,
        ) -> Outcome {
            require(!name.read().is_empty(), INVALID_PARAM)?;
            let inputs = inputs.array(input_count as usize).iter();
            let buffers = inputs.chain(outputs.array(output_count as usize));
            let addresses = buffers.map(|&buffer| aclGetDataBufferAddr(buffer));
            STUBS.launch(name.read(), None, &addresses.collect::<Vec<_>>(), stream)
        }
    )*);};
}
execute!(aclopCompileAndExecute aclopCompileAndExecuteV2);
