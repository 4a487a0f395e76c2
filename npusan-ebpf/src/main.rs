//! npusan's probes. They copy bytes and count losses; they decide nothing.
//!
//! They use only what Linux 5.10 has: no cookies, no `bpf_loop`, no atomic that gives a result.
//! They can be preempted, so their scratch memory is per thread and not per CPU.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target offers an atomic add only as an intrinsic")]

mod call;
mod chunks;
mod registers;
mod ring;
mod sources;
mod stack;
mod thread;
mod volatile;

use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::macros::{raw_tracepoint, uprobe};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};

use call::Scope;
use registers::Registers;

#[uprobe]
fn enter(context: ProbeContext) -> u32 {
    call::enter(&context, Scope::Process);
    0
}

#[uprobe]
fn enter_shared(context: ProbeContext) -> u32 {
    call::enter(&context, Scope::Shared);
    0
}

/// On or just before a function's `ret` instructions. The kernel's return probes are not used,
/// since unwinding through one aborts the process.
#[uprobe]
fn leave_at_ret(context: ProbeContext) -> u32 {
    call::leave(&context, Scope::Process);
    0
}

#[uprobe]
fn leave_at_ret_shared(context: ProbeContext) -> u32 {
    call::leave(&context, Scope::Shared);
    0
}

/// On a hardware watchpoint. The kernel counts a hit against the watchpoint's allowance only if this
/// returns 1, which aya's wrapper for such programs never does.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
fn touch(data: *mut bpf_perf_event_data) -> u32 {
    // SAFETY: the kernel passes a whole `bpf_perf_event_data`, which starts with the registers.
    call::touch(&ProbeContext::new(data.cast()), unsafe { (*data).addr });
    1
}

/// On the deallocator of CPython's code objects.
#[uprobe]
fn code_freed(context: ProbeContext) -> u32 {
    stack::code_freed(Registers::of(&context).first_argument());
    0
}

/// This stands in for the others when the benchmark measures what the traps alone cost.
#[uprobe]
fn empty(_: ProbeContext) -> u32 {
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn thread_exit(_: RawTracePointContext) -> u32 {
    thread::forget();
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
