//! The part of the driver that decides how a copy with host memory is made.

use std::env;
use std::hint::black_box;

use abi::export;
use abi::status::Outcome;

/// An older driver cannot say that memory is pageable, so the runtime queues every copy.
pub fn knows_pageable_memory() -> bool {
    env::var_os("NPUSAN_SIM_OLD_DRIVER").is_none()
}

export!(
    /// Prepares the DMA of a queued copy whose host memory the device has not mapped.
    fn drvMemConvertAddr(from: usize, to: usize, size: usize, descriptor: usize) -> Outcome {
        black_box((from, to, size, descriptor));
        Ok(())
    }
);
