//! Processes: finding, inspecting, following and starting them.
//!
//! npusan is root and its target is untrusted. Everything here only reads, except [`Launcher`],
//! which pauses a command that it started itself.

pub mod background;
mod census;
mod command_line;
mod error;
mod follower;
mod identity;
mod jobs;
mod launch;
mod modules;
mod process;
pub(crate) mod procfs;
mod task;
#[cfg(test)]
mod tests;
mod view;

pub use error::Error;
pub use follower::Follower;
pub use jobs::Jobs;
pub use launch::{CommandLine, Hold, Launcher, users_environment, was_ignored};
pub use modules::{FileId, Module, mappers};
pub use process::{Image, Process};
pub use procfs::{environment_variable, is_exhaustion};
pub use task::Task;

#[derive(Debug)]
pub enum Change {
    Appeared(Process),
    /// Its modules may have changed, or it has called exec.
    Mapped(Process),
    Exited(u32),
}
