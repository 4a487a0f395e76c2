//! One process, held so that a later owner of its PID is never mistaken for it.

use std::ffi::CStr;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::time::ClockId;
use nix::unistd::{Pid, SysconfVar, sysconf};
use npusan_activity::ProcessInfo;

use super::census::Family;
use super::procfs::{self, Stat, Status};
use super::view::{Reader, View};
use super::{Error, Module, command_line, identity, modules};

/// The name of the process that follows the command of `run` with ptrace.
pub(super) const SUPERVISOR_NAME: &CStr = c"npusan-ptrace";

#[derive(Clone)]
pub struct Process(Arc<Inner>);

struct Inner {
    pid: u32,
    started: u64,
    pidfd: OwnedFd,
    /// Its directory in /proc, which goes empty rather than show another process.
    directory: File,
    /// The files as it last saw them, kept for use after its exit.
    view: Mutex<Arc<View>>,
    reader: Reader,
}

/// Names the program that a process is running: it changes at exec, and only then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    address: u64,
    random: [u8; 16],
}

/// What `bpf_get_ns_current_pid_tgid` takes, and the tgid that it then gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PidNamespace {
    pub dev: u64,
    pub inode: u64,
    pub inner_pid: u32,
}

/// Remembers a process without keeping its descriptors open.
#[derive(Default)]
pub(super) struct WeakProcess(Weak<Inner>);

impl WeakProcess {
    pub fn upgrade(&self) -> Option<Process> {
        self.0.upgrade().map(Process)
    }
}

impl Process {
    pub fn open(pid: u32) -> Result<Process, Error> {
        let explain = |cause: io::Error| match cause.raw_os_error() {
            Some(libc::ENOENT | libc::ESRCH) => Error::NoSuchProcess(pid),
            Some(libc::EACCES | libc::EPERM) => Error::NoPermission(pid),
            _ => Error::Inspect { pid, cause },
        };
        let directory = procfs::handle(procfs::directory(pid)).map_err(explain)?;
        let path = procfs::path_of(&directory);
        let pidfd = pidfd_open(pid);
        // That the directory still answers proves the pidfd to be of the same process.
        let stat = Stat::read(&path).map_err(explain)?;
        match Status::read(&path).map_err(explain)?.number("Tgid") {
            Some(process) if process != pid => return Err(Error::Thread { thread: pid, process }),
            _ if stat.kernel_thread => return Err(Error::KernelThread(pid)),
            _ if stat.exited() => return Err(Error::Zombie(pid)),
            _ if stat.state == 'Z' => return Err(Error::NoMainThread(pid)),
            _ => {}
        }
        Ok(Process(Arc::new(Inner {
            pid,
            started: stat.started,
            pidfd: pidfd.map_err(explain)?,
            view: Mutex::new(Arc::new(View::of(&path).map_err(explain)?)),
            reader: Reader::default(),
            directory,
        })))
    }

    /// Opens `pid` only if it is still the process that started at `started`.
    pub(super) fn open_same(pid: u32, started: u64) -> Option<Process> {
        Process::try_open_same(pid, started).ok()?
    }

    /// As `open_same`, but it fails if a later try may succeed.
    pub(super) fn try_open_same(pid: u32, started: u64) -> io::Result<Option<Process>> {
        match Process::open(pid) {
            Err(Error::Inspect { cause, .. }) if procfs::is_exhaustion(&cause) => Err(cause),
            opened => Ok(opened.ok().filter(|process| process.started() == started)),
        }
    }

    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    pub fn alive(&self) -> bool {
        let mut exit = [PollFd::new(self.0.pidfd.as_fd(), PollFlags::POLLIN)];
        poll(&mut exit, PollTimeout::ZERO) != Ok(1)
    }

