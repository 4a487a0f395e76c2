//! Builds of a static npusan and of the simulator, for this machine's architecture or the other.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, Run};
use crate::simulator::{self, Variant};
use crate::{packages, toolchain};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    pub fn is_host(self) -> bool {
        self.name() == env::consts::ARCH
    }

    /// The C++ compiler, binutils and C library that build for it.
    pub fn compiler_packages(self) -> &'static [&'static str] {
        match self {
            _ if self.is_host() => &["g++"],
            Self::Aarch64 => &["g++-aarch64-linux-gnu", "libc6-dev-arm64-cross"],
            Self::X86_64 => &["g++-x86-64-linux-gnu", "libc6-dev-amd64-cross"],
        }
    }

    /// What fetches, packs and boots a guest of this architecture.
    pub fn emulator_packages(self) -> [&'static str; 3] {
        let qemu = match self {
            Self::Aarch64 => "qemu-system-arm",
            Self::X86_64 => "qemu-system-x86",
        };
        ["cpio", "debian-archive-keyring", qemu]
    }

    /// The C compiler, which is also the linker.
    pub fn compiler(self) -> Result<PathBuf> {
        packages::install(self.compiler_packages())?;
        let name =
            if self.is_host() { "cc".into() } else { format!("{}-linux-gnu-gcc", self.name()) };
        shell::on_path(&name).with_context(|| format!("{name} is needed: install it"))
    }
}

/// Builds a binary that needs no library, and gives its path. Without `release`, it is the one
/// that is quickest to build.
pub fn static_npusan(arch: Arch, release: bool) -> Result<PathBuf> {
    let (profile, directory) = if release { ("release", "release") } else { ("dev", "debug") };
    shell::progress(format!("building a static npusan for {} ({profile})", arch.name()));
    let mut flags = toolchain::neutral_paths()?;
    flags.extend(["-Ctarget-feature=+crt-static", "-Cstrip=debuginfo"].map(String::from));
    let mut cargo = cargo(arch, flags)?;
    cargo.args(["build", "--locked", "--package", "npusan", "--profile", profile]);
    // Parsing the kernel's type information would otherwise take most of a guest's time.
    cargo.arg("--config=profile.dev.package.aya-obj.opt-level=2");
    // In a shared directory, building the standard library would outdate every procedural macro.
    let target = shell::target().join(format!("static-{}", arch.name()));
    cargo.args(["--target", &arch.triple(), "--target-dir"]).arg(&target).run()?;
    Ok(target.join(arch.triple()).join(directory).join("npusan"))
}

/// Builds the simulated CANN, and gives the directory of its libraries.
pub fn simulator(arch: Arch) -> Result<PathBuf> {
    if arch.is_host() {
        return simulator::build(Variant::Ordinary);
    }
    simulator::build_with(cargo(arch, Vec::new())?, Some(&arch.triple()), Variant::Ordinary)
}

/// cargo, with what it needs to build for `arch`, and `flags` for rustc.
fn cargo(arch: Arch, mut flags: Vec<String>) -> Result<Command> {
    flags.push(format!("-Clinker={}", arch.compiler()?.display()));
    let mut cargo = shell::cargo();
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("CARGO_INCREMENTAL", "0");
    if !has_standard_library(arch)? {
        toolchain::build_std(&mut cargo, "std")?;
    }
    Ok(cargo)
}

fn has_standard_library(arch: Arch) -> Result<bool> {
    let mut rustc = Command::new("rustc");
    rustc.current_dir(shell::root()).args(["--print", "target-libdir", "--target", &arch.triple()]);
    Ok(PathBuf::from(rustc.read()?).exists())
}
