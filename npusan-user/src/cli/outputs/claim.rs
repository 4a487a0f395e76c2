//! Opens the outputs of one command, and sees to it that none replaces an input or another output.
//!
//! Nothing is emptied until every output is known to be usable, so a command that is refused
//! leaves the files as they were.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use npusan_files::private::Reserved;
use npusan_files::spool::SpooledFile;
use npusan_files::stdio::{self, STANDARD_OUTPUT};
use npusan_files::user::User;
use npusan_report::analysis::Output;

/// A file that the command reads, after what it is called in messages.
pub type Input = (&'static str, PathBuf);

pub struct Claims<'a> {
    user: &'a User,
    /// The device and inode of each file in use, and what uses it.
    taken: Vec<((u64, u64), String)>,
    /// The outputs that are reserved so far, each with its name.
    reserved: Vec<(String, Reserved)>,
    /// The option that uses it.
    standard_output: Option<String>,
}

pub fn is_standard_output(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1"].map(Path::new).contains(&path)
}

impl<'a> Claims<'a> {
    /// `inputs` must be all that the command reads. One that does not exist cannot be lost.
    pub fn new(user: &'a User, inputs: &[Input]) -> Self {
        let identify = |(role, path): &Input| {
            let file = user.act(|| fs::metadata(path)).ok()?;
            Some(((file.dev(), file.ino()), (*role).to_owned()))
        };
        let taken = inputs.iter().filter_map(identify).collect();
        Self { user, taken, reserved: Vec::new(), standard_output: None }
    }

    /// Opens the one output of a command that has no other.
    pub fn single(inputs: &[Input], option: &str, path: &Path) -> Result<Output> {
        let mut claims = Claims::new(User::invoking(), inputs);
        let output = claims.output(option, path)?;
        claims.commit().map(|()| output)
    }

    pub fn output(&mut self, option: &str, path: &Path) -> Result<Output> {
        let is_standard = is_standard_output(path);
        let name = if is_standard { STANDARD_OUTPUT.into() } else { path.display().to_string() };
        let cannot = || format!("{option}: cannot write {name}");
        let file = if is_standard {
            if let Some(other) = self.standard_output.replace(option.to_owned()) {
                bail!("{other} and {option} cannot both use standard output");
            }
            File::from(io::stdout().as_fd().try_clone_to_owned().with_context(cannot)?)
        } else {
            let reserved = Reserved::open(self.user, path).with_context(cannot)?;
            let file = reserved.file().try_clone().with_context(cannot)?;
            self.reserved.push((name.clone(), reserved));
            file
        };
        let metadata = file.metadata().with_context(cannot)?;
        // Any number of outputs may go to /dev/null.
        if !metadata.file_type().is_char_device() {
            let identity = (metadata.dev(), metadata.ino());
            if let Some((_, other)) = self.taken.iter().find(|(taken, _)| *taken == identity) {
                bail!("{option} would overwrite {other}: both are {name}");
            }
            self.taken.push((identity, option.to_owned()));
        }
        let writer = if is_standard {
            stdio::standard_output()
        } else {
            SpooledFile::new(name.clone(), file)
        };
        Ok(Output { writer: Box::new(writer.with_context(cannot)?), name })
    }

    pub fn commit(mut self) -> Result<()> {
        self.reserved.iter_mut().try_for_each(|(name, reserved)| {
            reserved.commit().with_context(|| format!("cannot write {name}"))
        })
    }
}
