//! A wheel that holds the binary as a script and no Python, so that `pip install` puts it on PATH.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{DOCUMENTS, VERSION};
use crate::cross::Arch;
use crate::packages;
use crate::shell::{self, Run};

/// The version of PyPA's `wheel`, which does the packing.
const PACKER: &str = "0.45.1";
const LICENCES: [&str; 3] = ["LICENSE-MIT", "LICENSE-APACHE", "THIRD-PARTY"];
/// A static binary runs whatever the C library is. In the order of a wheel's name.
const PLATFORMS: [&str; 3] = ["manylinux2014", "manylinux_2_17", "musllinux_1_1"];

/// Packs what is installed under `prefix` into `out`, and gives the wheel's path.
pub fn build(prefix: &Path, arch: Arch, out: &Path) -> Result<PathBuf> {
    let tree = tempfile::tempdir()?;
    let [data, info] =
        ["data", "dist-info"].map(|kind| tree.path().join(format!("npusan-{VERSION}.{kind}")));
    fs::create_dir_all(data.join("data"))?;
    fs::create_dir_all(info.join("licenses"))?;
    Command::new("cp").arg("-r").args([prefix.join("bin"), data.join("scripts")]).run()?;
    Command::new("cp").arg("-r").args([prefix.join("share"), data.join("data")]).run()?;
    let documents = data.join("data").join(DOCUMENTS);
    for licence in LICENCES {
        fs::rename(documents.join(licence), info.join("licenses").join(licence))?;
    }
    fs::write(info.join("METADATA"), metadata(&fs::read_to_string(documents.join("README.md"))?))?;

    let platforms = PLATFORMS.map(|platform| format!("{platform}_{}", arch.name()));
    let tags = platforms.clone().map(|platform| format!("Tag: py3-none-{platform}\n")).concat();
    let header = "Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false";
    fs::write(info.join("WHEEL"), format!("{header}\n{tags}"))?;
    let mut pack = Command::new(packer()?);
    pack.args(["-m", "wheel", "pack", "--dest-dir"]).arg(out).arg(tree.path()).read()?;
    Ok(out.join(format!("npusan-{VERSION}-py3-none-{}.whl", platforms.join("."))))
}

/// Installs `wheel` as a user would, and runs what it installed.
pub fn try_out(wheel: &Path) -> Result<()> {
    let home = tempfile::tempdir()?;
    install(home.path(), &["--no-index", &wheel.to_string_lossy()])?;
    let mut npusan = Command::new(home.path().join("bin/npusan"));
    let version = npusan.arg("--version").current_dir(home.path()).read()?;
    ensure!(version.contains(VERSION), "the installed npusan calls itself `{version}`");
    ensure!(home.path().join("share/man/man1/npusan.1").exists(), "the wheel has no man page");
    Ok(())
}

fn metadata(readme: &str) -> String {
    let licences = LICENCES.map(|file| format!("License-File: {file}\n")).concat();
    format!(
        "Metadata-Version: 2.4\n\
         Name: npusan\n\
         Version: {VERSION}\n\
         Summary: Finds stream races in a running program on Ascend NPUs, with eBPF\n\
         Keywords: ascend,npu,ebpf,sanitizer,pytorch\n\
         License-Expression: {}\n\
         {licences}\
         Classifier: Operating System :: POSIX :: Linux\n\
         Classifier: Programming Language :: Rust\n\
         Classifier: Topic :: Software Development :: Debuggers\n\
         Description-Content-Type: text/markdown\n\
         \n\
         {readme}",
        env!("CARGO_PKG_LICENSE"),
    )
}

/// A Python that has the packer.
fn packer() -> Result<PathBuf> {
    let requirement = format!("wheel=={PACKER}");
    let home = shell::cached(&format!("wheel-{PACKER}"), |home| install(home, &[&requirement]))?;
    Ok(home.join("bin/python"))
}

/// Makes a virtual environment in `home`, and installs `what` there.
fn install(home: &Path, what: &[&str]) -> Result<()> {
    packages::install(packages::PYTHON)?;
    Command::new("python3").args(["-m", "venv"]).arg(home).run()?;
    let mut pip = Command::new(home.join("bin/pip"));
    pip.args(["install", "--quiet", "--disable-pip-version-check"]).args(what).run()
}
