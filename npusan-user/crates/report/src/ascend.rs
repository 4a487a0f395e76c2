//! All that the reports know of torch_npu and CANN: their names for things, and the code that a fix
//! suggests. Another runtime would change this file, and `catalog/ascend.rs` of the activity crate.

/// Launches wait here before they reach the runtime.
pub const TASK_QUEUE: &str = "torch_npu's task queue";

/// The file names of the framework's native libraries start with this.
pub const FRAMEWORK_LIBRARY: &str = "libtorch";

/// This attribute of a stream in Python holds the runtime's handle.
pub const HANDLE_ATTRIBUTE: &str = "npu_stream";

/// This method of a tensor copies it to the device.
pub const TO_DEVICE: &str = "npu";

/// Calls of these files of the framework leave the current stream alone.
pub const STREAM_KEEPING_PATHS: [&str; 3] =
    ["torch_npu/contrib/transfer_to_npu.py", "torch_npu/npu/graphs.py", "torch_npu/utils/"];

/// Whether an access of the host is that of HIXL, or of the ADXL engine under Mooncake.
pub fn is_transfer_engine(op: &str) -> bool {
    op.contains("::Transfer")
}

pub fn device_name(device: u16) -> String {
    format!("npu:{device}")
}

/// The Python code for the current stream of `device`, or of the current device.
pub fn current_stream(device: Option<u16>) -> String {
    format!("torch.npu.current_stream({})", device.map(|it| it.to_string()).unwrap_or_default())
}

/// The interface through which the program uses its streams. The methods give code in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    /// The program uses torch_npu from Python.
    Framework,
    /// The program calls CANN from native code.
    Runtime,
}

impl Api {
    pub fn wait_stream(self, waiter: &str, awaited: &str) -> String {
        match self {
            Self::Framework => format!("{waiter}.wait_stream({awaited})"),
            Self::Runtime => {
                format!(
                    "aclrtRecordEvent(event, {awaited}); aclrtStreamWaitEvent({waiter}, event);"
                )
            }
        }
    }

    pub fn synchronize_stream(self, stream: &str) -> String {
        match self {
            Self::Framework => format!("{stream}.synchronize()"),
            Self::Runtime => format!("aclrtSynchronizeStream({stream});"),
        }
    }

    pub fn record_event(self, event: &str, stream: &str) -> String {
        match self {
            Self::Framework => format!("{event} = {stream}.record_event()"),
            Self::Runtime => format!("aclrtRecordEvent({event}, {stream});"),
        }
    }

    pub fn synchronize_event(self, event: &str) -> String {
        match self {
            Self::Framework => format!("{event}.synchronize()"),
            Self::Runtime => format!("aclrtSynchronizeEvent({event})"),
        }
    }
}
