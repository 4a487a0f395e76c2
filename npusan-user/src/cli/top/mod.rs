//! `npusan top`: steps, stalls and findings, and where the host's time goes, live.

mod draw;
mod headlines;
mod model;
mod screen;
mod table;
#[cfg(test)]
mod tests;
mod view;

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use model::{Model, Snapshot};
use npusan_activity::{Activity, Sink};
use npusan_files::stdio::{self, Messages};
use npusan_report::analysis::Analysis;
use screen::Screen;
use table::Sort;
use view::{Mode, View};

use super::live::{self, Capture, Pids};
use super::outputs::Outputs;

/// The picture cannot be refreshed more often than the sink is called.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pids: Pids,
    /// The time between refreshes
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// The column to sort by
    #[arg(long, value_name = "COLUMN", default_value = "time", ignore_case = true)]
    sort: Sort,
    /// Show only the rows whose metric or name has each of these words
    #[arg(long, value_name = "WORDS")]
    filter: Option<String>,
    /// Print a table at each refresh, as happens without a terminal
    #[arg(long)]
    batch: bool,
    /// The most rows in a printed table
    #[arg(long, value_name = "N", default_value_t = 20)]
    rows: usize,
    #[command(flatten)]
    capture: Capture,
    #[command(flatten)]
    outputs: Outputs,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = live::duration(text).map_err(anyhow::Error::msg)?;
    anyhow::ensure!(interval >= SHORTEST_INTERVAL, "the shortest interval is 100ms");
    Ok(interval)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let stdout_is_taken = args.outputs.uses_standard_output();
    let display = match Screen::is_possible() && !args.batch && !stdout_is_taken {
        true => Display::Screen(None),
        false if stdout_is_taken => Display::Tables(Box::new(Messages), args.rows),
        false => Display::Tables(Box::new(stdio::standard_output()?), args.rows),
    };
    let ready = live::prepare("top", args.pids.selection(), &args.capture)?;
    let mut analysis = args.outputs.open(args.capture.inputs())?;
    analysis.quiet();
    let needs = analysis.needs();
    let view = View::new(args.sort, args.filter.unwrap_or_default());
    let (model, interval) = (Model::default(), args.interval);
    let mut top = Top { analysis, model, view, display, interval, clock: None, error: None };

    let ending = ready.observe(needs, &mut top);
    if top.error.is_none() {
        top.error = top.print_summary().err();
    }
    let Top { analysis, display, error, .. } = top;
    drop(display);
    let _ending = ending?;
    let verdict = analysis.finish()?;
    match error {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot show the table")
        }
        _ => Ok(verdict.exit_code().into()),
    }
}

enum Display {
    /// Opened at the first tick, so that what is said while attaching can be read.
    Screen(Option<Screen>),
    /// Plain tables are printed here, each with at most this many rows.
    Tables(Box<dyn Write>, usize),
}

struct Top {
    analysis: Analysis,
    model: Model,
    view: View,
    display: Display,
    interval: Duration,
    /// When the current interval began, and the latest tick.
    clock: Option<(Instant, Instant)>,
    error: Option<io::Error>,
}

impl Top {
    fn print_summary(&mut self) -> io::Result<()> {
        let (Display::Tables(out, rows), Some((since, now))) = (&mut self.display, self.clock)
        else {
            return Ok(());
        };
        let (report, catalog) = (self.analysis.report(), self.analysis.catalog());
        let summary = self.model.summary(report, catalog, now - since);
        self.view.snapshot = Some(summary);
        out.write_all(printed(&self.view, *rows).as_bytes())
    }

    fn step(&mut self) -> io::Result<()> {
        let now = Instant::now();
        let since = self.clock.map_or(now, |(since, _)| since);
        let due = now - since >= self.interval;
        self.clock = Some((if due { now } else { since }, now));
        if due {
            let snapshot =
                self.model.snapshot(self.analysis.report(), self.analysis.catalog(), now - since);
            if !self.view.paused || self.view.snapshot.is_none() {
                self.view.snapshot = Some(snapshot);
            }
        }
        match &mut self.display {
            Display::Screen(Some(screen)) => screen.update(&mut self.view, due),
            Display::Screen(unopened) => {
                unopened.insert(Screen::open()?).update(&mut self.view, true)
            }
            Display::Tables(out, rows) if due => {
                out.write_all(printed(&self.view, *rows).as_bytes())
            }
            Display::Tables(out, _) => out.flush(),
        }
    }
}

impl Sink for Top {
    fn activity(&mut self, activity: &Activity) {
        self.analysis.activity(activity);
        self.model.observe(activity);
    }

    fn report_so_far(&mut self) {
        self.analysis.report_so_far();
    }

    fn tick(&mut self) -> ControlFlow<()> {
        self.analysis.tick()?;
        if self.error.is_none() {
            self.error = self.step().err();
        }
        if self.view.mode == Mode::Quitting || self.error.is_some() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

fn printed(view: &View, most: usize) -> String {
    let Some(Snapshot { title, coverage, memory, steps, alarms, streams, .. }) = &view.snapshot
    else {
        return String::new();
    };
    let (rows, _) = view.rows();
    let mut lines =
        vec![format!("npusan top: {title}; host time, not device time"), coverage.clone()];
    lines.extend(memory.clone());
    lines.extend(steps.iter().take(most).chain(alarms.iter().take(most)).cloned());
    lines.extend(streams.iter().take(most).map(|stream| format!("stream {stream}")));
    lines.extend(table::lines(&rows[..most.min(rows.len())]));
    lines.extend((rows.len() > most).then(|| format!("and {} more", rows.len() - most)));
    lines.join("\n") + "\n\n"
}
