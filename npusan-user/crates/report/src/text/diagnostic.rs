//! One finding, laid out as rustc lays out an error.

use npusan_activity::limit;
use npusan_observe::units::{counted, shortened};

use super::page::{BLUE, BOLD, CYAN, DIM, GREEN, Page, RED, Style, YELLOW};
use crate::explain::{self, Excerpt};
use crate::finding::{Action, Fix};
use crate::site::Frame;
use crate::tables::Table;
use crate::{Finding, Severity, kind_name};

limit!(SOURCE_WIDTH = "shown source": 160, "characters of a source line on the terminal",
    Detail("The middle is left out"));
limit!(CALLERS = "shown callers": 4, "lines of callers under one excerpt on the terminal",
    Detail("The rest are counted. The JSON and the HTML page have whole stacks"));

pub fn finding(finding: &Finding, color: bool) -> String {
    let excerpts = explain::excerpts(finding);
    let level = finding.severity.level();
    let accent = if finding.severity == Severity::Error { RED } else { YELLOW };
    let fixed = finding.fix.edit.iter().filter_map(|edit| edit.at.as_ref());
    let frames = excerpts.iter().filter_map(|excerpt| excerpt.site.frame()).chain(fixed);
    let mut diagnostic = Diagnostic::new(color, accent, frames);
    diagnostic.headline(&format!("{level}[{}]", kind_name(finding.kind)), &finding.headline);
    for excerpt in &excerpts {
        diagnostic.excerpt(excerpt);
    }
    for (heading, note) in explain::notes(finding) {
        diagnostic.note(heading, &note);
    }
    for other in finding.conflicts().skip(1) {
        diagnostic.note("same fix", &format!("{}: {}", kind_name(other.kind), other.brief()));
    }
    diagnostic.fix(&finding.fix);
    diagnostic.into_text()
}

/// The fix of a finding that was printed before its related conflicts changed that fix.
pub fn revised_fix(finding: &Finding, color: bool) -> String {
    let fixed = finding.fix.edit.iter().filter_map(|edit| edit.at.as_ref());
    let mut diagnostic = Diagnostic::new(color, CYAN, fixed);
    let (noun, id) = (finding.severity.noun(), finding.id);
    let message = format!("to cure all the conflicts of {noun} {id}, {}", finding.fix.message);
    diagnostic.fix(&Fix { message, ..finding.fix.clone() });
    diagnostic.page.into_text()
}

pub(super) struct Diagnostic {
    page: Page,
    accent: Style,
    /// The width of the widest line number.
    gutter: usize,
    /// The callers last shown. They are not repeated for the next line of the same function.
    callers: Vec<String>,
}

