//! Raw records to activities in program order. All knowledge of CANN and torch_npu is here.
//!
//! Each file under `torch` and `cann` covers one family of calls, and keeps what is read at a site
//! beside what it means. `survey` finds those sites in a process, and `decoder` drives them.

mod calls;
mod cann;
mod context;
mod decoder;
mod definition;
mod exits;
mod inspection;
mod library;
pub mod locate;
mod operands;
pub mod operators;
mod order;
mod program;
mod site;
mod streams;
mod survey;
#[cfg(test)]
mod tests;
mod torch;

pub use decoder::Decoder;
pub use inspection::Inspection;
pub use library::Library;
pub use site::Table;
pub use survey::{Point, Stake, Survey};

/// The name that torch_npu gives each thread that serves a task queue.
pub const QUEUE_THREAD: [u8; 16] = *b"acl_thread\0\0\0\0\0\0";
