//! The contexts, and which of them is a thread's current one.

use std::cell::Cell;

use abi::status::{INVALID_DEVICE, NO_CONTEXT, Outcome, require};

use crate::knobs::DEVICES;
use crate::state::State;

pub struct Context {
    pub device: u32,
    pub default_stream: usize,
    /// For a device's primary context, the `rtSetDevice` calls not yet undone.
    pub users: Option<u32>,
}

thread_local! {
    pub static CURRENT: Cell<usize> = const { Cell::new(0) };
}

impl State {
    pub fn context(&mut self) -> Outcome<&mut Context> {
        self.contexts.get(CURRENT.get()).or(Err(NO_CONTEXT))
    }

    pub fn primary(&self, device: u32) -> Option<usize> {
        let is_it = |context: &Context| context.device == device && context.users.is_some();
        self.contexts.iter().find(|(_, context)| is_it(context)).map(|(handle, _)| handle)
    }

    pub fn add_context(&mut self, device: u32, users: Option<u32>) -> Outcome<usize> {
        require(device < *DEVICES, INVALID_DEVICE)?;
        let handle = self.contexts.add(Context { device, default_stream: 0, users });
        self.contexts.get(handle)?.default_stream = self.add_stream(handle, 0);
        Ok(handle)
    }
}
