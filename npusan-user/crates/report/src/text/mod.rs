//! The report as a terminal shows it.

mod diagnostic;
mod page;
mod summary;

pub use diagnostic::{failure, finding};
pub use summary::summary;
