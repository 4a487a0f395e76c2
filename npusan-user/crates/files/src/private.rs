//! Opens the files and folders that npusan writes, so that only the invoking user can read them.
//!
//! All of it is done with that user's rights. Those are no protection when the user is root, so a
//! path is also followed one name at a time, and is refused where another user can have redirected
//! it.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use crate::user::User;

const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;
/// The kernel follows this many symbolic links in one path.
const LINKS_IN_A_PATH: usize = 40;
const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// An output that is open, but not yet changed. If it is dropped, a file that it made is removed.
pub struct Reserved {
    user: User,
    file: File,
    /// The folder and the name of a file that did not exist before.
    created: Option<(File, OsString)>,
}

impl Reserved {
    pub fn open(user: &User, path: &Path) -> io::Result<Self> {
        let opened = user.act(|| match locate(user, path)? {
            Found::Missing { folder, name } => Ok((create(&folder, &name)?, Some((folder, name)))),
            Found::Existing(entry) => {
                let mut options = File::options();
                options.write(true).custom_flags(libc::O_NOCTTY);
                Ok((options.open(format!("/proc/self/fd/{}", entry.as_raw_fd()))?, None))
            }
        });
        let (file, created) = opened.map_err(|error| user.explain(error))?;
        Ok(Self { user: user.clone(), file, created })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Empties the file, and makes it private.
    pub fn commit(&mut self) -> io::Result<()> {
        self.created = None;
        if !self.file.metadata()?.is_file() {
            return Ok(());
        }
        self.user.act(|| {
            // This fails on a file system that has no modes, and on a file that another user has
            // chosen to share. The report still matters more.
            let _ = self.file.set_permissions(Permissions::from_mode(FILE_MODE));
            self.file.set_len(0)
        })
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        if let Some((folder, name)) = &self.created {
            let _ = self.user.act(|| remove(folder, name));
        }
    }
}

/// A folder of outputs. It is held open, so that nobody can redirect them by changing its path.
pub struct Folder {
    user: User,
    handle: File,
}

impl Folder {
    /// Makes the folder if it is missing.
    pub fn open(user: &User, path: &Path) -> io::Result<Self> {
        let opened = user.act(|| match locate(user, path)? {
            Found::Existing(entry) if entry.metadata()?.is_dir() => Ok(entry),
            Found::Existing(_) => Err(io::Error::from(Errno::ENOTDIR)),
            Found::Missing { folder, name } => {
                mkdirat(&folder, &*name, Mode::from_bits_retain(FOLDER_MODE))?;
                let flags = HANDLE | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW;
                Ok(openat(&folder, &*name, flags, Mode::empty())?.into())
            }
        });
        Ok(Self { user: user.clone(), handle: opened.map_err(|error| user.explain(error))? })
    }

    /// Replaces any file or link of that name, and never writes through one. A file that cannot be
    /// written whole is removed.
    pub fn save(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let name = OsStr::new(name);
        self.user.act(|| {
            let _ = remove(&self.handle, name);
            let written = create(&self.handle, name)?.write_all(bytes);
            written.inspect_err(|_| _ = remove(&self.handle, name))
        })
    }
}

fn create(folder: &File, name: &OsStr) -> io::Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    Ok(openat(folder, name, flags, Mode::from_bits_retain(FILE_MODE))?.into())
}

fn remove(folder: &File, name: &OsStr) -> io::Result<()> {
    Ok(unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?)
}

/// Where a path leads. Each `File` is a handle that does not open its file.
enum Found {
    Existing(File),
    Missing { folder: File, name: OsString },
}

fn locate(user: &User, path: &Path) -> io::Result<Found> {
    let names_of = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let is_foreign =
        |entry: &Metadata| geteuid().is_root() && ![0, user.uid()].contains(&entry.uid());
    let refuse = |why| Err(io::Error::new(io::ErrorKind::PermissionDenied, why));

    let start = if path.is_absolute() { "/" } else { "." };
    let mut folder = File::from(openat(AT_FDCWD, start, HANDLE, Mode::empty())?);
    let (mut names, mut links) = (names_of(path), 0);
    while let Some(name) = names.pop() {
        let open = |flags| openat(&folder, &*name, flags, Mode::empty()).map(File::from);
        let mut entry = match open(HANDLE | OFlag::O_NOFOLLOW) {
            Err(Errno::ENOENT) if names.is_empty() => return Ok(Found::Missing { folder, name }),
            entry => entry?,
        };
        let metadata = entry.metadata()?;
        if metadata.is_symlink() {
            if is_foreign(&metadata) {
                return refuse(format!("{name:?} is a symbolic link that belongs to another user"));
            }
            links += 1;
            if links > LINKS_IN_A_PATH {
                return Err(Errno::ELOOP.into());
            }
            if fstatfs(&entry)?.filesystem_type() != PROC_SUPER_MAGIC {
                names.extend(names_of(readlinkat(&entry, "")?.as_ref()));
                continue;
            }
            // A link of /proc, such as /dev/fd/3, can lead to a pipe, which has no path.
            entry = open(HANDLE)?;
        }
        if names.is_empty() {
            // Whoever put it in a folder such as /tmp beforehand would read the report.
            if is_foreign(&metadata) && folder.metadata()?.mode() & libc::S_IWOTH != 0 {
                return refuse(
                    "it belongs to another user, in a folder that is open to all".into(),
                );
            }
            return Ok(Found::Existing(entry));
        }
        folder = entry;
    }
    Err(Errno::ENOENT.into())
}
