//! Processes: finding, inspecting, following and starting them.
//!
//! npusan is root and its target is untrusted. Everything here only reads, except [`Launcher`],
//! which pauses a command that it started itself.

mod census;
mod error;
mod follower;
mod identity;
mod launch;
mod modules;
mod process;
mod procfs;
#[cfg(test)]
mod tests;
mod view;

pub use error::Error;
pub use follower::Follower;
pub use launch::{Hold, Invoker, Launcher};
pub use modules::{FileId, Module, mappers};
pub use process::{Image, Process};

#[derive(Debug)]
pub enum Change {
    Appeared(Process),
    /// Its modules may have changed, or it has called exec.
    Mapped(Process),
    Exited(u32),
}
