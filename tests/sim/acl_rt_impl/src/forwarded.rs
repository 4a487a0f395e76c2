//! The `aclrt*` and `aclmdlRI*` calls, each beside the call that it makes in libruntime.
//!
//! libascendcl and libacl_rt_impl both compile this file, each with its own `acl_calls!`.
#![allow(dead_code, unused_imports, reason = "one of the two libraries drops the bodies")]

use abi::c_name;
use abi::ffi::{Out, Text};
use abi::launch::{ArgsEx, sim_pause};
use abi::status::{EVENT_NOT_COMPLETE, Outcome, STREAM_NOT_COMPLETE, Status, outcome};

use crate::acl_calls;

/// The module that CANN's accounting gives to applications.
const APP: usize = 33;

/// Every argument is an integer or a pointer, so each is passed on as the machine word it came in.
macro_rules! forward {
    (@word $any:tt) => { usize };
    ($($name:ident($($argument:ident),*) => $target:ident($($passed:tt),*);)*) => {acl_calls!($(
        fn $name($($argument: usize),*) -> Status {
            unsafe extern "C-unwind" {
                safe fn $target($(_: forward!(@word $passed)),*) -> Status;
            }
            sim_pause(Text::of(c_name!(stringify!($name))));
            $target($($passed),*)
        }
    )*);};
}

