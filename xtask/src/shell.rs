//! What every task needs: places, progress lines and child processes.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the checkout")
}

/// Where cargo puts what it builds.
pub fn target() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from)
}

/// Where downloads and tools are kept, outside git.
pub fn cache() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("NPUSAN_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("npusan")))
        .or_else(|| Some(variable("HOME")?.join(".cache/npusan")))
        .context("set HOME or NPUSAN_CACHE, so that downloads have a place")
}

/// The cache's directory `name`, which `make` fills on first use. An interrupted attempt is
/// started again, and a concurrent one is waited for.
pub fn cached(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let (directory, done) = (cache.join(name), cache.join(format!("{name}.done")));
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !(done.exists() && directory.exists()) {
        if done.exists() {
            fs::remove_file(&done)?;
        }
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        make(&directory)?;
        File::create(done)?;
    }
    Ok(directory)
}

/// A short name for `inputs`, so that what the cache holds is made again when they change.
pub fn digest(inputs: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let add = |sum: u16, byte: u8| sum.wrapping_mul(31).wrapping_add(byte.into());
    let sum = inputs.into_iter().fold(0, |sum, input| input.as_ref().bytes().fold(sum, add));
    format!("{sum:04x}")
}

pub fn progress(message: impl AsRef<str>) {
    eprintln!("xtask: {}", message.as_ref());
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// The first conda client on PATH.
pub fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

/// A command of `conda` that makes an environment at `prefix`, from conda-forge alone. Add the packages.
pub fn conda_create(conda: &Path, prefix: &Path) -> Command {
    let mut create = Command::new(conda);
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    create.arg("--prefix").arg(prefix).stdout(std::io::stderr());
    create
}

/// cargo, run at the top of the checkout.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    command
}

/// Builds npusan and gives the binary's path.
pub fn npusan(release: bool) -> Result<PathBuf> {
    let (profile, directory) = if release { ("release", "release") } else { ("dev", "debug") };
    cargo().args(["build", "--locked", "--package", "npusan", "--profile", profile]).run()?;
    Ok(target().join(directory).join("npusan"))
}

/// The npusan that `--binary` names, or else a release build.
pub fn given_or_release(binary: Option<PathBuf>) -> Result<PathBuf> {
    binary.map_or_else(|| npusan(true), |binary| Ok(std::path::absolute(binary)?))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// `command` itself for root, and otherwise through sudo, with its environment.
pub fn as_root(command: Command) -> Command {
    if is_root() {
        return command;
    }
    let mut sudo = Command::new("sudo");
    sudo.args(["--preserve-env", "env"]);
    for (name, _) in command.get_envs().filter(|(_, value)| value.is_none()) {
        sudo.arg("-u").arg(name);
    }
    // sudo drops PATH and LD_LIBRARY_PATH whatever it is asked, so `env` sets them again.
    for (name, value) in command.get_envs().filter_map(|(name, value)| Some((name, value?))) {
        sudo.arg([name, value].join("=".as_ref()));
    }
    sudo.arg(command.get_program()).args(command.get_args());
    sudo.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    sudo
}

pub trait Run {
    /// Runs to the end, and fails unless the command succeeds.
    fn run(&mut self) -> Result<()>;
    /// As `run`, giving standard output without its last newline.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "{} ended with {status}", spelled(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| cannot_start(self))?;
        ensure!(output.status.success(), "{} ended with {}", spelled(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}; is it installed?", command.get_program().display())
}

fn spelled(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    format!("`{}`", words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "))
}
