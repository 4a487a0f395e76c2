//! The stack walker.

use aya_ebpf::programs::ProbeContext;
use npusan_common::stack::Config;

#[repr(C)]
pub struct ThreadState {
    unused: u64,
}

/// Gives the key of the thread's stack, or 0.
///
/// A record of its own starts with a `record::Header` whose `kind` is `record::STACK` and whose
/// `process` is `process`; user space gets the bytes after the header. If `ring::send` fails, that
/// is no loss for the checker: give 0, and do not remember the stack as sent.
#[inline(always)]
pub fn capture(
    _context: &ProbeContext,
    _state: &mut ThreadState,
    _config: &Config,
    _process: u32,
    _inner_tid: u32,
    _generation: u32,
) -> u64 {
    0
}
