//! The options that say what to analyse and where the results go. Most commands share them.

mod claim;
mod paths;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anstream::AutoStream;
use anyhow::{Result, bail};
pub use claim::is_standard_output;
pub(super) use claim::{Claims, Input};
use clap::ColorChoice;
use npusan_files::user::User;
use npusan_observe::latency::Breakdown;
use npusan_observe::values::Values;
use npusan_report::DoubtKind;
use npusan_report::analysis::{Analysis, Console, Destinations, Settings};
use npusan_report::outputs::{Format, Holds};
use npusan_report::suppressions::Suppressions;
use paths::Paths;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Outputs")]
pub struct Outputs {
    #[command(flatten)]
    pub paths: Paths,
    /// Hide the findings that this TOML file's rules match; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// Accept these doubts, such as opaque_graph: they are listed, but do not change the exit code
    #[arg(long, value_name = "DOUBT", value_delimiter = ',')]
    pub allow: Vec<DoubtKind>,
    /// Also check the tensors that are still alive at the end for a missing record_stream. Under
    /// `run` those are findings, and under `attach` warnings
    #[arg(long)]
    pub check_live: bool,
    /// Check nothing, and attach only the probes that time calls
    #[arg(long, conflicts_with_all = ["check_live", "values", "dump"])]
    pub latency_only: bool,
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
    /// `inputs` are the other files that the command reads, which no output may replace.
    pub fn open(&self, inputs: Vec<Input>) -> Result<Analysis> {
        self.open_as(User::invoking(), inputs)
    }

    pub fn uses_standard_output(&self) -> bool {
        self.paths.iter().any(|(_, path)| is_standard_output(path))
    }

    fn open_as(&self, user: &User, mut inputs: Vec<Input>) -> Result<Analysis> {
        let mut suppressions = Suppressions::default();
        for path in &self.suppressions {
            suppressions.load(path)?;
            inputs.push(("--suppressions", path.clone()));
        }
        let mut claims = Claims::new(user, &inputs);
        let claim = |(format, path): (&'static Format, &Path)| {
            let option = format!("--{}", format.option);
            if format.holds == Holds::Recording
                && is_standard_output(path)
                && io::stdout().is_terminal()
            {
                bail!("{option}: a recording is binary, and standard output is a terminal");
            }
            Ok((format, claims.output(&option, path)?))
        };
        let destinations: Destinations = self.paths.iter().map(claim).collect::<Result<_>>()?;
        let values = (self.values || self.dump.is_some()).then(|| Values::new(self.dump.clone()));
        if let Some(error) = values.as_ref().and_then(Values::dump_error) {
            bail!("--dump: {error}");
        }
        claims.commit()?;
        let (check_live, latency_by) = (self.check_live, self.latency_by.clone());
        let (allowed, latency_only) = (self.allow.clone(), self.latency_only);
        let settings =
            Settings { check_live, latency_only, latency_by, suppressions, values, allowed };
        Analysis::new(settings, destinations, Console::standard_error(is_colored(self.color)))
    }
}

/// Whether standard error gets colour.
pub fn is_colored(choice: ColorChoice) -> bool {
    match choice {
        ColorChoice::Auto => AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never,
        choice => choice == ColorChoice::Always,
    }
}

#[cfg(test)]
mod tests;
