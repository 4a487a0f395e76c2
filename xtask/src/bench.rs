//! Runs the benchmarks of tests/bench. docs/reference/performance.md has their method and results.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{self, Run};
use crate::{environment, packages, vllm};

#[derive(clap::Args)]
pub struct Args {
    /// Measure this npusan, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Which benchmarks, and their options; `cargo xtask bench -- --help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    packages::install(packages::NAMESPACES)?;
    let npusan = shell::given_or_release(args.binary)?;
    let mut python = environment::command("python", None)?;
    python.arg(shell::root().join("tests/bench/main.py")).args(args.arguments);
    python.env("NPUSAN", npusan).env("PYTHONDONTWRITEBYTECODE", "1");
    python.env("NPUSAN_VLLM", vllm::environment()?);
    shell::as_root(python).run()
}
