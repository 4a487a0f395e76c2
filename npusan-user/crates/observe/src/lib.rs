//! Observers: what can be learnt from the activity stream besides findings.

mod graphs;
pub mod latency;
pub mod line;
pub mod memory;
pub mod metrics;
mod ranges;
#[cfg(test)]
mod script;
mod tensor;
pub mod timeline;
pub mod trace;
pub mod units;
pub mod values;