forward! {
    aclrtGetDeviceCount(count) => rtGetDeviceCount(count);
    aclrtSetDevice(device) => rtSetDevice(device);
    aclrtGetDevice(device) => rtGetDevice(device);
    aclrtResetDevice(device) => rtDeviceReset(device);
    aclrtResetDeviceForce(device) => rtDeviceResetForce(device);
    aclrtGetPrimaryCtxState(device, flags, active) => rtsGetPrimaryCtxState(device, flags, active);
    aclrtCreateContext(context, device) => rtCtxCreateEx(context, 0, device);
    aclrtDestroyContext(context) => rtCtxDestroyEx(context);
    aclrtSetCurrentContext(context) => rtCtxSetCurrent(context);
    aclrtGetCurrentContext(context) => rtCtxGetCurrent(context);
    aclrtCtxGetCurrentDefaultStream(stream) => rtsCtxGetCurrentDefaultStream(stream);
    aclrtSynchronizeDevice() => rtDeviceSynchronize();
    aclrtSynchronizeDeviceWithTimeout(millis) => rtDeviceSynchronizeWithTimeout(millis);

    aclrtMalloc(pointer, size, policy) => rtMalloc(pointer, size, policy, APP);
    aclrtMallocAlign32(pointer, size, policy) => rtMalloc(pointer, size, policy, APP);
    aclrtMallocCached(pointer, size, policy) => rtMallocCached(pointer, size, policy, APP);
    aclrtMallocWithCfg(pointer, size, policy, cfg) => rtsMalloc(pointer, size, policy, 0, cfg);
    aclrtFree(pointer) => rtFree(pointer);
    aclrtFreeWithDevSync(pointer) => rtFreeWithDevSync(pointer);
    aclrtMallocHost(pointer, size) => rtMallocHost(pointer, size, APP);
    aclrtMallocHostWithCfg(pointer, size, cfg) => rtsMallocHost(pointer, size, cfg);
    aclrtFreeHost(pointer) => rtFreeHost(pointer);
    aclrtFreeHostWithDevSync(pointer) => rtFreeHostWithDevSync(pointer);
    aclrtHostRegister(pointer, size, kind, mapped) => rtsHostRegister(pointer, size, kind, mapped);
    aclrtHostRegisterV2(pointer, size, flags) => rtHostRegisterV2(pointer, size, flags);
    aclrtHostUnregister(pointer) => rtsHostUnregister(pointer);
    aclrtReserveMemAddress(pointer, size, alignment, hint, flags)
        => rtReserveMemAddress(pointer, size, alignment, hint, flags);
    aclrtReleaseMemAddress(pointer) => rtReleaseMemAddress(pointer);
    aclrtMallocPhysical(handle, size, properties, flags)
        => rtMallocPhysical(handle, size, properties, flags);
    aclrtFreePhysical(handle) => rtFreePhysical(handle);
    aclrtMapMem(pointer, size, offset, handle, flags)
        => rtMapMem(pointer, size, offset, handle, flags);
    aclrtUnmapMem(pointer) => rtUnmapMem(pointer);
    aclrtMemPoolCreate(pool, properties) => rtMemPoolCreate(pool, properties);
    aclrtMemPoolDestroy(pool) => rtMemPoolDestroy(pool);
    aclrtMemPoolMallocAsync(pointer, size, pool, stream)
        => rtMemPoolMallocAsync(pointer, size, pool, stream);
    aclrtMemPoolFreeAsync(pointer, stream) => rtMemPoolFreeAsync(pointer, stream);
    aclrtGetMemInfo(kind, free, total) => rtMemGetInfoEx(kind, free, total);
    aclrtPointerGetAttributes(pointer, attributes) => rtsPointerGetAttributes(pointer, attributes);

    aclrtMemcpy(to, room, from, size, kind) => rtMemcpy(to, room, from, size, kind);
    aclrtMemcpyAsync(to, room, from, size, kind, stream)
        => rtMemcpyAsync(to, room, from, size, kind, stream);
    aclrtMemcpyAsyncWithCondition(to, room, from, size, kind, stream)
        => rtMemcpyAsyncEx(to, room, from, size, kind, stream, 0);
    aclrtMemcpy2d(to, to_pitch, from, from_pitch, width, height, kind)
        => rtMemcpy2d(to, to_pitch, from, from_pitch, width, height, kind);
    aclrtMemcpy2dAsync(to, to_pitch, from, from_pitch, width, height, kind, stream)
        => rtMemcpy2dAsync(to, to_pitch, from, from_pitch, width, height, kind, stream);
    aclrtMemcpyBatch(to, _rooms, from, sizes, count, attrs, indices, n, failed)
        => rtsMemcpyBatch(to, from, sizes, count, attrs, indices, n, failed);
    aclrtMemcpyBatchV2(to, _rooms, from, sizes, count, attrs, indices, n)
        => rtsMemcpyBatch(to, from, sizes, count, attrs, indices, n, 0);
    aclrtMemcpyBatchAsync(to, rooms, from, sizes, count, attrs, indices, n, failed, stream)
        => rtsMemcpyBatchAsync(to, rooms, from, sizes, count, attrs, indices, n, failed, stream);
    aclrtMemcpyBatchAsyncV2(to, rooms, from, sizes, count, attrs, indices, n, stream)
        => rtsMemcpyBatchAsync(to, rooms, from, sizes, count, attrs, indices, n, 0, stream);
    aclrtMemset(to, room, value, size) => rtMemset(to, room, value, size);
    aclrtMemsetAsync(to, room, value, size, stream) => rtMemsetAsync(to, room, value, size, stream);
    aclrtMemsetD32(to, room, value, count) => rtMemsetD32(to, room, value, count);
    aclrtMemsetD32Async(to, room, value, count, stream)
        => rtMemsetD32Async(to, room, value, count, stream);
    aclrtReduceAsync(to, from, size, kind, dtype, stream, _reserved)
        => rtReduceAsync(to, size, from, size, kind, dtype, stream);
    aclrtGetOverflowStatus(to, size, stream) => rtGetDeviceSatStatus(to, size, stream);

    aclrtRegStreamStateCallback(name, function, data)
        => rtsRegStreamStateCallback(name, function, data);
    aclrtCreateStream(stream) => rtStreamCreate(stream, 0);
    aclrtCreateStreamWithConfig(stream, priority, flags)
        => rtStreamCreateWithFlags(stream, priority, flags);
    aclrtDestroyStream(stream) => rtStreamDestroy(stream);
    aclrtDestroyStreamForce(stream) => rtStreamDestroyForce(stream);
    aclrtStreamAbort(stream) => rtStreamAbort(stream);
    aclrtStreamGetId(stream, id) => rtsStreamGetId(stream, id);
    aclrtSetStreamFailureMode(stream, mode) => rtStreamSetMode(stream, mode);
    aclrtSynchronizeStream(stream) => rtStreamSynchronize(stream);
    aclrtSynchronizeStreamWithTimeout(stream, millis)
        => rtStreamSynchronizeWithTimeout(stream, millis);
    aclrtValueWrite(address, value, flag, stream) => rtsValueWrite(address, value, flag, stream);
    aclrtValueWait(address, value, flag, stream) => rtsValueWait(address, value, flag, stream);

    aclrtCreateEvent(event) => rtEventCreate(event);
    aclrtCreateEventWithFlag(event, flags) => rtEventCreateWithFlag(event, flags);
    aclrtCreateEventExWithFlag(event, flags) => rtEventCreateExWithFlag(event, flags);
    aclrtIpcGetEventHandle(event, key) => rtIpcGetEventHandle(event, key);
    aclrtDestroyEvent(event) => rtEventDestroy(event);
    aclrtRecordEvent(event, stream) => rtEventRecord(event, stream);
    aclrtRecordEventWithFlag(event, stream, flag) => rtEventRecordWithFlag(event, stream, flag);
    aclrtResetEvent(event, stream) => rtEventReset(event, stream);
    aclrtStreamWaitEvent(stream, event) => rtStreamWaitEvent(stream, event);
    aclrtStreamWaitEventWithTimeout(stream, event, seconds) => rtsEventWait(stream, event, seconds);
    aclrtStreamWaitEventWithFlag(stream, event, seconds, flag)
        => rtStreamWaitEventWithFlag(stream, event, seconds, flag);
    aclrtSynchronizeEvent(event) => rtEventSynchronize(event);
    aclrtSynchronizeEventWithTimeout(event, millis) => rtEventSynchronizeWithTimeout(event, millis);
    aclrtQueryEventStatus(event, status) => rtEventQueryStatus(event, status);
    aclrtQueryEventWaitStatus(event, status) => rtEventQueryWaitStatus(event, status);
    aclrtEventElapsedTime(millis, start, end) => rtEventElapsedTime(millis, start, end);
    aclrtEventGetTimestamp(event, micros) => rtEventGetTimeStamp(micros, event);
    aclrtCreateNotify(notify, flags) => rtsNotifyCreate(notify, flags);
    aclrtDestroyNotify(notify) => rtsNotifyDestroy(notify);
    aclrtRecordNotify(notify, stream) => rtsNotifyRecord(notify, stream);
    aclrtWaitAndResetNotify(notify, stream, seconds)
        => rtsNotifyWaitAndReset(notify, stream, seconds);

    aclrtLaunchHostFunc(stream, function, data) => rtsLaunchHostFunc(stream, function, data);
    aclrtLaunchCallback(function, data, blocks, stream)
        => rtCallbackLaunch(function, data, stream, blocks);
    aclrtSubscribeReport(thread, stream) => rtSubscribeReport(thread, stream);
    aclrtUnSubscribeReport(thread, stream) => rtUnSubscribeReport(thread, stream);
    aclrtProcessReport(millis) => rtProcessReport(millis);

    aclrtBinaryLoadFromData(data, size, options, binary)
        => rtsBinaryLoadFromData(data, size, options, binary);
    aclrtBinaryLoadFromFile(path, options, binary) => rtsBinaryLoadFromFile(path, options, binary);
    aclrtBinaryUnLoad(binary) => rtBinaryUnLoad(binary);
    aclrtBinaryGetFunction(binary, name, function) => rtsFuncGetByName(binary, name, function);
    aclrtBinaryGetFunctionByEntry(binary, key, function)
        => rtsFuncGetByEntry(binary, key, function);
    aclrtGetFunctionName(function, capacity, name) => rtsFuncGetName(function, capacity, name);
    aclrtGetFunctionAddr(function, cube, vector) => rtsFuncGetAddr(function, cube, vector);
    aclrtGetHardwareSyncAddr(address) => rtsGetHardwareSyncAddr(address);
    aclrtKernelArgsInit(function, block) => rtsKernelArgsInit(function, block);
    aclrtKernelArgsAppend(block, value, size, parameter)
        => rtsKernelArgsAppend(block, value, size, parameter);
    aclrtKernelArgsFinalize(block) => rtsKernelArgsFinalize(block);
    aclrtLaunchKernelV2(function, blocks, arguments, size, cfg, stream)
        => rtsLaunchKernelWithDevArgs(function, blocks, stream, cfg, arguments, size, 0);
    aclrtLaunchKernelWithConfig(function, blocks, stream, cfg, block, reserved)
        => rtsLaunchKernelWithConfig(function, blocks, stream, cfg, block, reserved);
    aclrtLaunchKernelWithHostArgs(function, blocks, stream, cfg, arguments, size, holders, n)
        => rtsLaunchKernelWithHostArgs(function, blocks, stream, cfg, arguments, size, holders, n);
    aclrtLaunchKernelWithArgsArray(function, blocks, stream, cfg, arguments)
        => rtLaunchKernelWithArgsArray(function, blocks, stream, cfg, arguments);
    // A `dim3` goes by value, in two words.
    aclrtLaunchSIMTKernelWithHostArgs(f, xy, z, _block_xy, _block_z, _room, stream, _cfg, arguments, size)
        => rtLaunchSIMTKernelWithHostArgs(f, xy, z, 1, 1, 0, stream, 0, arguments, size);
    aclrtLaunchSIMTKernelWithArgsArray(f, xy, z, _block_xy, _block_z, _room, stream)
        => rtLaunchSIMTKernelWithArgsArray(f, xy, z, 1, 1, 0, stream);

    aclmdlRIBuildBegin(model, flag) => rtModelCreate(model, flag);
    aclmdlRIBindStream(model, stream, flag) => rtsModelBindStream(model, stream, flag);
    aclmdlRIBuildEnd(model, _reserved) => rtModelLoadComplete(model);
    aclmdlRICaptureBegin(stream, mode) => rtStreamBeginCapture(stream, mode);
    aclmdlRICaptureEnd(stream, model) => rtStreamEndCapture(stream, model);
    aclmdlRICaptureGetInfo(stream, status, model) => rtStreamGetCaptureInfo(stream, status, model);
    aclmdlRICaptureThreadExchangeMode(mode) => rtThreadExchangeCaptureMode(mode);
    aclmdlRIExecuteAsync(model, stream) => rtModelExecute(model, stream, 0);
    aclmdlRIExecute(model, millis) => rtsModelExecute(model, millis);
    aclmdlRIDestroy(model) => rtModelDestroy(model);
    aclmdlRICaptureTaskGrpBegin(stream) => rtsStreamBeginTaskGrp(stream);
    aclmdlRICaptureTaskGrpEnd(stream, group) => rtsStreamEndTaskGrp(stream, group);
    aclmdlRICaptureTaskUpdateBegin(stream, group) => rtsStreamBeginTaskUpdate(stream, group);
    aclmdlRICaptureTaskUpdateEnd(stream) => rtsStreamEndTaskUpdate(stream);
}

