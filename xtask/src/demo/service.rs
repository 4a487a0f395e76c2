//! A small service gives wrong outputs, and npusan says why.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::{FINDINGS, attach};
use crate::{environment, shell};

/// A slow kernel on the main stream, so that the bug misfires at every batch.
const DELAY: &str = "aclnnInplaceDiv=20000";

pub fn run(npusan: &Path) -> Result<()> {
    shell::progress("starting demo/service.py: real torch and torch_npu on a simulated CANN");
    let (wrong, status) = serve_and_attach(npusan, &[])?;
    ensure!(wrong > 0, "the service's bug did not misfire");
    ensure!(status == Some(FINDINGS), "npusan did not report the bug");

    shell::progress("starting it again, with the line that npusan suggested");
    let (wrong, status) = serve_and_attach(npusan, &["--fixed"])?;
    ensure!(wrong == 0, "the fixed service gave {wrong} wrong batches");
    ensure!(status == Some(0), "npusan does not call the fixed service clean");
    shell::progress("the fixed service is right, and clean");
    Ok(())
}

/// Gives the number of wrong batches, and npusan's exit code.
fn serve_and_attach(npusan: &Path, arguments: &[&str]) -> Result<(usize, Option<i32>)> {
    let mut python = environment::command("python", None)?;
    python.arg("demo/service.py").args(arguments).current_dir(shell::root());
    python.env("NPUSAN_SIM_DELAY_US", DELAY).stdin(Stdio::piped()).stdout(Stdio::piped());
    // It ends when its input closes, as that does on any way out of here.
    let mut service = python.spawn().context("cannot start the service")?;
    let lines = BufReader::new(service.stdout.take().context("no output")?).lines();
    let mut batches = lines.map_while(Result::ok).filter(|line| line.starts_with("batch"));
    let first: Vec<_> = batches.by_ref().take(3).inspect(|line| println!("  {line}")).collect();
    ensure!(first.len() == 3, "the service failed to start");

    let status = attach(npusan, service.id(), &[])?;

    drop(service.stdin.take());
    let wrong = first.into_iter().chain(batches).filter(|line| line.contains("WRONG")).count();
    ensure!(service.wait()?.success(), "the service failed");
    Ok((wrong, status))
}
