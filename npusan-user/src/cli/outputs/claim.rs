//! Opens output files as root, on behalf of a user.
//!
//! Nothing is emptied until every output is known to be usable, so a command that is refused
//! leaves the files as they were.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use npusan_files::owner;
use npusan_report::analysis::Output;

pub struct Claims {
    /// The user and the group to give the files to.
    owner: Option<(u32, Option<u32>)>,
    /// The device and inode of each file in use, and what uses it.
    taken: Vec<((u64, u64), &'static str)>,
    /// To be emptied and given away.
    regular: Vec<(PathBuf, File)>,
    /// To be removed, unless `commit` is reached.
    created: Vec<PathBuf>,
    standard_output: Option<&'static str>,
}

impl Claims {
    pub fn for_invoking_user() -> Self {
        Self::for_owner(owner::invoking_user())
    }

    pub fn for_owner(owner: Option<(u32, Option<u32>)>) -> Self {
        let (taken, regular, created) = Default::default();
        Self { owner, taken, regular, created, standard_output: None }
    }

    pub fn input(&mut self, role: &'static str, path: &Path) -> Result<()> {
        let file = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.taken.push(((file.dev(), file.ino()), role));
        Ok(())
    }

    pub fn output(&mut self, option: &'static str, path: &Path) -> Result<Output> {
        let is_standard = path == Path::new("-");
        let name = if is_standard { "standard output".into() } else { path.display().to_string() };
        let cannot = || format!("{option}: cannot write {name}");
        let file = if is_standard {
            if let Some(other) = self.standard_output.replace(option) {
                bail!("{other} and {option} cannot both use standard output");
            }
            File::from(io::stdout().as_fd().try_clone_to_owned().with_context(cannot)?)
        } else {
            self.open(path).with_context(cannot)?
        };
        let metadata = file.metadata().with_context(cannot)?;
        // Any number of outputs may go to /dev/null.
        if !metadata.file_type().is_char_device() {
            let identity = (metadata.dev(), metadata.ino());
            if let Some((_, other)) = self.taken.iter().find(|(taken, _)| *taken == identity) {
                bail!("{option} would overwrite {other}: both are {name}");
            }
            self.taken.push((identity, option));
        }
        if metadata.is_file() && !is_standard {
            self.regular.push((path.to_owned(), file.try_clone().with_context(cannot)?));
        }
        Ok(Output { name, writer: Box::new(file) })
    }

    fn open(&mut self, path: &Path) -> Result<File> {
        let mut options = File::options();
        options.write(true).custom_flags(libc::O_NOCTTY | libc::O_NOFOLLOW);
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let file = options.create_new(true).open(path)?;
                self.created.push(path.to_owned());
                return Ok(file);
            }
            // The target's user could have planted it, to have root overwrite some other file.
            Ok(link) if link.is_symlink() && !self.trusts(&link) => {
                bail!("it is a symbolic link that belongs to another user")
            }
            Ok(link) if link.is_symlink() => _ = options.create(true).custom_flags(libc::O_NOCTTY),
            _ => {}
        }
        Ok(options.open(path)?)
    }

    fn trusts(&self, link: &Metadata) -> bool {
        [Some(0), Some(geteuid().as_raw()), self.owner.map(|(user, _)| user)]
            .contains(&Some(link.uid()))
    }

    pub fn commit(mut self) -> Result<()> {
        for (path, file) in &self.regular {
            file.set_len(0).with_context(|| format!("cannot write {}", path.display()))?;
            // Some file systems have no owners. The report still matters more than whose it is.
            if let Some((user, group)) = self.owner
                && let Err(error) = fchown(file, Some(user), group)
            {
                log::warn!("cannot give {} to user {user}: {error}", path.display());
            }
        }
        self.created.clear();
        Ok(())
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        for path in &self.created {
            _ = fs::remove_file(path);
        }
    }
}
