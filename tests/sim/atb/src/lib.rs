//! libatb: ATB's contexts and operations, as C++ objects with ATB's own symbols and layouts.

mod context;
mod operation;

use abi::status::Status;

const INVALID_PARAM: Status = 1;
const RUNTIME_FAILED: Status = 4;

/// A C++ class's virtual functions, in the order declared. The destructor takes two slots.
#[repr(C)]
struct Vtable<const SLOTS: usize>([*const (); SLOTS]);

// SAFETY: the pointers are to functions, and are never written.
unsafe impl<const SLOTS: usize> Sync for Vtable<SLOTS> {}

extern "C" fn not_simulated() {
    eprintln!("simulated CANN: a virtual function of ATB was called that is not simulated");
    std::process::abort();
}
