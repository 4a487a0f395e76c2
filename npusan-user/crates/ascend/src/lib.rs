//! Turns raw records into activities in program order. Only this crate knows how CANN and
//! torch_npu work.
//!
//! The modules form layers, and each uses only those that are listed after it.
//!
//! | Modules | Their job |
//! |---|---|
//! | `decoder` | Hands each record to its site, and makes a cut where something was not seen |
//! | `survey`, `inspection`, `library` | Find the sites in a process or in its files |
//! | `sites`, `cann`, `torch`, `transfers` | Say what is read at each site, and what that means |
//! | `site`, `context` | Define a site, and what its handlers are given |
//! | `state` | Remembers a process and its threads, in one type for each concern |
//! | `output`, `operands`, `names` | Order activities, give tensors their roles, intern names |
//! | `operators`, `locate`, `dtypes`, `waits` | Know operators, libtorch_npu.so, CANN's types and its waits |

mod cann;
mod context;
mod decoder;
mod definition;
mod dtypes;
mod exits;
mod inspection;
mod library;
pub mod locate;
mod names;
mod operands;
pub mod operators;
mod output;
mod site;
mod sites;
mod state;
mod survey;
#[cfg(test)]
mod tests;
mod torch;
mod transfers;
mod waits;

pub use decoder::{Decoder, Hits, RecentHits};
pub use definition::single_stepped;
pub use inspection::Inspection;
pub use library::Library;
pub use site::{Mode, Purpose, SiteTable};
pub use state::SETTLING_TIME;
pub use state::device_use::DeviceUse;
pub use state::graphs::GraphProgress;
pub use survey::{Point, Survey};

/// The name that torch_npu gives each thread that serves a task queue.
pub const QUEUE_THREAD: [u8; 16] = *b"acl_thread\0\0\0\0\0\0";
/// The name that it gives the watchdog of each process group.
pub const WATCHDOG_THREAD: [u8; 16] = *b"hccl_watchdog_t\0";
