//! Observers: what can be learnt from the activity stream besides findings.

mod graphs;
mod histogram;
mod jobs;
pub mod latency;
pub mod line;
pub mod memory;
pub mod metrics;
mod ranges;
pub mod ranks;
#[cfg(test)]
mod script;
pub mod series;
pub mod steps;
mod tensor;
pub mod timeline;
pub mod trace;
pub mod units;
pub mod values;
