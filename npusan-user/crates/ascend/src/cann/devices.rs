//! Devices, contexts and streams: which there are, and which is current on each thread.

use npusan_activity::Scope;
use npusan_trace::capture::{Read, arg};

use super::syncs;
use crate::site::{Site, Table};
use crate::streams::Context;
use crate::survey::Stake;
use crate::torch::allocator;

/// PERSISTENT, CPU_SCHEDULE and DEVICE_USE_ONLY: a sync succeeds without waiting for these.
const UNSYNCED_FLAGS: u32 = 0x4 | 0x10 | 0x20;

pub fn sites(table: &mut Table) {
    let site = |name, arguments| Site::cann(name, arguments).stake(Stake::Ordering);
    // A call that gives a handle through its first argument.
    let giving = |name, arguments| {
        let mut site = site(name, arguments);
        let handle = site.at_return().read(Read::new(arg(0), 8));
        (site, handle)
    };

    table.add(site("aclrtSetDevice", 1).on_success(|cx, call, _| {
        cx.thread.context = Some(Context::default_of(call.arg32(0) as u16));
    }));
    table.add(site("aclrtSetCurrentContext", 1).on_success(|cx, call, _| {
        cx.thread.context = cx.program.streams.contexts.get(&call.arg(0)).copied();
    }));
    let (create, handle) = giving("aclrtCreateContext", 2);
    table.add(create.on_success(move |cx, call, exit| {
        let context =
            exit.u64(handle, 0).map(|handle| Context { handle, device: call.arg32(1) as u16 });
        cx.thread.context = context;
        if let Some(context) = context {
            cx.program.streams.contexts.insert(context.handle, context);
        }
    }));
    // Only here does a default context show its handle. It fails harmlessly before there is one.
    let (get, handle) = giving("aclrtGetCurrentContext", 1);
    let get = get.may_fail().on_entry(|cx, _| allocator::context_asked(cx));
    table.add(get.on_success(move |cx, _, exit| {
        if let (Some(handle), Some(context)) = (exit.u64(handle, 0), cx.thread.context) {
            cx.program.streams.contexts.insert(handle, context);
        }
    }));
    let (get, handle) = giving("aclrtCtxGetCurrentDefaultStream", 1);
    table.add(get.on_success(move |cx, _, exit| match exit.u64(handle, 0) {
        Some(handle) => cx.default_stream_is(handle),
        None => cx.lose(),
    }));

    for (name, flags) in [("aclrtCreateStream", None), ("aclrtCreateStreamWithConfig", Some(2))] {
        let (create, handle) = giving(name, 3);
        table.add(create.on_success(move |cx, call, exit| {
            if let Some(handle) = exit.u64(handle, 0) {
                cx.created_stream(
                    handle,
                    flags.is_some_and(|at| call.arg32(at) & UNSYNCED_FLAGS != 0),
                );
            }
        }));
    }
    for (destroy, waits) in [
        (site("aclrtDestroyStream", 1), true),
        (site("aclrtDestroyStreamForce", 1), false),
        (site("rtStreamDestroy", 1).direct_only(), true),
        (site("rtStreamDestroyForce", 1).direct_only(), false),
    ] {
        table.add(destroy.on_success(move |cx, call, _| {
            if waits {
                let stream = cx.stream(call.arg(0));
                syncs::completed(cx, Scope::Stream(stream));
            }
            cx.destroyed_stream(call.arg(0));
        }));
    }
    // What was aborted is as good as done: it touches nothing more.
    table.check(site("aclrtStreamAbort", 1).on_success(|cx, call, _| {
        let stream = cx.stream(call.arg(0));
        syncs::completed(cx, Scope::Stream(stream));
    }));
    table.add(site("aclrtDestroyContext", 1).on_success(|cx, call, _| {
        let context = cx.destroyed_context(call.arg(0));
        syncs::completed(cx, Scope::Context(context.map(Context::id)));
    }));
    // Only the last reset waits, but which is the last cannot be seen. Assuming that each does can
    // only hide a finding.
    for name in ["aclrtResetDevice", "aclrtResetDeviceForce"] {
        table.check(site(name, 1).on_success(|cx, call, _| {
            let context = Context::default_of(call.arg32(0) as u16);
            syncs::completed(cx, Scope::Context(Some(context.id())));
        }));
    }
}
