//! Kernels: their registration by name, and every way to launch one.
//!
//! A binary's code is ignored. A kernel does nothing, unless `sim_set_kernel` has given its name a
//! host function, which then gets a copy of the argument block.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use abi::export;
use abi::ffi::{In, Out, Text, write_text};
use abi::handles::{Handles, lock};
use abi::launch::{ArgsEx, Body};
use abi::memory;
use abi::status::{DEVICE_FAULT, INVALID_HANDLE, INVALID_PARAM, Outcome, require};

use crate::knobs::pause;
use crate::stream::submit;
use crate::task::{Task, Work};

struct Registry {
    /// Each binary's name, which only one loaded from a file has.
    binaries: Handles<String>,
    functions: Handles<Arc<str>>,
    stubs: BTreeMap<usize, Arc<str>>,
    argument_blocks: Handles<Vec<u8>>,
    bodies: BTreeMap<String, Body>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    binaries: Handles::EMPTY,
    functions: Handles::EMPTY,
    stubs: BTreeMap::new(),
    argument_blocks: Handles::EMPTY,
    bodies: BTreeMap::new(),
});

/// The ways in which a launch names its kernel.
enum Kernel<'a> {
    Function(usize),
    Stub(usize),
    Entry { binary: usize, key: u64 },
    Named(&'a str),
}

enum Arguments {
    /// Copied at launch.
    Host(usize, usize),
    /// Read when the kernel runs.
    Device(usize, usize),
}

impl Registry {
    fn name(&mut self, kernel: Kernel) -> Outcome<Arc<str>> {
        Ok(match kernel {
            Kernel::Function(handle) => self.functions.get(handle)?.clone(),
            Kernel::Stub(stub) => self.stubs.get(&stub).ok_or(INVALID_HANDLE)?.clone(),
            Kernel::Entry { binary, key } => format!("{}_{key}", self.binaries.get(binary)?).into(),
            Kernel::Named(name) => name.into(),
        })
    }
}

fn launch(kernel: Kernel, blocks: u32, arguments: Arguments, stream: usize) -> Outcome {
    let (Arguments::Host(start, size) | Arguments::Device(start, size)) = arguments;
    require(blocks != 0 && (start != 0 || size == 0), INVALID_PARAM)?;
    let mut registry = lock(&REGISTRY);
    let name = registry.name(kernel)?;
    let body = registry.bodies.get(&*name).copied();
    drop(registry);
    pause(&name);
    let run: Box<dyn Fn() -> Outcome + Send + Sync> = match (body, arguments) {
        (None, _) => Box::new(|| Ok(())),
        (Some(body), Arguments::Device(..)) => {
            Box::new(move || require(body(start, size) == 0, DEVICE_FAULT))
        }
        (Some(body), Arguments::Host(..)) => {
            let mut copy = vec![0u64; size.div_ceil(8)];
            memory::copy(copy.as_mut_ptr() as usize, start, size);
            Box::new(move || require(body(copy.as_ptr() as usize, size) == 0, DEVICE_FAULT))
        }
    };
    submit(stream, Task::Work(Arc::new(Work { name, is_kernel: true, run })))
}

fn launch_ex(kernel: Kernel, blocks: u32, arguments: In<ArgsEx>, stream: usize) -> Outcome {
    let ArgsEx { arguments, size, on_device, .. } = arguments.get()?;
    let place = if on_device == 0 { Arguments::Host } else { Arguments::Device };
    launch(kernel, blocks, place(arguments, size as usize), stream)
}

fn add_binary(handle: Out<usize>, name: &str) -> Outcome {
    handle.set(lock(&REGISTRY).binaries.add(name.to_owned()))
}

fn add_function(handle: Out<usize>, binary: usize, kernel: Kernel) -> Outcome {
    let mut registry = lock(&REGISTRY);
    registry.binaries.get(binary)?;
    let name = registry.name(kernel)?;
    handle.set(registry.functions.add(name))
}

