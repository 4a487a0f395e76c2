//! The records that cross the ring buffer. Each starts with a [`Header`].

use bytemuck::{Pod, Zeroable};

use crate::process::Window;

use crate::plan::MAX_STEPS;

/// A site was hit: a [`Call`].
pub const ENTRY: u8 = 1;
/// A probed function returns: a [`Call`], whose site is [`NO_SITE`] unless its entry was kept.
pub const RETURN: u8 = 2;
/// The stack walker's own, of any length.
pub const STACK: u8 = 3;
/// Part of the bulk read of the thread's next `RETURN`: a [`Bulk`].
pub const BULK: u8 = 4;
/// Part of the memory that the call of the thread's next `ENTRY` uploads: a [`Source`].
pub const SOURCE: u8 = 5;

pub const NO_SITE: u16 = u16::MAX;
/// The site of an `ENTRY` that a watchpoint has sent. Its first argument is the watched address,
/// and its second is the aligned 8 bytes that hold that address.
pub const WATCHPOINT_SITE: u16 = u16::MAX - 1;

/// What a thread does for the framework. A thread of the program's own has no role.
pub mod role {
    /// It only serves a task queue, so its stacks say nothing.
    pub const QUEUE: u8 = 1;
    /// It polls the collectives of a process group.
    pub const WATCHDOG: u8 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Header {
    pub kind: u8,
    /// The bits of the thread's [`role`]s.
    pub roles: u8,
    pub site: u16,
    pub process: u32,
    pub thread: u32,
    /// How many of the process's records were lost before this one. It shows a gap at its place.
    pub lost: u32,
    /// CLOCK_MONOTONIC, in nanoseconds.
    pub time: u64,
    /// The stack walker's key, or 0.
    pub stack: u64,
}

/// Followed by the chunks, each padded to 8 bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Call {
    pub header: Header,
    /// Each chunk's length: 0 if it was skipped, or [`UNREADABLE`].
    pub lens: [u16; MAX_STEPS + 1],
    pub window: Window,
    pub chunks: u16,
    pub padding: u32,
}

pub const UNREADABLE: u16 = u16::MAX;
/// The most bytes of chunks in one record.
pub const MAX_DATA: usize = 8184;

/// The places of the 8-byte words in chunk 0.
pub mod word {
    /// The stack pointer at entry, which pairs a return with its call.
    pub const FRAME: usize = 0;
    /// At entry, with `plan::FRAME`.
    pub const RETURN_ADDRESS: usize = 1;
    /// At entry, without `plan::FRAME`.
    pub const INSTRUCTION: usize = 1;
    /// At a return.
    pub const RESULT: usize = 1;
    pub const ARGUMENTS: usize = 2;
    pub const COUNT: usize = ARGUMENTS + 12;
}

pub const BULK_PART: usize = 16 << 10;
pub const BULK_PARTS: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bulk {
    pub header: Header,
    pub offset: u32,
    pub len: u32,
    pub data: [u8; BULK_PART],
}

pub const SOURCE_PART: usize = 4 << 10;
pub const SOURCE_PARTS: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Source {
    pub header: Header,
    pub address: u64,
    /// 0 if the memory could not be read.
    pub len: u64,
    pub data: [u8; SOURCE_PART],
}
