//! Graphs: captured once, checked against themselves once, and against all else at each replay.

mod capture;
mod captures;
mod known;
mod opaque;
mod pools;
mod store;

pub use capture::PlanStep;
pub use captures::Captures;
pub use known::Graph;
pub use opaque::OpaqueGraphs;
pub use pools::GraphPools;
pub use store::Graphs;
