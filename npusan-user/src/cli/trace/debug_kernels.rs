//! A temporary copy of CANN's operator package, whose kernels are the debug ones. It is made
//! and removed with the invoking user's rights.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use npusan_files::user::User;
use npusan_trace::target::users_environment;

/// Where both packages keep their kernels.
const KERNELS: &str = "built-in/op_impl/ai_core/tbe/kernel";
const PACKAGE_VARIABLE: &str = "ASCEND_OPP_PATH";

/// Removes the copy when it is dropped.
pub struct DebugPackage(PathBuf);

impl DebugPackage {
    /// `debug` is the root of the package of debug kernels.
    pub fn new(debug: &Path) -> Result<Self> {
        // sudo drops the variable, but the command would have had it.
        let package = users_environment().remove(OsStr::new(PACKAGE_VARIABLE));
        let Some(package) = package.filter(|package| !package.is_empty()) else {
            bail!("--debug-kernels needs {PACKAGE_VARIABLE}: source CANN's set_env.sh first");
        };
        let package = PathBuf::from(package);
        ensure!(package.is_dir(), "{PACKAGE_VARIABLE} is not a directory: {}", package.display());
        let kernels = debug.join(KERNELS).canonicalize().ok().filter(|kernels| kernels.is_dir());
        let kernels = kernels.with_context(|| {
            format!("{} holds no debug kernels: it has no {KERNELS}", debug.display())
        })?;

        // The package is large. A signal waits until what has been copied is removed again.
        let signals =
            SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT]);
        let mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let copy = User::invoking().act(|| Self::copy(&package, &kernels, &signals));
        mask.thread_set_mask()?;
        copy
    }

    /// Launches block, so that a faulty kernel fails at its own line.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        vec![
            (PACKAGE_VARIABLE.into(), self.0.clone().into()),
            ("ASCEND_LAUNCH_BLOCKING".into(), "1".into()),
        ]
    }

    fn copy(package: &Path, kernels: &Path, signals: &SigSet) -> Result<Self> {
        let signals = SignalFd::with_flags(signals, SfdFlags::SFD_NONBLOCK)?;
        let private = Permissions::from_mode(0o700);
        let root = tempfile::Builder::new().prefix("npusan-opp-").permissions(private).tempdir();
        let root = root.context("cannot make a temporary directory; set TMPDIR")?;
        let inside = root.path().canonicalize()?.starts_with(package.canonicalize()?);
        ensure!(!inside, "the temporary directory is inside {PACKAGE_VARIABLE}; set TMPDIR");

        let mut directories = vec![PathBuf::new()];
        while let Some(directory) = directories.pop() {
            let from = package.join(&directory);
            for entry in
                fs::read_dir(&from).with_context(|| format!("cannot read {}", from.display()))?
            {
                ensure!(signals.read_signal()?.is_none(), "interrupted");
                let path = directory.join(entry?.file_name());
                let from = package.join(&path);
                let is_directory = copy_entry(&from, &root.path().join(&path), &path)
                    .with_context(|| format!("cannot copy {}", from.display()))?;
                directories.extend(is_directory.then_some(path));
            }
        }
        let link = root.path().join(KERNELS);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        symlink(kernels, link)?;
        Ok(Self(root.keep()))
    }
}

impl Drop for DebugPackage {
    fn drop(&mut self) {
        let _ = User::invoking().act(|| fs::remove_dir_all(&self.0));
    }
}

/// Returns whether it made a directory, which is still to be filled.
fn copy_entry(from: &Path, to: &Path, path: &Path) -> std::io::Result<bool> {
    if path == Path::new(KERNELS) {
        return Ok(false);
    }
    // A link on the way to the kernels is followed, or the original would be changed through it.
    let on_the_way = Path::new(KERNELS).starts_with(path);
    let kind = fs::symlink_metadata(from)?.file_type();
    if kind.is_dir() || on_the_way {
        fs::create_dir(to)?;
    } else if kind.is_file() {
        fs::copy(from, to)?;
    } else if let Ok(original) = from.canonicalize() {
        symlink(original, to)?;
    } else {
        return Ok(false);
    }
    Ok(kind.is_dir() || on_the_way)
}
