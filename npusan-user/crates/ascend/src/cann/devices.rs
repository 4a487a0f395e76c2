//! Devices, contexts and streams: which there are, and which is current on each thread.

use npusan_activity::{Kind, Scope};
use npusan_trace::capture::{Chunk, Read, arg};

use crate::site::Purpose;
use crate::site::{Site, SiteTable};
use crate::state::allocator::PendingFree;
use crate::state::device_use::DeviceUse;
use crate::state::streams::DeviceContext;

/// PERSISTENT, CPU_SCHEDULE and DEVICE_USE_ONLY: a sync succeeds without waiting for these.
const UNSYNCED_FLAGS: u32 = 0x4 | 0x10 | 0x20;

pub fn sites(table: &mut SiteTable) {
    context_sites(table);
    stream_sites(table);
    teardown_sites(table);
}

fn site(name: &'static str, arguments: usize) -> Site {
    Site::cann(name, arguments).purpose(Purpose::Ordering)
}

/// A call that gives a handle through its first argument.
fn site_with_handle(name: &'static str, arguments: usize) -> (Site, Chunk) {
    let mut site = site(name, arguments);
    let handle = site.at_return().read(Read::new(arg(0), 8));
    (site, handle)
}

fn context_sites(table: &mut SiteTable) {
    table.add(site("aclrtSetDevice", 1).on_success(|cx, call, _| {
        cx.process.device_use.note(DeviceUse::Begun);
        cx.thread.context = Some(DeviceContext::default_of(call.arg32(0) as u16));
    }));
    table.add(site("aclrtSetCurrentContext", 1).on_success(|cx, call, _| {
        cx.thread.context = cx.process.streams.context(call.arg(0));
    }));
    let (create, handle) = site_with_handle("aclrtCreateContext", 2);
    table.add(create.on_success(move |cx, call, exit| {
        let context = exit
            .u64(handle, 0)
            .map(|handle| DeviceContext { handle, device: call.arg32(1) as u16 });
        cx.process.device_use.note(DeviceUse::Begun);
        cx.thread.context = context;
        if let Some(context) = context {
            cx.process.streams.name_context(context.handle, context);
        }
    }));
    // Only here does a default context show its handle. It fails harmlessly before there is one.
    let (get, handle) = site_with_handle("aclrtGetCurrentContext", 1);
    let get = get
        .may_fail()
        .on_entry(|cx, _| cx.thread.freeing.iter_mut().for_each(PendingFree::begin_records));
    table.add(get.on_success(move |cx, _, exit| {
        if let (Some(handle), Some(context)) = (exit.u64(handle, 0), cx.thread.context) {
            cx.process.streams.name_context(handle, context);
        }
    }));
}

fn stream_sites(table: &mut SiteTable) {
    let (get, handle) = site_with_handle("aclrtCtxGetCurrentDefaultStream", 1);
    table.add(get.on_success(move |cx, _, exit| match exit.u64(handle, 0) {
        Some(handle) => cx.with_streams(|streams, current| streams.alias_default(handle, current)),
        None => cx.lose(),
    }));

    for (name, flags) in [("aclrtCreateStream", None), ("aclrtCreateStreamWithConfig", Some(2))] {
        let (create, handle) = site_with_handle(name, 3);
        table.add(create.on_success(move |cx, call, exit| {
            let Some(handle) = exit.u64(handle, 0) else { return cx.lose() };
            let unsynced = flags.is_some_and(|at| call.arg32(at) & UNSYNCED_FLAGS != 0);
            cx.with_streams(|streams, current| streams.create(handle, unsynced, current));
        }));
    }
}

fn teardown_sites(table: &mut SiteTable) {
    for (destroy, waits) in [
        (site("aclrtDestroyStream", 1), true),
        (site("aclrtDestroyStreamForce", 1), false),
        (site("rtStreamDestroy", 1).direct_only(), true),
        (site("rtStreamDestroyForce", 1).direct_only(), false),
    ] {
        table.add(destroy.on_success(move |cx, call, _| {
            if waits {
                let stream = cx.stream(call.arg(0));
                cx.emit_sync(Scope::Stream(stream));
            }
            if let Some(stream) = cx.process.streams.destroy(call.arg(0)) {
                cx.emit(Kind::StreamDestroyed { stream });
            }
        }));
    }
    // What was aborted is as good as done: it touches nothing more.
    table.add_for_checks(site("aclrtStreamAbort", 1).on_success(|cx, call, _| {
        let stream = cx.stream(call.arg(0));
        cx.emit_sync(Scope::Stream(stream));
    }));
    table.add(site("aclrtDestroyContext", 1).on_success(|cx, call, _| {
        let context = cx.process.streams.destroy_context(call.arg(0));
        cx.thread.context.take_if(|current| Some(*current) == context);
        cx.emit_sync(Scope::Context(context.map(DeviceContext::id)));
    }));
    // Only the last reset waits, but which is the last cannot be seen. Assuming that each does can
    // only hide a finding.
    for name in ["aclrtResetDevice", "aclrtResetDeviceForce"] {
        table.add_for_checks(site(name, 1).on_success(|cx, call, _| {
            let context = DeviceContext::default_of(call.arg32(0) as u16);
            cx.emit_sync(Scope::Context(Some(context.id())));
        }));
    }
}
