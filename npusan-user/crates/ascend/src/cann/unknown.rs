//! Functions that take a stream, and of which npusan knows nothing else.
//!
//! A call of one may touch any memory and may order streams, so it is a doubt. A file does not say
//! which of its functions take a stream. Those of CANN 9.1 are listed here, and a later one is
//! known by the words that CANN puts into such names.

use npusan_activity::{Gap, LaunchKind, NameId};
use npusan_common::plan::STACK;
use npusan_elf::{Elf, Function};
use npusan_trace::capture::Hit;

use super::atb;
use crate::context::Context;
use crate::operands::Work;
use crate::site::Purpose;
use crate::site::{Lookup, Site, SiteTable};

/// The functions at index `n` have their stream as argument `n`.
///
/// The record of a notify is left out: its wait is listed, or else is seen to have no record and is
/// taken for one that the device ends. So are the calls that need the result of a listed one.
const BY_STREAM_POSITION: [&str; 6] = [
    "aclrtResetOverflowStatus aclrtResetFloatOverflowStatus aclrtStreamStop rtLaunchDqsTask \
     rtStreamAbort rtsStreamAbort rtStreamTaskAbort rtStreamClear rtsStreamStop \
     rtStreamBeginCapture rtStreamBeginCaptureToModel rtsStreamBeginTaskGrp rtsLaunchHostFunc",
    "aclrtActiveStream aclrtCntNotifyReset aclrtRandomNumAsync rtCCULaunch rtCntNotifyReset \
     rtCntNotifyWaitWithTimeout rtsCntNotifyWaitWithTimeout rtFftsPlusTaskLaunch \
     rtFftsPlusTaskLaunchWithFlag rtFusionLaunch rtMemPoolFreeAsync rtMultipleTaskInfoLaunch \
     rtNotifyWait rtNotifyWaitWithTimeOut rtsNotifyWaitAndReset rtStreamActive rtsActiveStream \
     rtUbDbSend rtUbDirectSend rtWriteValue rtWriteValuePtr rtsLaunchRandomNumTask \
     rtsLaunchReduceAsyncTask",
    "aclrtGetFloatOverflowStatus aclrtGetOverflowStatus aclrtMemcpyAsyncWithDesc rtCallbackLaunch \
     rtsCallbackLaunch rtGetDeviceSatStatus rtsGetFloatOverflowStatus rtLaunchDvppTask \
     rtLaunchKernelWithArgsArray rtRDMADBSend rtRDMASend rtStarsTaskLaunch \
     rtStarsTaskLaunchWithFlag rtsLaunchCpuKernel rtsLaunchUpdateTask rtsMemcpy2DAsync",
    "aclrtNpuGetFloatOverFlowStatus aclrtTaskUpdateAsync rtKernelLaunchEx \
     rtLaunchKernelByFuncHandle rtLaunchKernelByFuncHandleV2 rtNpuGetFloatStatus \
     rtNpuGetFloatDebugStatus rtsNpuGetFloatOverFlowStatus rtsNpuGetFloatOverFlowDebugStatus \
     rtsMemcpyAsyncWithDesc rtsValueWait rtsValueWrite",
    "rtAicpuKernelLaunchWithFlag rtKernelLaunchFwk rtLaunchSqeUpdateTask rtMemcpyAsyncPtr \
     rtMemcpyAsyncPtrV2 rtMemsetD32Async rtsMemsetAsync",
    "aclrtMemcpyToSymbolAsync rtCpuKernelLaunchWithFlag rtMemcpyHostTask",
];

const PREFIXES: [&str; 3] = ["aclrt", "aclmdlRI", "rt"];
/// A name with one of these words is that of a function that queues work.
const QUEUEING_WORDS: [&str; 2] = ["Async", "Launch"];
/// Unless it has one of these too. They mark hints to a cache, and the set-up of later launches.
const HARMLESS_WORDS: [&str; 8] = [
    "Cmo",
    "Prefetch",
    "BarrierTask",
    "LaunchArgs",
    "AppendLaunch",
    "LaunchFill",
    "LaunchConfig",
    "AsyncError",
];

/// It stands for the stream of a call whose prototype is not known. No real stream has this handle.
const UNKNOWN_STREAM: u64 = 2;

pub fn sites(table: &mut SiteTable) {
    let site = Site::export("a function that npusan does not know", BY_STREAM_POSITION.len());
    let site = site.found_by(Lookup::Unknown).purpose(Purpose::Work).with(STACK);
    table.add_for_checks(site.on_entry(called));
}

/// The functions of this kind that `elf` exports.
pub fn functions<'a>(elf: &'a Elf, table: &SiteTable) -> impl Iterator<Item = (&'a str, Function)> {
    let has_site = |name: &str| table.numbered().any(|(_, site)| site.name == name);
    elf.exports_starting_with(&PREFIXES)
        .filter(move |(name, _)| takes_stream(name) && !has_site(name))
}

fn stream_position(name: &str) -> Option<usize> {
    BY_STREAM_POSITION.iter().position(|names| names.split(' ').any(|listed| listed == name))
}

fn takes_stream(name: &str) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_queueing = has_any(&QUEUEING_WORDS) && !has_any(&HARMLESS_WORDS);
    // An `…Impl` function is reached only through its thunk.
    !name.ends_with("Impl") && (is_queueing || stream_position(name).is_some())
}

fn called(cx: &mut Context, call: &Hit) {
    // An ATB operation is counted at its first kernel. Any other caller accounts for the call.
    if cx.thread.calls.caller().is_some() && !cx.enclosed {
        return;
    }
    let name = cx.symbol(call.instruction());
    let stream = stream_position(cx.name_text(name)).map(|position| call.arg(position));
    if !cx.enclosed {
        let name = if name == NameId::NONE { cx.name("(unknown function)") } else { name };
        launch(cx, name, stream.unwrap_or(UNKNOWN_STREAM));
    } else if let Some(stream) = stream.filter(|_| cx.name_text(name).contains("Launch")) {
        atb::launched(cx, stream);
    }
}

/// Counts a call whose effect is not known.
pub fn launch(cx: &mut Context, name: NameId, stream: u64) {
    let stream = cx.stream(stream);
    // On a bound stream it does not run, and is part of a model that is opaque anyway.
    if !cx.process.bound_streams.contains(stream) {
        let work = Work { gap: Some(Gap::UnknownCall), ..Work::default() };
        cx.launch(LaunchKind::Kernel, name, stream, work);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_takes_a_stream_by_the_list_or_by_its_name() {
        for name in ["rtNotifyWait", "rtsMemcpyAsync", "aclrtFoldAsync", "aclrtLaunchFold"] {
            assert!(takes_stream(name), "{name}");
        }
        for name in ["aclrtCmoAsync", "rtCreateLaunchArgs", "aclrtFoldAsyncImpl", "rtsNotifyRecord"]
        {
            assert!(!takes_stream(name), "{name}");
        }
        assert_eq!(stream_position("rtFftsPlusTaskLaunchWithFlag"), Some(1));
    }
}
