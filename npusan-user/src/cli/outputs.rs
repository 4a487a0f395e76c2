//! The options that say what to analyse and where the results go. Most commands share them.

mod claim;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
pub(super) use claim::Claims;
use clap::ColorChoice;
use npusan_activity::recording::Contents;
use npusan_observe::latency::Breakdown;
use npusan_observe::values::Values;
use npusan_report::DoubtKind;
use npusan_report::analysis::{Analysis, Console, Destinations, Settings};
use npusan_report::suppressions::Suppressions;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Outputs")]
pub struct Outputs {
    /// Write the report as JSON; `-` is standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write each finding and warning as a line of JSON, when it is first seen
    #[arg(long, value_name = "FILE")]
    pub json_lines: Option<PathBuf>,
    /// Write the report as one self-contained web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write a timeline that opens in Perfetto
    #[arg(long, value_name = "FILE")]
    pub timeline: Option<PathBuf>,
    /// Record all that is seen, for `npusan replay`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Hide the findings that this TOML file's rules match; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// Accept these doubts, such as opaque_graph: they are listed, but do not change the exit code
    #[arg(long, value_name = "DOUBT", value_delimiter = ',')]
    pub allow: Vec<DoubtKind>,
    /// Write the rules that would hide this run's findings
    #[arg(long, value_name = "FILE")]
    pub gen_suppressions: Option<PathBuf>,
    /// Also check the tensors that are still alive at the end for a missing record_stream. Under
    /// `run` those are findings, and under `attach` warnings
    #[arg(long)]
    pub check_live: bool,
    /// Check nothing, and attach only the probes that time calls
    #[arg(long, conflicts_with_all = ["check_live", "values", "dump", "gen_suppressions"])]
    pub latency_only: bool,
    /// Write the latency histograms as an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    pub hdr_log: Option<PathBuf>,
    /// Break latency down by these, separated by commas
    #[arg(long, value_name = "BY", value_delimiter = ',', ignore_case = true)]
    pub latency_by: Vec<Breakdown>,
    /// Give statistics of each tensor that is brought to the host. This reads the program's data
    #[arg(long)]
    pub values: bool,
    /// Save those tensors in DIR as .npy files; implies --values
    #[arg(long, value_name = "DIR")]
    pub dump: Option<PathBuf>,
    /// When to colour; `auto` is on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value_t, ignore_case = true)]
    pub color: ColorChoice,
}

impl Outputs {
    /// Checks every input and creates every output, so that no run is wasted on a wrong path.
    pub fn open(&self) -> Result<Analysis> {
        self.open_with(Claims::for_invoking_user(), self.latency_only)
    }

    pub fn uses_standard_output(&self) -> bool {
        let Self { json, json_lines, html, timeline, record, gen_suppressions, hdr_log, .. } = self;
        let files = [json, json_lines, html, timeline, record, gen_suppressions, hdr_log];
        files.into_iter().flatten().any(|file| file.as_os_str() == "-")
    }

    /// As `open`, for the activities of a recording, which no output may overwrite.
    pub fn open_for_replay(&self, recording: &Path, contents: Contents) -> Result<Analysis> {
        let mut claims = Claims::for_invoking_user();
        claims.input("the recording", recording)?;
        self.open_with(claims, self.latency_only || contents.latency_only)
    }

    fn open_with(&self, mut claims: Claims, latency_only: bool) -> Result<Analysis> {
        let mut suppressions = Suppressions::default();
        for path in &self.suppressions {
            suppressions.load(path)?;
            claims.input("--suppressions", path)?;
        }
        if self.record.as_deref() == Some(Path::new("-")) && io::stdout().is_terminal() {
            bail!("--record: a recording is binary, and standard output is a terminal");
        }
        let mut claim = |option, path: &Option<PathBuf>| {
            path.as_deref().map(|path| claims.output(option, path)).transpose()
        };
        let destinations = Destinations {
            json: claim("--json", &self.json)?,
            json_lines: claim("--json-lines", &self.json_lines)?,
            html: claim("--html", &self.html)?,
            timeline: claim("--timeline", &self.timeline)?,
            record: claim("--record", &self.record)?,
            gen_suppressions: claim("--gen-suppressions", &self.gen_suppressions)?,
            hdr_log: claim("--hdr-log", &self.hdr_log)?,
        };
        let values = (self.values || self.dump.is_some()).then(|| Values::new(self.dump.clone()));
        if let Some(error) = values.as_ref().and_then(Values::dump_error) {
            bail!("--dump: {error}");
        }
        claims.commit()?;
        let (check_live, latency_by) = (self.check_live, self.latency_by.clone());
        let allowed = self.allow.clone();
        let settings =
            Settings { check_live, latency_only, latency_by, suppressions, values, allowed };
        let color =
            wants_color(self.color, io::stderr().is_terminal(), |key| std::env::var_os(key));
        Analysis::new(settings, destinations, Console::standard_error(color))
    }
}

fn wants_color(
    choice: ColorChoice,
    terminal: bool,
    env: impl Fn(&str) -> Option<OsString>,
) -> bool {
    match choice {
        ColorChoice::Always => true,
        ColorChoice::Never => false,
        ColorChoice::Auto => {
            terminal
                && env("NO_COLOR").is_none_or(|value| value.is_empty())
                && env("TERM").is_none_or(|term| term != "dumb")
        }
    }
}

#[cfg(test)]
mod tests;
