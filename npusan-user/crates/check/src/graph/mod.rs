//! Graphs: captured once, checked against themselves once, and against all else at each replay.
//!
//! A graph's nodes are kept in parts, each indexed by address. Between two waits or records that
//! reach outside the graph nothing can tell its nodes apart, so a part runs as one piece of work,
//! and a plain graph is one part. A replay leaves nothing in shadow memory: it notes that its parts
//! are running, and work that is not ordered after them looks into their indexes.

mod capture;
mod ends;
mod part;
mod replay;
mod runs;
mod store;

pub use capture::{CapturedRecord, Captures};
pub use ends::ReplayEnds;
pub use replay::Launched;
pub use runs::Runs;
pub use store::{Graph, Graphs};