unsafe extern "C-unwind" {
    safe fn rtStreamQuery(stream: usize) -> Status;
    safe fn rtEventQuery(event: usize) -> Status;
    safe fn rtLaunchKernelByFuncHandleV3(
        function: usize,
        blocks: u32,
        arguments: &ArgsEx,
        stream: usize,
        config: usize,
    ) -> Status;
}

/// libruntime answers "not yet" with an error code, and ACL with success and a status of 1.
fn answer(answer: Status, not_yet: Status, status: Out<u32>) -> Outcome {
    if answer != not_yet {
        outcome(answer)?;
    }
    status.set((answer == not_yet).into())
}

acl_calls!(
    fn aclrtStreamQuery(stream: usize, status: Out<u32>) -> Outcome {
        sim_pause(Text::of(c"aclrtStreamQuery"));
        answer(rtStreamQuery(stream), STREAM_NOT_COMPLETE, status)
    }

    fn aclrtQueryEvent(event: usize, status: Out<u32>) -> Outcome {
        sim_pause(Text::of(c"aclrtQueryEvent"));
        answer(rtEventQuery(event), EVENT_NOT_COMPLETE, status)
    }

    fn aclrtLaunchKernel(
        function: usize,
        blocks: u32,
        arguments: usize,
        size: usize,
        stream: usize,
    ) -> Status {
        sim_pause(Text::of(c"aclrtLaunchKernel"));
        let arguments = ArgsEx { arguments, size: size as u32, on_device: 1, ..ArgsEx::default() };
        rtLaunchKernelByFuncHandleV3(function, blocks, &arguments, stream, 0)
    }
);
