//! Picks the native frame that is worth showing under a Python line.
//!
//! Nearly every free is reached through PyTorch alone, and its Python line says all there is to
//! say. If an extension's C++ code is on the way, the tensor may be one that Python never sees.

use std::sync::Arc;

use super::interner::BareFrame;

/// `stack` holds the innermost native frames of a thread that is running Python.
pub fn outside_pytorch(stack: &[Arc<BareFrame>]) -> Option<BareFrame> {
    // Frames beyond the interpreter's belong to the Python line's callers.
    let mut callees = stack.iter().take_while(|place| !is_interpreters(place));
    // Any library can hold its own copy of PyTorch's inline functions, such as destructors.
    let is_inline = |place: &BareFrame| {
        ["c10::", "at::", "std::"].iter().any(|namespace| place.function.starts_with(namespace))
    };
    callees.find(|place| !is_inline(place) && !place.frame().is_library()).map(|it| (**it).clone())
}

fn is_interpreters(place: &BareFrame) -> bool {
    let file = place.file.rsplit('/').next().unwrap_or_default();
    file.starts_with("python")
        || file.starts_with("libpython")
        || file.starts_with("libtorch_python")
        || place.function.trim_start_matches('_').starts_with("Py")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn callee(frames: &[(&str, &str)]) -> Option<String> {
        let place = |&(file, function): &(&str, &str)| {
            Arc::new(BareFrame {
                file: file.into(),
                function: function.into(),
                line: 0,
                native: true,
            })
        };
        let stack: Vec<_> = frames.iter().map(place).collect();
        outside_pytorch(&stack).map(|place| place.function.to_string())
    }

    #[test]
    fn only_an_extensions_own_function_below_the_interpreter_counts() {
        let free = ("/lib/libtorch_npu.so", "0x1234");
        let reset = ("/lib/librope.so", "c10::intrusive_ptr<c10::TensorImpl>::reset_");
        let rope = ("/lib/librope.so", "atb::rope");
        assert_eq!(callee(&[free, reset, rope]).as_deref(), Some("atb::rope"));
        assert_eq!(callee(&[free, reset]), None);
        assert_eq!(callee(&[free, ("/bin/server", "_PyEval_EvalFrameDefault"), rope]), None);
    }
}
