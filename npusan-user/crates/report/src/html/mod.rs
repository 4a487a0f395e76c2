//! The report as one page that needs nothing else: no script, no font, no request.
//!
//! The markup is in the crate's `templates` folder, and askama escapes all that goes into it. Only
//! drawings that hold no text of the target's are marked `safe`. The page's policy forbids scripts
//! and requests too, so a missed escape could still run nothing.

mod chart;
mod picture;
mod plots;

use std::collections::BTreeSet;

use askama::Template;
use chart::Chart;
use npusan_activity::limit;
use npusan_check::FindingKind;
use npusan_observe::{latency, units, values};
use picture::Picture;

use crate::finding::{Access, Action, Finding};
use crate::site::Site;
use crate::tables::{self, Align, Table};
use crate::{Report, Verdict, explain};

limit!(VALUE_ROWS = "values on the page": 1000, "tensors", Detail("The JSON lists the rest"));
limit!(MEMORY_ROWS = "allocating lines on the page": 50, "lines", Detail("The JSON lists the rest"));

const STYLE: &str = include_str!("page.css");
const NO_PLOTS: &[String] = &[];

pub fn page(report: &Report) -> String {
    format!("{}\n", Page { report })
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    report: &'a Report,
}

impl Page<'_> {
    fn verdict_class(&self) -> &'static str {
        match self.report.verdict {
            Verdict::Clean => "clean",
            Verdict::Findings => "error",
            Verdict::Incomplete => "warning",
        }
    }

    fn sections(&self) -> [(&str, &[Finding]); 2] {
        [("Findings", &self.report.findings), ("Warnings", &self.report.warnings)]
    }

    /// The programs that were watched, each once.
    fn programs(&self) -> String {
        let titles = self.report.processes.iter().map(|it| it.process.title.as_str());
        let titles: Vec<_> = BTreeSet::from_iter(titles).into_iter().collect();
        titles.join(", ")
    }

    fn memory(&self) -> Table {
        tables::memory(&self.report.memory[..MEMORY_ROWS.size.min(self.report.memory.len())])
    }

    fn metrics(&self) -> impl Iterator<Item = &[latency::Row]> {
        self.report.latency.chunk_by(|a, b| a.metric == b.metric)
    }
}

// The templates call the functions below. A template passes every field by reference.

fn listed_values(summary: &values::Summary) -> Table {
    let mut listed = tables::values(summary);
    listed.rows.truncate(VALUE_ROWS.size);
    listed
}

fn cell_tag(is_heading: &bool) -> &'static str {
    if *is_heading { "th" } else { "td" }
}

fn plot<'a>(plots: &'a [String], row: &usize) -> Option<&'a String> {
    plots.get(*row)
}

fn label(access: &Access, number: &usize) -> String {
    explain::label(access, *number as u32)
}

fn frames(site: &Site) -> String {
    units::counted(site.stack.len() as u64, "frame")
}

fn counted(count: &u64, noun: &str) -> String {
    units::counted(*count, noun)
}

fn times(count: &u64) -> String {
    units::times(*count)
}

fn kind_name(kind: &FindingKind) -> &'static str {
    crate::finding::kind_name(*kind)
}
