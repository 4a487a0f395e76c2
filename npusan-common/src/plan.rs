//! What a probe copies at one site.
//!
//! A hit yields chunks of bytes. Chunk 0 holds the call's [`words`](crate::record::word); step `n`
//! reads chunk `n + 1`, at an address worked out from the chunks before it. One small program
//! thus serves every site, and a new site needs no new probe.

use bytemuck::{Pod, Zeroable};

pub const MAX_PLANS: u32 = 1024;
pub const MAX_STEPS: usize = 11;
/// The most that one step reads.
pub const MAX_READ: u16 = 4088;

/// Take the thread's stack.
pub const STACK: u8 = 1;
/// Copy the return address and the arguments that are on the stack.
pub const FRAME: u8 = 2;
/// Keep the arguments for the plan after this one, which is run when the call returns.
pub const KEEP: u8 = 4;
/// Fire between windows too.
pub const ALWAYS: u8 = 8;
/// Whichever thread comes here serves a task queue.
pub const QUEUE: u8 = 16;
/// Stop the thread for `run`'s supervisor, unless `Plan::hold` names a probed address.
pub const HOLD: u8 = 32;
/// Send `Plan::bulk`, which may be far larger than a step, in records of its own.
pub const BULK: u8 = 64;
/// The probe stands where its function returns, and takes the result for the first argument.
pub const RESULT: u8 = 128;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Plan {
    pub flags: u8,
    /// How many of the call's words are sent.
    pub words: u8,
    pub step_count: u8,
    /// Not 0 if a Python stack is to start with the native frames that are nearest to the call.
    pub native_callees: u8,
    pub hold: Field,
    /// Not 0 if the function returns a C++ object through a hidden pointer. That pointer is then
    /// the first argument on every architecture.
    pub returns_object: u32,
    /// Not 0 if a record with a failed read is held back, and read again at the thread's next hit.
    pub retries: u32,
    pub bulk: Step,
    pub sources: Sources,
    pub steps: [Step; MAX_STEPS],
}

/// The memory that a call is about to upload. It is sent at the call's entry, in records of its own.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Sources {
    /// The first source. Its address and its length are plain fields, and those of further sources
    /// are the words after them. With no address, nothing is sent.
    pub first: Step,
    /// A source that starts in this range of addresses is left out.
    pub skipped_start: u64,
    pub skipped_len: u64,
    /// How many sources there are. With no bytes, there is one.
    pub count: Field,
    /// What each length is multiplied by. With no bytes, that is one.
    pub rows: Field,
    /// A source that is no longer than this is left out.
    pub longer_than: u64,
}

/// One read. It is skipped if a chunk in `needs` was not read, if `guard` is outside
/// `low..=high`, or if the address or the length is 0.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Step {
    pub low: u64,
    pub high: u64,
    pub guard: Field,
    pub needs: u16,
    pub max_len: u16,
    pub address: Value,
    pub len: Value,
}

/// `base + (index × scale >> shift) + constant`, wrapping.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Value {
    pub base: Field,
    pub index: Field,
    pub constant: i32,
    pub scale: i16,
    pub shift: u16,
}

/// A little-endian number in a chunk. With no bytes, it is 0.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Field {
    pub offset: u16,
    pub chunk: u8,
    pub bytes: u8,
}
