//! The command line: one file to a command.

pub mod outputs;
pub mod replay;
