//! `npusan attach`

use std::process::ExitCode;

use anyhow::Result;

use super::live::{self, Capture, Pids};
use super::outputs::Outputs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pids: Pids,
    #[command(flatten)]
    capture: Capture,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let ready = live::prepare("attach", args.pids.selection(), &args.capture)?;
    let mut analysis = args.outputs.open(args.capture.inputs())?;
    let _ending = ready.observe(analysis.needs(), &mut analysis)?;
    Ok(analysis.finish()?.exit_code().into())
}
