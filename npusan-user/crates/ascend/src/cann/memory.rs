//! The runtime's own memory: on the device, and pinned on the host.

use std::collections::BTreeMap;
use std::ops::Range;

use npusan_activity::{Block, Check, Guards, Kind, Origin, Scope, Span};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, Read, arg};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::syncs;
use crate::context::Cx;
use crate::site::{Site, Table};
use crate::survey::Stake;

/// Past this, memory is treated as if it had been allocated before the cut.
const MAX_ALLOCATIONS: usize = 1 << 18;
/// Where the driver maps ordinary device memory.
const DEVICE_ADDRESSES: Range<u64> = 16 * TIB..24 * TIB;
/// Where it maps all that it allocates: pinned memory at 7 or 8 TiB, managed memory from 9, pools
/// from 12, and the rest from 16. It can go past 40 TiB, but so can the heap and the libraries.
const DRIVER_ADDRESSES: [Range<u64>; 2] = [7 * TIB..14 * TIB, 16 * TIB..40 * TIB];
const TIB: u64 = 1 << 40;
const MAX_GRANULES: usize = 4096;

const POOL_IS_OPAQUE: &str = "a CANN memory pool orders its own reuse unseen, so each \
    aclrtMemPoolFreeAsync counts as a sync of its stream";

#[derive(Default)]
pub struct State {
    allocations: BTreeMap<u64, Allocation>,
    overflowed: bool,
    /// The highest end of any memory that has been freed.
    freed_end: u64,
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
        DRIVER_ADDRESSES.iter().any(|range| range.contains(&address)) || self.is_allocated(address)
    }

    pub fn is_device_memory(&self, address: u64) -> bool {
        DEVICE_ADDRESSES.contains(&address)
    }

    pub fn is_allocated(&self, address: u64) -> bool {
        self.program.memory.holding(address).is_some()
    }

    /// Whether a word of a kernel's arguments could point at the runtime's memory, freed or not.
    pub fn could_be_pointer(&self, word: u64) -> bool {
        let near_one = word >> 32 != 0 && self.program.memory.granules.contains(&granule(word));
        near_one || !self.saw_every_allocation() && DEVICE_ADDRESSES.contains(&word)
    }
}

/// A word's high half. Two 32-bit scalars pass for a pointer only if the second is one in use.
fn granule(address: u64) -> u32 {
    (address >> 32) as u32
}

/// These give the address through their first argument, and take the size. Memory that came back at
/// a freed address unseen would pass for freed, so those of libruntime and the driver are here too.
const ALLOCATORS: [(&str, Origin); 18] = [
    ("aclrtMalloc", Origin::Device),
    ("aclrtMallocAlign32", Origin::Device),
    ("aclrtMallocCached", Origin::Device),
    ("aclrtMallocWithCfg", Origin::Device),
    ("aclrtMemPoolMallocAsync", Origin::Device),
    ("aclrtMallocHost", Origin::Pinned),
    ("aclrtMallocHostWithCfg", Origin::Pinned),
    ("rtMalloc", Origin::Device),
    ("rtMallocCached", Origin::Device),
    ("rtsMalloc", Origin::Device),
    ("rtMemAlloc", Origin::Device),
    ("rtMemAllocManaged", Origin::Device),
    ("rtDvppMalloc", Origin::Device),
    ("rtDvppMallocWithFlag", Origin::Device),
    ("rtMemPoolMallocAsync", Origin::Device),
    ("rtMallocHost", Origin::Pinned),
    ("rtsMallocHost", Origin::Pinned),
    ("halMemAlloc", Origin::Device),
];

/// These take the address and the size.
const MAPPERS: [(&str, Origin); 7] = [
    ("aclrtMapMem", Origin::Device),
    ("aclrtHostRegister", Origin::Pinned),
    ("aclrtHostRegisterV2", Origin::Pinned),
    ("rtMapMem", Origin::Device),
    ("rtsHostRegister", Origin::Pinned),
    ("rtHostRegisterV2", Origin::Pinned),
    ("halMemMap", Origin::Device),
];

/// These map another process's memory. They give its address as an allocator does, but no size.
const IMPORTERS: [&str; 2] = ["rtIpcOpenMemory", "rtsIpcMemImportByKey"];

