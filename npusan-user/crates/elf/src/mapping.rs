//! A mapping of a file that somebody else can truncate.
//!
//! Reading a page past the file's new end raises SIGBUS. The handler here puts zeros in place of
//! the lost pages, so the read goes on, and notes that the mapping is no longer the file's. Copying
//! each file would avoid the handler, but torch's libraries are more than a gigabyte.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fs::File;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{io, mem, ptr};

use memmap2::Mmap;

pub struct Mapping(Mmap);

struct Extent {
    end: usize,
    truncated: bool,
}

/// Every live mapping, by its start. The handler may take this lock, because SIGBUS arrives only at
/// a read of a mapping, and no code reads one while it holds the lock.
static EXTENTS: Mutex<BTreeMap<usize, Extent>> = Mutex::new(BTreeMap::new());
static PREVIOUS_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

fn extents() -> MutexGuard<'static, BTreeMap<usize, Extent>> {
    EXTENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mapping {
    pub fn new(file: &File) -> io::Result<Self> {
        PREVIOUS_ACTION.get_or_init(install_handler);
        // SAFETY: the mapping is read-only and every read of it is bounds-checked, so a write or a
        // truncation by another process can only give wrong answers.
        let map = unsafe { Mmap::map(file) }?;
        let start = map.as_ptr().addr();
        extents().insert(start, Extent { end: start + map.len(), truncated: false });
        Ok(Self(map))
    }

    /// Whether a read has met the end of a file that has shrunk, and was given zeros.
    pub fn was_truncated(&self) -> bool {
        extents().get(&self.0.as_ptr().addr()).is_some_and(|extent| extent.truncated)
    }

    pub fn release_pages(&self) {
        // SAFETY: the mapping is read-only, so this changes none of its contents.
        let _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

impl Deref for Mapping {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        extents().remove(&self.0.as_ptr().addr());
    }
}

/// Gives the action that was in force before.
fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the type of SA_SIGINFO.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &raw const action, &raw mut previous);
        previous
    }
}

extern "C" fn on_bus_error(_: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which has an address for this code.
    let address = unsafe { ((*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr()) };
    if !address.is_some_and(|address| fill_with_zeros(address.addr())) {
        // The fault is not in one of these mappings. It recurs, and gets the earlier action.
        let previous = PREVIOUS_ACTION.get().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the pointer is null or refers to a static.
        unsafe { libc::sigaction(libc::SIGBUS, previous, ptr::null_mut()) };
    }
}

/// Replaces the mapping that holds `address`, from that page to its end.
fn fill_with_zeros(address: usize) -> bool {
    let mut extents = extents();
    let below = extents.range_mut(..=address).next_back();
    let Some((_, extent)) = below.filter(|(_, extent)| address < extent.end) else { return false };
    extent.truncated = true;
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the range lies in a live `Mapping`, and stays readable until that is unmapped.
    unsafe {
        let page = address & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
        let zeros = libc::mmap(page as *mut _, extent.end - page, libc::PROT_READ, flags, -1, 0);
        zeros != libc::MAP_FAILED
    }
}
