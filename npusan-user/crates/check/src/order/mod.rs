//! The happens-before order of one process between two cuts.
//!
//! `Lanes` holds the clocks. `Schedule` advances them, and holds back work whose wait has no record
//! yet. `Events`, `Syncs` and `Callbacks` translate the runtime's calls into steps of the schedule.

mod callbacks;
mod events;
mod lanes;
mod schedule;
mod signals;
mod syncs;
mod waits;

pub use callbacks::{CallbackThread, Callbacks};
pub use events::{Events, FlagChange, OrderingCall, Signalled};
pub use lanes::{Lanes, Mark};
pub use schedule::{HELD, Schedule};
pub use signals::{Signal, Test};
pub use syncs::{PendingSync, Syncs};
pub use waits::{Missing, Waits};
