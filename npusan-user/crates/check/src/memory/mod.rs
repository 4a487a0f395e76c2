//! What is known of a process's memory between two cuts: its blocks, and the uses of each that may
//! still be running.

mod blocks;
mod cell;
mod history;
mod lifetimes;
mod runs;
mod shadow;

pub use blocks::{Blocks, Holder, PoolBlock};
pub use lifetimes::{Freed, Memory};
pub use runs::Run;
pub use shadow::Shadow;
