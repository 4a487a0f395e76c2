//! Runs a command with the simulated CANN and a `python` that imports torch_npu.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::{environment, vllm};

#[derive(clap::Args)]
pub struct Args {
    /// The torch_npu release: 2.10.0.post7 (the default), 2.7.1, 2.9.1 or 2.13.0
    #[arg(long, value_name = "VERSION")]
    torch_npu: Option<String>,
    /// Add vLLM and vLLM-Ascend, and run as root with no network but loopback
    #[arg(long, conflicts_with = "torch_npu")]
    vllm: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let program = &args.command[0];
    let mut command = match args.vllm {
        true => vllm::command(program)?,
        false => environment::command(program, args.torch_npu.as_deref())?,
    };
    let error = command.args(&args.command[1..]).exec();
    Err(error).with_context(|| format!("cannot start {}", program.display()))
}
