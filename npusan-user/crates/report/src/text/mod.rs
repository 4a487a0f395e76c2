//! The report as a terminal shows it.

mod diagnostic;
mod incidents;
pub(crate) mod page;
mod summary;

pub use diagnostic::finding;
pub use incidents::{failure, out_of_memory, stall};
pub use summary::summary;
