//! A range of addresses to allocate from. It stays mapped, so work that is still pending on freed
//! memory reads wrong data instead of crashing.

use std::collections::BTreeMap;
use std::ops::Range;

/// A multiple of every page size, so that freeing one block never clears its neighbour.
const GRAIN: usize = 64 << 10;

const READ_WRITE: i32 = 0x1 | 0x2;
const PRIVATE_ANONYMOUS_NORESERVE: i32 = 0x2 | 0x20 | 0x4000;
const MADV_DONTNEED: i32 = 4;
const MADV_DONTDUMP: i32 = 16;

unsafe extern "C" {
    fn mmap(hint: usize, size: usize, protection: i32, flags: i32, fd: i32, offset: i64) -> isize;
    fn madvise(address: usize, size: usize, advice: i32) -> i32;
}

pub struct Arena {
    pub range: Range<usize>,
    /// Sizes by start, as in `used`.
    free: BTreeMap<usize, usize>,
    used: BTreeMap<usize, usize>,
}

impl Arena {
    /// Maps as much of `size` as the system allows, at `hint` if that is free.
    pub fn map(hint: usize, mut size: usize) -> Self {
        loop {
            // SAFETY: without MAP_FIXED, a new anonymous mapping disturbs nothing.
            let start = unsafe { mmap(hint, size, READ_WRITE, PRIVATE_ANONYMOUS_NORESERVE, -1, 0) };
            if let Ok(start) = usize::try_from(start) {
                // SAFETY: this only keeps the new mapping out of core dumps.
                unsafe { madvise(start, size, MADV_DONTDUMP) };
                let (free, used) = (BTreeMap::from([(start, size)]), BTreeMap::new());
                return Self { range: start..start + size, free, used };
            }
            size /= 2;
            assert!(size >= GRAIN, "cannot map the simulator's memory");
        }
    }

    /// The lowest block that fits, so that freed addresses soon recur.
    pub fn take(&mut self, size: usize) -> Option<usize> {
        let size = size.checked_next_multiple_of(GRAIN)?;
        let (&start, &room) = self.free.iter().find(|&(_, &room)| room >= size)?;
        self.free.remove(&start);
        if room > size {
            self.free.insert(start + size, room - size);
        }
        self.used.insert(start, size);
        Some(start)
    }

    /// Frees the block at `start`, which then reads as zeros.
    pub fn give_back(&mut self, mut start: usize) -> Option<()> {
        let mut size = self.used.remove(&start)?;
        // SAFETY: the block lies in this arena, and no Rust object lives there.
        unsafe { madvise(start, size, MADV_DONTNEED) };
        size += self.free.remove(&(start + size)).unwrap_or(0);
        if let Some((&before, &room)) = self.free.range(..start).next_back()
            && before + room == start
        {
            (start, size) = (before, room + size);
        }
        self.free.insert(start, size);
        Some(())
    }
}
