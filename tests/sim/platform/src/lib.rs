//! libplatform, and the small services of CANN that a library of Ascend C kernels links to.
//!
//! The dynamic linker wants every one of these when such a library is loaded, and does not mind
//! which of its dependencies defines them. CANN spreads them over libplatform, libascendalog,
//! libmmpa, libc_sec, libprofapi and the runtime.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use abi::ffi::{In, Text, write_text};
use abi::status::NOT_SUPPORTED;
use abi::{constant, export};

unsafe extern "C" {
    safe fn gettid() -> i32;
}

const ERANGE: i32 = 34;

// No level of logging is on.
constant! { 0 => CheckLogLevel }

constant! {
    NOT_SUPPORTED => aclrtMemGetAllocationGranularity rtFunctionGetMetaInfo rtFunctionGetMetaInfoSize
}

export!(
    fn mmGetTid() -> i32 {
        gettid()
    }

    fn strcpy_s(target: usize, capacity: usize, source: Text) -> i32 {
        write_text(target, capacity, source.read()).map_or(ERANGE, |()| 0)
    }

    fn MsprofStr2Id(text: In<u8>, length: usize) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(text.array(length))
    }
);

/// Exports the methods that describe a chip to a kernel's tiling code. No such code runs here, so
/// each one ends the process with its name rather than give a made-up answer.
macro_rules! not_simulated {
    ($($name:ident = $symbol:literal,)*) => {export!($(
        #[symbol($symbol)]
        fn $name() {
            eprintln!("the simulated CANN does not have {}", $symbol);
            std::process::abort()
        }
    )*);};
}

not_simulated! {
    core_count = "_ZNK2fe13PlatFormInfos10GetCoreNumEv",
    set_core_count = "_ZN2fe13PlatFormInfos20SetCoreNumByCoreTypeERKSs",
    memory_bandwidth = "_ZN2fe13PlatFormInfos13GetLocalMemBwERKNS_12LocalMemTypeERm",
    memory_size = "_ZN2fe13PlatFormInfos15GetLocalMemSizeERKNS_12LocalMemTypeERm",
    resource = "_ZN2fe13PlatFormInfos22GetPlatformResWithLockERKSsS2_RSs",
    manager = "_ZN2fe19PlatformInfoManager8InstanceEv",
    initialize = "_ZN2fe19PlatformInfoManager24InitRuntimePlatformInfosERKSs",
    of_device = "_ZN2fe19PlatformInfoManager31GetRuntimePlatformInfosByDeviceERKjRNS_13PlatFormInfosEb",
}
