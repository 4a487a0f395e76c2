//! Writes the rules that would hide a report's findings.

use std::fmt::Write;

use glob::Pattern;

use crate::finding::{Finding, kind_name};

const PREAMBLE: &str = "\
# Written by `npusan --gen-suppressions`. Pass it back with `--suppressions FILE`.
# Keep only the rules for findings that you accept, and give each a reason of your own.
";

/// Each rule names its line by the text and not the number, so that it outlives edits above it.
pub fn generate(findings: &[Finding]) -> String {
    let mut file = PREAMBLE.to_owned();
    for finding in findings.iter().flat_map(Finding::conflicts) {
        let at_fault = finding.kind.accesses_at_fault();
        let Some(access) = finding.accesses.iter().take(at_fault).next_back() else { continue };
        let mut keys = vec![("kind", kind_name(finding.kind).to_owned())];
        keys.push(("operator", operator_glob(&access.op)));
        if let Some(frame) = access.site.frame() {
            keys.push(("file", literal(frame.installed_path().unwrap_or(frame.file_name()))));
            keys.push(("function", literal(&frame.function)));
            keys.push(match &frame.source {
                Some(source) => ("source", literal(source)),
                None => ("line", frame.line.to_string()),
            });
        }
        keys.push((
            "reason",
            format!("Not reviewed: {}", finding.headline.replace('\u{fffd}', "?")),
        ));
        file += "\n[[suppression]]\n";
        for (key, value) in keys.into_iter().filter(|(_, value)| !value.is_empty()) {
            _ = writeln!(file, "{key} = {}", toml::Value::String(value));
        }
    }
    file
}

/// A kernel's name can end in its handle, which differs from run to run.
fn operator_glob(name: &str) -> String {
    name.split_once(" (0x").map_or(literal(name), |(stable, _)| literal(stable) + " (0x*")
}

/// The glob that matches just `text`. A file may not hold U+FFFD, the mark of a bad encoding.
fn literal(text: &str) -> String {
    Pattern::escape(text.trim()).replace('\u{fffd}', "?")
}
