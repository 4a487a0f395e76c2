//! What the stack walker is told about a process, and the records that it sends.

use bytemuck::{Pod, Zeroable};

/// The innermost frames that a Python stack keeps.
pub const MAX_PYTHON_FRAMES: usize = 64;
pub const MAX_NATIVE_FRAMES: usize = 32;
/// How far above the stack pointer native frames are followed.
pub const NATIVE_SPAN: u64 = 16 << 10;
/// The same, for the native frames that come before a Python stack.
pub const CALLEE_SPAN: u64 = 2 << 10;
/// The least that either architecture maps at once: an aligned piece is readable whole or not at all.
pub const PAGE: usize = 4096;
/// Enough of a `PyThreadState` for every field that is read, and no more than the smallest has.
pub const THREAD_STATE_BYTES: usize = 264;

/// All zeros for no stacks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Config {
    /// The address of `_PyRuntime.interpreters.main`, or 0 without Python.
    pub interpreter: u64,
    /// Changes with the process's modules, and so retires what was learnt of their addresses.
    /// 0 for no native frames.
    pub modules: u32,
    /// Where a thread's id lies in what its `pthread_t` points to.
    pub pthread_tid: u32,
    pub layout: Layout,
}

/// A thread, by the id that it has in its own PID namespace.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ThreadKey {
    pub process: u32,
    pub thread: u32,
}

/// Offsets and sizes in CPython's structures, in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Layout {
    /// In the interpreter: its list of thread states, newest first.
    pub threads: u16,
    pub state_pthread: u16,
    /// A number that grows with each new thread state.
    pub state_serial: u16,
    pub state_frame: u16,
    /// Where the frame is in the `_PyCFrame` that `state_frame` leads to, or [`Self::ABSENT`].
    pub cframe_frame: u16,
    /// How much of a frame is read.
    pub frame_size: u16,
    pub frame_code: u16,
    pub frame_previous: u16,
    pub frame_position: u16,
    pub frame_owner: u16,
    /// The owner of the frames that only mark a call from C, or [`Self::ABSENT`].
    pub shim_owner: u16,
    /// `PAGE - 1` where callers lie just below a frame, so that one read gets many. Otherwise 0.
    pub read_below: u16,
    /// `PAGE` where callers also lie above a frame, as those on the C stack do. Otherwise 0.
    pub read_at_least: u16,
    pub code_size: u16,
    pub code_name: u16,
    pub code_file: u16,
    pub code_lines: u16,
    pub ascii_data: u16,
    pub unicode_data: u16,
    pub padding: u16,
}

impl Layout {
    pub const ABSENT: u16 = u16::MAX;
    pub const STATE_NEXT: usize = 8;
    pub const STATE_INTERPRETER: usize = 16;
    /// Of both `str` and `bytes`.
    pub const OBJECT_LENGTH: usize = 16;
    pub const BYTES_DATA: usize = 32;
    pub const STRING_STATE: usize = 32;

    /// Where the characters of a compact `str` start, and the bytes in each.
    #[inline(always)]
    pub fn characters(&self, state: u8) -> (u64, u64) {
        // Arithmetic, not a branch, which the verifier would have to follow.
        let (ascii, width) = (u64::from(state >> 6 & 1), u64::from(state >> 2 & 7));
        let saved = u64::from(self.unicode_data.wrapping_sub(self.ascii_data)) * ascii;
        (u64::from(self.unicode_data).wrapping_sub(saved), width)
    }
}

/// Starts each of the walker's records, after the common header. `len` bytes follow it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Prefix {
    pub kind: u32,
    pub len: u32,
    /// A stack's key, or the address of the code object that a part belongs to.
    pub subject: u64,
    /// For a stack, its era: no key is used once its era has passed. For a part, its address.
    pub detail: u64,
}

pub mod kind {
    /// A stack of [`super::PythonFrame`]s, innermost first. Their code objects were sent before.
    pub const PYTHON: u32 = 1;
    /// A stack of addresses, innermost first.
    pub const NATIVE: u32 = 2;
    /// A [`super::StackCopy`], for a stack that the probe has no rules to unwind.
    pub const COPY: u32 = 3;
    /// The parts of a code object, each the object as it lies in memory. Zeros if unreadable.
    pub const CODE: u32 = 4;
    pub const NAME: u32 = 5;
    pub const FILE: u32 = 6;
    pub const LINES: u32 = 7;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PythonFrame {
    pub code: u64,
    /// `f_lasti`, or the low half of the instruction pointer.
    pub position: u64,
}

impl PythonFrame {
    /// The `code` of a first frame whose `position` is the key of a native stack, which was sent
    /// before. It holds the innermost of the functions that the Python line has called.
    pub const CALLEES: u64 = 0;
}

/// Enough pages for [`NATIVE_SPAN`], wherever in the first one the stack pointer is.
pub const COPIED_PAGES: usize = NATIVE_SPAN as usize / PAGE + 1;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackCopy {
    pub start: Cursor,
    /// From the page of the stack pointer on. A page that could not be read is zeros.
    pub pages: [[u8; PAGE]; COPIED_PAGES],
}

/// What unwinding needs of one native frame's registers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Cursor {
    /// Within the instruction being run; in a caller, that is its call.
    pub address: u64,
    pub stack: u64,
    pub frame: u64,
    /// aarch64's link register, known only in the innermost frame.
    pub link: u64,
    /// Where unwinding stops.
    pub limit: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RuleKey {
    pub process: u32,
    pub modules: u32,
    pub address: u64,
}

/// How to get from an address to its caller: a row of `.eh_frame`. All zeros where there is none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Rule {
    /// [`Self::STACK`] or [`Self::FRAME`]: the register that `top` is added to.
    pub base: u32,
    /// Leads to the caller's stack pointer, from which the next two count.
    pub top: i32,
    /// 0 if it is still in the link register.
    pub return_address: i32,
    /// 0 if the frame pointer is unchanged.
    pub saved_frame: i32,
}

impl Rule {
    pub const STACK: u32 = 1;
    pub const FRAME: u32 = 2;
}

impl Cursor {
    /// Moves to the caller. The probe and user space share this, so both give the same frames.
    #[inline(always)]
    pub fn step(&mut self, rule: &Rule, mut read: impl FnMut(u64) -> u64) -> bool {
        /// Above these bits aarch64 may keep a signature.
        const ADDRESS_BITS: u64 = (1 << 48) - 1;
        let base = match rule.base {
            Rule::STACK => self.stack,
            Rule::FRAME => self.frame,
            _ => return false,
        };
        let top = base.wrapping_add_signed(rule.top.into());
        if top < self.stack || top > self.limit {
            return false;
        }
        self.stack = top;
        if rule.return_address != 0 {
            self.link = read(top.wrapping_add_signed(rule.return_address.into()));
        }
        if rule.saved_frame != 0 {
            self.frame = read(top.wrapping_add_signed(rule.saved_frame.into()));
        }
        let returns_to = core::mem::take(&mut self.link) & ADDRESS_BITS;
        self.address = returns_to.wrapping_sub(1);
        returns_to != 0
    }
}
