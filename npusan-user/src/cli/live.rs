//! The options that every command which attaches probes has.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use npusan_ascend::operators::Operators;

use super::outputs::Input;
use crate::live::{self, Options};
pub use crate::live::{Ready, Selection};

#[derive(clap::Args)]
pub struct Pids {
    /// A process to watch; repeat it, or separate several with commas
    #[arg(long = "pid", short, value_name = "PID", required = true, value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub pids: Vec<u32>,
    /// Also watch the processes below them, now and later
    #[arg(long)]
    pub children: bool,
}

impl Pids {
    pub fn selection(&self) -> Selection {
        Selection::Pids { pids: self.pids.clone(), children: self.children }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Capture")]
pub struct Capture {
    /// Stop after this long, such as 30s or 5m
    #[arg(long, value_parser = duration)]
    pub duration: Option<Duration>,
    /// Take no stacks: cheaper, but findings name no lines
    #[arg(long)]
    pub no_stacks: bool,
    /// Watch in windows, taking at most this share of the target's time, such as 2%
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    pub max_overhead: Option<f64>,
    /// Report a thread that has waited for the device this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = stall_time)]
    pub stall_after: Duration,
    /// A TOML file that describes custom operators and kernels
    #[arg(long, value_name = "FILE")]
    pub operators: Option<PathBuf>,
    /// The ring buffer's size, such as 128M [default: 32M]
    #[arg(long, value_name = "BYTES", value_parser = ring_size)]
    pub buffer_size: Option<u32>,
    /// Attach probes one by one, as on kernels before 6.6
    #[arg(long)]
    pub no_multi_attach: bool,
    /// Attach probes that do nothing: the benchmark's floor
    #[arg(long, hide = true)]
    pub empty_probes: bool,
    /// Leave out the checks of host memory: the benchmark's baseline for them
    #[arg(long, hide = true)]
    pub no_host_checks: bool,
    /// Changes nothing: returns are always seen at `ret` instructions
    #[arg(long, hide = true)]
    pub no_return_probes: bool,
}

impl Capture {
    pub fn inputs(&self) -> Vec<Input> {
        self.operators.iter().map(|path| ("--operators", path.clone())).collect()
    }

    /// Gives `inputs`, with the program and the script of a command that is run.
    pub fn inputs_with(&self, command: &[OsString]) -> Vec<Input> {
        let files = command.iter().filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
        let files = files.take(2).map(|word| ("a file of the command", word.into()));
        self.inputs().into_iter().chain(files).collect()
    }
}

/// Calls [`live::prepare`] with the options of a command line.
pub fn prepare(command: &'static str, selection: Selection, capture: &Capture) -> Result<Ready> {
    let options = Options {
        command,
        stall_after: capture.stall_after,
        stacks: !capture.no_stacks,
        operators: Operators::load(capture.operators.as_deref())?,
        duration: capture.duration,
        max_overhead: capture.max_overhead,
        ring_bytes: capture.buffer_size,
        multi_attach: !capture.no_multi_attach,
        empty_probes: capture.empty_probes,
        no_host_checks: capture.no_host_checks,
    };
    live::prepare(&selection, options)
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.map_or_else(|| humantime::parse_duration(text).map_err(|error| error.to_string()), Ok)
}

fn stall_time(text: &str) -> Result<Duration, String> {
    let time = Some(duration(text)?).filter(|time| *time >= Duration::from_secs(1));
    time.ok_or_else(|| "give 1s or more".into())
}

/// The sign is required, since 0.5 could mean half of the time or a two-hundredth.
fn share(text: &str) -> Result<f64, String> {
    let percent =
        text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| *percent > 0.0 && *percent <= 100.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "give a percentage above 0, such as 2%".into())
}

/// The size is rounded up to what the kernel takes: a power of two, and whole pages of any size.
fn ring_size(text: &str) -> Result<u32, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    let bytes =
        bytes.filter(|bytes| *bytes <= 1 << 30).ok_or("give a size up to 1G, such as 128M")? as u32;
    Ok(bytes.max(64 << 10).next_power_of_two())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_rounded_up_to_what_the_kernel_takes() {
        assert_eq!(ring_size("128M"), Ok(128 << 20));
        assert_eq!(ring_size("100 MiB"), Ok(128 << 20));
        assert_eq!(ring_size("4k"), Ok(64 << 10));
        assert!(ring_size("8G").is_err() && ring_size("M").is_err() && ring_size("1T").is_err());
    }

    #[test]
    fn a_share_needs_its_percent_sign() {
        assert_eq!(share("2%"), Ok(0.02));
        assert!(share("0.5").is_err() && share("0%").is_err() && share("NaN%").is_err());
    }

    #[test]
    fn a_bare_duration_is_seconds() {
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("2m"), Ok(Duration::from_secs(120)));
        assert!(duration("-1").is_err());
    }
}
