//! How the libraries above the runtime launch kernels of their own.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::Mutex;

use crate::ffi::Text;
use crate::handles::lock;
use crate::status::{INVALID_PARAM, Outcome, Status, outcome};

/// The host function that stands for a kernel's code. Any result but 0 is a device fault.
pub type Body = extern "C" fn(arguments: usize, size: usize) -> i32;

/// `rtArgsEx_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ArgsEx {
    pub arguments: usize,
    pub host_inputs: usize,
    pub size: u32,
    pub tiling: [u32; 2],
    pub host_input_count: u16,
    pub has_tiling: u8,
    /// Unless it is 0, `arguments` is device memory, which is not copied.
    pub on_device: u8,
    pub reserved: u32,
}

unsafe extern "C-unwind" {
    pub safe fn sim_set_kernel(name: Text, body: Option<Body>);
    /// Sleeps for the host delay that is planted under this name, if any.
    pub safe fn sim_pause(name: Text);
    safe fn rtDevBinaryRegister(binary: &[usize; 3], handle: &mut usize) -> Status;
    safe fn rtFunctionRegister(
        binary: usize,
        stub: Text,
        name: Text,
        info: Text,
        mode: u32,
    ) -> Status;
    safe fn rtKernelLaunchWithFlagV2(
        stub: Text,
        blocks: u32,
        arguments: &ArgsEx,
        shared_memory: usize,
        stream: usize,
        flags: u32,
        config: usize,
    ) -> Status;
}

/// The kernels that one library has registered, each with its stub: the address of its name.
pub struct Stubs(Mutex<BTreeMap<String, &'static CStr>>);

impl Stubs {
    pub const fn none() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Launches a kernel straight through libruntime, registering it on first use.
    pub fn launch(
        &self,
        name: &str,
        body: Option<Body>,
        words: &[usize],
        stream: usize,
    ) -> Outcome {
        let stub = Text::of(self.stub(name, body)?);
        let size = size_of_val(words) as u32;
        let arguments = ArgsEx { arguments: words.as_ptr() as usize, size, ..ArgsEx::default() };
        outcome(rtKernelLaunchWithFlagV2(stub, 1, &arguments, 0, stream, 0, 0))
    }

    fn stub(&self, name: &str, body: Option<Body>) -> Outcome<&'static CStr> {
        let mut stubs = lock(&self.0);
        if let Some(stub) = stubs.get(name) {
            return Ok(stub);
        }
        let stub = &*Box::leak(CString::new(name).or(Err(INVALID_PARAM))?.into_boxed_c_str());
        let (text, mut binary) = (Text::of(stub), 0);
        if body.is_some() {
            sim_set_kernel(text, body);
        }
        outcome(rtDevBinaryRegister(&[0; 3], &mut binary))?;
        outcome(rtFunctionRegister(binary, text, text, text, 0))?;
        stubs.insert(name.to_owned(), stub);
        Ok(stub)
    }
}

/// A string literal as a `&'static CStr`.
#[macro_export]
macro_rules! c_name {
    ($name:expr) => {
        const {
            match std::ffi::CStr::from_bytes_with_nul(concat!($name, "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => panic!("a name holds a NUL"),
            }
        }
    };
}
