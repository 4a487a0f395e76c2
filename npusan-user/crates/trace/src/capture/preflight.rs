//! Whether this kernel, and this user, can run the probes. Each error names its cure.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use aya::maps::MapType;
use aya::programs::ProgramType;
use aya::sys::{is_map_supported, is_program_supported};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::utsname::uname;
use rustix::thread::{CapabilitySet, capabilities};

pub fn check_privileges() -> Result<()> {
    const NEEDED: [(CapabilitySet, &str); 2] = [
        (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
        (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
    ];
    let held = capabilities(None)?.effective;
    let missing = NEEDED.iter().filter(|(needed, _)| !held.contains(*needed));
    let missing: Vec<_> = missing.map(|(_, name)| *name).collect();
    ensure!(
        missing.is_empty(),
        "tracing needs root ({} missing): run npusan with sudo, or in a privileged container",
        missing.join(" and ")
    );
    Ok(())
}

/// Fails if npusan has few descriptors left. It needs some to notice new processes and libraries, so
/// it must not spend the last ones on probes.
pub fn check_spare_descriptors() -> Result<()> {
    const SPARE: usize = 32;
    let spare: std::io::Result<Vec<_>> = (0..SPARE).map(|_| File::open("/dev/null")).collect();
    spare
        .map(drop)
        .context("npusan has too few file descriptors: raise its hard limit, `ulimit -Hn`")
}

/// Tries the features themselves, since vendors backport them. Needs the privileges.
pub fn check_kernel() -> Result<()> {
    // Before Linux 5.11, maps count as locked memory. Each watched process takes four
    // descriptors, and without multi-attach each probe takes one or two.
    let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
    for resource in [Resource::RLIMIT_MEMLOCK, Resource::RLIMIT_NOFILE] {
        let _ = getrlimit(resource).and_then(|(_, most)| setrlimit(resource, most, most));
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