impl Diagnostic {
    pub fn new<'a>(color: bool, accent: Style, frames: impl Iterator<Item = &'a Frame>) -> Self {
        let widest = frames.map(|frame| frame.line).max().unwrap_or(0);
        Self {
            page: Page::new(color),
            accent,
            gutter: widest.to_string().len(),
            callers: Vec::new(),
        }
    }

    pub fn into_text(self) -> String {
        self.page.into_text() + "\n"
    }

    /// Writes a table under the last note.
    pub fn table(&mut self, table: &Table) {
        self.page.table(&" ".repeat(self.gutter + 3), table, usize::MAX, &[]);
    }

    /// Writes a line under the last note.
    pub fn detail(&mut self, text: &str) {
        self.page.line(format!("{}{text}", " ".repeat(self.gutter + 3)));
    }

    pub fn headline(&mut self, level: &str, text: &str) {
        let (level, text) = (self.page.paint(self.accent, level), self.page.paint(BOLD, text));
        self.page.line(format!("{level}: {text}"));
    }

    /// A line that starts in the gutter, as in `41 | x.add_(1)`.
    fn row(&mut self, number: &str, mark: &str, style: Style, text: &str) {
        let margin = format!("{number:>0$} {mark}", self.gutter);
        self.page.line(format!("{} {text}", self.page.paint(style, margin)));
    }

    fn location(&mut self, place: &str) {
        let arrow = self.page.paint(BLUE, format!("{}-->", " ".repeat(self.gutter)));
        self.page.line(format!("{arrow} {place}"));
    }

    pub fn excerpt(&mut self, Excerpt { site, label, primary }: &Excerpt) {
        let (mark, style) = if *primary { ("^", self.accent) } else { ("-", BLUE) };
        let frame = site.frame();
        self.location(&frame.map_or("(no stack)".to_owned(), Frame::to_string));
        let mut width = 1;
        if let Some((line, source)) = frame.and_then(source) {
            self.row(&line, "|", BLUE, &source);
            width = source.chars().map(columns).sum();
        }
        // A label goes beside a short line, and below a long one.
        if width > 40 {
            self.row("", "|", BLUE, &self.page.paint(style, mark.repeat(width)));
            self.row("", "|", BLUE, &self.page.paint(style, label));
        } else {
            let labelled = format!("{} {label}", mark.repeat(width));
            self.row("", "|", BLUE, &self.page.paint(style, labelled));
        }
        if *primary && let Some(culprit) = site.culprit {
            let (inner, outer) = site.stack.split_at(culprit);
            let callers = callers(outer);
            let mut lines = if callers == self.callers { Vec::new() } else { callers.clone() };
            let (callees, inner): (Vec<_>, Vec<_>) =
                inner.iter().cloned().partition(|frame| frame.native && !frame.library);
            lines.extend((!inner.is_empty()).then(|| format!("by way of {}", folded(&inner))));
            let callees = callees.iter().rev();
            lines.extend(callees.map(|it| format!("in {} of {}", it.function, it.file)));
            for line in lines {
                self.row("", "|", BLUE, &self.page.paint(DIM, format!("  {line}")));
            }
            self.callers = callers;
        }
        self.row("", "|", BLUE, "");
    }

    pub fn note(&mut self, heading: &str, text: &str) {
        let margin = self.page.paint(BLUE, format!("{} =", " ".repeat(self.gutter)));
        let lead = format!("{margin} {}: ", self.page.paint(BOLD, heading));
        self.page.hanging(&lead, self.gutter + heading.len() + 5, text);
    }

    fn fix(&mut self, fix: &Fix) {
        self.page.hanging(&format!("{}: ", self.page.paint(CYAN, "help")), 6, &fix.message);
        let Some(edit) = &fix.edit else { return };
        let code = self.page.paint(GREEN, shortened(&edit.code, SOURCE_WIDTH.size));
        let Some(frame) = &edit.at else { return self.row("", "+", GREEN, &code) };
        let Some((line, source)) = source(frame) else {
            self.location(&format!("{} {frame}", edit.action.side()));
            return self.row("", "+", GREEN, &code);
        };
        self.location(&frame.to_string());
        match edit.action {
            Action::InsertBefore => {
                self.row("", "+", GREEN, &code);
                self.row(&line, "|", BLUE, &source);
            }
            Action::InsertAfter => {
                self.row(&line, "|", BLUE, &source);
                self.row("", "+", GREEN, &code);
            }
            Action::Replace => {
                self.row(&line, "-", RED, &source);
                self.row(&line, "+", GREEN, &code);
            }
        }
    }
}

/// The number and the text of the frame's line.
fn source(frame: &Frame) -> Option<(String, String)> {
    Some((frame.line.to_string(), shortened(frame.source.as_ref()?, SOURCE_WIDTH.size)))
}

fn columns(c: char) -> usize {
    unicode_width::UnicodeWidthChar::width(c).unwrap_or(0)
}

/// The callers of the stack's first frame: the user's own, with the libraries' folded among them.
fn callers(stack: &[Frame]) -> Vec<String> {
    let Some((culprit, outer)) = stack.split_first() else { return Vec::new() };
    // With no frame of the user's, the libraries' frames are all there is to go by.
    let folding = !culprit.library;
    let mut runs = outer.chunk_by(|a, b| folding && a.library && b.library);
    let shown = runs.by_ref().take(CALLERS.size).map(|run| match run {
        [frame] if !(folding && frame.library) => format!("called from {frame}"),
        _ => format!("called through {}", folded(run)),
    });
    let mut lines: Vec<_> = shown.collect();
    if let more @ 1.. = runs.flatten().count() {
        lines.push(format!("and {}", counted(more as u64, "more frame")));
    }
    lines
}

/// Sums up the frames, as in `3 library frames (torch, torch_npu)`.
fn folded(frames: &[Frame]) -> String {
    let mut libraries = Vec::new();
    for frame in frames {
        let library = match frame.installed_path() {
            _ if frame.native => frame.file_name(),
            Some(path) => path.split('/').next().unwrap_or_default(),
            None => "Python",
        };
        if !libraries.contains(&library) && libraries.len() < 3 {
            libraries.push(library);
        }
    }
    format!("{} ({})", counted(frames.len() as u64, "library frame"), libraries.join(", "))
}