export!(
    fn sim_set_kernel(name: Text, body: Option<Body>) {
        let bodies = &mut lock(&REGISTRY).bodies;
        match body {
            Some(body) => bodies.insert(name.read().to_owned(), body),
            None => bodies.remove(name.read()),
        };
    }

    fn rtDevBinaryRegister(_binary: usize, handle: Out<usize>) -> Outcome {
        add_binary(handle, "kernel")
    }

    fn rtRegisterAllKernel(_binary: usize, handle: Out<usize>) -> Outcome {
        add_binary(handle, "kernel")
    }

    fn rtsBinaryLoadFromData(
        _data: usize,
        _size: u64,
        _options: usize,
        handle: Out<usize>,
    ) -> Outcome {
        add_binary(handle, "kernel")
    }

    fn rtsBinaryLoadFromFile(path: Text, _options: usize, handle: Out<usize>) -> Outcome {
        let stem = std::path::Path::new(path.read()).file_stem().ok_or(INVALID_PARAM)?;
        add_binary(handle, &stem.to_string_lossy())
    }

    fn rtDevBinaryUnRegister(binary: usize) -> Outcome {
        lock(&REGISTRY).binaries.remove(binary).map(drop)
    }

    fn rtBinaryUnLoad(binary: usize) -> Outcome {
        lock(&REGISTRY).binaries.remove(binary).map(drop)
    }

    fn rtFunctionRegister(
        binary: usize,
        stub: usize,
        name: Text,
        _info: usize,
        _mode: u32,
    ) -> Outcome {
        let mut registry = lock(&REGISTRY);
        registry.binaries.get(binary)?;
        registry.stubs.insert(stub, name.read().into());
        Ok(())
    }

    fn rtsFuncGetByName(binary: usize, name: Text, function: Out<usize>) -> Outcome {
        add_function(function, binary, Kernel::Named(name.read()))
    }

    fn rtsFuncGetByEntry(binary: usize, key: u64, function: Out<usize>) -> Outcome {
        add_function(function, binary, Kernel::Entry { binary, key })
    }

    fn rtsFuncGetName(function: usize, capacity: u32, buffer: usize) -> Outcome {
        write_text(buffer, capacity as usize, lock(&REGISTRY).functions.get(function)?)
    }

    fn rtsFuncGetAddr(function: usize, cube: Out<usize>, vector: Out<usize>) -> Outcome {
        lock(&REGISTRY).functions.get(function)?;
        cube.set(function).and(vector.set(function))
    }

    fn rtsKernelArgsInit(function: usize, block: Out<usize>) -> Outcome {
        let mut registry = lock(&REGISTRY);
        registry.functions.get(function)?;
        block.set(registry.argument_blocks.add(Vec::new()))
    }

    /// Each argument starts on a multiple of 8 bytes.
    fn rtsKernelArgsAppend(
        block: usize,
        value: In<u8>,
        size: usize,
        parameter: Out<usize>,
    ) -> Outcome {
        let mut registry = lock(&REGISTRY);
        let bytes = registry.argument_blocks.get(block)?;
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        bytes.extend_from_slice(value.array(size));
        parameter.set(block + bytes.len())
    }

    fn rtsKernelArgsFinalize(block: usize) -> Outcome {
        lock(&REGISTRY).argument_blocks.get(block).map(drop)
    }

    fn rtsLaunchKernelWithConfig(
        function: usize,
        blocks: u32,
        stream: usize,
        _config: usize,
        block: usize,
        _reserved: usize,
    ) -> Outcome {
        let bytes = lock(&REGISTRY).argument_blocks.get(block)?.clone();
        let arguments = Arguments::Host(bytes.as_ptr() as usize, bytes.len());
        launch(Kernel::Function(function), blocks, arguments, stream)
    }

    fn rtsLaunchKernelWithHostArgs(
        function: usize,
        blocks: u32,
        stream: usize,
        _config: usize,
        arguments: usize,
        size: u32,
        _placeholders: usize,
        _count: u32,
    ) -> Outcome {
        launch(
            Kernel::Function(function),
            blocks,
            Arguments::Host(arguments, size as usize),
            stream,
        )
    }

    fn rtsLaunchKernelWithDevArgs(
        function: usize,
        blocks: u32,
        stream: usize,
        _config: usize,
        arguments: usize,
        size: u32,
        _reserved: usize,
    ) -> Outcome {
        let arguments = Arguments::Device(arguments, size as usize);
        launch(Kernel::Function(function), blocks, arguments, stream)
    }

    /// Only the binary says how many arguments there are, so the kernel gets none.
    fn rtLaunchKernelWithArgsArray(
        function: usize,
        blocks: u32,
        stream: usize,
        _config: usize,
        _arguments: usize,
    ) -> Outcome {
        launch(Kernel::Function(function), blocks, Arguments::Host(0, 0), stream)
    }

    /// The grid and the block each take two words, and the grid's x comes first.
    fn rtLaunchSIMTKernelWithHostArgs(
        function: usize,
        blocks: u32,
        _grid_z: u32,
        _block_xy: usize,
        _block_z: u32,
        _room: usize,
        stream: usize,
        _config: usize,
        arguments: usize,
        size: u32,
    ) -> Outcome {
        let arguments = Arguments::Host(arguments, size as usize);
        launch(Kernel::Function(function), blocks, arguments, stream)
    }

    fn rtLaunchSIMTKernelWithArgsArray(
        function: usize,
        blocks: u32,
        _grid_z: u32,
        _block_xy: usize,
        _block_z: u32,
        _room: usize,
        stream: usize,
    ) -> Outcome {
        launch(Kernel::Function(function), blocks, Arguments::Host(0, 0), stream)
    }

    fn rtLaunchKernelByFuncHandleV3(
        function: usize,
        blocks: u32,
        arguments: In<ArgsEx>,
        stream: usize,
        _config: usize,
    ) -> Outcome {
        launch_ex(Kernel::Function(function), blocks, arguments, stream)
    }

    fn rtKernelLaunch(
        stub: usize,
        blocks: u32,
        arguments: usize,
        size: u32,
        _shared_memory: usize,
        stream: usize,
    ) -> Outcome {
        launch(Kernel::Stub(stub), blocks, Arguments::Host(arguments, size as usize), stream)
    }

    fn rtAicpuKernelLaunchExWithArgs(
        _kind: u32,
        name: Text,
        blocks: u32,
        arguments: In<[usize; 4]>,
        _shared_memory: usize,
        stream: usize,
        _flags: u32,
    ) -> Outcome {
        // `rtAicpuArgsEx_t` has the block, two tables, and then the size.
        let [start, _, _, size] = arguments.get()?;
        let arguments = Arguments::Host(start, size as u32 as usize);
        launch(Kernel::Named(name.read()), blocks, arguments, stream)
    }
);

