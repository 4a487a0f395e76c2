//! Tells whether an access ran on the stream that was current at the user's line.
//!
//! No activity says so. It is so for PyTorch's own operations, unless library code switched streams
//! on the way. A copy or a kernel that Python gives straight to the runtime names its own stream.

use npusan_activity::LaunchKind;

use super::python::statement;
use crate::ascend;
use crate::finding::Access;
use crate::site::Frame;

/// Whether the current stream is the access's stream, at the line that issued it.
pub fn is_current(access: &Access) -> bool {
    let site = access.issued();
    let Some(frame) = site.frame().filter(|frame| !frame.native) else { return false };
    let line = statement(frame.source.as_deref().unwrap_or_default());
    let may_choose_stream = line.starts_with("with ") || line.to_lowercase().contains("stream");
    if may_choose_stream || !site.inner_frames().iter().all(keeps_stream) {
        return false;
    }
    let is_replayed = access.graph.as_ref().is_some_and(|node| node.replay.is_some());
    match access.launch {
        _ if is_replayed => line.contains(".replay("),
        Some(LaunchKind::Operator) => true,
        Some(LaunchKind::Copy | LaunchKind::Fill) => is_pytorchs_copy(line),
        _ => false,
    }
}

fn is_pytorchs_copy(line: &str) -> bool {
    const METHODS: [&str; 6] = [".copy_(", ".to(", ".cpu(", ".clone(", ".zero_(", ".contiguous("];
    METHODS.iter().any(|method| line.contains(method))
        || line.contains(&format!(".{}(", ascend::TO_DEVICE))
}

/// Whether a library's frame is known to leave the current stream alone. Those of FSDP, of
/// Inductor and of graph trees do not.
fn keeps_stream(frame: &Frame) -> bool {
    const PATHS: [&str; 6] = [
        "torch/_ops.py",
        "torch/_tensor.py",
        "torch/functional.py",
        "torch/nn/functional.py",
        "torch/nn/modules/",
        "torch/utils/_",
    ];
    let in_pytorch = frame.installed_path().filter(|path| path.starts_with("torch"));
    let mut keeping = PATHS.iter().chain(&ascend::STREAM_KEEPING_PATHS);
    in_pytorch.is_none_or(|path| keeping.any(|known| path.starts_with(known)))
}
