//! The report as one page that needs nothing else: no script, no font, no request.
//!
//! Every piece of text goes through `Text`. The page's policy forbids scripts and requests too,
//! so one missed escape could still run nothing.

mod finding;
mod picture;
mod plots;

use std::fmt::{self, Display, Formatter};

use npusan_observe::units::{counted, times};
use npusan_observe::{latency, values};

use super::tables::{self, Align, Table};
use super::{Failure, Report, Verdict};

const STYLE: &str = include_str!("page.css");
const MAX_VALUE_ROWS: usize = 1000;

pub fn page(report: &Report) -> String {
    fmt::from_fn(|f| write_page(f, report)).to_string()
}

/// Text, escaped for an element or a quoted attribute.
struct Text<T>(T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => write!(f, "{c}"),
        })
    }
}

fn write_page(f: &mut Formatter, report: &Report) -> fmt::Result {
    let conclusion = Text(report.conclusion());
    let verdict = match report.verdict {
        Verdict::Clean => "clean",
        Verdict::Findings => "error",
        Verdict::Incomplete => "warning",
    };
    writeln!(
        f,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>npusan: {conclusion}</title>
<style>{STYLE}</style>
<main>
<h1 class="{verdict}">npusan: <span>{conclusion}</span></h1>"#
    )?;
    if !report.doubts.is_empty() {
        writeln!(f, r#"<section id="doubts"><h2>Doubts</h2><ul>"#)?;
        report
            .doubts
            .iter()
            .try_for_each(|doubt| writeln!(f, "<li>{}</li>", Text(doubt.line())))?;
        writeln!(f, "</ul></section>")?;
    }
    for (title, findings) in [("Findings", &report.findings), ("Warnings", &report.warnings)] {
        if !findings.is_empty() {
            writeln!(f, "<h2>{title}</h2>")?;
            table(f, &tables::findings(findings), None)?;
            findings.iter().try_for_each(|each| finding::article(f, each))?;
        }
    }
    if !report.failures.is_empty() {
        writeln!(f, "<h2>Failed calls</h2>")?;
        report.failures.iter().try_for_each(|each| failure(f, each))?;
    }
    if !report.suppressions.is_empty() {
        writeln!(f, "<h2>Suppressions</h2>")?;
        table(f, &tables::suppressions(&report.suppressions), None)?;
    }
    coverage(f, report)?;
    latency(f, &report.latency)?;
    report.values.iter().try_for_each(|summary| values(f, summary))?;
    writeln!(f, "<footer>npusan {}</footer>\n</main>\n</html>", report.version)
}

/// Draws a last cell for the row of this index, or for the heading.
type Plot<'a> = &'a dyn Fn(&mut Formatter, Option<usize>) -> fmt::Result;

fn table(f: &mut Formatter, table: &Table, plot: Option<Plot>) -> fmt::Result {
    if table.rows.is_empty() {
        return Ok(());
    }
    let columns = table.used_columns();
    write!(f, r#"<div class="scroll"><table>"#)?;
    for row in [None].into_iter().chain((0..table.rows.len()).map(Some)) {
        let tag = if row.is_some() { "td" } else { "th" };
        write!(f, "<tr>")?;
        for &(column, title, align) in &columns {
            let class = if align == Align::Right { r#" class="number""# } else { "" };
            let cell = row.map_or(title, |row| &table.rows[row][column]);
            write!(f, "<{tag}{class}>{}</{tag}>", Text(cell))?;
        }
        if let Some(plot) = plot {
            write!(f, r#"<{tag} class="plot">{}</{tag}>"#, fmt::from_fn(|f| plot(f, row)))?;
        }
        writeln!(f, "</tr>")?;
    }
    writeln!(f, "</table></div>")
}

fn failure(f: &mut Formatter, failure: &Failure) -> fmt::Result {
    writeln!(f, r#"<article class="warning failure"><h3>{}</h3>"#, Text(failure.headline()))?;
    writeln!(f, r#"<p class="meta">{}; {}</p>"#, times(failure.count), Text(&failure.process))?;
    finding::excerpt(f, &failure.site, "the error surfaced here", true)?;
    if !failure.pending.is_empty() {
        writeln!(
            f,
            "<p>If the device faulted, suspect these launches, not yet known to be done.</p>"
        )?;
        table(f, &tables::suspects(failure), None)?;
    }
    if failure.pending_omitted > 0 {
        writeln!(f, "<p>And {}.</p>", counted(failure.pending_omitted, "other launch"))?;
    }
    writeln!(f, "</article>")
}

fn coverage(f: &mut Formatter, report: &Report) -> fmt::Result {
    let coverage = &report.coverage;
    writeln!(f, r#"<section id="coverage"><h2>Coverage</h2>"#)?;
    if coverage.launches > 0 && coverage.opaque_replays == 0 {
        plots::share(f, coverage.checked, coverage.launches)?;
    }
    writeln!(f, "<ul>")?;
    for sentence in coverage.sentences().iter().map(String::as_str).chain(coverage.hints.clone()) {
        writeln!(f, "<li>{}</li>", Text(sentence))?;
    }
    writeln!(f, "</ul>")?;
    table(f, &tables::unchecked(coverage), None)?;
    if !coverage.beside_unseen.is_empty() {
        writeln!(f, "<h3>{}</h3>", tables::BESIDE_UNSEEN)?;
        table(f, &tables::beside_unseen(coverage), None)?;
    }
    writeln!(f, "</section>")
}

fn latency(f: &mut Formatter, rows: &[latency::Row]) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(f, r#"<section id="latency"><h2>Latency</h2>"#)?;
    writeln!(f, "<p>Every figure is host time. A probe cannot see time on the device.</p>")?;
    for rows in rows.chunk_by(|a, b| a.metric == b.metric) {
        writeln!(f, "<h3>{}</h3>", Text(tables::metric_title(rows[0].metric)))?;
        let axis = plots::Axis::spanning(rows);
        let plot: Plot = &|f, row| match row {
            None => axis.draw(f),
            Some(row) => axis.histogram(f, &rows[row]),
        };
        table(f, &tables::latency(rows), Some(plot))?;
    }
    writeln!(f, "</section>")
}

fn values(f: &mut Formatter, summary: &values::Summary) -> fmt::Result {
    let mut listed = tables::values(summary);
    listed.rows.truncate(MAX_VALUE_ROWS);
    writeln!(f, r#"<section id="values"><h2>Values</h2>"#)?;
    let (all, shown) = (counted(summary.count, "tensor"), listed.rows.len());
    writeln!(f, "<p>{all} brought to the host, {shown} listed.</p>")?;
    if let Some(first) = tables::first_non_finite(summary) {
        writeln!(f, r#"<p class="error"><span>{}</span></p>"#, Text(first))?;
    }
    table(f, &listed, None)?;
    writeln!(f, "</section>")
}
