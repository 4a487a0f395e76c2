//! The main job, from end to end: npusan attaches to a live service, and finds its bug.

mod service;
mod vllm_server;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

const FINDINGS: i32 = 66;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value = "service")]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// demo/service.py, whose bug gives wrong outputs
    Service,
    /// vLLM's OpenAI server with two workers, which has two real bugs
    Vllm,
}

pub fn run(args: Args) -> Result<()> {
    shell::progress("building npusan");
    let npusan = shell::npusan(true)?;
    match args.target {
        Target::Service => service::run(&npusan),
        Target::Vllm => vllm_server::run(&npusan),
    }
}

/// Watches the process for two seconds, and gives npusan's exit code.
fn attach(npusan: &Path, pid: u32, options: &[&str]) -> Result<Option<i32>> {
    let pid = pid.to_string();
    let arguments = [&["attach", "--pid", &pid], options, &["--duration", "2s"]].concat();
    shell::progress(format!("sudo npusan {}", arguments.join(" ")));
    let mut attach = Command::new(npusan);
    attach.args(arguments);
    Ok(shell::as_root(attach).status().context("cannot start npusan")?.code())
}