// The arguments after the stream (flags, configuration) change nothing here.
macro_rules! launches {
    (by stub: $($stub:ident)*; by binary: $($entry:ident)*) => {export!(
        $(fn $stub(stub: usize, blocks: u32, arguments: In<ArgsEx>, _shared: usize, stream: usize)
            -> Outcome
        {
            launch_ex(Kernel::Stub(stub), blocks, arguments, stream)
        })*
        $(fn $entry(
            binary: usize, key: u64, blocks: u32, arguments: In<ArgsEx>, _shared: usize,
            stream: usize
        ) -> Outcome {
            launch_ex(Kernel::Entry { binary, key }, blocks, arguments, stream)
        })*
    );};
}

launches! {
    by stub: rtKernelLaunchWithFlag rtKernelLaunchWithFlagV2 rtVectorCoreKernelLaunch;
    by binary: rtKernelLaunchWithHandle rtKernelLaunchWithHandleV2
        rtVectorCoreKernelLaunchWithHandle
}

export!(
    /// The address through which cube and vector cores synchronise: a hidden first argument.
    fn rtGetC2cCtrlAddr(address: Out<usize>, size: Out<u32>) -> Outcome {
        address.set(SYNC_REGISTERS).and(size.set(32))
    }

    fn rtsGetHardwareSyncAddr(address: Out<usize>) -> Outcome {
        address.set(SYNC_REGISTERS)
    }
);

/// Outside every allocation. Nothing is mapped there.
const SYNC_REGISTERS: usize = 0x1240_0000_0000;
