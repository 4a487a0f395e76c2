//! The live line at the foot of a terminal.
//!
//! Under `run` the target prints to the same terminal, and knows nothing of this line. So the
//! terminal is told to scroll only the rows above it, as apt does for its progress bar.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use npusan_files::stdio::Messages;
use npusan_observe::units::{counted, number, percent};

const INTERVAL: Duration = Duration::from_millis(500);
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";

#[derive(Clone, Copy)]
pub struct Progress {
    pub checking: bool,
    /// Launches; or timed calls, if nothing is being checked.
    pub seen: u64,
    pub checked: u64,
    pub lost_records: u64,
    pub findings: usize,
    pub warnings: usize,
}

pub struct StatusLine {
    drawn_at: Instant,
    seen: u64,
    /// The row that is set aside, counting from 1.
    row: Option<u16>,
}

impl StatusLine {
    pub fn on_terminal() -> Option<Self> {
        let capable = std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let line = || Self { drawn_at: Instant::now(), seen: 0, row: None };
        (capable && io::stderr().is_terminal()).then(line)
    }

    pub fn update(&mut self, progress: Progress) {
        let elapsed = self.drawn_at.elapsed();
        if elapsed < INTERVAL {
            return;
        }
        let rate = progress.seen.saturating_sub(self.seen) as f64 / elapsed.as_secs_f64();
        (self.drawn_at, self.seen) = (Instant::now(), progress.seen);
        let Some((rows, columns)) = foreground_size() else { return self.release() };
        let mut codes = String::new();
        if self.row.replace(rows) != Some(rows) {
            // Down and up again, which scrolls if the cursor is on the last row.
            codes = format!("\x1bD\x1b[A{SAVE_CURSOR}\x1b[1;{}r{RESTORE_CURSOR}\x1b[J", rows - 1);
        }
        let (text, width) = (words(progress, rate as u64), usize::from(columns) - 1);
        send(&format!("{codes}{SAVE_CURSOR}\x1b[{rows};1H\x1b[2K{text:.width$}{RESTORE_CURSOR}"));
    }

    fn release(&mut self) {
        if let Some(row) = self.row.take() {
            send(&format!("{SAVE_CURSOR}\x1b[r\x1b[{row};1H\x1b[2K{RESTORE_CURSOR}"));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.release();
    }
}

fn words(progress: Progress, rate: u64) -> String {
    let Progress { seen, checked, findings, warnings, .. } = progress;
    let (rate, lost) = (number(rate), number(progress.lost_records));
    if !progress.checking {
        return format!("npusan: {} timed ({rate}/s), {lost} lost", counted(seen, "call"));
    }
    format!(
        "npusan: {} ({rate}/s), {} checked, {}, {}, {lost} lost",
        counted(seen, "launch"),
        percent(checked, seen),
        counted(findings as u64, "finding"),
        counted(warnings as u64, "warning"),
    )
}

/// A terminal that has gone away is no reason to stop.
fn send(codes: &str) {
    _ = Messages.write_all(codes.as_bytes());
}

/// Rows and columns, unless the terminal is tiny or npusan is one of its background jobs.
fn foreground_size() -> Option<(u16, u16)> {
    let size = rustix::termios::tcgetwinsize(std::io::stderr()).ok()?;
    let in_front =
        rustix::termios::tcgetpgrp(std::io::stderr()).ok()? == rustix::process::getpgrp();
    (in_front && size.ws_row > 2 && size.ws_col > 1).then_some((size.ws_row, size.ws_col))
}
