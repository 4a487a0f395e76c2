//! The node's numbers for a process's devices, which are what NPU Exporter calls `id`.
//!
//! A process counts from 0 through the devices that its container was given, and
//! ASCEND_RT_VISIBLE_DEVICES picks from those.

use std::fs;

use npusan_activity::limit;
use npusan_trace::target::environment_variable;

const VISIBLE: &str = "ASCEND_RT_VISIBLE_DEVICES";
limit!(DEVICE_FILES = "device files": 4096, "entries of a process's /dev",
    Detail("A device may be labelled with another number"));

/// Gives the node's number for each of the process's devices. The list is empty if nothing says that
/// the two number them differently.
pub fn numbers(pid: u32) -> Vec<u16> {
    let entries = fs::read_dir(format!("/proc/{pid}/root/dev")).into_iter().flatten();
    let names =
        entries.take(DEVICE_FILES.size).filter_map(|it| it.ok()?.file_name().into_string().ok());
    let visible = environment_variable(pid, VISIBLE);
    resolve(names, visible.as_ref().and_then(|visible| visible.to_str()))
}

fn resolve(device_files: impl Iterator<Item = String>, visible: Option<&str>) -> Vec<u16> {
    let mut given: Vec<u16> =
        device_files.filter_map(|name| name.strip_prefix("davinci")?.parse().ok()).collect();
    given.sort_unstable();
    let Some(visible) = visible else { return given };
    let picked = visible.split(',').map_while(|index| index.trim().parse::<u16>().ok());
    picked.map(|index| given.get(usize::from(index)).copied().unwrap_or(index)).collect()
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn the_variable_picks_from_the_containers_devices() {
        let files =
            || ["davinci12", "davinci_manager", "null", "davinci4"].map(String::from).into_iter();
        assert_eq!(resolve(files(), None), [4, 12]);
        assert_eq!(resolve(files(), Some("1")), [12]);
        assert_eq!(resolve(std::iter::empty(), Some("2,3")), [2, 3]);
    }
}
