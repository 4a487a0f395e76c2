//! Reads the stacks of all threads of a process from outside, with no probe hit and no stop.
//!
//! The kernel shows the registers only of a thread that is blocked, so a running thread has no
//! native stack. A target can make these reads slow, so they belong on a thread of their own.

use std::sync::{Arc, Mutex, PoisonError};

use npusan_activity::limit;
use npusan_common::stack::PAGE;

use super::code::Codes;
use super::interner::BareFrame;
use super::native::Symbolizer;
use super::python::Python;
use super::{Loaded, blocked, thread_states};
use crate::target::{Process, procfs};

limit!(THREADS = "threads in a stall": 512, "oldest threads of a process",
    Detail("The stacks of the others are not read"));
limit!(STACK_BYTES = "stack of a blocked thread": 64 << 10, "bytes",
    Detail("The outer frames are left out"));

/// A thread that polls is asleep for most of the time, so another try often finds it blocked.
const TRIES: usize = 3;

#[derive(Clone)]
pub struct Sampler {
    process: Process,
    python: Option<Python>,
    /// The names of functions are slow to find, so they are kept from one sample to the next.
    libraries: Arc<Mutex<Symbolizer>>,
}

/// Both stacks list the innermost frame first.
pub struct ThreadSample {
    pub thread: u32,
    pub name: String,
    pub python: Vec<BareFrame>,
    pub native: Vec<BareFrame>,
}

impl Sampler {
    pub(super) fn new(process: &Process, python: Option<Python>, modules: &[Loaded]) -> Self {
        let libraries = Arc::new(Mutex::new(Symbolizer::new(modules)));
        Self { process: process.clone(), python, libraries }
    }

    pub fn sample(&self) -> Vec<ThreadSample> {
        let (process, pid) = (&self.process, self.process.pid());
        let states = self.python.as_ref().map(|it| thread_states::list(process, &it.config()));
        let (states, mut codes) = (states.unwrap_or_default(), Codes::default());
        let mut python_stack = |thread| {
            let python = self.python.as_ref()?;
            let state = *states.get(&procfs::inner_thread_id(pid, thread)?)?;
            let frames = thread_states::frames(process, &python.version.layout, state);
            frames.iter().for_each(|frame| codes.read(python, process, frame.code));
            Some(codes.places(python, &frames))
        };
        let sample = |thread| ThreadSample {
            thread,
            name: procfs::thread_name(pid, thread),
            python: python_stack(thread).unwrap_or_default(),
            native: self.native_stack(thread).unwrap_or_default(),
        };
        procfs::threads(pid).take(THREADS.size).map(sample).collect()
    }

    fn native_stack(&self, thread: u32) -> Option<Vec<BareFrame>> {
        let registers = || procfs::blocked_registers(self.process.pid(), thread);
        let (stack, counter) = (0..TRIES).find_map(|_| registers())?;
        let mut libraries = self.libraries.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = self.read_stack(stack);
        let addresses = blocked::frames(stack, counter, &bytes, |address| libraries.at(address).1);
        Some(addresses.into_iter().map(|address| libraries.at(address).0.clone()).collect())
    }

    /// Reads upwards from `start`, a page at a time, since the stack's end is not known.
    fn read_stack(&self, start: u64) -> Vec<u8> {
        let (mut bytes, mut page) = (Vec::new(), [0; PAGE]);
        while !STACK_BYTES.is_reached(bytes.len()) {
            let address = start.wrapping_add(bytes.len() as u64);
            let rest = &mut page[address as usize % PAGE..];
            if self.process.read(address, rest).is_err() {
                break;
            }
            bytes.extend_from_slice(rest);
        }
        bytes
    }
}
