//! What the simulator's libraries share. Each links its own copy, so nothing here holds state.

mod export;
pub mod ffi;
pub mod handles;
pub mod launch;
mod layering;
pub mod memory;
pub mod nnopbase;
pub mod number;
pub mod status;
pub mod value;

pub use export::Returned;
