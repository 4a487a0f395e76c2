//! What is printed at the end. The verdict comes last, where it stays on the screen.

use npusan_observe::units::{counted, times};
use npusan_observe::{latency, values};

use super::{BLUE, BOLD, GREEN, Page, RED, YELLOW, diagnostic, no_trailer};
use crate::tables::{self, Table};
use crate::{Report, Verdict};

const MAX_ROWS: usize = 20;
/// For each metric, beside the checks. Under `--latency-only` the table is the whole result.
const LATENCY_ROWS: usize = 8;
const LATENCY_ONLY_ROWS: usize = 40;
const BAR_WIDTH: u128 = 16;

pub fn summary(report: &Report, color: bool) -> String {
    let mut page = Page::new(color);
    let rows = if report.coverage.latency_only { LATENCY_ONLY_ROWS } else { LATENCY_ROWS };
    for metric in report.latency.chunk_by(|a, b| a.metric == b.metric) {
        page.latency(metric, rows);
    }
    if let Some(values) = &report.values {
        page.values(values);
    }
    page.coverage(report);
    page.failures(report);
    page.section("suppressions", &tables::suppressions(&report.suppressions));
    page.section("warnings, which are not proved", &tables::findings(&report.warnings));
    page.section("findings", &tables::findings(&report.findings));
    for finding in report.warnings.iter().chain(&report.findings).filter(|it| it.fix.revised) {
        page.text += &diagnostic::revised_fix(finding, color);
    }
    if !report.doubts.is_empty() {
        page.title("doubts");
    }
    // A doubt is never wrapped, so that a search of a log finds all of it.
    report.doubts.iter().for_each(|doubt| page.line(format!("  {}", doubt.line())));
    let style = match report.verdict {
        Verdict::Clean => GREEN,
        Verdict::Findings => RED,
        Verdict::Incomplete => YELLOW,
    };
    page.line(format!("npusan: {}", page.paint(style, report.conclusion())));
    page.text
}

impl Page {
    fn title(&mut self, title: &str) {
        self.line(self.paint(BOLD, title));
    }

    fn item(&mut self, text: &str) {
        self.hanging("  ".to_owned(), 2, text);
    }

    fn section(&mut self, title: &str, table: &Table) {
        if !table.rows.is_empty() {
            self.title(title);
            self.table("  ", table, usize::MAX, no_trailer);
        }
    }

    /// Each bar is its row's total time, against the metric's largest.
    fn latency(&mut self, rows: &[latency::Row], limit: usize) {
        let Some(first) = rows.first() else { return };
        self.title(&tables::metric_title(first.metric));
        let largest = rows.iter().map(|row| row.total_ns).fold(1, u64::max);
        let bars = rows.iter().take(limit).map(|row| self.paint(BLUE, bar(row.total_ns, largest)));
        let bars: Vec<_> = bars.collect();
        self.table("  ", &tables::latency(rows), limit, |index| bars[index].clone());
    }

    fn values(&mut self, values: &values::Summary) {
        self.title(&format!("values: {} brought to the host", counted(values.count, "tensor")));
        self.table("  ", &tables::values(values), MAX_ROWS, no_trailer);
        if let Some(first) = tables::first_non_finite(values) {
            self.item(&first);
        }
    }

    fn coverage(&mut self, report: &Report) {
        self.title("coverage");
        for sentence in report.coverage.sentences() {
            self.item(&sentence);
        }
        self.table("  ", &tables::unchecked(&report.coverage), MAX_ROWS, no_trailer);
        for hint in &report.coverage.hints {
            self.hanging("  help: ".to_owned(), 8, hint);
        }
        if !report.coverage.beside_unseen.is_empty() {
            self.title(tables::BESIDE_UNSEEN);
            self.table("  ", &tables::beside_unseen(&report.coverage), MAX_ROWS, no_trailer);
        }
    }

    fn failures(&mut self, report: &Report) {
        if !report.failures.is_empty() {
            self.title("failed calls");
        }
        for failure in &report.failures {
            let at = failure.site.brief().map(|line| format!(" at {line}")).unwrap_or_default();
            self.item(&format!("{}{at}: {}", times(failure.count), failure.headline()));
        }
        if report.failures_omitted > 0 {
            self.item(&format!("and {}", counted(report.failures_omitted, "other")));
        }
    }
}

fn bar(part: u64, whole: u64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (u128::from(part) * BAR_WIDTH * 8).div_ceil(whole.into()) as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}