/// The frees of libruntime. `FREES` pass through them.
const LOWER_FREES: [(&str, Origin); 8] = [
    ("rtFree", Origin::Device),
    ("rtsFree", Origin::Device),
    ("rtDvppFree", Origin::Device),
    ("rtMemFreeManaged", Origin::Device),
    ("rtUnmapMem", Origin::Device),
    ("rtFreeHost", Origin::Pinned),
    ("rtsFreeHost", Origin::Pinned),
    ("rtsHostUnregister", Origin::Pinned),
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
    // The driver's functions also serve the runtime's own needs, inside any of its calls.
    let giving = |name: &'static str| {
        if name.starts_with("hal") { site(name, 2).direct_only() } else { site(name, 2) }
    };
    for (name, origin) in ALLOCATORS {
        let mut allocate = giving(name);
        let pointer = allocate.at_return().read(Read::new(arg(0), 8));
        table.check(on_outermost(allocate, move |cx, call, exit| match exit.u64(pointer, 0) {
            Some(start) => allocated(cx, Span { start, len: call.arg(1) }, origin),
            None => cx.lose(),
        }));
    }
    for (name, origin) in MAPPERS {
        table.check(on_outermost(giving(name), move |cx, call, _| {
            allocated(cx, Span { start: call.arg(0), len: call.arg(1) }, origin);
        }));
    }
    for name in IMPORTERS {
        let mut import = giving(name);
        let pointer = import.at_return().read(Read::new(arg(0), 8));
        table.check(on_outermost(import, move |cx, _, exit| match exit.u64(pointer, 0) {
            Some(start) => imported(cx, start),
            None => cx.lose(),
        }));
    }
    // An outer free has already removed the allocation, so none is freed twice.
    for (name, origin) in LOWER_FREES {
        table.check(site(name, 1).on_entry(move |cx, call| {
            match cx.program.memory.allocations.contains_key(&call.arg(0)) {
                // The runtime's own libraries know when their work is done in ways that are not seen.
                true if cx.caller().is_some() => {
                    _ = cx.program.memory.allocations.remove(&call.arg(0))
                }
                true => freed(cx, call.arg(0), origin, false),
                false => {}
            }
        }));
    }
    // At entry: once it is free, another thread can be given the address before this one returns.
    for (name, origin, waits) in FREES {
        table.check(site(name, 1).on_entry(move |cx, call| freed(cx, call.arg(0), origin, waits)));
    }

    table.check(Site::export("aclrtMemPoolFreeAsync", 2).encloses().on_entry(|cx, call| {
        cx.admit(Check::Lifetimes, POOL_IS_OPAQUE);
        let stream = cx.stream(call.arg(1));
        syncs::completed(cx, Scope::Stream(stream));
    }));
}

/// Handles a success of `site`, unless another function that gives memory has called it. Only ACL's
/// functions report their failures: a lower one's is its caller's business.
fn on_outermost(site: Site, handle: impl Fn(&mut Cx, &Hit, &Hit) + 'static) -> Site {
    let site = if site.name.starts_with("acl") { site } else { site.may_fail() };
    site.on_success(move |cx, call, exit| {
        let mut names = ALLOCATORS.iter().chain(&MAPPERS).map(|(name, _)| name).chain(&IMPORTERS);
        if !cx.caller().is_some_and(|caller| names.any(|name| *name == caller)) {
            handle(cx, call, exit);
        }
    })
}

/// The memory can reach as far as the next allocation. Only what was freed needs to be covered.
fn imported(cx: &mut Cx, start: u64) {
    let memory = &mut cx.program.memory;
    memory.note_device_address(start);
    let next = memory.allocations.range(start..).next().map_or(u64::MAX, |(next, _)| *next);
    let span = Span { start, len: next.min(memory.freed_end).saturating_sub(start) };
    if span.len > 0 {
        cx.emit_now(Kind::Alloc(Block { span, origin: Origin::Device, device: None }));
    }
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
    let memory = &mut cx.program.memory;
    memory.freed_end = memory.freed_end.max(start.saturating_add(span.len.max(1)));
    let block = Block { span, origin, device: None };
    cx.emit_now(Kind::Free { block, guards: Guards::Known(SmallVec::new()) });
}
