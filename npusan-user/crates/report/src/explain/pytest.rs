//! Finds the test that pytest was running, from a stack.

use crate::site::{Frame, Site};

/// The test's function and file, as in `test_async in /src/test_copy.py`. A stack shows neither its
/// class nor its parameters.
pub fn running_test(site: &Site) -> Option<String> {
    let stack = &site.stack[..];
    let called = match stack.iter().position(calls_tests) {
        Some(caller) => &stack[..caller],
        // A deep stack has lost its outer frames, so only pytest's rule for names is left.
        None if !stack.last()?.function.ends_with("<module>") => {
            &stack[..=stack.iter().rposition(is_named_as_test)?]
        }
        None => return None,
    };
    // Decorators lie between pytest and the test.
    let test = called.iter().rfind(|frame| has_test_name(frame));
    let test = test.or_else(|| called.iter().rfind(|frame| !frame.library))?;
    Some(format!("{} in {}", test.function, test.file))
}

fn calls_tests(frame: &Frame) -> bool {
    let function = &frame.function;
    (function == "pytest_pyfunc_call" && frame.file.ends_with("_pytest/python.py"))
        || (function == "_callTestMethod" && frame.file.ends_with("unittest/case.py"))
}

fn is_named_as_test(frame: &Frame) -> bool {
    let file = frame.file_name();
    has_test_name(frame) && (file.starts_with("test_") || file.ends_with("_test.py"))
}

fn has_test_name(frame: &Frame) -> bool {
    frame.function.starts_with("test")
}
