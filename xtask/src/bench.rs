//! Runs the benchmarks of tests/bench. docs/reference/performance.md has their method and results.

use std::ffi::OsString;

use anyhow::Result;

use crate::environment;
use crate::shell::{self, Run};

#[derive(clap::Args)]
pub struct Args {
    /// Which benchmarks, and their options; `cargo xtask bench -- --help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let npusan = shell::npusan(true)?;
    let mut python = environment::command("python", None)?;
    python.arg(shell::root().join("tests/bench/main.py")).args(args.arguments);
    python.env("NPUSAN", npusan).env("PYTHONDONTWRITEBYTECODE", "1");
    shell::as_root(python).run()
}
