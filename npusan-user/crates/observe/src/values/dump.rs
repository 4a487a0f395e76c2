//! Saves tensors in a directory, as files that only the invoking user can read.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use npusan_activity::Dtype;
use npusan_files::owner;

use super::{Tensor, npy};

const MAX_KEY_CHARS: usize = 80;

pub struct Dump {
    path: PathBuf,
    /// Held open, so that nobody can lead root elsewhere by changing the path. After a failure,
    /// what it was.
    directory: Result<File, String>,
}

impl Dump {
    pub fn new(path: PathBuf) -> Self {
        let directory = open_directory(&path)
            .map_err(|error| format!("cannot save tensors in {}: {error}", path.display()));
        Self { path, directory }
    }

    pub fn error(&self) -> Option<&str> {
        self.directory.as_ref().err().map(String::as_str)
    }

    /// Returns the file's name. `number` makes it unique, and sorts the files by time.
    pub fn save(
        &mut self,
        number: u64,
        tensor: &Tensor,
        dtype: Dtype,
        data: &[u8],
    ) -> Option<String> {
        let directory = self.directory.as_ref().ok()?;
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' };
        let key: String = tensor.key.chars().take(MAX_KEY_CHARS).map(plain).collect();
        let name = format!("{number:05}-{}-{key}-{}.npy", tensor.pid, tensor.call);
        let shape = tensor.shape.clone().unwrap_or_else(|| vec![tensor.bytes]);
        let saved = create(directory, &name)
            .and_then(|mut file| npy::write(&mut file, dtype, &shape, data));
        if let Err(error) = saved {
            _ = unlinkat(directory, name.as_str(), UnlinkatFlags::NoRemoveDir);
            self.directory =
                Err(format!("cannot save {}: {error}", self.path.join(name).display()));
            return None;
        }
        Some(name)
    }
}

fn open_directory(path: &Path) -> io::Result<File> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    if path.is_dir() {
        return Ok(open(path, flags, Mode::empty())?.into());
    }
    DirBuilder::new().mode(0o700).create(path)?;
    give_away(open(path, flags | OFlag::O_NOFOLLOW, Mode::empty())?.into())
}

/// Replaces any file or link of that name, and never writes through one.
fn create(directory: &File, name: &str) -> io::Result<File> {
    _ = unlinkat(directory, name, UnlinkatFlags::NoRemoveDir);
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    give_away(openat(directory, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
}

fn give_away(file: File) -> io::Result<File> {
    if let Some((user, group)) = owner::invoking_user() {
        fchown(&file, Some(user), group)?;
    }
    Ok(file)
}
