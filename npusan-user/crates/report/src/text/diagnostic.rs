//! One finding or one failed call, laid out as rustc lays out an error.

use npusan_activity::limit;
use npusan_observe::units::{counted, shortened};

use super::{BLUE, BOLD, CYAN, DIM, GREEN, Page, RED, Style, YELLOW, no_trailer};
use crate::explain::{self, Excerpt};
use crate::finding::{Action, Fix};
use crate::site::Frame;
use crate::{Failure, Finding, Severity, kind_name, tables};

limit!(SOURCE_WIDTH = "shown source": 160, "characters of a source line on the terminal",
    Detail("The middle is left out"));
limit!(CALLERS = "shown callers": 4, "lines of callers under one excerpt on the terminal",
    Detail("The rest are counted. The JSON and the HTML page have whole stacks"));

pub fn finding(finding: &Finding, color: bool) -> String {
    let excerpts = explain::excerpts(finding);
    let (level, accent) = match finding.severity {
        Severity::Error => ("error", RED),
        Severity::Warning => ("warning", YELLOW),
    };
    let fixed = finding.fix.edit.iter().filter_map(|edit| edit.at.as_ref());
    let frames = excerpts.iter().filter_map(|excerpt| excerpt.site.frame()).chain(fixed);
    let mut sheet = Sheet::new(color, accent, frames);
    sheet.headline(&format!("{level}[{}]", kind_name(finding.kind)), &finding.headline);
    for excerpt in &excerpts {
        sheet.excerpt(excerpt);
    }
    for (heading, note) in explain::notes(finding) {
        sheet.note(heading, &note);
    }
    for other in finding.conflicts().skip(1) {
        sheet.note("same fix", &format!("{}: {}", kind_name(other.kind), other.brief()));
    }
    sheet.fix(&finding.fix);
    sheet.page.text + "\n"
}

/// The fix of a finding that was printed before its related conflicts changed that fix.
pub fn revised_fix(finding: &Finding, color: bool) -> String {
    let fixed = finding.fix.edit.iter().filter_map(|edit| edit.at.as_ref());
    let mut sheet = Sheet::new(color, CYAN, fixed);
    let (noun, id) = (finding.severity.noun(), finding.id);
    let message = format!("to cure all the conflicts of {noun} {id}, {}", finding.fix.message);
    sheet.fix(&Fix { message, ..finding.fix.clone() });
    sheet.page.text
}

pub fn failure(failure: &Failure, color: bool) -> String {
    let mut sheet = Sheet::new(color, YELLOW, failure.site.frame().into_iter());
    sheet.headline("failed call", &failure.headline());
    let label = "the error surfaced here".to_owned();
    sheet.excerpt(&Excerpt { site: &failure.site, label, primary: true });
    sheet.note("process", &failure.process.to_string());
    if !failure.pending.is_empty() {
        sheet.note(
            "suspects",
            "if the device faulted, these launches were not yet known to be done",
        );
        let indent = " ".repeat(sheet.gutter + 3);
        sheet.page.table(&indent, &tables::suspects(failure), usize::MAX, no_trailer);
        if failure.pending_omitted > 0 {
            let more = counted(failure.pending_omitted, "other launch");
            sheet.page.line(format!("{indent}and {more}"));
        }
    }
    sheet.page.text + "\n"
}

struct Sheet {
    page: Page,
    accent: Style,
    /// The width of the widest line number.
    gutter: usize,
    /// The callers last shown. They are not repeated for the next line of the same function.
    callers: Vec<String>,
}

impl Sheet {
    fn new<'a>(color: bool, accent: Style, frames: impl Iterator<Item = &'a Frame>) -> Self {
        let widest = frames.map(|frame| frame.line).max().unwrap_or(0);
        Self {
            page: Page::new(color),
            accent,
            gutter: widest.to_string().len(),
            callers: Vec::new(),
        }
    }

    fn headline(&mut self, level: &str, text: &str) {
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

    fn excerpt(&mut self, Excerpt { site, label, primary }: &Excerpt) {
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

    fn note(&mut self, heading: &str, text: &str) {
        let margin = self.page.paint(BLUE, format!("{} =", " ".repeat(self.gutter)));
        let lead = format!("{margin} {}: ", self.page.paint(BOLD, heading));
        self.page.hanging(lead, self.gutter + heading.len() + 5, text);
    }

    fn fix(&mut self, fix: &Fix) {
        self.page.hanging(format!("{}: ", self.page.paint(CYAN, "help")), 6, &fix.message);
        let Some(edit) = &fix.edit else { return };
        let code = self.page.paint(GREEN, shortened(&edit.code, SOURCE_WIDTH.size));
        let Some(frame) = &edit.at else { return self.row("", "+", GREEN, &code) };
        let Some((line, source)) = source(frame) else {
            let side = match edit.action {
                Action::InsertBefore => "before",
                Action::InsertAfter => "after",
                Action::Replace => "instead of",
            };
            self.location(&format!("{side} {frame}"));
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

/// `3 library frames (torch, torch_npu)`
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
