//! `npusan doctor`: whether npusan can work here, and the cure for whatever is in the way.

mod cann;
mod host;
mod library;
mod self_test;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use npusan_files::user::User;
use serde::Serialize;

use super::outputs::{Claims, Input, is_standard_output};
use crate::live::notice;

#[derive(clap::Args)]
pub struct Args {
    /// Also check this process: its libraries and their probe sites
    #[arg(long, short, conflicts_with = "library")]
    pid: Option<u32>,
    /// Only find the probe sites in this libtorch_npu.so or library of CANN's, of either
    /// architecture (needs no root)
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// Run planted bugs and their fixes on the NPU, and check what npusan says of them
    #[arg(long, conflicts_with_all = ["pid", "library"])]
    self_test: bool,
    /// The Python that has torch_npu
    #[arg(long, value_name = "COMMAND", default_value = "python3", requires = "self_test")]
    python: OsString,
    /// Write the result as JSON; - is standard output [with --self-test: npusan-self-test.json]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let healthy = match &args.library {
        None if args.self_test => run_self_test(&args)?,
        Some(path) => {
            let report = library::inspect(path)?;
            write(&report, args.json.as_deref(), &[("--library", path.clone())])?;
            report.is_complete()
        }
        None => {
            let report = host::inspect(args.pid);
            write(&report, args.json.as_deref(), &[])?;
            report.ready
        }
    };
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_self_test(args: &Args) -> Result<bool> {
    let path = args.json.as_deref().unwrap_or(Path::new(self_test::DEFAULT_REPORT));
    // A file that cannot be written is refused now, rather than after minutes of testing.
    Claims::new(User::invoking(), &[]).output("--json", path)?;
    let report = self_test::run(&args.python)?;
    write(&report, Some(path), &[])?;
    if !is_standard_output(path) {
        notice(format_args!(
            "wrote {}, which is the file to attach to a bug report",
            path.display()
        ));
    }
    Ok(report.passed)
}

fn write(report: &(impl Display + Serialize), json: Option<&Path>, inputs: &[Input]) -> Result<()> {
    if let Some(path) = json {
        let mut file = Claims::single(inputs, "--json", path)?.writer;
        npusan_report::json::pretty(report, &mut file)?;
    }
    if !json.is_some_and(is_standard_output) {
        writeln!(std::io::stdout(), "{}", report.to_string().trim_end())?;
    }
    Ok(())
}
