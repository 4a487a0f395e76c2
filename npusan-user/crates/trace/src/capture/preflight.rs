//! Whether this kernel, and this user, can run the probes. Each error names its cure.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use aya::maps::MapType;
use aya::programs::ProgramType;
use aya::sys::{is_map_supported, is_program_supported};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::utsname::uname;

pub fn check_privileges() -> Result<()> {
    const NEEDED: [(u32, &str); 2] = [(21, "CAP_SYS_ADMIN"), (19, "CAP_SYS_PTRACE")];
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let held = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()).unwrap_or(0);
    let missing = NEEDED.iter().filter(|(bit, _)| held >> bit & 1 == 0);
    let missing: Vec<_> = missing.map(|(_, name)| *name).collect();
    ensure!(
        missing.is_empty(),
        "tracing needs root ({} missing): run npusan with sudo, or in a privileged container",
        missing.join(" and ")
    );
    Ok(())
}

/// Tries the features themselves, since vendors backport them. Needs the privileges.
pub fn check_kernel() -> Result<()> {
    // Before Linux 5.11, maps count as locked memory. Without multi-attach, each probe is a file.
    let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let release = uname().map(|name| name.release().display().to_string()).unwrap_or_default();
    match is_program_supported(ProgramType::KProbe) {
        Ok(true) => {}
        Ok(false) => {
            bail!("Linux {release} was built without CONFIG_BPF_EVENTS: use one that has it")
        }
        Err(error) => bail!(
            "Linux {release} refuses eBPF ({:#}): run npusan on the host or in a privileged \
             container, on a kernel that is not locked down",
            anyhow::Error::new(error)
        ),
    }
    ensure!(
        is_map_supported(MapType::RingBuf).unwrap_or(false),
        "Linux {release} lacks the BPF ring buffer: npusan needs 5.8 or later, or a backport"
    );
    ensure!(
        Path::new("/sys/bus/event_source/devices/uprobe").exists(),
        "Linux {release} shows no uprobes: it needs CONFIG_UPROBE_EVENTS, and /sys mounted"
    );
    Ok(())
}
