//! Sends each code object while it is running, since it may be gone by the time user space looks,
//! and notices when one is freed, since another may then take its address.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use npusan_common::stack::{Layout, Prefix, kind};

use super::memory::read_into;
use super::{Record, ThreadState, address_reserved, mix};
use crate::ring::{NO_WAKEUP, RING};
use crate::volatile::{reload, store};

const SLOTS: u32 = 1 << 18;
const EPOCH_SLOTS: u32 = 1 << 12;
/// What is left in a slot whose code was freed.
const USED: u64 = 1;
const CODE_SIZE_MASK: u16 = 255;
/// The most that goes through the thread's own memory. A longer name arrives cut, and is dropped.
const SHORT: u64 = 8191;
/// The ring reserves only sizes that are constants. A line table is cut at the larger.
const LONG: usize = 64 << 10;
const LONGEST: usize = 1 << 20;

/// A tag for each code object that was sent, placed by a hash of its address. Where two collide,
/// one is sent again. A used slot is never 0 again, so no freeing that matters goes unnoticed.
#[map]
static SENT_CODE: Array<u64> = Array::with_max_entries(SLOTS, 0);
/// By the low bits of the PID. It is part of every key, and changes when sent code may be gone.
#[map]
static CODE_EPOCHS: Array<u64> = Array::with_max_entries(EPOCH_SLOTS, 0);

#[inline(always)]
fn pid() -> u64 {
    bpf_get_current_pid_tgid() >> 32
}

#[inline(always)]
fn slot_of(code: u64) -> Option<&'static mut u64> {
    let index = mix(mix(0, pid()), code) as u32 % SLOTS;
    // SAFETY: an array's values are never freed, and a race on one only has code sent twice.
    SENT_CODE.get_ptr_mut(index).map(|slot| unsafe { &mut *slot })
}

#[inline(always)]
pub fn epoch() -> u64 {
    CODE_EPOCHS.get(pid() as u32 % EPOCH_SLOTS).copied().unwrap_or(0)
}

#[inline(always)]
pub fn freed(code: u64) -> Option<()> {
    let slot = slot_of(code).filter(|slot| **slot != 0)?;
    *slot = USED;
    let epoch = CODE_EPOCHS.get_ptr_mut(pid() as u32 % EPOCH_SLOTS)?;
    // SAFETY: an array's values are never freed. Whichever of two racing writes wins, it is new.
    unsafe { *epoch = bpf_ktime_get_ns() };
    Some(())
}

/// Tells whether user space now has it.
#[inline(always)]
pub fn send_if_new(state: &mut ThreadState, layout: &Layout, code: u64) -> bool {
    let Some(slot) = slot_of(code) else { return false };
    let tag = |state: &ThreadState| mix(mix(0, reload(&state.scope)), code) | 2;
    if *slot == tag(state) {
        return true;
    }
    let sent = send(state, layout, code);
    if sent {
        *slot = tag(state);
    }
    sent
}

#[inline(always)]
fn send(state: &mut ThreadState, layout: &Layout, code: u64) -> bool {
    state.memory.record.prefix.subject = code;
    if !send_part(state, kind::CODE, code, (reload(&layout.code_size) & CODE_SIZE_MASK).into()) {
        return false;
    }
    let field = |offset| state.memory.record.data[usize::from(reload(offset) & CODE_SIZE_MASK) / 8];
    let parts = [field(&layout.code_name), field(&layout.code_file), field(&layout.code_lines)];
    store(&mut state.parts, parts);
    send_string(state, layout, kind::NAME, reload(&state.parts[0]))
        && send_string(state, layout, kind::FILE, reload(&state.parts[1]))
        && send_lines(state, reload(&state.parts[2]))
}

/// Leaves the object's first bytes in the record's data, and gives its length.
#[inline(always)]
fn peek(state: &mut ThreadState, address: u64) -> u64 {
    let data = &mut state.memory.record.data;
    // SAFETY: the data is longer than the read.
    unsafe { read_into(data.as_mut_ptr().cast(), Layout::STRING_STATE as u64 + 1, address) };
    reload(&data[Layout::OBJECT_LENGTH / 8])
}

#[inline(always)]
fn send_string(state: &mut ThreadState, layout: &Layout, kind: u32, address: u64) -> bool {
    let length = peek(state, address);
    let flags = state.memory.record.data[Layout::STRING_STATE / 8] as u8;
    let (start, width) = layout.characters(flags);
    send_part(state, kind, address, length.wrapping_mul(width).wrapping_add(start))
}

#[inline(always)]
fn send_lines(state: &mut ThreadState, address: u64) -> bool {
    let size = peek(state, address).wrapping_add(Layout::BYTES_DATA as u64);
    if size <= SHORT {
        send_part(state, kind::LINES, address, size)
    } else if size <= LONG as u64 {
        send_long::<LONG>(state, address, size)
    } else {
        send_long::<LONGEST>(state, address, size.min(LONGEST as u64))
    }
}

/// What cannot be read goes as zeros.
#[inline(always)]
fn send_part(state: &mut ThreadState, kind: u32, address: u64, size: u64) -> bool {
    let process = state.process();
    let record = &mut state.memory.record;
    record.prefix.kind = kind;
    record.prefix.detail = address;
    store(&mut record.prefix.len, (size & SHORT) as u32);
    // SAFETY: the data is longer than `SHORT`.
    unsafe {
        let len = u64::from(reload(&record.prefix.len)) & SHORT;
        read_into(record.data.as_mut_ptr().cast(), len, address)
    };
    record.send(process)
}

#[inline(always)]
fn send_long<const ROOM: usize>(state: &mut ThreadState, address: u64, size: u64) -> bool {
    let Some(mut entry) = RING.reserve::<Record<[u8; ROOM]>>(0) else { return false };
    let prefix = &mut state.memory.record.prefix;
    store(&mut prefix.len, size as u32);
    // From 1 to ROOM, in a form that the verifier can follow.
    let len = (u64::from(reload(&prefix.len)).wrapping_sub(1) & (ROOM as u64 - 1)) + 1;
    let prefix = Prefix { kind: kind::LINES, detail: address, ..*prefix };
    // SAFETY: the entry is ours until it is submitted, and `len` is within its data.
    unsafe {
        address_reserved(entry.as_mut_ptr(), state.process(), prefix);
        read_into((&raw mut (*entry.as_mut_ptr()).data).cast(), len, address);
    }
    entry.submit(NO_WAKEUP);
    true
}
