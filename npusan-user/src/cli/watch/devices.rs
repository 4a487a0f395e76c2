//! The node's numbers for a process's devices, which are what NPU Exporter calls `id`.
//!
//! A process counts from 0 through the devices that its container was given, and
//! ASCEND_RT_VISIBLE_DEVICES picks from those.

use std::fs;

use npusan_activity::limit;

const VISIBLE: &[u8] = b"ASCEND_RT_VISIBLE_DEVICES=";
limit!(DEVICE_FILES = "device files": 4096, "entries of a process's /dev",
    Detail("A device may be labelled with another number"));

/// Gives the node's number for each of the process's devices. The list is empty if nothing says that
/// the two number them differently.
pub fn numbers(pid: u32) -> Vec<u16> {
    let entries = fs::read_dir(format!("/proc/{pid}/root/dev")).into_iter().flatten();
    let names =
        entries.take(DEVICE_FILES.size).filter_map(|it| it.ok()?.file_name().into_string().ok());
    resolve(names, &fs::read(format!("/proc/{pid}/environ")).unwrap_or_default())
}

fn resolve(device_files: impl Iterator<Item = String>, environment: &[u8]) -> Vec<u16> {
    let mut given: Vec<u16> =
        device_files.filter_map(|name| name.strip_prefix("davinci")?.parse().ok()).collect();
    given.sort_unstable();
    let mut variables = environment.split(|&byte| byte == 0);
    let Some(visible) = variables.find_map(|variable| variable.strip_prefix(VISIBLE)) else {
        return given;
    };
    let visible = String::from_utf8_lossy(visible);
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
        assert_eq!(resolve(files(), b"A=1\0"), [4, 12]);
        assert_eq!(resolve(files(), b"A=1\0ASCEND_RT_VISIBLE_DEVICES=1\0"), [12]);
        assert_eq!(resolve(std::iter::empty(), b"ASCEND_RT_VISIBLE_DEVICES=2,3\0"), [2, 3]);
    }
}
