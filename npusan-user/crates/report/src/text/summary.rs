//! What is printed at the end. The verdict comes last, where it stays on the screen.

use npusan_observe::units::{counted, times};
use npusan_observe::{latency, values};

use super::diagnostic;
use super::page::{BLUE, Page};
use crate::tables::{self, Table};
use crate::{Report, steps};

const TABLE_ROWS: usize = 20;
const MEMORY_ROWS: usize = 5;
/// Each metric has this many rows when it is shown beside the checks. Under `--latency-only` the
/// table is the whole result.
const LATENCY_ROWS: usize = 8;
const LATENCY_ONLY_ROWS: usize = 40;
const BAR_WIDTH: u128 = 16;

pub fn summary(report: &Report, color: bool) -> String {
    let mut page = Page::new(color);
    let rows = if report.coverage.latency_only { LATENCY_ONLY_ROWS } else { LATENCY_ROWS };
    for metric in report.latency.chunk_by(|a, b| a.metric == b.metric) {
        latency(&mut page, metric, rows);
    }
    if let Some(summary) = &report.values {
        values(&mut page, summary);
    }
    service(&mut page, report);
    coverage(&mut page, report);
    failures(&mut page, report);
    incidents(&mut page, report);
    section(&mut page, "suppressions", &tables::suppressions(&report.suppressions));
    section(&mut page, "warnings, which are not proved", &tables::findings(&report.warnings));
    section(&mut page, "findings", &tables::findings(&report.findings));
    for finding in report.warnings.iter().chain(&report.findings).filter(|it| it.fix.revised) {
        page.line(diagnostic::revised_fix(finding, color));
    }
    if !report.doubts.is_empty() {
        page.title("doubts");
    }
    // A doubt is never wrapped, so that a search of a log finds all of it.
    report.doubts.iter().for_each(|doubt| page.line(format!("  {}", doubt.line())));
    page.verdict(report.verdict, &report.conclusion());
    page.into_text()
}

fn section(page: &mut Page, title: &str, table: &Table) {
    if !table.rows.is_empty() {
        page.title(title);
        page.table("  ", table, usize::MAX, &[]);
    }
}

/// Each bar is its row's total time, against the metric's largest.
fn latency(page: &mut Page, rows: &[latency::Row], limit: usize) {
    let Some(first) = rows.first() else { return };
    page.title(&tables::metric_title(first.metric));
    let largest = rows.iter().map(|row| row.total_ns).fold(1, u64::max);
    let bars = rows.iter().take(limit).map(|row| page.paint(BLUE, bar(row.total_ns, largest)));
    let bars: Vec<_> = bars.collect();
    page.table("  ", &tables::latency(rows), limit, &bars);
}

fn values(page: &mut Page, values: &values::Summary) {
    page.title(&format!("values: {} brought to the host", counted(values.count, "tensor")));
    page.table("  ", &tables::values(values), TABLE_ROWS, &[]);
    if let Some(first) = tables::first_non_finite(values) {
        page.item(&first);
    }
}

/// The processes, their steps and their memory.
fn service(page: &mut Page, report: &Report) {
    for (title, table, most) in [
        ("processes", tables::processes(&report.processes), usize::MAX),
        ("device memory, by allocating line", tables::memory(&report.memory), MEMORY_ROWS),
        ("steps", tables::steps(&report.steps), 2 * TABLE_ROWS),
    ] {
        if !table.rows.is_empty() {
            page.title(title);
            page.table("  ", &table, most, &[]);
        }
    }
    steps::sentences(&report.steps).iter().for_each(|sentence| page.hanging("  ", 4, sentence));
}

fn incidents(page: &mut Page, report: &Report) {
    if !report.out_of_memory.is_empty() {
        page.title("out of memory");
    }
    for shortage in &report.out_of_memory {
        let at = shortage.site.brief().map(|line| format!(" at {line}")).unwrap_or_default();
        let after = if shortage.recovered { ", until the cache was given back" } else { "" };
        let (count, process) = (times(shortage.count), shortage.process.label());
        page.item(&format!("{count} in pid {process}{at}: {}{after}", shortage.headline()));
    }
    if !report.stalls.is_empty() {
        page.title("stalls");
    }
    report.stalls.iter().for_each(|stall| page.line(format!("  {}", stall.brief())));
}

fn coverage(page: &mut Page, report: &Report) {
    page.title("coverage");
    for sentence in report.coverage.sentences() {
        page.item(&sentence);
    }
    page.table("  ", &tables::unchecked(&report.coverage), TABLE_ROWS, &[]);
    for hint in &report.coverage.hints {
        page.hanging("  help: ", 8, hint);
    }
    if !report.coverage.beside_unseen.is_empty() {
        page.title(tables::BESIDE_UNSEEN);
        page.table("  ", &tables::beside_unseen(&report.coverage), TABLE_ROWS, &[]);
    }
}

fn failures(page: &mut Page, report: &Report) {
    if !report.failures.is_empty() {
        page.title("failed calls");
    }
    for failure in &report.failures {
        let at = failure.site.brief().map(|line| format!(" at {line}")).unwrap_or_default();
        page.item(&format!("{}{at}: {}", times(failure.count), failure.headline()));
    }
    if report.failures_omitted > 0 {
        page.item(&format!("and {}", counted(report.failures_omitted, "other")));
    }
}

fn bar(part: u64, whole: u64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (u128::from(part) * BAR_WIDTH * 8).div_ceil(whole.into()) as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}
