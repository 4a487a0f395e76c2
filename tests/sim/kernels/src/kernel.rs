//! The kinds of kernel.

use crate::call::{Call, Formula};
use crate::elementwise;

#[derive(Clone, Copy)]
pub enum Kernel {
    Nothing,
    /// Where the output is a list, it is applied to each member.
    Each(Formula),
    /// Gives `None` if the arguments make no sense.
    Whole(fn(&Call) -> Option<()>),
}

impl Kernel {
    pub(crate) fn run(self, call: &Call) -> Option<()> {
        match self {
            Self::Nothing => Some(()),
            Self::Each(formula) => elementwise::apply(call, formula),
            Self::Whole(kernel) => kernel(call),
        }
    }
}
