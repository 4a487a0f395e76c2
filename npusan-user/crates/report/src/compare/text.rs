//! A comparison as a terminal shows it. The inputs are files, so all their text is made harmless.

use npusan_observe::units::{bytes, counted, duration, number, times};

use super::Comparison;
use super::changes::Change;
use super::findings::FindingDiff;
use super::input::{Access, Finding};
use crate::tables::Align::{Left, Right};
use crate::tables::Table;
use crate::text::page::Page;
use crate::{Verdict, safe};

const CHANGE_ROWS: usize = 40;

impl Comparison<'_> {
    pub fn text(&self, color: bool) -> String {
        let mut page = Page::new(color);
        for (title, table, most) in [
            ("changes beyond the noise", changes(&self.changes), CHANGE_ROWS),
            ("warnings", findings(&self.warnings), usize::MAX),
            ("findings", findings(&self.findings), usize::MAX),
        ] {
            if !table.rows.is_empty() {
                page.title(title);
                page.table("  ", &table, most, &[]);
            }
        }
        if !self.doubts.is_empty() {
            page.title("doubts of the later run");
        }
        for doubt in &self.doubts {
            let state = if doubt.new { "new" } else { "as before" };
            let allowed = if doubt.allowed { ", allowed" } else { "" };
            page.line(safe::text(&format!("  {} ({state}{allowed}): {}", doubt.kind, doubt.cause)));
        }
        page.verdict(self.verdict, &self.conclusion());
        page.into_text()
    }

    fn conclusion(&self) -> String {
        let count =
            |list: &[&Finding], noun| (!list.is_empty()).then(|| counted(list.len() as u64, noun));
        let changes = [
            count(&self.findings.new, "new finding"),
            count(&self.findings.fixed, "finding").map(|count| count + " fixed"),
            count(&self.warnings.new, "new warning"),
            count(&self.warnings.fixed, "warning").map(|count| count + " gone"),
            (!self.changes.is_empty())
                .then(|| counted(self.changes.len() as u64, "changed figure")),
        ];
        let mut parts: Vec<_> = changes.into_iter().flatten().collect();
        if parts.is_empty() {
            parts.push("no change".to_owned());
        }
        parts.extend(count(&self.findings.same, "finding").map(|count| count + " as before"));
        let doubt = "; incomplete: the later run has a doubt that could hide a new finding";
        parts.join(", ") + if self.verdict == Verdict::Incomplete { doubt } else { "" }
    }
}

fn findings(FindingDiff { new, fixed, same }: &FindingDiff) -> Table {
    let place = |access: &Access| match access.site.frame() {
        Some(frame) => format!("{} at {}", access.op, frame.brief()),
        None => access.op.clone(),
    };
    let mut rows = Vec::new();
    for (state, findings) in [("same", same), ("fixed", fixed), ("new", new)] {
        rows.extend(findings.iter().filter_map(|finding| finding.conflicts.first()).map(|it| {
            let accesses = it.accesses.iter().map(place).collect::<Vec<_>>().join(", then ");
            vec![state.to_owned(), safe::text(&it.kind), times(it.count), safe::text(&accesses)]
        }));
    }
    Table { columns: &[("", Left), ("kind", Left), ("hit", Right), ("accesses", Left)], rows }
}

fn changes(changes: &[Change]) -> Table {
    let row = |change: &Change| {
        let (figure, unit): (_, fn(u64) -> String) = match change.field {
            "p50_ns" => ("median time", duration),
            "peak_bytes" => ("peak", bytes),
            other => (other, number),
        };
        let ratio = match change.before {
            0 => "new".to_owned(),
            before => format!("{:.2}×", change.after as f64 / before as f64),
        };
        let (before, after) = (unit(change.before), unit(change.after));
        vec![
            change.list.to_owned(),
            safe::text(&change.name),
            figure.to_owned(),
            before,
            after,
            ratio,
        ]
    };
    let columns = &[
        ("of", Left),
        ("name", Left),
        ("figure", Left),
        ("before", Right),
        ("after", Right),
        ("", Right),
    ];
    Table { columns, rows: changes.iter().map(row).collect() }
}
