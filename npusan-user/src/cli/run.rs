//! `npusan run`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use npusan_report::analysis::Verdict;
use npusan_trace::target::CommandLine;

use super::live::{self, Capture, Selection};
use super::outputs::Outputs;

#[derive(clap::Args)]
pub struct Args {
    /// The command, which under sudo runs as the invoking user, with that user's environment
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
    #[command(flatten)]
    capture: Capture,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let inputs = args.capture.inputs_with(&args.words);
    let selection = Selection::Command(CommandLine {
        words: args.words,
        environment: Vec::new(),
        output_to_stderr: args.outputs.uses_standard_output(),
    });
    let ready = live::prepare("run", selection, &args.capture)?;
    let mut analysis = args.outputs.open(inputs)?;
    let ending = ready.observe(analysis.needs(), &mut analysis)?;
    Ok(match (analysis.finish()?, ending.command_status) {
        (Verdict::Clean | Verdict::Incomplete, Some(failed @ 1..)) => ExitCode::from(failed),
        (verdict, _) => verdict.exit_code().into(),
    })
}
