//! The latest time that the device could not give a process more memory.
//!
//! Before it asks again, the allocator gives back its cache and waits for its delayed blocks. So its
//! first failure shows the most, and a retry is no new shortage.

use npusan_activity::StackId;

use super::heap::{Figures, Holder};

/// How things stood when the device could not give more memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub time: u64,
    pub thread: u32,
    pub stack: StackId,
    pub requested_bytes: u64,
    /// The allocator asked again, after it had given back what it could, and then got the memory.
    pub recovered: bool,
    /// How many shortages the process has had, with this one.
    pub count: u64,
    pub figures: Figures,
    pub holders: Vec<Holder>,
    /// The freed blocks that `record_stream` keeps from being used again.
    pub delayed: Vec<Holder>,
}

#[derive(Default)]
pub struct Shortages {
    latest: Option<Shortage>,
    /// The allocator has not handed out a block since then, so it may be asking again.
    may_retry: bool,
}

impl Shortages {
    pub fn latest(&self) -> Option<&Shortage> {
        self.latest.as_ref()
    }

    pub fn is_retry(&self, stack: StackId, requested_bytes: u64) -> bool {
        let is_same = |it: &Shortage| (it.stack, it.requested_bytes) == (stack, requested_bytes);
        self.may_retry && self.latest.as_ref().is_some_and(is_same)
    }

    pub fn begin(&mut self, shortage: Shortage) {
        (self.latest, self.may_retry) = (Some(shortage), true);
    }

    /// The framework's allocator has handed out a block.
    pub fn note_block(&mut self) {
        self.may_retry = false;
    }

    /// The runtime has given this much memory.
    pub fn note_segment(&mut self, bytes: u64) {
        if let Some(shortage) = self.latest.as_mut().filter(|_| self.may_retry) {
            shortage.recovered = bytes >= shortage.requested_bytes;
            self.may_retry = !shortage.recovered;
        }
    }
}
