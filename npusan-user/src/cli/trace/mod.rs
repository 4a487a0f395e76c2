//! `npusan trace`: a line for the start and the finish of each operator.

mod debug_kernels;

use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use debug_kernels::DebugPackage;
use npusan_activity::{Activity, Catalog, Needs, Sink};
use npusan_observe::trace::{Filter, Trace, pattern};
use npusan_report::{Verdict, safe};
use npusan_trace::target::CommandLine;

use super::live::{self, Capture, Pids, Selection};
use super::outputs::Claims;

/// Between ticks, lines are written once there are this many bytes of them.
const FLUSH_BYTES: usize = 64 * 1024;

#[derive(clap::Args)]
#[command(mut_arg("pids", |pids| pids.required(false).required_unless_present("command")))]
pub struct Args {
    #[command(flatten)]
    pids: Pids,
    /// Show only the operators whose name has this text, or matches this glob; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = pattern)]
    filter: Vec<glob::Pattern>,
    /// Print each operator's whole stack, and not only its line
    #[arg(long, conflicts_with = "no_stacks")]
    stacks: bool,
    /// Run COMMAND with blocking launches and the debug kernels of this package; implies --stacks
    #[arg(long, value_name = "DIR", requires = "command", conflicts_with = "pids")]
    debug_kernels: Option<PathBuf>,
    /// Write the trace here; `-` is standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// The command to run and trace, in place of --pid
    #[arg(trailing_var_arg = true, value_name = "COMMAND", conflicts_with_all = ["pids", "children"])]
    command: Vec<OsString>,
    #[command(flatten)]
    capture: Capture,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let package = args.debug_kernels.as_deref().map(DebugPackage::new).transpose()?;
    let inputs = args.capture.inputs_with(&args.command);
    let selection = match args.command.is_empty() {
        true => args.pids.selection(),
        false => Selection::Command(CommandLine {
            words: args.command,
            environment: package.as_ref().map(DebugPackage::environment).unwrap_or_default(),
            output_to_stderr: false,
        }),
    };
    let ready = live::prepare("trace", selection, &args.capture)?;
    let output = Claims::single(&inputs, "--output", &args.output)?;

    let trace = Trace::new(Filter(args.filter), args.stacks || package.is_some());
    let mut printer =
        Printer { trace, catalog: Catalog::default(), writer: output.writer, error: None };
    let needs = Needs { checks: true, stacks: true, ranges: true, ..Needs::default() };
    let ending = ready.observe(needs, &mut printer);
    printer.trace.tick(true);
    printer.flush();

    let ending = ending?;
    let status = ending.command_status.unwrap_or(0);
    match printer.error {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).with_context(|| format!("cannot write {}", output.name))
        }
        _ if status == 0 && !printer.trace.is_whole() => Ok(Verdict::Incomplete.exit_code().into()),
        _ => Ok(status.into()),
    }
}

struct Printer {
    trace: Trace,
    catalog: Catalog,
    writer: Box<dyn Write + Send>,
    /// The first failure, which ends the trace.
    error: Option<io::Error>,
}

impl Printer {
    fn observe(&mut self, activity: &Activity) {
        self.catalog.observe(activity);
        self.trace.observe(activity, &self.catalog);
        if self.trace.ready().len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let text = self.trace.ready();
        if self.error.is_none() {
            self.error =
                self.writer.write_all(text.as_bytes()).and_then(|()| self.writer.flush()).err();
        }
        text.clear();
    }
}

impl Sink for Printer {
    fn activity(&mut self, activity: &Activity) {
        self.observe(safe::activity(activity).as_ref().unwrap_or(activity));
    }

    fn tick(&mut self) -> ControlFlow<()> {
        self.trace.tick(false);
        self.flush();
        if self.error.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}
