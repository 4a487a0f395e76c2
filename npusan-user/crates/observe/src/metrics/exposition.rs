//! Prometheus's text format.

use std::fmt::{Display, Write};

#[derive(Clone, Copy)]
pub enum Type {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Default)]
pub struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// Starts the family that the next samples belong to.
    pub fn family(&mut self, name: &'static str, kind: Type, help: &str) {
        let kind = match kind {
            Type::Counter => "counter",
            Type::Gauge => "gauge",
            Type::Histogram => "histogram",
        };
        _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.family = name;
    }

    /// Labels with empty values are left out.
    pub fn sample(&mut self, suffix: &str, labels: &[&[(&str, &str)]], value: impl Display) {
        self.text.extend([self.family, suffix]);
        let mut before = '{';
        for (name, text) in labels.iter().copied().flatten().filter(|(_, text)| !text.is_empty()) {
            _ = write!(self.text, "{}{name}=\"", std::mem::replace(&mut before, ','));
            for c in text.chars() {
                match c {
                    '\n' => self.text.push_str("\\n"),
                    '"' | '\\' => self.text.extend(['\\', c]),
                    _ => self.text.push(c),
                }
            }
            self.text.push('"');
        }
        _ = writeln!(self.text, "{} {value}", if before == ',' { "}" } else { "" });
    }

    /// A family of one sample, with no labels.
    pub fn single(&mut self, name: &'static str, kind: Type, help: &str, value: impl Display) {
        self.family(name, kind, help);
        self.sample("", &[], value);
    }

    pub fn into_text(self) -> String {
        self.text
    }
}
