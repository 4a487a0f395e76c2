//! The runtime's own memory: on the device, and pinned on the host.

use std::collections::BTreeMap;
use std::ops::Range;

use npusan_activity::{Block, Check, Guards, Kind, Origin, Scope, Span};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Read, arg};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::syncs;
use crate::context::Cx;
use crate::site::{Site, Table};
use crate::survey::Stake;

/// Past this, memory is treated as if it had been allocated before the cut.
const MAX_ALLOCATIONS: usize = 1 << 18;
/// Where the driver maps all that it allocates. Nothing pageable is there.
const DRIVER_ADDRESSES: Range<u64> = 0x1000_0000_0000..0x1800_0000_0000;
const MAX_GRANULES: usize = 4096;

const POOL_IS_OPAQUE: &str = "a CANN memory pool orders its own reuse unseen, so each \
    aclrtMemPoolFreeAsync counts as a sync of its stream";

#[derive(Default)]
pub struct State {
    allocations: BTreeMap<u64, Allocation>,
    overflowed: bool,
    /// Those in which anything has ever been allocated.
    granules: FxHashSet<u32>,
}

struct Allocation {
    len: u64,
    time: u64,
    /// A queue thread's workspace, which no launch is seen to touch.
    private: bool,
}

impl State {
    pub fn note_device_address(&mut self, address: u64) {
        if self.granules.len() < MAX_GRANULES {
            self.granules.insert(granule(address));
        }
    }

    fn holding(&self, address: u64) -> Option<&Allocation> {
        let (start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.len).then_some(allocation)
    }
}

impl Cx<'_> {
    fn saw_every_allocation(&self) -> bool {
        self.program.cut_at.is_none() && self.shared.needs.checks && !self.program.memory.overflowed
    }

    /// Whether the device can reach it, pinned or its own. `None` if it could have been pinned
    /// unseen.
    pub fn is_pinned(&self, address: u64) -> Option<bool> {
        if self.is_runtime_memory(address) {
            return Some(true);
        }
        self.saw_every_allocation().then_some(false)
    }

    pub fn is_runtime_memory(&self, address: u64) -> bool {
        DRIVER_ADDRESSES.contains(&address) || self.is_allocated(address)
    }

    pub fn is_allocated(&self, address: u64) -> bool {
        self.program.memory.holding(address).is_some()
    }

    /// Whether a word of a kernel's arguments could point at the runtime's memory, freed or not.
    pub fn could_be_pointer(&self, word: u64) -> bool {
        let near_one = word >> 32 != 0 && self.program.memory.granules.contains(&granule(word));
        near_one || !self.saw_every_allocation() && DRIVER_ADDRESSES.contains(&word)
    }
}

/// A word's high half. Two 32-bit scalars pass for a pointer only if the second is one in use.
fn granule(address: u64) -> u32 {
    (address >> 32) as u32
}

const ALLOCATORS: [(&str, Origin); 7] = [
    ("aclrtMalloc", Origin::Device),
    ("aclrtMallocAlign32", Origin::Device),
    ("aclrtMallocCached", Origin::Device),
    ("aclrtMallocWithCfg", Origin::Device),
    ("aclrtMemPoolMallocAsync", Origin::Device),
    ("aclrtMallocHost", Origin::Pinned),
    ("aclrtMallocHostWithCfg", Origin::Pinned),
];

/// These take the address and the size.
const MAPPERS: [(&str, Origin); 3] = [
    ("aclrtMapMem", Origin::Device),
    ("aclrtHostRegister", Origin::Pinned),
    ("aclrtHostRegisterV2", Origin::Pinned),
];

/// Each with whether it waits for the device first.
const FREES: [(&str, Origin, bool); 6] = [
    ("aclrtFree", Origin::Device, false),
    ("aclrtFreeWithDevSync", Origin::Device, true),
    ("aclrtUnmapMem", Origin::Device, false),
    ("aclrtFreeHost", Origin::Pinned, false),
    ("aclrtFreeHostWithDevSync", Origin::Pinned, true),
    ("aclrtHostUnregister", Origin::Pinned, false),
];

pub fn sites(table: &mut Table) {
    let site = |name, arguments| Site::cann(name, arguments).stake(Stake::Lifetimes).with(STACK);
    for (name, origin) in ALLOCATORS {
        let mut allocate = site(name, 2);
        let pointer = allocate.at_return().read(Read::new(arg(0), 8));
        table.check(allocate.on_success(move |cx, call, exit| match exit.u64(pointer, 0) {
            Some(start) => allocated(cx, Span { start, len: call.arg(1) }, origin),
            None => cx.lose(),
        }));
    }
    for (name, origin) in MAPPERS {
        table.check(site(name, 2).on_success(move |cx, call, _| {
            allocated(cx, Span { start: call.arg(0), len: call.arg(1) }, origin);
        }));
    }
    // At entry: once it is free, another thread can be given the address before this one returns.
    for (name, origin, waits) in FREES {
        table.check(site(name, 1).on_entry(move |cx, call| freed(cx, call.arg(0), origin, waits)));
    }

    table.check(Site::export("aclrtMemPoolFreeAsync", 2).on_entry(|cx, call| {
        cx.admit(Check::Lifetimes, POOL_IS_OPAQUE);
        let stream = cx.stream(call.arg(1));
        syncs::completed(cx, Scope::Stream(stream));
    }));
}

fn allocated(cx: &mut Cx, span: Span, origin: Origin) {
    let memory = &mut cx.program.memory;
    let (time, private) = (cx.origin.time, cx.on_queue && origin == Origin::Device);
    for granule in (granule(span.start)..=granule(span.end())).take(MAX_GRANULES) {
        memory.note_device_address(u64::from(granule) << 32);
    }
    if memory.allocations.len() < MAX_ALLOCATIONS {
        memory.allocations.insert(span.start, Allocation { len: span.len, time, private });
    } else {
        memory.overflowed = true;
    }
    let device =
        cx.thread.context.map(|context| context.device).filter(|_| origin == Origin::Device);
    cx.emit_now(Kind::Alloc(Block { span, origin, device }));
}

fn freed(cx: &mut Cx, start: u64, origin: Origin, waits: bool) {
    if start == 0 {
        return;
    }
    let known = cx.program.memory.allocations.remove(&start);
    // A queue thread has synced first, but its syncs are otherwise left out.
    if waits || cx.on_queue && !known.as_ref().is_some_and(|known| known.private) {
        let scope = syncs::current_context(cx);
        syncs::completed(cx, scope);
    }
    // One from before a cut may have been freed unseen, and a shorter one made in its place.
    let known = known.filter(|known| cx.program.cut_at.is_none_or(|cut| cut < known.time));
    let span = Span { start, len: known.map_or(0, |known| known.len) };
    let block = Block { span, origin, device: None };
    cx.emit_now(Kind::Free { block, guards: Guards::Known(SmallVec::new()) });
}
