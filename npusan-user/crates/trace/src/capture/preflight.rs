//! Whether this kernel, and this user, can run the probes. Each error names its cure.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use aya::maps::MapType;
use aya::programs::ProgramType;
use aya::sys::{is_map_supported, is_program_supported};
use aya::util::KernelVersion;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::utsname::uname;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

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

/// On x86_64, Linux 6.11 made a return probe end in a system call of its own, which a container's
/// seccomp filter refused, crashing the target. Later kernels let it past every filter.
pub fn return_probes_survive_seccomp() -> bool {
    const SYS_URETPROBE: libc::c_long = 335;
    if !cfg!(target_arch = "x86_64") {
        return true;
    }
    // Called from anywhere but a probe, that system call raises SIGILL, where it exists.
    let reaches_kernel = |filter: Option<&libc::sock_fprog>| {
        // SAFETY: the child makes only system calls, whose pointers are valid.
        match unsafe { fork() } {
            // SAFETY: as above.
            Ok(ForkResult::Child) => unsafe {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                if let Some(filter) = filter {
                    libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                    libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, filter);
                }
                libc::syscall(SYS_URETPROBE);
                libc::_exit(0)
            },
            Ok(ForkResult::Parent { child }) => {
                matches!(waitpid(child, None), Ok(WaitStatus::Signaled(..)))
            }
            Err(_) => false,
        }
    };
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut refuse = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, SYS_URETPROBE as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: refuse.len() as u16, filter: refuse.as_mut_ptr() };
    if reaches_kernel(None) {
        return reaches_kernel(Some(&filter));
    }
    // There is no such call, unless it was a filter on npusan itself that refused it.
    // SAFETY: the call takes no pointer.
    let filtered = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } > 0;
    !filtered || KernelVersion::current().is_ok_and(|it| it < KernelVersion::new(6, 11, 0))
}
