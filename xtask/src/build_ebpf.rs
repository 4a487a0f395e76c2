//! Builds the probes. Their objects are committed, so that installing needs no BPF toolchain.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use crate::shell::{self, Run};
use crate::toolchain;

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const TARGET: &str = "bpfel-unknown-none";
/// This version uses rustc's own LLVM, and is tied to that of Rust 1.95.
const LINKER_VERSION: &str = "0.10.3";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: fail if a committed object is stale, or if clippy finds fault
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    for arch in ARCHITECTURES {
        cargo("build", arch)?.run()?;
        let built = directory(arch).join(TARGET).join("release/npusan-ebpf");
        let committed = shell::root().join(format!("npusan-user/crates/trace/bpf/npusan-{arch}.o"));
        if args.check {
            ensure!(
                loaded_sections(&built)? == loaded_sections(&committed)?,
                "{} is stale: run `cargo xtask build-ebpf` and commit it",
                committed.display()
            );
            cargo("clippy", arch)?.args(["--", "--deny", "warnings"]).run()?;
        } else {
            fs::copy(built, committed)?;
        }
    }
    Ok(())
}

fn directory(arch: &str) -> PathBuf {
    shell::target().join(format!("ebpf-{arch}"))
}

fn cargo(verb: &str, arch: &str) -> Result<Command> {
    let linker = shell::cached(&format!("bpf-linker-{LINKER_VERSION}"), |directory| {
        shell::progress("building bpf-linker (once, about two minutes)");
        let install = ["install", "bpf-linker", "--locked", "--version", LINKER_VERSION, "--root"];
        shell::cargo().args(install).arg(directory).run()
    })?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path =
        env::join_paths([linker.join("bin")].into_iter().chain(env::split_paths(&inherited)))?;
    let mut flags = vec![format!("--cfg=bpf_target_arch=\"{arch}\"")];
    flags.extend(toolchain::neutral_paths()?);

    let mut command = shell::cargo();
    command.current_dir(shell::root().join("npusan-ebpf")).arg(verb);
    command
        .args(["--release", "--locked", "--target", TARGET, "--target-dir"])
        .arg(directory(arch));
    command.env("PATH", path).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    toolchain::build_std(&mut command, "core")?;
    Ok(command)
}

/// What the kernel gets. Symbol names hold hashes that depend on where the checkout lies.
fn loaded_sections(path: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut sections = BTreeMap::new();
    for section in object::File::parse(&*bytes)?.sections() {
        let name = section.name()?;
        if name != ".strtab" && name != ".symtab" && !name.starts_with(".rel") {
            sections.insert(name.to_owned(), section.data()?.to_vec());
        }
    }
    Ok(sections)
}
