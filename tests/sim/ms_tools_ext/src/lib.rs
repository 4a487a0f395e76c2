//! libms_tools_ext: mstx's marks and ranges. With no profiler listening they only hand out ids.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use abi::ffi::Text;
use abi::handles::{Handles, lock};
use abi::{constant, export};

static NEXT_RANGE: AtomicU64 = AtomicU64::new(1);
static DOMAINS: Mutex<Handles<u8>> = Mutex::new(Handles::EMPTY);

constant! { 0 => mstxMarkA mstxRangeEnd mstxDomainMarkA mstxDomainRangeEnd }

export!(
    fn mstxRangeStartA(_message: Text, _stream: usize) -> u64 {
        NEXT_RANGE.fetch_add(1, Relaxed)
    }

    fn mstxDomainRangeStartA(_domain: usize, _message: Text, _stream: usize) -> u64 {
        NEXT_RANGE.fetch_add(1, Relaxed)
    }

    fn mstxDomainCreateA(_name: Text) -> usize {
        lock(&DOMAINS).add(0)
    }

    fn mstxDomainDestroy(domain: usize) {
        lock(&DOMAINS).remove(domain).ok();
    }
);
