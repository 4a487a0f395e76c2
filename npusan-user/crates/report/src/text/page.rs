//! Text under construction: lines, wrapped prose and tables, with or without colour.

use std::fmt::Display;

use comfy_table::{Cell, CellAlignment, presets};
use npusan_observe::units::{number, shortened};
use textwrap::{Options, WordSplitter};

use crate::Verdict;
use crate::tables::{Align, Table};

/// Prose is wrapped at this width. Source lines, paths and tables are not.
const WIDTH: usize = 100;
const CELL_WIDTH: usize = 90;

/// The parameters of an ANSI escape.
#[derive(Clone, Copy)]
pub struct Style(&'static str);

pub const BOLD: Style = Style("1");
pub const DIM: Style = Style("2");
pub const RED: Style = Style("1;31");
pub const GREEN: Style = Style("1;32");
pub const YELLOW: Style = Style("1;33");
pub const BLUE: Style = Style("1;34");
pub const CYAN: Style = Style("1;36");

pub struct Page {
    text: String,
    color: bool,
}

impl Page {
    pub fn new(color: bool) -> Self {
        Self { text: String::new(), color }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn paint(&self, style: Style, text: impl Display) -> String {
        if self.color { format!("\x1b[{}m{text}\x1b[0m", style.0) } else { text.to_string() }
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text += line.as_ref().trim_end();
        self.text.push('\n');
    }

    pub fn title(&mut self, title: &str) {
        self.line(self.paint(BOLD, title));
    }

    /// Writes the last line.
    pub fn verdict(&mut self, verdict: Verdict, conclusion: &str) {
        let style = match verdict {
            Verdict::Clean => GREEN,
            Verdict::Findings => RED,
            Verdict::Incomplete => YELLOW,
        };
        self.line(format!("npusan: {}", self.paint(style, conclusion)));
    }

    /// Writes a paragraph under a title.
    pub fn item(&mut self, text: &str) {
        self.hanging("  ", 2, text);
    }

    /// Writes `lead`, which is `indent` columns wide, and then `prose` in a block beside it.
    pub fn hanging(&mut self, lead: &str, indent: usize, prose: &str) {
        // Paths and options stay whole, so that they can be copied.
        let options = Options::new(WIDTH.saturating_sub(indent))
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        let margin = " ".repeat(indent);
        for (index, line) in textwrap::wrap(prose, options).iter().enumerate() {
            self.line(format!("{}{line}", if index == 0 { lead } else { &margin }));
        }
    }

    /// Writes at most `most` rows. The first rows are each followed by one of `trailers`.
    pub fn table(&mut self, indent: &str, table: &Table, most: usize, trailers: &[String]) {
        let mut grid = comfy_table::Table::new();
        let rows = table.grid().into_iter().take(most.saturating_add(1));
        grid.load_style(presets::NOTHING).add_rows(rows.map(|row| row.into_iter().map(cell)));
        grid.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        let mut lines = grid.lines();
        let Some(heading) = lines.next() else { return };
        self.line(format!("{indent}{}", self.paint(DIM, heading.trim_end())));
        for (index, row) in lines.enumerate() {
            self.line(format!("{indent}{row}{}", trailers.get(index).map_or("", String::as_str)));
        }
        if let more @ 1.. = table.rows.len().saturating_sub(most) {
            self.line(format!("{indent}and {} more, which --json lists", number(more as u64)));
        }
    }
}

fn cell((text, align): (&str, Align)) -> Cell {
    Cell::new(shortened(text, CELL_WIDTH)).set_alignment(match align {
        Align::Left => CellAlignment::Left,
        Align::Right => CellAlignment::Right,
    })
}
