//! Names a kernel whose registration was not seen after the code that launches it.
//!
//! Such a kernel is announced as `kernel 0x…`, by its handle. The handle stays in the new name,
//! because two kernels can be launched by one line.

use super::Frame;
use super::ascend::LAUNCHER_PREFIXES;

/// The handle, if the name is no more than that.
pub fn bare_handle(name: &str) -> Option<&str> {
    name.strip_prefix("kernel ").filter(|handle| handle.starts_with("0x"))
}

/// `stack` is that of a launch, with its innermost frame first.
pub fn from_stack<'a>(stack: impl Iterator<Item = &'a Frame>, handle: &str) -> Option<String> {
    let is_tritons = |frame: &Frame| frame.file.contains("-packages/triton/");
    let own: Vec<_> = stack.filter(|it| !it.is_library() && !is_tritons(it)).collect();
    // The innermost file may be a launcher of the program's own, so its caller counts too.
    let launcher = own.chunk_by(|a, b| a.file == b.file).next()?.len();
    Some(match own.iter().take(launcher + 1).find_map(|frame| launched_by(frame)) {
        Some(name) => format!("{name} ({handle})"),
        None => format!("kernel of {} ({handle})", own[0].function),
    })
}

/// Knows Ascend C's generated launchers, Triton's `name[grid](…)` and Inductor's `name.run(…)`.
fn launched_by(frame: &Frame) -> Option<&str> {
    if frame.native {
        return LAUNCHER_PREFIXES.iter().find_map(|prefix| frame.function.strip_prefix(prefix));
    }
    let line = frame.source.as_deref()?.trim();
    let (name, rest) = line.split_at(line.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    let is_triton = rest.starts_with('[') && (rest.contains("](") || rest == "[");
    let is_inductor = rest.starts_with(".run(") && name.starts_with("triton_");
    (!name.is_empty() && (is_triton || is_inductor) && !rest.contains("] = ")).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(frames: &[(&str, &str, Option<&str>)]) -> Option<String> {
        let frame = |&(file, function, source): &(&str, &str, Option<&str>)| Frame {
            file: file.into(),
            line: 0,
            function: function.into(),
            native: source.is_none(),
            source: source.map(Into::into),
        };
        from_stack(frames.iter().map(frame).collect::<Vec<_>>().iter(), "0x1")
    }

    #[test]
    fn each_launcher_gives_the_kernels_own_name() {
        let jit = ("/env/site-packages/triton/runtime/jit.py", "run", Some("kernel.run(grid)"));
        let user = |source| [jit, jit, jit, ("a.py", "step", Some(source))];
        assert_eq!(name(&user("  _slots[(n + 1,)](")).unwrap(), "_slots (0x1)");
        assert_eq!(name(&user("triton_poi_0.run(x, 8)")).unwrap(), "triton_poi_0 (0x1)");
        let native = [("libruntime.so", "rtKernelLaunch", None), ("a.so", "aclrtlaunch_add", None)];
        assert_eq!(name(&native).unwrap(), "add (0x1)");
    }

    #[test]
    fn any_other_line_gives_only_its_function() {
        for line in ["y = layers[0](x)", "out[0] = fs[1](x)", "runner.run(x)", "launch(x)"] {
            assert_eq!(name(&[("a.py", "step", Some(line))]).unwrap(), "kernel of step (0x1)");
        }
        assert_eq!(name(&[]), None);
    }
}
