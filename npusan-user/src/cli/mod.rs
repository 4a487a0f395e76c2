//! The command line. One file per command.

mod attach;
mod compare;
mod doctor;
mod live;
mod manual;
mod outputs;
mod replay;
mod run;
mod top;
mod trace;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use nix::sys::signal::{SigHandler, Signal, signal};
use npusan_files::spool;
use npusan_files::stdio::Messages;

use crate::live::notice;

const EXIT_CODES: &str = "\
Exit codes:
  0   no finding, and no doubt
  66  findings
  67  no finding, but a doubt: something could have hidden one, and the summary says what
  1   npusan failed
  2   wrong usage
`run` gives the command's own code if that failed and there is no finding.";

/// Finds cross-stream data races and missing record_stream calls in a running program on Ascend
/// NPUs
#[derive(Parser)]
#[command(name = "npusan", version, after_help = EXIT_CODES)]
enum Command {
    /// Check processes that are already running
    Attach(attach::Args),
    /// Start a command and check it, with its children, from the first call
    Run(run::Args),
    /// Check one or more recordings (needs no root)
    Replay(replay::Args),
    /// Show what has changed between two reports or recordings (needs no root)
    Compare(compare::Args),
    /// Show live the steps, stalls and findings, and where the host's time goes
    Top(top::Args),
    /// Print each operator as it starts and finishes
    Trace(trace::Args),
    /// Check every CANN process of a node, and serve Prometheus metrics
    Watch(watch::Args),
    /// Say whether npusan can work here, and what to do if not
    Doctor(doctor::Args),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

pub fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("NPUSAN_LOG", "npusan=warn"))
        .target(env_logger::Target::Pipe(Box::new(Messages)))
        .init();
    // SAFETY: ignoring a signal runs no code. A file that grows too large then fails by itself.
    let _ = unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) };

    // Even after a panic, what has been found is still written.
    let outcome = std::panic::catch_unwind(|| execute(Command::parse()));
    let (code, mut errors) = match outcome {
        Ok(Ok(code)) => (code, Vec::new()),
        Ok(Err(error)) => (ExitCode::FAILURE, vec![format!("{error:#}")]),
        Err(_) => (ExitCode::FAILURE, Vec::new()),
    };
    errors.extend(spool::finish_all());
    if errors.is_empty() {
        return code;
    }
    notice(format_args!("error: {}", errors.join("; ")));
    spool::finish_all();
    ExitCode::FAILURE
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Attach(args) => attach::run(args),
        Command::Run(args) => run::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Top(args) => top::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Manual(args) => manual::run(args, Command::command()),
    }
}
