//! CANN's return codes.

pub type Status = i32;
pub type Outcome<T = ()> = Result<T, Status>;

pub const INVALID_PARAM: Status = 107000;
pub const INVALID_DEVICE: Status = 107001;
pub const NO_CONTEXT: Status = 107002;
pub const STREAM_NOT_IN_CONTEXT: Status = 107003;
pub const NEVER_RECORDED: Status = 107006;
pub const THREAD_NOT_SUBSCRIBED: Status = 107012;
pub const NOT_SUBSCRIBED: Status = 107015;
pub const INVALID_HANDLE: Status = 107017;
pub const TASK_TIMEOUT: Status = 107020;
pub const STREAM_ABORTED: Status = 107023;
pub const CAPTURE_DEPENDENCY: Status = 107024;
pub const STREAM_UNJOINED: Status = 107025;
pub const MODEL_CAPTURED: Status = 107026;
pub const STREAM_CAPTURED: Status = 107027;
pub const EVENT_CAPTURED: Status = 107028;
pub const STREAM_NOT_CAPTURED: Status = 107029;
pub const CAPTURE_MODE: Status = 107030;
pub const CAPTURE_UNMATCHED: Status = 107036;
pub const ACLNN_NULL_POINTER: Status = 161001;
pub const ACLNN_INVALID_PARAM: Status = 161002;
pub const NOT_SUPPORTED: Status = 207000;
pub const OUT_OF_MEMORY: Status = 207001;
pub const STREAM_NOT_COMPLETE: Status = 507004;
pub const EVENT_NOT_COMPLETE: Status = 507006;
pub const TASK_NOT_SUPPORTED: Status = 507009;
pub const REPORT_TIMEOUT: Status = 507012;
pub const DEVICE_FAULT: Status = 507015;
pub const MODEL_RUNNING: Status = 107037;
pub const STREAM_SYNC_TIMEOUT: Status = 507046;
pub const EVENT_SYNC_TIMEOUT: Status = 507047;

pub fn outcome(status: Status) -> Outcome {
    if status == 0 { Ok(()) } else { Err(status) }
}

pub fn require(condition: bool, otherwise: Status) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}
