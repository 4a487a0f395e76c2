//! Released torch_npu wheels, for any architecture, fetched with pip. Only the library is kept.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages;
use crate::shell::{self, Run};

const LIBRARY: &str = "libtorch_npu.so";

/// Copies one member out of a zip archive: archive, member, destination.
const EXTRACT: &str = "import shutil, sys, zipfile
with zipfile.ZipFile(sys.argv[1]).open(sys.argv[2]) as member, open(sys.argv[3], 'wb') as copy:
    shutil.copyfileobj(member, copy)";

/// The path of a wheel's libtorch_npu.so, downloaded on first use. Each Python version has a
/// build of its own.
pub fn library(version: &str, arch: &str, python: &str) -> Result<PathBuf> {
    let directory =
        shell::cached(&format!("torch_npu-{version}-py{python}-{arch}"), |directory| {
            shell::progress(format!("downloading torch_npu {version} for {arch}"));
            packages::install(packages::PYTHON)?;
            fs::create_dir_all(directory)?;
            let scratch = tempfile::tempdir_in(directory)?;
            let wheel = download(version, arch, python, scratch.path())?;
            Command::new("python3")
                .args(["-c", EXTRACT])
                .arg(wheel)
                .arg(format!("torch_npu/lib/{LIBRARY}"))
                .arg(directory.join(LIBRARY))
                .run()
        })?;
    Ok(directory.join(LIBRARY))
}

fn download(version: &str, arch: &str, python: &str, directory: &Path) -> Result<PathBuf> {
    Command::new("python3")
        .args(["-m", "pip", "download", "--quiet", "--disable-pip-version-check"])
        .args(["--no-deps", "--no-cache-dir", "--only-binary=:all:", "--python-version", python])
        // pip takes these literally: the newer one does not admit wheels tagged with the older.
        .args(["manylinux_2_28", "manylinux2014"].map(|tag| format!("--platform={tag}_{arch}")))
        .arg("--dest")
        .arg(directory)
        .arg(format!("torch-npu=={version}"))
        .run()?;
    Ok(fs::read_dir(directory)?.next().context("pip downloaded nothing")??.path())
}
