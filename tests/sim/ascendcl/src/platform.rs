//! What the machine says about itself, and the settings that change nothing in a simulation.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::{env, process};

use abi::ffi::{Out, Text, write_text};
use abi::handles::lock;
use abi::status::{NOT_SUPPORTED, Outcome};
use abi::{constant, export, memory};

const CUBE_CORES: u32 = 20;
const VECTOR_CORES: u32 = 40;
const DRIVER_PACKAGE: u32 = 7;
const VERSION_CAPACITY: usize = 128;

static OPTIONS: Mutex<BTreeMap<u32, i64>> = Mutex::new(BTreeMap::new());

/// torch_npu chooses among CANN's calls by these.
fn version(of_driver: bool) -> String {
    let (variable, default) = match of_driver {
        true => ("NPUSAN_SIM_DRIVER_VERSION", "25.2.0"),
        false => ("NPUSAN_SIM_CANN_VERSION", "8.5.0"),
    };
    env::var(variable).unwrap_or_else(|_| default.to_owned())
}

fn cores(kind: u32) -> u32 {
    if kind == 0 { CUBE_CORES } else { VECTOR_CORES }
}

constant! { 0 =>
    aclInit aclFinalize aclAppLog aclrtGetLastError aclrtPeekAtLastError
    aclmdlInitDump aclmdlSetDump aclmdlFinalizeDump aclmdlRIDebugPrint aclmdlRIDebugJsonPrint
    aclrtSetDeviceSatMode aclrtSetStreamOverflowSwitch aclrtSetStreamAttribute
    aclrtSetOpExecuteTimeOut aclrtSetOpExecuteTimeOutV2 aclrtSetOpWaitTimeout
    aclrtCtxSetSysParamOpt aclrtDeviceEnablePeerAccess aclrtCmoAsync
    aclrtSetDeviceResLimit aclrtResetDeviceResLimit aclrtSetStreamResLimit aclrtResetStreamResLimit
    aclrtUseStreamResInCurrentThread aclrtUnuseStreamResInCurrentThread
    MsprofRegisterCallback MsprofReportAdditionalInfo MsprofReportApi MsprofReportCompactInfo
    MsprofGetHashId MsprofSysCycleTime
}

// Each process has devices of its own.
constant! { NOT_SUPPORTED =>
    aclrtMemExportToShareableHandle aclrtMemImportFromShareableHandle
    aclrtMemSetPidToShareableHandle
}

export!(
    fn aclrtGetSocName() -> Text {
        Text::of(c"Ascend910B3")
    }

    fn aclGetRecentErrMsg() -> Text {
        Text::NULL
    }

    /// The result is the whole version, its four parts and a reserved field.
    fn aclsysGetCANNVersion(package: u32, result: usize) -> Outcome {
        let version = version(package == DRIVER_PACKAGE);
        write_text(result, VERSION_CAPACITY, &version)?;
        let parts = result + VERSION_CAPACITY;
        memory::fill(parts, 0, 4 * 64);
        let mut fields = (0..4).zip(version.split('.'));
        fields.try_for_each(|(index, part)| write_text(parts + index * 64, 64, part))
    }

    fn aclsysGetVersionStr(package: Text, result: usize) -> Outcome {
        write_text(result, VERSION_CAPACITY, &version(package.read() == "driver"))
    }

    fn aclrtSetSysParamOpt(option: u32, value: i64) -> Outcome {
        lock(&OPTIONS).insert(option, value);
        Ok(())
    }

    fn aclrtGetSysParamOpt(option: u32, value: Out<i64>) -> Outcome {
        value.set(*lock(&OPTIONS).get(&option).unwrap_or(&0))
    }

    /// Cube cores, vector cores, or bytes of L2 cache.
    fn aclGetDeviceCapability(_device: u32, kind: u32, value: Out<i64>) -> Outcome {
        value.set(if kind == 2 { 192 << 20 } else { cores(kind).into() })
    }

    fn aclrtGetDeviceInfo(_device: u32, attribute: u32, value: Out<i64>) -> Outcome {
        match attribute {
            101 | 102 => value.set(CUBE_CORES.into()),
            201 => value.set(VECTOR_CORES.into()),
            _ => Err(NOT_SUPPORTED),
        }
    }

    fn aclrtGetDeviceResLimit(_device: u32, kind: u32, value: Out<u32>) -> Outcome {
        value.set(cores(kind))
    }

    fn aclrtGetStreamResLimit(_stream: usize, kind: u32, value: Out<u32>) -> Outcome {
        value.set(cores(kind))
    }

    fn aclrtGetResInCurrentThread(kind: u32, value: Out<u32>) -> Outcome {
        value.set(cores(kind))
    }

    fn aclrtDeviceGetUuid(device: u32, uuid: Out<[u8; 16]>) -> Outcome {
        uuid.set([device as u8 + 1; 16])
    }

    fn aclrtGetLogicDevIdByUserDevId(device: u32, logical: Out<u32>) -> Outcome {
        logical.set(device)
    }

    fn aclrtDeviceCanAccessPeer(can: Out<i32>, device: u32, peer: u32) -> Outcome {
        can.set((device != peer).into())
    }

    fn aclrtDeviceGetBareTgid(pid: Out<u32>) -> Outcome {
        pid.set(process::id())
    }
);
