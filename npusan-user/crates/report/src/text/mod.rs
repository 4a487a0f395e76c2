//! The report as a terminal shows it.

mod diagnostic;
mod summary;

use std::fmt::Display;

pub use diagnostic::{failure, finding};
use npusan_observe::units::{number, shortened};
pub use summary::summary;

use super::tables::{Align, Table};

/// Prose is wrapped at this width. Source lines, paths and tables are not.
const WIDTH: usize = 100;
const MAX_CELL: usize = 90;

/// Text under construction, with or without colour.
struct Page {
    text: String,
    color: bool,
}

/// The parameters of an ANSI escape.
#[derive(Clone, Copy)]
struct Style(&'static str);

const BOLD: Style = Style("1");
const DIM: Style = Style("2");
const RED: Style = Style("1;31");
const GREEN: Style = Style("1;32");
const YELLOW: Style = Style("1;33");
const BLUE: Style = Style("1;34");
const CYAN: Style = Style("1;36");

impl Page {
    fn new(color: bool) -> Self {
        Self { text: String::new(), color }
    }

    fn paint(&self, style: Style, text: impl Display) -> String {
        if self.color { format!("\x1b[{}m{text}\x1b[0m", style.0) } else { text.to_string() }
    }

    fn line(&mut self, line: impl AsRef<str>) {
        self.text += line.as_ref().trim_end();
        self.text.push('\n');
    }

    /// `lead`, which is `indent` wide, and then `prose` in a block of its own.
    fn hanging(&mut self, lead: String, indent: usize, prose: &str) {
        let (mut line, mut used) = (lead, indent);
        for word in prose.split(' ') {
            let width = word.chars().count();
            if used > indent && used + width > WIDTH {
                self.line(std::mem::replace(&mut line, " ".repeat(indent)));
                used = indent;
            }
            line += word;
            line.push(' ');
            used += width + 1;
        }
        self.line(line);
    }

    /// At most `limit` rows, each followed by what `trailer` gives for its index.
    fn table(
        &mut self,
        indent: &str,
        table: &Table,
        limit: usize,
        trailer: impl Fn(usize) -> String,
    ) {
        let columns = table.used_columns();
        let titles = columns.iter().map(|&(_, title, _)| title.to_owned()).collect();
        let rows = table.rows.iter().take(limit).map(|row| {
            columns.iter().map(|&(index, ..)| shortened(&row[index], MAX_CELL)).collect()
        });
        let grid: Vec<Vec<String>> = [titles].into_iter().chain(rows).collect();
        let width = |column: usize| grid.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..columns.len()).filter_map(width).collect();
        for (index, row) in grid.iter().enumerate().filter(|(_, row)| !row.is_empty()) {
            let cells =
                row.iter().zip(&widths).zip(&columns).map(
                    |((cell, &width), column)| match column.2 {
                        Align::Left => format!("{cell:<width$}"),
                        Align::Right => format!("{cell:>width$}"),
                    },
                );
            let cells = cells.collect::<Vec<_>>().join("  ");
            match index.checked_sub(1) {
                None => self.line(format!("{indent}{}", self.paint(DIM, cells.trim_end()))),
                Some(index) => self.line(format!("{indent}{cells}  {}", trailer(index))),
            }
        }
        if let more @ 1.. = table.rows.len().saturating_sub(limit) {
            self.line(format!("{indent}and {} more, which --json lists", number(more as u64)));
        }
    }
}

fn no_trailer(_: usize) -> String {
    String::new()
}
