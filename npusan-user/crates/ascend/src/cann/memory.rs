//! The runtime's own memory: on the device, and pinned on the host.

use npusan_activity::{Block, Check, Guards, Kind, Origin, Scope, Span};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Hit, Read, arg};
use smallvec::SmallVec;

use super::errors;
use crate::context::Context;
use crate::site::{Layer, Purpose, Site, SiteTable};
use crate::state::memory::Allocation;

const POOL_IS_OPAQUE: &str = "a CANN memory pool orders its own reuse unseen, so each \
    aclrtMemPoolFreeAsync counts as a sync of its stream";

/// These give the address through their first argument, and take the size. Memory that came back at
/// a freed address unseen would pass for freed, so those of libruntime and the driver are here too.
const ALLOCATORS: [(&str, Layer, Origin); 18] = [
    ("aclrtMalloc", Layer::Acl, Origin::Device),
    ("aclrtMallocAlign32", Layer::Acl, Origin::Device),
    ("aclrtMallocCached", Layer::Acl, Origin::Device),
    ("aclrtMallocWithCfg", Layer::Acl, Origin::Device),
    ("aclrtMemPoolMallocAsync", Layer::Acl, Origin::Device),
    ("aclrtMallocHost", Layer::Acl, Origin::Pinned),
    ("aclrtMallocHostWithCfg", Layer::Acl, Origin::Pinned),
    ("rtMalloc", Layer::Runtime, Origin::Device),
    ("rtMallocCached", Layer::Runtime, Origin::Device),
    ("rtsMalloc", Layer::Runtime, Origin::Device),
    ("rtMemAlloc", Layer::Runtime, Origin::Device),
    ("rtMemAllocManaged", Layer::Runtime, Origin::Device),
    ("rtDvppMalloc", Layer::Runtime, Origin::Device),
    ("rtDvppMallocWithFlag", Layer::Runtime, Origin::Device),
    ("rtMemPoolMallocAsync", Layer::Runtime, Origin::Device),
    ("rtMallocHost", Layer::Runtime, Origin::Pinned),
    ("rtsMallocHost", Layer::Runtime, Origin::Pinned),
    ("halMemAlloc", Layer::Driver, Origin::Device),
];

/// These take the address and the size.
const MAPPERS: [(&str, Layer, Origin); 7] = [
    ("aclrtMapMem", Layer::Acl, Origin::Device),
    ("aclrtHostRegister", Layer::Acl, Origin::Pinned),
    ("aclrtHostRegisterV2", Layer::Acl, Origin::Pinned),
    ("rtMapMem", Layer::Runtime, Origin::Device),
    ("rtsHostRegister", Layer::Runtime, Origin::Pinned),
    ("rtHostRegisterV2", Layer::Runtime, Origin::Pinned),
    ("halMemMap", Layer::Driver, Origin::Device),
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

pub fn sites(table: &mut SiteTable) {
    allocation_sites(table);
    free_sites(table);
}

fn site(name: &'static str, arguments: usize) -> Site {
    Site::cann(name, arguments).purpose(Purpose::Lifetimes).with(STACK)
}

/// Only ACL's functions report their failures, since a lower one's is its caller's business.
fn allocating(name: &'static str, layer: Layer) -> Site {
    match layer {
        Layer::Acl => site(name, 2),
        Layer::Runtime => site(name, 2).may_fail(),
        // The driver's functions also serve the runtime's own needs, inside any of its calls.
        Layer::Driver => site(name, 2).may_fail().direct_only(),
    }
}

fn allocation_sites(table: &mut SiteTable) {
    for (name, layer, origin) in ALLOCATORS {
        let mut allocate = allocating(name, layer);
        let pointer = allocate.at_return().read(Read::new(arg(0), 8));
        table.add_for_checks(on_outermost(allocate, move |cx, call, exit| {
            match exit.u64(pointer, 0) {
                _ if exit.status() != 0 && origin == Origin::Device => refused(cx, call, exit),
                _ if exit.status() != 0 => {}
                Some(start) => allocated(cx, Span { start, len: call.arg(1) }, origin),
                None => cx.lose(),
            }
        }));
    }
    // An allocator with expandable segments runs out here, before it maps anything.
    table.add_for_checks(Site::cann("aclrtMallocPhysical", 2).with(STACK).on_return(refused));
    for (name, layer, origin) in MAPPERS {
        table.add_for_checks(on_outermost(allocating(name, layer), move |cx, call, exit| {
            if exit.status() == 0 {
                allocated(cx, Span { start: call.arg(0), len: call.arg(1) }, origin);
            }
        }));
    }
    for name in IMPORTERS {
        let mut import = allocating(name, Layer::Runtime);
        let pointer = import.at_return().read(Read::new(arg(0), 8));
        table.add_for_checks(on_outermost(import, move |cx, _, exit| match exit.u64(pointer, 0) {
            _ if exit.status() != 0 => {}
            Some(start) => imported(cx, start),
            None => cx.lose(),
        }));
    }
}

fn free_sites(table: &mut SiteTable) {
    // An outer free has already removed the allocation, so none is freed twice.
    for (name, origin) in LOWER_FREES {
        table.add_for_checks(site(name, 1).on_entry(move |cx, call| {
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
        table.add_for_checks(
            site(name, 1).on_entry(move |cx, call| freed(cx, call.arg(0), origin, waits)),
        );
    }

    table.add_for_checks(Site::export("aclrtMemPoolFreeAsync", 2).encloses().on_entry(
        |cx, call| {
            cx.blind_spot(Check::Lifetimes, POOL_IS_OPAQUE);
            let stream = cx.stream(call.arg(1));
            cx.emit_sync(Scope::Stream(stream));
        },
    ));
}

/// Handles a return of `site`, unless another function that gives memory has called it.
fn on_outermost(site: Site, handle: impl Fn(&mut Context, &Hit, &Hit) + 'static) -> Site {
    site.on_return(move |cx, call, exit| {
        let mut names = ALLOCATORS.iter().chain(&MAPPERS).map(|(name, ..)| name).chain(&IMPORTERS);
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
        cx.emit_sync(cx.context_scope());
    }
    // An allocation from before the last cut may have been freed and replaced unseen, so its recorded
    // length is not trusted.
    let known = known.filter(|known| cx.process.since_cut.began.is_none_or(|cut| cut < known.time));
    let span = Span { start, len: known.map_or(0, |known| known.len) };
    cx.process.memory.note_freed(span);
    let block = Block { span, origin, device: None };
    cx.emit_now(Kind::Free { block, guards: Guards::Known(SmallVec::new()) });
}
