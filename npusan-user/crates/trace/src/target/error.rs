//! Why a process cannot be opened, followed or started: one line each, with the cure.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no process {0}")]
    NoSuchProcess(u32),
    #[error("{thread} is a thread of process {process}: use --pid {process}")]
    Thread { thread: u32, process: u32 },
    #[error("process {0} is a kernel thread")]
    KernelThread(u32),
    #[error("process {0} has already exited")]
    Zombie(u32),
    #[error("the main thread of process {0} has exited, and probes cannot follow the others")]
    NoMainThread(u32),
    #[error("process {0} is npusan itself")]
    Myself(u32),
    #[error("no permission to inspect process {0}: run as root, or with CAP_SYS_PTRACE")]
    NoPermission(u32),
    #[error("cannot inspect process {pid}: {cause}")]
    Inspect { pid: u32, cause: io::Error },
    #[error("{} is not a cgroup: name a directory under /sys/fs/cgroup", .0.display())]
    NoSuchCgroup(PathBuf),
    #[error("{0}: command not found")]
    CommandNotFound(String),
    #[error("cannot run {command}: {cause}")]
    Start { command: String, cause: io::Error },
    #[error(
        "cannot follow {command} with ptrace: {cause}; if a debugger or a security policy is in \
         the way, start it yourself and use `npusan attach`"
    )]
    Ptrace { command: String, cause: io::Error },
}
