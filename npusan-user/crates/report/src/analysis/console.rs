//! Standard error: each finding when it is first seen, the status line, and the summary.

use std::io::{self, Write};

use npusan_files::stdio::Messages;

use super::status_line::{Progress, StatusLine};
use crate::{Failure, Finding, OutOfMemory, Report, Stall, text};

pub struct Console {
    output: Box<dyn Write + Send>,
    color: bool,
    quiet: bool,
    closed: bool,
    status_line: Option<StatusLine>,
}

impl Console {
    pub fn standard_error(color: bool) -> Self {
        Self { status_line: StatusLine::on_terminal(), ..Self::new(Messages, color) }
    }

    pub fn new(output: impl Write + Send + 'static, color: bool) -> Self {
        Self { output: Box::new(output), color, quiet: false, closed: false, status_line: None }
    }

    pub(super) fn quiet(&mut self) {
        self.quiet = true;
        self.end_status();
    }

    pub(super) fn is_closed(&mut self) -> bool {
        // The text is written in the background, so a closed pipe may show only now.
        self.closed || self.output.flush().is_err_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
    }

    pub(super) fn finding(&mut self, finding: &Finding) {
        self.tell(&text::finding(finding, self.color));
    }

    pub(super) fn failure(&mut self, failure: &Failure) {
        self.tell(&text::failure(failure, self.color));
    }

    /// Ranks stall together, so one that has a twin in the same call and line gets a single line.
    pub(super) fn stall(&mut self, stall: &Stall, has_a_twin: bool) {
        self.tell(&text::stall(stall, has_a_twin, self.color));
    }

    pub(super) fn out_of_memory(&mut self, shortage: &OutOfMemory) {
        self.tell(&text::out_of_memory(shortage, self.color));
    }

    pub(super) fn trouble(&mut self, error: &str) {
        self.tell(&format!("npusan: {error}; carrying on without it\n"));
    }

    pub(super) fn status(&mut self, progress: Progress) {
        if let Some(line) = &mut self.status_line {
            line.update(progress);
        }
    }

    pub(super) fn end_status(&mut self) {
        self.status_line = None;
    }

    /// Prints the summary, after all that a quiet console has held back.
    pub(super) fn summary(&mut self, report: &Report) {
        if std::mem::take(&mut self.quiet) {
            self.details(report);
        }
        self.tell(&text::summary(report, self.color));
    }

    /// The whole report as it stands, even if the console is quiet.
    pub(super) fn interim(&mut self, report: &Report) {
        let quiet = std::mem::take(&mut self.quiet);
        self.tell("npusan: the report so far\n");
        self.details(report);
        self.summary(report);
        self.quiet = quiet;
    }

    fn details(&mut self, report: &Report) {
        report.out_of_memory.iter().for_each(|shortage| self.out_of_memory(shortage));
        report.failures.iter().for_each(|failure| self.failure(failure));
        for (index, stall) in report.stalls.iter().enumerate() {
            self.stall(stall, report.stalls[..index].iter().any(|it| it.is_twin_of(stall)));
        }
        report.warnings.iter().chain(&report.findings).for_each(|each| self.finding(each));
    }

    /// The text goes in one write, so that the target's own output does not land in its middle.
    fn tell(&mut self, text: &str) {
        if !self.quiet
            && let Err(error) = self.output.write_all(text.as_bytes())
        {
            self.closed |= error.kind() == io::ErrorKind::BrokenPipe;
        }
    }
}
