//! What the checks need of each stack: the line that a user would name, and whose thread it is.

use std::hash::BuildHasher;

use npusan_activity::{Catalog, Frame, StackId};
use rustc_hash::FxBuildHasher;

/// The outermost functions of Python's main thread, and of one that `threading` has started.
const THREAD_ROOTS: [&str; 3] = ["<module>", "_run_module_as_main", "_bootstrap"];
/// A stack of this many frames may have been cut short of its root. No callback's is so deep.
const DEEP: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Line {
    /// A digest of the file and the line's number.
    Known(u64),
    /// A stack with no such line is like no other.
    Unknown(StackId),
}

#[derive(Default)]
pub struct Lines(Vec<Facts>);

#[derive(Clone, Copy)]
struct Facts {
    line: Line,
    is_of_python_thread: bool,
}

impl Lines {
    /// `catalog` must already hold the stack. Stacks are defined in the order of their ids.
    pub fn define(&mut self, stack: StackId, catalog: &Catalog) {
        if stack.0 as usize == self.0.len() + 1 {
            let frame = catalog.culprit(stack).filter(|frame| frame.line != 0);
            let digest = frame.map(|frame| FxBuildHasher.hash_one((&frame.file, frame.line)));
            let outermost = catalog.stack(stack).enumerate().last();
            let is_root = |(index, frame): (usize, &Frame)| {
                index + 1 >= DEEP || THREAD_ROOTS.contains(&&*frame.function)
            };
            self.0.push(Facts {
                line: digest.map_or(Line::Unknown(stack), Line::Known),
                is_of_python_thread: outermost.is_some_and(is_root),
            });
        }
    }

    pub fn of(&self, stack: StackId) -> Line {
        self.facts(stack).map_or(Line::Unknown(stack), |facts| facts.line)
    }

    /// Whether Python has started the stack's thread, so that it is not the runtime's own.
    pub fn is_of_python_thread(&self, stack: StackId) -> bool {
        self.facts(stack).is_some_and(|facts| facts.is_of_python_thread)
    }

    fn facts(&self, stack: StackId) -> Option<Facts> {
        self.0.get((stack.0 as usize).wrapping_sub(1)).copied()
    }
}
