//! Loading the probes, attaching them, and reading what they send.

mod hit;
mod links;
mod multi;
mod preflight;
mod probes;
mod reads;

pub use hit::{Hit, Record};
pub use links::{Link, Reaper, Removals};
pub use preflight::{check_kernel, check_privileges};
pub use probes::{ProbeSlot, Probes, Sizes};
pub use reads::{Chunk, Number, Read, Reads, Spread, arg};

/// The probes' programs, as `npusan-ebpf` names them.
pub mod program {
    pub const ENTER: &str = "enter";
    pub const LEAVE_AT_RET: &str = "leave_at_ret";
    pub const ALL: [&str; 3] = [ENTER, LEAVE_AT_RET, "code_freed"];
}
