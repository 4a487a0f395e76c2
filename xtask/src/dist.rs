//! `cargo xtask dist`: for each architecture, an archive and a wheel of one static binary.

mod notices;
mod wheel;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, elf};

use crate::cross::{self, Arch};
use crate::shell::{self, Run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where the documents lie, below the prefix that npusan is installed in.
const DOCUMENTS: &str = "share/doc/npusan";

#[derive(clap::Args)]
pub struct Args {
    /// The architectures to build for
    #[arg(long, value_enum, default_values = ["x86_64", "aarch64"])]
    arch: Vec<Arch>,
}

pub fn run(args: Args) -> Result<()> {
    let out = shell::target().join("dist");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    let mut built = Vec::new();
    for &arch in &args.arch {
        built.push((arch, cross::static_npusan(arch, true)?));
    }
    let host = built.iter().find(|(arch, _)| arch.is_host()).map(|(_, binary)| binary.clone());
    let runnable = host.map_or_else(|| shell::npusan(false), Ok)?;
    for (arch, binary) in built {
        check_portable(&binary)?;
        let name = format!("npusan-{VERSION}-{}-linux", arch.name());
        let prefix = out.join(&name);
        lay_out(&prefix, arch, &binary, &runnable)?;
        archive(&out, &name)?;
        let wheel = wheel::build(&prefix, arch, &out)?;
        if arch.is_host() {
            wheel::try_out(&wheel)?;
        }
    }
    write_checksums(&out)
}

/// Fills `prefix` as /usr/local would be. `runnable` is an npusan for this machine.
fn lay_out(prefix: &Path, arch: Arch, binary: &Path, runnable: &Path) -> Result<()> {
    let documents = prefix.join(DOCUMENTS);
    fs::create_dir_all(&documents)?;
    fs::create_dir_all(prefix.join("bin"))?;
    fs::copy(binary, prefix.join("bin/npusan"))?;
    Command::new(runnable).arg("manual").arg(prefix.join("share")).run()?;
    for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
        fs::copy(shell::root().join(file), documents.join(file))
            .with_context(|| format!("cannot copy {file}"))?;
    }
    Ok(fs::write(documents.join("THIRD-PARTY"), notices::collect(arch)?)?)
}

/// Fails if `binary` needs a loader, or tells where it was built.
fn check_portable(binary: &Path) -> Result<()> {
    let bytes = fs::read(binary)?;
    let file = ElfFile64::<Endianness>::parse(&*bytes)?;
    let mut kinds = file.elf_program_headers().iter().map(|header| header.p_type(file.endian()));
    ensure!(!kinds.any(|kind| kind == elf::PT_INTERP), "{} is not static", binary.display());

    let text = String::from_utf8_lossy(&bytes);
    let home = std::env::home_dir().unwrap_or_default();
    let checkout = shell::root().to_owned();
    let places = [checkout, shell::target(), shell::cache()?];
    for place in places.into_iter().chain([".cargo", ".rustup"].map(|name| home.join(name))) {
        let place = place.join("").display().to_string();
        ensure!(!text.contains(&place), "{} holds the path {place}", binary.display());
    }
    Ok(())
}

fn archive(out: &Path, name: &str) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.current_dir(out).args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.args(["-czf", &format!("{name}.tar.gz"), name]).run()
}

fn write_checksums(out: &Path) -> Result<()> {
    let files: Vec<_> =
        files_in(out)?.iter().filter_map(|it| it.file_name()).map(PathBuf::from).collect();
    let sums = Command::new("sha256sum").current_dir(out).args(&files).read()?;
    fs::write(out.join("SHA256SUMS"), sums + "\n")?;
    files.iter().for_each(|file| println!("{}", out.join(file).display()));
    Ok(())
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
    let mut files: Vec<_> = entries.filter(|path| path.is_file()).collect();
    files.sort();
    Ok(files)
}
