//! The guest's whole file system, as an initramfs.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::debian::Apt;
use crate::cross::{self, Arch};
use crate::shell::{self, Run};
use crate::simulator;

/// These come from the compiler's own C library, so that what it builds is sure to run.
const SYSTEM_LIBRARIES: &str =
    "libc.so.6 libdl.so.2 libgcc_s.so.1 libm.so.6 libpthread.so.0 librt.so.1 libutil.so.1";
/// Debian 12's Python, and the libraries that it and the wheels need.
const PYTHON_PACKAGES: &str = "python3.11-minimal libpython3.11-minimal libpython3.11-stdlib \
    libbz2-1.0 libexpat1 libffi8 liblzma5 libsqlite3-0 libssl3 libstdc++6 libuuid1 zlib1g";
/// On aarch64, this torch is the CPU build that torch_npu asks for, though not named so. What it
/// needs is spelled out, since pip would judge that by this machine's architecture.
const WHEELS: &str = "torch==2.10.0 torch-npu==2.10.0.post7 filelock fsspec jinja2 markupsafe \
    mpmath==1.3.0 networkx numpy pyyaml setuptools sympy==1.14.0 typing-extensions";

/// `files` is what `Kernel::fetch` gave.
pub fn build(arch: Arch, files: &Path, npusan: &Path, torch: bool) -> Result<NamedTempFile> {
    let tree = tempfile::tempdir()?;
    let (root, sources) = (tree.path(), shell::root().join("tests/kernels"));
    for directory in ["bin", "cases", "lib"] {
        fs::create_dir(root.join(directory))?;
    }
    for (from, to) in [
        (sources.join("init"), "init"),
        (sources.join("contain"), "cases/contain"),
        (sources.join("sampler.py"), "cases/sampler.py"),
        (files.join("overlay.ko"), "overlay.ko"),
        (files.join("busybox"), "bin/busybox"),
        (npusan.to_owned(), "bin/npusan"),
    ] {
        fs::copy(&from, root.join(to))
            .with_context(|| format!("cannot copy {}", from.display()))?;
    }
    add_system_libraries(arch, root)?;
    Command::new("cp").arg("-rL").arg(cross::simulator(arch)?).arg(root.join("cann")).run()?;
    for name in ["race", "download"] {
        add_program(arch, &sources, name, root)?;
    }

    let image = NamedTempFile::new()?;
    // The kernel unpacks one archive after another.
    if torch {
        io::copy(&mut File::open(torch_archive()?)?, &mut image.as_file())?;
    }
    pack(root, image.as_file().try_clone()?)?;
    Ok(image)
}

fn add_system_libraries(arch: Arch, root: &Path) -> Result<()> {
    let loader = match arch {
        Arch::X86_64 => "ld-linux-x86-64.so.2",
        Arch::Aarch64 => "ld-linux-aarch64.so.1",
    };
    for name in SYSTEM_LIBRARIES.split(' ').chain([loader]) {
        let path = Command::new(arch.compiler()?).arg(format!("-print-file-name={name}")).read()?;
        fs::copy(path, root.join("lib").join(name))
            .with_context(|| format!("the compiler for {} has no {name}", arch.name()))?;
    }
    Ok(symlink("lib", root.join("lib64"))?)
}

/// Adds the C program `name` of `sources`, built against the image's simulated CANN.
fn add_program(arch: Arch, sources: &Path, name: &str, root: &Path) -> Result<()> {
    let (cann, source) = (root.join("cann"), sources.join(format!("{name}.c")));
    let mut compiler = Command::new(arch.compiler()?);
    compiler.args(["-O1", "-Wall", "-Werror", "-o"]).arg(root.join("cases").join(name)).arg(source);
    compiler.arg("-I").arg(simulator::include()).arg("-L").arg(&cann);
    compiler.arg(format!("-Wl,-rpath-link,{}", cann.display()));
    compiler.args(["-lopapi", "-lnnopbase", "-lascendcl"]).run()
}

/// An archive of Python, torch and torch_npu for aarch64.
fn torch_archive() -> Result<PathBuf> {
    let name = format!("guest-torch-{}", shell::digest([PYTHON_PACKAGES, WHEELS]));
    let cached = shell::cached(&name, |directory| {
        shell::progress("fetching Python, torch and torch_npu for aarch64");
        let (apt, root) = (Apt::new("bookworm", Arch::Aarch64)?, directory.join("root"));
        for package in PYTHON_PACKAGES.split_whitespace() {
            apt.unpack(package, &[], &root)?;
        }
        install_wheels(&root.join("site"))?;
        // pip has compiled the wheels. This spares the guest the rest, if our Python is 3.11 too.
        let library = root.join("usr/lib/python3.11");
        Command::new("python3").args(["-m", "compileall", "-q"]).arg(library).run()?;
        pack(&root, File::create(directory.join("torch.cpio"))?)?;
        Ok(fs::remove_dir_all(root)?)
    })?;
    Ok(cached.join("torch.cpio"))
}

fn install_wheels(site: &Path) -> Result<()> {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]);
    pip.args(["--no-deps", "--only-binary=:all:", "--python-version=3.11"]);
    pip.args(["--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"]);
    pip.arg("--target").arg(site).args(WHEELS.split_whitespace()).run()
}

fn pack(root: &Path, archive: File) -> Result<()> {
    ensure!(shell::on_path("cpio").is_some(), "cpio is needed: install it");
    let script = "find . -mindepth 1 | cpio --quiet --create --format=newc --owner=0:0";
    Command::new("sh").args(["-c", script]).current_dir(root).stdout(archive).run()
}