    /// Whether it has exited, or has given up its memory on the way there.
    pub fn is_exiting(&self) -> bool {
        let has_no_memory = match procfs::bytes(self.path().join("auxv")) {
            Ok(vector) => vector.is_empty(),
            Err(error) => matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT)),
        };
        has_no_memory || !self.alive()
    }

    /// Exec gives each program sixteen random bytes, which tell it from the last.
    pub fn image(&self) -> io::Result<Image> {
        let vector = procfs::bytes(self.path().join("auxv"))?;
        let (entries, _) = vector.as_chunks::<8>().0.as_chunks::<2>();
        let address = entries
            .iter()
            .find(|[key, _]| u64::from_ne_bytes(*key) == libc::AT_RANDOM)
            .map(|[_, value]| u64::from_ne_bytes(*value))
            .ok_or_else(|| procfs::malformed("auxv"))?;
        let mut random = [0; 16];
        self.read(address, &mut random)?;
        Ok(Image { address, random })
    }

    /// This reads the process's memory and files, so the process can make it block.
    pub fn info(&self) -> ProcessInfo {
        let view = self.view();
        let read =
            |path: &str| String::from_utf8(self.0.reader.read(&view, Path::new(path), None)?).ok();
        identity::describe(self.pid(), &self.path(), read)
    }

    pub fn pid_namespace(&self) -> io::Result<PidNamespace> {
        let namespace = fs::metadata(self.path().join("ns/pid"))?;
        let inner_pid = Status::read(&self.path())?.numbers("NStgid").pop().unwrap_or(self.pid());
        // The helper compares with the kernel's own encoding of a device, which is not stat's.
        let (major, minor) = (libc::major(namespace.dev()), libc::minor(namespace.dev()));
        let dev = u64::from(major) << 20 | u64::from(minor);
        Ok(PidNamespace { dev, inode: namespace.ino(), inner_pid })
    }

    /// Whether it runs in its parent's memory, as a child of vfork does until it calls exec.
    pub fn borrows_memory(&self) -> bool {
        const KCMP_VM: libc::c_int = 1;
        Stat::read(&self.path()).is_ok_and(|stat| {
            // SAFETY: this kind of comparison takes no pointer.
            unsafe { libc::syscall(libc::SYS_kcmp, self.pid(), stat.parent, KCMP_VM, 0, 0) == 0 }
        })
    }

    /// The files that it has an executable mapping of, the main program included, by address.
    pub fn modules(&self) -> io::Result<Vec<Module>> {
        self.view();
        modules::of(&self.path())
    }

    /// Opens the very file that is mapped, even if it has been deleted or replaced.
    pub fn open_module(&self, module: &Module) -> io::Result<File> {
        modules::open_mapped(&self.path(), module)
            .or_else(|cause| modules::open_by_name(&self.view(), module, &cause))
    }

    pub fn read_u64(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
    }

    /// Fills `buffer` from its memory, or fails.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let len = buffer.len();
        let remote = [RemoteIoVec { base: address as usize, len }];
        let pid = Pid::from_raw(self.pid().cast_signed());
        let copied = process_vm_readv(pid, &mut [IoSliceMut::new(buffer)], &remote)?;
        // The call goes by PID, which was still this process's only if it has not exited.
        if !self.alive() {
            return Err(Errno::ESRCH.into());
        }
        if copied == len { Ok(()) } else { Err(Errno::EFAULT.into()) }
    }

    /// The bytes of a regular Python file inside its root, if its user could read that.
    pub fn source(&self, path: &str) -> Option<Vec<u8>> {
        self.0.reader.read(&self.view(), Path::new(path), Some("py"))
    }

    /// Its children, theirs and so on, without npusan itself.
    pub fn descendants(&self) -> Vec<Process> {
        let found = Family::default().newcomers(|pid| pid == self.pid() && self.alive());
        found.into_iter().filter_map(|(pid, stat)| Process::open_same(pid, stat.started)).collect()
    }

    /// The debugger, or any other tracer but npusan's own, that is attached to it.
    pub fn debugger(&self) -> Option<u32> {
        let tracer =
            Status::read(&self.path()).ok()?.number("TracerPid").filter(|&pid| pid != 0)?;
        (Status::of(tracer).ok()?.field("Name") != SUPERVISOR_NAME.to_str().ok()).then_some(tracer)
    }

    /// Whether it is asleep, and is no shell or Python, which may wake up to start anything.
    pub fn is_dormant(&self) -> bool {
        let program = fs::read_link(self.path().join("exe")).unwrap_or_default();
        !command_line::is_interpreter(&program.to_string_lossy())
            && Stat::read(&self.path()).is_ok_and(|stat| stat.state == 'S')
    }

    /// Whether it may have run the module's code. A forked child starts with none of a library's
    /// pages in its page tables, unless the parent has changed some, as a probe does.
    pub fn may_have_run(&self, module: &Module) -> io::Result<bool> {
        const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
        const PAGES_READ: u64 = 1 << 16;
        let page = sysconf(SysconfVar::PAGE_SIZE)?.map_or(4096, i64::cast_unsigned);
        let pagemap = File::open(self.path().join("pagemap"))?;
        for code in module.mappings.iter().filter(|mapping| mapping.executable) {
            let mut entries = vec![0u64; ((code.end - code.start) / page).min(PAGES_READ) as usize];
            pagemap.read_exact_at(bytemuck::cast_slice_mut(&mut entries), code.start / page * 8)?;
            if entries.iter().any(|entry| entry & PRESENT_OR_SWAPPED != 0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How long ago it started, or up to one clock tick more.
    pub fn age(&self) -> io::Result<Duration> {
        let ticks_a_second = sysconf(SysconfVar::CLK_TCK)?.unwrap_or(100);
        let started = Duration::from_secs(self.started()) / ticks_a_second as u32;
        Ok(Duration::from(ClockId::CLOCK_BOOTTIME.now()?).saturating_sub(started))
    }

    pub(super) fn started(&self) -> u64 {
        self.0.started
    }

    pub(super) fn downgrade(&self) -> WeakProcess {
        WeakProcess(Arc::downgrade(&self.0))
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(signal) = rustix::process::Signal::from_named_raw(signal as i32) {
            _ = rustix::process::pidfd_send_signal(&self.0.pidfd, signal);
        }
    }

    fn path(&self) -> PathBuf {
        procfs::path_of(&self.0.directory)
    }

    /// How it sees files now, or last did: it may change its root, directory and user.
    fn view(&self) -> Arc<View> {
        let mut last = self.0.view.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(view) = View::of(&self.path()) {
            *last = Arc::new(view);
        }
        Arc::clone(&last)
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Process({})", self.pid())
    }
}

fn pidfd_open(pid: u32) -> io::Result<OwnedFd> {
    let pid =
        i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw).ok_or(Errno::EINVAL)?;
    Ok(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?)
}
