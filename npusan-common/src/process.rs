//! How user space tells the probes which processes to watch.

use bytemuck::{Pod, Zeroable};

use crate::stack;

/// Processes watched at once. Each has a slot below this.
pub const MAX_PROCESSES: u32 = 1024;
/// PID namespaces searched for a thread, when npusan is not in the first one itself.
pub const MAX_NAMESPACES: u32 = 32;
/// Probed addresses, over all processes.
pub const MAX_ADDRESSES: u32 = 65536;

/// No site fires.
pub const DISARMED: u16 = 0;
/// Only the sites marked `plan::ALWAYS` fire.
pub const BETWEEN_WINDOWS: u16 = 1;
pub const ARMED: u16 = 2;

/// Numbers a process's sampling windows and the pauses between them, which alternate. It wraps.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Window(pub u16);

impl Window {
    pub fn is_pause(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() > 0
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Process {
    /// Never reused; 0 for a free slot.
    pub id: u32,
    pub state: u16,
    /// Goes into each record, so that user space sees where a window starts.
    pub window: Window,
    /// The names of the threads that have the [`role`](crate::record::role) of a queue's and of a
    /// watchdog.
    pub queue_thread: [u64; 2],
    pub watchdog_thread: [u64; 2],
    pub stack: stack::Config,
}

/// A process, as one PID namespace numbers it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Pid {
    /// The namespace's inode, or 0 for the first namespace.
    pub namespace: u32,
    pub pid: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
pub struct Namespace {
    pub device: u64,
    pub inode: u64,
}

/// What a [`Pid`] leads to.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Slot {
    pub index: u64,
    /// The process's own namespace, whose thread ids are the ones in its memory.
    pub namespace: Namespace,
}

/// A probed instruction. Linux 5.10 has no attach cookies, so this is what tells sites apart.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Address {
    pub process: u64,
    pub address: u64,
}

/// What an [`Address`] leads to, in place of a site, where a probe comes shortly before a `ret`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Epilogue {
    /// The register that holds the result: one of [`Self::RESULTS`].
    pub result: u8,
    /// `distance` counts from the frame pointer, and not from the stack pointer.
    pub from_frame_pointer: u8,
    /// How far above that the return address lies. Never 0, as these bytes are for a site.
    pub distance: u16,
}

impl Epilogue {
    /// rax, rbx, rbp and r12 to r15, as x86_64's instructions number them.
    pub const RESULTS: [u8; 7] = [0, 3, 5, 12, 13, 14, 15];
}

impl From<u32> for Epilogue {
    #[inline(always)]
    fn from(value: u32) -> Self {
        let (result, from_frame_pointer) = (value as u8, (value >> 8) as u8);
        Self { result, from_frame_pointer, distance: (value >> 16) as u16 }
    }
}
