//! The checker.

mod finding;

pub use finding::{Allocation, Doubt, Edge, Finding, FindingKind, Node, Party, Place, Slip};
