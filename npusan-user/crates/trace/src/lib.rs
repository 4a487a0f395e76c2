//! Processes, probes, the ring buffer and stacks. Nothing here knows an accelerator.

pub mod capture;
pub mod stacks;
pub mod target;
pub mod watchpoints;
