//! The line that a user would name for each stack, whoever called it.

use std::hash::BuildHasher;

use npusan_activity::{Catalog, StackId};
use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Line {
    /// A digest of the file and the line's number.
    Known(u64),
    /// A stack with no such line is like no other.
    Unknown(StackId),
}

#[derive(Default)]
pub struct Lines(Vec<Line>);

impl Lines {
    /// `catalog` must already hold the stack. Stacks are defined in the order of their ids.
    pub fn define(&mut self, stack: StackId, catalog: &Catalog) {
        if stack.0 as usize == self.0.len() + 1 {
            let frame = catalog.culprit(stack).filter(|frame| frame.line != 0);
            let digest = frame.map(|frame| FxBuildHasher.hash_one((&frame.file, frame.line)));
            self.0.push(digest.map_or(Line::Unknown(stack), Line::Known));
        }
    }

    pub fn of(&self, stack: StackId) -> Line {
        self.0.get((stack.0 as usize).wrapping_sub(1)).copied().unwrap_or(Line::Unknown(stack))
    }
}
