//! `npusan compare`: what has changed between two runs. It needs no root and no target.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ColorChoice;
use npusan_activity::{limit, recording};
use npusan_files::stdio::Messages;
use npusan_report::analysis::{Analysis, Console, Destinations, Settings};
use npusan_report::compare::{Comparison, Input};
use npusan_report::suppressions::Suppressions;
use npusan_report::{DoubtKind, json};

use super::outputs::{Claims, is_colored};
use super::replay::{Recording, open_input};

limit!(REPORT = "compared report": 256 << 20, "bytes of a JSON report that `compare` reads",
    Refuses("Compare the recordings instead"));

/// This much of a file tells a recording from a report.
const HEAD_BYTES: u64 = 16;

#[derive(clap::Args)]
#[command(after_help = "It exits with 66 if AFTER has a finding that BEFORE has not, \
    with 67 if it has only a new kind of doubt or was not checked, and otherwise with 0.")]
pub struct Args {
    /// The earlier run: a file that --json or --record wrote; `-` is standard input
    before: PathBuf,
    /// The later run
    after: PathBuf,
    /// Write the comparison as JSON; `-` is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Hide the findings of a recording that this TOML file's rules match; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Accept these doubts even if they are new
    #[arg(long, value_name = "DOUBT", value_delimiter = ',')]
    allow: Vec<DoubtKind>,
    /// When to colour; `auto` is on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value_t, ignore_case = true)]
    color: ColorChoice,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let before = read(&args.before, &args.suppressions)?;
    let after = read(&args.after, &args.suppressions)?;
    let comparison = Comparison::new(&before, &after, &args.allow);
    if let Some(path) = &args.json {
        let mut inputs = vec![("BEFORE", args.before), ("AFTER", args.after)];
        inputs.extend(args.suppressions.into_iter().map(|path| ("--suppressions", path)));
        let mut output = Claims::single(&inputs, "--json", path)?;
        json::pretty(&comparison, &mut output.writer)
            .with_context(|| format!("cannot write {}", output.name))?;
    }
    // The exit code is worth having even if nobody reads the text.
    _ = Messages.write_all(comparison.text(is_colored(args.color)).as_bytes());
    Ok(comparison.verdict.exit_code().into())
}

fn read(file: &Path, suppressions: &[PathBuf]) -> Result<Input> {
    let (path, file) = open_input(file);
    let cannot = || format!("cannot compare {}", path.display());
    let (mut file, mut bytes) = (file.with_context(cannot)?, Vec::new());
    (&mut file).take(HEAD_BYTES).read_to_end(&mut bytes).with_context(cannot)?;
    if recording::is_recording(&bytes) {
        return analyse(Recording::new(path, Ok(bytes.chain(file)))?, suppressions);
    }
    file.take(REPORT.size as u64).read_to_end(&mut bytes).with_context(cannot)?;
    let mebibytes = REPORT.size >> 20;
    ensure!(
        !REPORT.is_passed(bytes.len() as u64),
        "{}: it is larger than {mebibytes} MiB",
        cannot()
    );
    Input::from_json(&bytes).with_context(cannot)
}

fn analyse(recording: Recording<impl Read + Send>, rules: &[PathBuf]) -> Result<Input> {
    let mut suppressions = Suppressions::default();
    rules.iter().try_for_each(|path| suppressions.load(path))?;
    let latency_only = recording.is_latency_only();
    let settings = Settings { latency_only, suppressions, ..Settings::default() };
    let console = Console::new(io::sink(), false);
    let mut analysis = Analysis::new(settings, Destinations::default(), console)?;
    recording.replay(&mut analysis, None)?;
    Input::from_report(&analysis.report())
}
