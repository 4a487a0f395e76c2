//! The text formats of /proc, and careful ways to open what a target names.
//!
//! The target chooses the names and paths in these files, and how long the files are. So they are
//! read here as bytes and up to a limit, which a parser of whole lines of UTF-8 cannot do.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use npusan_files::status::Status;

use npusan_activity::limit;

limit!(FILE_BYTES = "/proc file size": 256 << 20, "bytes of a process's list of mappings, or of another file in /proc",
    Refuses("The process cannot be inspected"));
const PF_KTHREAD: u64 = 0x0020_0000;

/// The fields of `stat` that npusan uses.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub state: char,
    pub parent: u32,
    pub session: u32,
    pub kernel_thread: bool,
    pub threads: u64,
    /// Clock ticks since boot. With the PID, it names one process for good.
    pub started: u64,
    /// Where the code and the stack start, which exec chooses afresh.
    pub layout: (u64, u64),
}

impl Stat {
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::read(&directory(pid))
    }

    pub fn read(directory: &Path) -> io::Result<Self> {
        Self::parse(&text(directory.join("stat"))?).ok_or_else(|| malformed("stat"))
    }

    fn parse(text: &str) -> Option<Self> {
        // The name before it is the target's choice, and may hold spaces and parentheses.
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_ascii_whitespace().collect();
        // Fields are numbered as in proc(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        Some(Self {
            state: fields.first()?.chars().next()?,
            parent: number(4)?.try_into().ok()?,
            session: number(6)?.try_into().ok()?,
            kernel_thread: number(9)? & PF_KTHREAD != 0,
            threads: number(20)?,
            started: number(22)?,
            layout: (number(26)?, number(28)?),
        })
    }

    pub fn exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }
}

pub fn directory(pid: u32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}

/// Every process, with the inode number of its directory, which differs once a PID is reused.
pub fn processes() -> impl Iterator<Item = (u32, u64)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())))
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(directory(pid).join("task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The id that a thread has in its own PID namespace.
pub fn inner_thread_id(pid: u32, thread: u32) -> Option<u32> {
    Status::read(&thread_directory(pid, thread)).ok()?.numbers("NSpid").pop()
}

/// How often a thread has left its processor. It is 0 once the thread has exited.
pub fn context_switches(pid: u32, thread: u32) -> u64 {
    let Ok(status) = Status::read(&thread_directory(pid, thread)) else { return 0 };
    let kinds = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
    kinds.into_iter().flat_map(|kind| status.numbers(kind)).map(u64::from).sum()
}

pub fn thread_name(pid: u32, thread: u32) -> String {
    text(thread_directory(pid, thread).join("comm")).unwrap_or_default().trim_end().to_owned()
}

/// The stack pointer and the program counter of a thread, unless it is running.
pub fn blocked_registers(pid: u32, thread: u32) -> Option<(u64, u64)> {
    let line = text(thread_directory(pid, thread).join("syscall")).ok()?;
    let mut words = line.split_whitespace().rev();
    let mut number = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (counter, stack) = (number()?, number()?);
    Some((stack, counter))
}

fn thread_directory(pid: u32, thread: u32) -> PathBuf {
    directory(pid).join(format!("task/{thread}"))
}

pub fn bytes(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(FILE_BYTES.size as u64).read_to_end(&mut bytes)?;
    if FILE_BYTES.is_reached(bytes.len()) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}

pub fn text(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&bytes(path)?).into_owned())
}

/// The strings of `cmdline` or `environ`.
pub fn words(path: impl AsRef<Path>) -> Vec<OsString> {
    let bytes = bytes(path).unwrap_or_default();
    let words = bytes.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect()
}

/// The words of `cmdline` or `environ` that have the form `NAME=value`.
pub fn variables(path: impl AsRef<Path>) -> impl Iterator<Item = (OsString, OsString)> {
    words(path).into_iter().filter_map(|word| {
        let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        Some((parts.next()?.to_owned(), parts.next()?.to_owned()))
    })
}

/// A variable of the environment with which a process started.
pub fn environment_variable(pid: u32, name: &str) -> Option<OsString> {
    variables(directory(pid).join("environ")).find(|(own, _)| own == name).map(|(_, value)| value)
}

/// Whether npusan itself has run out of descriptors or memory, which says nothing about a target.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// A reference to a file that does not open it, so that no FIFO or driver notices.
pub fn handle(path: impl AsRef<Path>) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}

/// A path that leads to `handle`'s file, whatever has become of its name.
pub fn path_of(handle: &File) -> PathBuf {
    PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

/// Opens `handle`'s file for reading, if it is a regular one.
pub fn open_regular(handle: &File) -> io::Result<File> {
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // Without O_NONBLOCK, whoever holds a lease on the file could make us wait.
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path_of(handle))
}

pub fn malformed(file: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("its {file} in /proc is not as expected"))
}
