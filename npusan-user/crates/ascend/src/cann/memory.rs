//! The runtime's own memory: on the device, and pinned on the host.

use npusan_activity::{Block, Check, Guards, Kind, Origin, Scope, Span};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, Read, arg};
use smallvec::SmallVec;

use super::errors;
use crate::context::Context;
use crate::site::{Purpose, Site, Table};
use crate::state::memory::Allocation;

const POOL_IS_OPAQUE: &str = "a CANN memory pool orders its own reuse unseen, so each \
    aclrtMemPoolFreeAsync counts as a sync of its stream";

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
    allocation_sites(table);
    free_sites(table);
}

fn site(name: &'static str, arguments: usize) -> Site {
    Site::cann(name, arguments).purpose(Purpose::Lifetimes).with(STACK)
}

fn allocation_sites(table: &mut Table) {
    // The driver's functions also serve the runtime's own needs, inside any of its calls.
    let giving = |name: &'static str| {
        if name.starts_with("hal") { site(name, 2).direct_only() } else { site(name, 2) }
    };
    for (name, origin) in ALLOCATORS {
        let mut allocate = giving(name);
        let pointer = allocate.at_return().read(Read::new(arg(0), 8));
        table.check(on_outermost(allocate, move |cx, call, exit| match exit.u64(pointer, 0) {
            _ if exit.status() != 0 && origin == Origin::Device => refused(cx, call, exit),
            _ if exit.status() != 0 => {}
            Some(start) => allocated(cx, Span { start, len: call.arg(1) }, origin),
            None => cx.lose(),
        }));
    }
    // An allocator with expandable segments runs out here, before it maps anything.
    table.check(Site::cann("aclrtMallocPhysical", 2).with(STACK).on_return(refused));
    for (name, origin) in MAPPERS {
        table.check(on_outermost(giving(name), move |cx, call, exit| {
            if exit.status() == 0 {
                allocated(cx, Span { start: call.arg(0), len: call.arg(1) }, origin);
            }
        }));
    }
    for name in IMPORTERS {
        let mut import = giving(name);
        let pointer = import.at_return().read(Read::new(arg(0), 8));
        table.check(on_outermost(import, move |cx, _, exit| match exit.u64(pointer, 0) {
            _ if exit.status() != 0 => {}
            Some(start) => imported(cx, start),
            None => cx.lose(),
        }));
    }
}

fn free_sites(table: &mut Table) {
    // An outer free has already removed the allocation, so none is freed twice.
    for (name, origin) in LOWER_FREES {
        table.check(site(name, 1).on_entry(move |cx, call| {
            match cx.process.memory.starts_allocation(call.arg(0)) {
                // The runtime's own libraries know when their work is done in ways that are not seen.
                true if cx.thread.calls.caller().is_some() => {
                    _ = cx.process.memory.remove(call.arg(0))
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
        cx.blind_spot(Check::Lifetimes, POOL_IS_OPAQUE);
        let stream = cx.stream(call.arg(1));
        cx.synced(Scope::Stream(stream));
    }));
}

/// Handles a return of `site`, unless another function that gives memory has called it. Only ACL's
/// functions report their failures: a lower one's is its caller's business.
fn on_outermost(site: Site, handle: impl Fn(&mut Context, &Hit, &Hit) + 'static) -> Site {
    let site = if site.name.starts_with("acl") { site } else { site.may_fail() };
    site.on_return(move |cx, call, exit| {
        let mut names = ALLOCATORS.iter().chain(&MAPPERS).map(|(name, _)| name).chain(&IMPORTERS);
        if !cx.thread.calls.caller().is_some_and(|caller| names.any(|name| *name == caller)) {
            handle(cx, call, exit);
        }
    })
}

fn refused(cx: &mut Context, call: &Hit, exit: &Hit) {
    if exit.status() == errors::OUT_OF_MEMORY && !cx.enclosed {
        cx.emit_now(Kind::OutOfMemory { bytes: call.arg(1) });
    }
}

/// The size of imported memory is not known, but only what was freed needs to be covered.
fn imported(cx: &mut Context, start: u64) {
    cx.process.memory.note_address(start, cx.out.overflows());
    let span = cx.process.memory.freed_after(start);
    if span.len > 0 {
        cx.emit_now(Kind::Alloc(Block { span, origin: Origin::Device, device: None }));
    }
}

fn allocated(cx: &mut Context, span: Span, origin: Origin) {
    let (time, private) = (cx.provenance.time, cx.on_queue && origin == Origin::Device);
    let allocation = Allocation { len: span.len, time, private };
    cx.process.memory.insert(span.start, allocation, cx.out.overflows());
    let device =
        cx.thread.context.map(|context| context.device).filter(|_| origin == Origin::Device);
    cx.emit_now(Kind::Alloc(Block { span, origin, device }));
}

fn freed(cx: &mut Context, start: u64, origin: Origin, waits: bool) {
    if start == 0 {
        return;
    }
    let known = cx.process.memory.remove(start);
    // A queue thread has synced first, but its syncs are otherwise left out.
    if waits || cx.on_queue && !known.as_ref().is_some_and(|known| known.private) {
        cx.synced(cx.context_scope());
    }
    // One from before a cut may have been freed unseen, and a shorter one made in its place.
    let known = known.filter(|known| cx.process.since_cut.began.is_none_or(|cut| cut < known.time));
    let span = Span { start, len: known.map_or(0, |known| known.len) };
    cx.process.memory.note_freed(span);
    let block = Block { span, origin, device: None };
    cx.emit_now(Kind::Free { block, guards: Guards::Known(SmallVec::new()) });
}
