//! Runs a plan's steps, and builds the record that carries what they read.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use npusan_common::plan::{Field, MAX_STEPS, Plan, Step, Value};
use npusan_common::record::{self, BULK_PART, BULK_PARTS, Bulk, Call, MAX_DATA, UNREADABLE, word};
use npusan_common::stack::PAGE;

use crate::ring::{self, NO_WAKEUP, RING};
use crate::volatile::reload;

// The verifier sees only masks, so `data` has room for any masked offset plus any masked length.
const OFFSET_MASK: usize = 8191;
const LEN_MASK: usize = 4095;

/// The counters live here, not in registers, where the verifier would follow each of their values.
#[repr(C)]
pub struct Chunks {
    starts: [u16; 16],
    end: u64,
    /// A bit for each chunk that was read.
    read: u64,
    /// The first chunk whose memory could not be read, or 0.
    first_failed: u32,
    /// Not 0 once the steps are being run again.
    is_retry: u32,
    pub call: Call,
    data: [u64; (OFFSET_MASK + LEN_MASK) / 8 + 2],
}

impl Chunks {
    #[inline(always)]
    pub fn words(&mut self) -> &mut [u64; word::COUNT] {
        // SAFETY: `data` is longer, and of the same items.
        unsafe { &mut *self.data.as_mut_ptr().cast() }
    }

    #[inline(always)]
    pub fn begin(&mut self, words: u8) {
        self.end = u64::from(words) * 8;
        self.read = 1;
        self.call.lens[0] = u16::from(words) * 8;
        self.call.chunks = 1;
        (self.first_failed, self.is_retry) = (0, 0);
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        reload(&self.first_failed) != 0
    }

    /// Drops the first chunk that failed and all after it, so that their steps can be run again.
    #[inline(always)]
    pub fn rewind(&mut self) {
        let chunk = reload(&self.first_failed) as usize & 15;
        self.end = self.starts[chunk].into();
        self.read &= (1 << chunk) - 1;
        self.call.chunks = chunk as u16;
        self.is_retry = 1;
    }

    /// Runs the steps of `plan` that have not been run.
    #[inline(always)]
    pub fn follow(&mut self, plan: &Plan) {
        for _ in 0..MAX_STEPS {
            let done = usize::from(reload(&self.call.chunks)).wrapping_sub(1);
            let Some(step) = plan.steps.get(done).filter(|_| done < plan.step_count.into()) else {
                break;
            };
            self.run(step);
        }
    }

    #[inline(always)]
    pub fn field(&self, field: &Field) -> u64 {
        self.field_after(field, 0)
    }

    /// The field that lies `distance` bytes after `field`.
    #[inline(always)]
    pub fn field_after(&self, field: &Field, distance: u16) -> u64 {
        let start = self.starts[usize::from(reload(&field.chunk)) & 15];
        let offset =
            usize::from(start.wrapping_add(field.offset).wrapping_add(distance)) & OFFSET_MASK;
        // SAFETY: the mask keeps the word inside `data`. Both architectures allow any alignment.
        let word = unsafe { self.data.as_ptr().byte_add(offset).read_volatile() };
        let half = u32::from(field.bytes) * 4;
        word & 1u64.wrapping_shl(half).wrapping_shl(half).wrapping_sub(1)
    }

    #[inline(always)]
    fn value(&self, value: &Value) -> u64 {
        let scaled = self.field(&value.index).wrapping_mul(i64::from(value.scale) as u64);
        self.field(&value.base)
            .wrapping_add(scaled.wrapping_shr(value.shift.into()))
            .wrapping_add(i64::from(value.constant) as u64)
    }

    #[inline(always)]
    pub fn applies(&self, step: &Step) -> bool {
        u64::from(step.needs) & !reload(&self.read) == 0
            && self.field(&step.guard).wrapping_sub(step.low) <= step.high.wrapping_sub(step.low)
    }

