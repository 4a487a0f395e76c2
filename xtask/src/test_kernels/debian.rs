//! Debian packages of any release and architecture, through an apt that has its own state and
//! leaves the machine's alone.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::cross::Arch;
use crate::shell::Run;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Apt {
    home: TempDir,
    /// Debian's name for the architecture.
    pub arch: &'static str,
}

impl Apt {
    pub fn new(suite: &str, arch: Arch) -> Result<Self> {
        ensure!(Path::new(KEYRING).exists(), "{KEYRING} is needed: install debian-archive-keyring");
        let arch = match arch {
            Arch::X86_64 => "amd64",
            Arch::Aarch64 => "arm64",
        };
        let apt = Self { home: tempfile::tempdir()?, arch };
        let home = apt.home.path();
        for directory in ["lists/partial", "cache", "none"] {
            fs::create_dir_all(home.join(directory))?;
        }
        let source =
            format!("deb [signed-by={KEYRING} target=Packages] {} {suite} main\n", mirror()?);
        fs::write(home.join("sources.list"), source)?;
        fs::write(home.join("status"), "")?;
        fs::write(home.join("apt.conf"), configuration(home, arch))?;
        apt.command("apt-get").args(["-qq", "--error-on=any", "update"]).run()?;
        Ok(apt)
    }

    /// The package that `package` depends on first: of a metapackage, the real one.
    pub fn first_dependency(&self, package: &str) -> Result<String> {
        let listing = self.command("apt-cache").args(["depends", package]).read()?;
        let first = listing.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        first.map(str::to_owned).with_context(|| format!("{package} depends on nothing"))
    }

    /// Unpacks the files of `package` that match `patterns`, or all, below `root`.
    pub fn unpack(&self, package: &str, patterns: &[&str], root: &Path) -> Result<()> {
        fs::create_dir_all(root)?;
        let mut dpkg = Command::new("dpkg-deb");
        dpkg.arg("--fsys-tarfile").arg(self.download(package)?).stdout(Stdio::piped());
        let mut dpkg = dpkg.spawn().context("cannot start dpkg-deb")?;
        let mut tar = Command::new("tar");
        tar.stdin(dpkg.stdout.take().context("dpkg-deb has no output")?);
        let unpacked = tar.arg("-xC").arg(root).arg("--wildcards").args(patterns).run();
        drop(tar);
        ensure!(dpkg.wait()?.success(), "cannot read {package}");
        unpacked
    }

    fn download(&self, package: &str) -> Result<PathBuf> {
        let directory = self.home.path().join(package);
        fs::create_dir(&directory)?;
        self.command("apt-get").current_dir(&directory).args(["-qq", "download", package]).run()?;
        Ok(fs::read_dir(directory)?.next().context("apt downloaded nothing")??.path())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").arg("--config-file").arg(self.home.path().join("apt.conf"));
        command
    }
}

/// Read after the machine's own, whose proxies and certificates still apply.
fn configuration(home: &Path, arch: &str) -> String {
    let home = home.display();
    format!(
        r#"#clear APT::Update;
#clear APT::Architectures;
APT::Architecture "{arch}";
APT::Architectures {{ "{arch}"; }};
APT::Default-Release "";
APT::Sandbox::User "root";
Dir::Cache "{home}/cache";
Dir::State::lists "{home}/lists";
Dir::State::status "{home}/status";
Dir::Etc::sourcelist "{home}/sources.list";
Dir::Etc::sourceparts "{home}/none";
"#
    )
}

/// The mirror that this machine gets Debian from.
fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var("NPUSAN_DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let mut apt = Command::new("apt-get");
    let mirrors = apt.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]).read()?;
    mirrors.lines().next().map(str::to_owned).context(
        "apt knows no Debian mirror: run `apt-get update`, or name one in NPUSAN_DEBIAN_MIRROR",
    )
}
