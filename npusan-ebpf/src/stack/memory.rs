//! Reads the target's memory. A read costs much the same whatever its size, so two pages are kept.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use npusan_common::stack::PAGE;

use super::Record;
use crate::volatile::{reload, store};

/// No structure that is looked at is longer.
const SIZE_MASK: u64 = 127;
/// A page, and a structure that starts at its very end.
const WINDOW: usize = PAGE + SIZE_MASK as usize + 1;

#[repr(C)]
pub struct Memory {
    /// The one used last comes first.
    windows: [Window; 2],
    /// Its data is the bytes of the windows. Once a walk is over, it carries other things.
    pub record: Record<[u64; 2 * WINDOW / 8 + 1]>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Window {
    start: u64,
    /// A structure fits if it starts less far than this from `start`.
    room: u64,
    /// Where its bytes are in the data.
    place: u64,
}

/// How much to read around a structure.
#[derive(Clone, Copy)]
pub struct Reach {
    pub size: u16,
    /// The bits of its address to clear.
    pub below: u16,
    pub at_least: u16,
}

/// A structure within a window.
#[derive(Clone, Copy)]
pub struct View(*const u8);

impl View {
    #[inline(always)]
    pub fn word(self, offset: u16) -> u64 {
        // SAFETY: `Memory::view` leaves room for any masked offset. Neither architecture minds the
        // alignment.
        unsafe {
            self.0.add((u64::from(offset) & SIZE_MASK) as usize).cast::<u64>().read_volatile()
        }
    }
}

impl Memory {
    #[inline(always)]
    pub fn forget(&mut self) {
        self.windows[0].room = 0;
        self.windows[0].place = 0;
        self.windows[1].room = 0;
        self.windows[1].place = WINDOW as u64;
    }

    /// What cannot be read is zeros. Until `forget`, every `reach` must be of one size.
    #[inline(always)]
    pub fn view(&mut self, address: u64, reach: impl FnOnce() -> Reach) -> Option<View> {
        if !self.windows[0].holds(address) {
            self.bring(address, reach());
        }
        let window = &self.windows[0];
        let within = address.wrapping_sub(reload(&window.start)) & (PAGE as u64 - 1);
        let place = reload(&window.place);
        (place <= WINDOW as u64).then(|| {
            // SAFETY: a window's place plus a page, a structure and a word is within the data.
            View(unsafe { self.record.data.as_ptr().cast::<u8>().add((place + within) as usize) })
        })
    }

    /// Makes the first window hold `address`.
    #[inline(always)]
    fn bring(&mut self, address: u64, reach: Reach) {
        self.windows.swap(0, 1);
        let window = &mut self.windows[0];
        if window.holds(address) {
            return;
        }
        let below = address & u64::from(reach.below);
        // Up to the structure, or to the last place where one fits in `at_least` bytes.
        let last = below.max(reach.at_least.saturating_sub(reach.size).into());
        store(&mut window.start, address - below);
        store(&mut window.room, last + 1);
        let last = reload(&window.room).wrapping_sub(1) & (PAGE as u64 - 1);
        let len = last + (u64::from(reload(&reach.size)) & SIZE_MASK);
        let place = reload(&window.place);
        if place <= WINDOW as u64 {
            // SAFETY: the masks keep the read within the window.
            unsafe {
                let into = self.record.data.as_mut_ptr().byte_add(place as usize);
                read_into(into.cast(), len, reload(&window.start));
            }
        }
    }
}

impl Window {
    #[inline(always)]
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(reload(&self.start)) < reload(&self.room)
    }
}

/// Tells whether it could be read. If not, `into` is left as zeros.
///
/// # Safety
/// `into` must be valid for `len` bytes.
#[inline(always)]
pub unsafe fn read_into(into: *mut u8, len: u64, address: u64) -> bool {
    // SAFETY: the caller vouches for the destination, and the helper checks the source.
    unsafe { bpf_probe_read_user(into.cast(), len as u32, address as _) == 0 }
}

/// 0 if it cannot be read.
#[inline(always)]
pub fn read_word(into: &mut u64, address: u64) -> u64 {
    // SAFETY: `into` is as long as the read.
    unsafe { read_into(core::ptr::from_mut(into).cast(), 8, address) };
    reload(into)
}
