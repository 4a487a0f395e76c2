//! Checks the formatting and the lints of the Rust and the Python.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, Run};
use crate::{packages, python};

const PYTHON_LINTERS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    let cargo_in = |workspace| {
        let mut cargo = shell::cargo();
        cargo.current_dir(shell::root().join(workspace));
        cargo
    };
    for workspace in [".", "npusan-ebpf", "tests/sim"] {
        cargo_in(workspace).args(["fmt", "--all", "--check"]).run()?;
    }

    let linters = python_linters()?;
    let lint = |linter, arguments: &[&str]| {
        Command::new(linters.join(linter)).current_dir(shell::root()).args(arguments).run()
    };
    lint("ruff", &["check", "--no-cache", "."])?;
    lint("ruff", &["format", "--no-cache", "--check", "."])?;
    lint("mypy", &["--cache-dir", "/dev/null"])?;

    // `build-ebpf --check` runs clippy on the probes, which need their own target.
    for workspace in [".", "tests/sim"] {
        let mut clippy = cargo_in(workspace);
        clippy.args(["clippy", "--locked", "--workspace", "--all-targets"]);
        clippy.args(["--", "--deny", "warnings"]).run()?;
    }
    Ok(())
}

/// The directory of their programs, which are installed on first use.
fn python_linters() -> Result<PathBuf> {
    let prefix = shell::cached(&format!("linters-{}", shell::digest(PYTHON_LINTERS)), |prefix| {
        packages::install(packages::PYTHON)?;
        shell::progress(format!("installing {}", PYTHON_LINTERS.join(" and ")));
        Command::new("python3").args(["-m", "venv"]).arg(prefix).run()?;
        python::pip_install(prefix).args(PYTHON_LINTERS).run()
    })?;
    Ok(prefix.join("bin"))
}
