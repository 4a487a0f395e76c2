//! Loading the probes, attaching them, and reading what they send.

mod hit;
mod links;
mod multi;
mod preflight;
mod probes;
mod reads;

pub use hit::{Hit, Record};
pub use links::{Link, Reaper, Removals};
pub use preflight::{check_kernel, check_privileges, check_spare_descriptors};
pub use probes::{ProbeSlot, Probes, Sizes};
pub use reads::{Chunk, Number, Read, Reads, Spread, arg};

/// The probes' programs, as `npusan-ebpf` names them.
pub mod program {
    pub const ENTER: &str = "enter";
    pub const LEAVE_AT_RET: &str = "leave_at_ret";
    pub const ALL: [&str; 5] =
        [ENTER, LEAVE_AT_RET, "enter_shared", "leave_at_ret_shared", "code_freed"];

    /// The form of a program that serves every process, and gives way to one for a single process.
    pub(super) fn shared(program: &'static str) -> &'static str {
        ALL.into_iter().find(|it| it.strip_suffix("_shared") == Some(program)).unwrap_or(program)
    }
}
