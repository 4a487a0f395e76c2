//! The stack walker. It names a stack by a hash of its frames, and sends the frames only once.
//!
//! Linux 5.10's verifier goes through every turn of a loop, and through it again for each value
//! that it can tell a register holds. So the loops here keep what they carry in the thread's map
//! value, of which it knows nothing, and have few branches.

mod callees;
mod code;
mod memory;
mod native;
mod python;
mod thread_state;

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::ProbeContext;
use npusan_common::process::Process;
use npusan_common::record::{self, Header};
use npusan_common::stack::{
    CALLEE_SPAN, Config, Cursor, MAX_PYTHON_FRAMES, NATIVE_SPAN, Prefix, PythonFrame, ThreadKey,
};

pub use self::code::freed as code_freed;
use self::memory::Memory;
use self::thread_state::Finder;
use crate::registers::Registers;
use crate::ring;
use crate::volatile::{reload, store};

/// The keys that user space has. One that is evicted is just sent again.
#[map]
static SENT_STACKS: LruHashMap<u64, u8> = LruHashMap::with_max_entries(1 << 16, 0);

#[repr(C)]
pub struct ThreadState {
    /// The process id in the high half, and the sampling window in the low half. Stacks and code
    /// objects are sent again whenever this changes.
    scope: u64,
    hash: u64,
    depth: u64,
    /// The Python frame to look at next.
    frame: u64,
    /// How far above the stack pointer native frames are followed, and the key that they gave.
    native_span: u64,
    native_key: u64,
    /// A hash of the innermost Python frames and the stack pointer, if native callees are wanted.
    path: u64,
    cursor: Cursor,
    /// The name, file and line table of the code object being sent.
    parts: [u64; 3],
    finder: Finder,
    stack: Record<[PythonFrame; MAX_PYTHON_FRAMES]>,
    memory: Memory,
}

#[repr(C)]
struct Record<T> {
    header: Header,
    prefix: Prefix,
    data: T,
}

/// Gives the key of the thread's stack, or 0. User space has the frames of any key given.
///
/// With `callees`, a Python stack starts with the nearest native frames.
///
/// A stack is marked as sent only once it is in the ring, so a lost record never leaves user space
/// with an unknown key.
#[inline(always)]
pub fn capture(
    context: &ProbeContext,
    state: &mut ThreadState,
    process: &Process,
    inner_tid: u32,
    callees: bool,
) -> u64 {
    let config = &process.stack;
    state.scope = u64::from(process.id) << 32 | u64::from(process.window.0);
    state.memory.forget();
    store(&mut state.frame, 0);
    store(&mut state.native_key, 0);
    store(&mut state.path, 0);
    store(&mut state.native_span, u64::from(callees) * CALLEE_SPAN);
    let thread = ThreadKey { process: process.id, thread: inner_tid };
    if config.interpreter != 0 && !state.finder.innermost_frame(config, &thread, &mut state.frame) {
        return 0;
    }
    if reload(&state.frame) == 0 {
        store(&mut state.native_span, NATIVE_SPAN);
    } else if reload(&state.native_span) != 0 {
        recall_callees(context, state, config);
    }
    // Each walk is called from one place, or the verifier would go through it twice.
    if config.modules != 0 && reload(&state.native_span) != 0 {
        let key = native::capture(context, state, config);
        store(&mut state.native_key, key);
        state.memory.forget();
    }
    match reload(&state.frame) {
        0 => reload(&state.native_key),
        _ => python::capture(state, &config.layout),
    }
}

/// Spares the native walk if this path has been walked before.
#[inline(never)]
fn recall_callees(context: &ProbeContext, state: &mut ThreadState, config: &Config) -> u64 {
    let place = mix(mix(0, reload(&state.scope)), config.modules.into());
    let instructions = python::instructions(state, &config.layout);
    let path = mix(mix(place, instructions), Registers::of(context).stack());
    store(&mut state.path, path);
    store(&mut state.native_key, callees::recall(path));
    store(&mut state.native_span, u64::from(reload(&state.native_key) == 0) * CALLEE_SPAN);
    0
}

impl ThreadState {
    #[inline(always)]
    fn process(&self) -> u32 {
        (reload(&self.scope) >> 32) as u32
    }

    #[inline(always)]
    fn begin(&mut self, kind: u32, era: u64) {
        self.stack.prefix.kind = kind;
        self.stack.prefix.detail = era;
        store(&mut self.hash, mix(era, kind.into()));
        store(&mut self.depth, 0);
    }

    #[inline(always)]
    fn key(&self) -> u64 {
        reload(&self.hash) | 1
    }

    #[inline(always)]
    fn is_sent(&self) -> bool {
        SENT_STACKS.get_ptr(self.key()).is_some()
    }

    /// Gives the key, or 0.
    #[inline(always)]
    fn send(&mut self, frame_size: usize) -> u64 {
        self.stack.prefix.subject = self.key();
        self.stack.prefix.len = (reload(&self.depth) * frame_size as u64) as u32;
        if !self.stack.send(self.process()) {
            return 0;
        }
        let _ = SENT_STACKS.insert(self.key(), 0, 0);
        self.key()
    }
}

impl<T> Record<T> {
    #[inline(always)]
    fn send(&mut self, process: u32) -> bool {
        self.header.kind = record::STACK;
        self.header.process = process;
        let len = u64::from(reload(&self.prefix.len));
        // SAFETY: the header, the prefix and `len` bytes of the data all lie within `self`.
        len <= size_of::<T>() as u64
            && unsafe { ring::send(&self.header, size_of::<Record<()>>() as u64 + len) }
    }
}

/// Fills in a record that was reserved in the ring, all but its data.
///
/// # Safety
/// `record` must be valid for writes.
#[inline(always)]
unsafe fn address_reserved<T>(record: *mut Record<T>, process: u32, prefix: Prefix) {
    // SAFETY: the caller vouches for it.
    unsafe {
        // By words, or the compiler would call a `memset` that goes by bytes.
        for word in 0..size_of::<Header>() / 8 {
            record.cast::<u64>().add(word).write_volatile(0);
        }
        (*record).header.kind = record::STACK;
        (*record).header.process = process;
        (*record).prefix = prefix;
    }
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}