    #[inline(never)]
    fn run(&mut self, step: &Step) -> u64 {
        let chunk = usize::from(reload(&self.call.chunks));
        if chunk > MAX_STEPS {
            return 0;
        }
        self.call.chunks += 1;
        self.call.lens[chunk] = 0;
        if !self.applies(step) {
            return 0;
        }
        let (address, end) = (self.value(&step.address), reload(&self.end));
        let len = self.value(&step.len).min(step.max_len.into());
        if address == 0 {
            return 0;
        }
        self.call.lens[chunk] = UNREADABLE;
        if end + len > MAX_DATA as u64 {
            return 0;
        }
        self.starts[chunk] = end as u16;
        let mut len = len;
        if !self.copy(address, len) {
            if reload(&self.is_retry) == 0 {
                if !self.has_failed() {
                    self.first_failed = chunk as u32;
                }
                return 0;
            }
            // The function may have had no need of the bytes on the second page.
            len = len.min(PAGE as u64 - address % PAGE as u64);
            if !self.copy(address, len) {
                return 0;
            }
        }
        self.call.lens[chunk] = len as u16;
        self.end = end + ((len + 7) & !7);
        self.read |= 1 << chunk;
        0
    }

    /// Reads to the end of the data, and tells whether that worked.
    #[inline(always)]
    fn copy(&mut self, address: u64, len: u64) -> bool {
        let (offset, size) =
            (reload(&self.end) as usize & OFFSET_MASK, reload(&len) as usize & LEN_MASK);
        // SAFETY: the masks keep the destination inside `data`; the helper checks the source.
        unsafe {
            let into = self.data.as_mut_ptr().byte_add(offset);
            bpf_probe_read_user(into.cast(), size as u32, address as _) == 0
        }
    }

    /// What does not fit or cannot be read is left out, which user space sees from the offsets.
    #[inline(never)]
    pub fn send_bulk(&mut self, step: &Step, slot: u32) -> u64 {
        if !self.applies(step) {
            return 0;
        }
        let (address, total) = (self.value(&step.address), self.value(&step.len));
        let parts = total.div_ceil(BULK_PART as u64).min(BULK_PARTS as u64);
        if !ring::admits(slot, parts * size_of::<Bulk>() as u64) {
            return 0;
        }
        for offset in (0..BULK_PARTS as u64).map(|part| part * BULK_PART as u64) {
            let left = reload(&total).saturating_sub(offset);
            if left == 0 {
                break;
            }
            // From 1 to BULK_PART, in a form that the verifier can follow.
            let len = (reload(&(left.min(BULK_PART as u64) - 1)) & (BULK_PART as u64 - 1)) + 1;
            // No branch from here to `submit`: while an entry is reserved, Linux 5.10's verifier
            // never sees that two paths have met, so each would double its work in every turn.
            let Some(mut entry) = RING.reserve::<Bulk>(0) else { break };
            let bulk = entry.as_mut_ptr();
            // SAFETY: the entry is ours until it is submitted, and `len` is within its data.
            unsafe {
                ring::copy_header(&raw mut (*bulk).header, &self.call.header);
                (*bulk).header.kind = record::BULK;
                (*bulk).offset = offset as u32;
                let into = (&raw mut (*bulk).data).cast();
                let error = bpf_probe_read_user(into, len as u32, (address + offset) as _);
                let unless_failed = !reload(&(error >> 63));
                (*bulk).len = len as u32 & unless_failed as u32;
            }
            entry.submit(NO_WAKEUP);
        }
        0
    }

    #[inline(always)]
    pub fn send(&self, slot: u32) -> bool {
        let len = || (size_of::<Call>() + (reload(&self.end) as usize & OFFSET_MASK)) as u64;
        // SAFETY: `data` follows `call`, and the mask keeps the length inside it.
        ring::admits(slot, len()) && unsafe { ring::send(&self.call.header, len()) }
    }
}
