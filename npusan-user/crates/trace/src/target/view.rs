//! Files as a target sees them: inside its root, and with no more rights than it has.
//!
//! The kernel does the judging. `openat2` keeps every symlink and `..` inside the root, and a
//! thread that has taken on the target's credentials meets the target's permissions and ACLs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use npusan_activity::limit;
use npusan_files::credentials::Credentials;

use super::{Task, procfs};

limit!(pub TEXT_BYTES = "source file size": 4 << 20, "bytes of a source file",
    Detail("Its lines are not quoted"));
/// How long a file system may take. The target may serve it itself, through FUSE.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct View {
    root: File,
    /// Keeps a container's volumes mounted under `root` after its last process has gone.
    _mounts: File,
    /// Where `root` lies, as /proc spells paths to us. It is `/` unless the target is chrooted.
    prefix: PathBuf,
    cwd: PathBuf,
    credentials: Credentials,
}

impl View {
    /// `process` is a directory of /proc.
    pub fn of(process: &Path) -> io::Result<Self> {
        Ok(Self {
            root: procfs::handle(process.join("root"))?,
            _mounts: File::open(process.join("ns/mnt"))?,
            prefix: fs::read_link(process.join("root"))?,
            cwd: fs::read_link(process.join("cwd"))?,
            credentials: Credentials::of(process)?,
        })
    }

    /// The target's own name for a path that /proc showed us.
    pub fn inside(&self, path: &Path) -> PathBuf {
        Path::new("/").join(path.strip_prefix(&self.prefix).unwrap_or(path))
    }

    /// A handle on what the target means by `path`. The file is not opened.
    pub fn resolve(&self, path: &Path) -> io::Result<File> {
        let path = self.inside(&self.cwd).join(path);
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        // The kernel gives up on `..` if anything on the machine is renamed or mounted meanwhile.
        let mut attempts = (0..16).map(|_| openat2(&self.root, &path, how));
        let settled = attempts.find(|attempt| !matches!(attempt, Err(Errno::EAGAIN)));
        Ok(settled.unwrap_or(Err(Errno::EAGAIN))?.into())
    }

    /// Leaves the calling thread with the target's credentials.
    fn read_as_target(&self, path: &Path, extension: Option<&str>) -> Option<Vec<u8>> {
        self.credentials.assume_in_thread().ok()?;
        let handle = self.resolve(path).ok()?;
        if let Some(extension) = extension {
            // Judged by where the links end, or `x.py` could show any file in a report.
            let real = fs::read_link(procfs::path_of(&handle)).ok()?;
            real.extension().filter(|found| *found == extension)?;
        }
        // The endless files of /proc claim to be empty, so the stated size bounds the read.
        let size =
            Some(handle.metadata().ok()?.len()).filter(|&size| size <= TEXT_BYTES.size as u64)?;
        let mut bytes = Vec::new();
        procfs::open_regular(&handle).ok()?.take(size).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}

/// Reads one target's text files, each on a thread of its own.
#[derive(Default)]
pub struct Reader {
    /// A read never came back. No other is tried, so a target can strand only one thread.
    stuck: AtomicBool,
}

impl Reader {
    pub fn read(
        &self,
        view: &Arc<View>,
        path: &Path,
        extension: Option<&'static str>,
    ) -> Option<Vec<u8>> {
        if self.stuck.load(Ordering::Relaxed) {
            return None;
        }
        let (view, path) = (Arc::clone(view), path.to_owned());
        match Task::spawn(move || view.read_as_target(&path, extension)).ok()?.wait(PATIENCE) {
            Poll::Ready(bytes) => bytes?,
            Poll::Pending => {
                self.stuck.store(true, Ordering::Relaxed);
                None
            }
        }
    }
}
