//! `--sarif`: the findings in SARIF 2.1.0, which code hosts show on the lines of a pull request.

use std::path::Path;

use npusan_check::FindingKind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Format, Holds, from_report};
use crate::explain::{self, Excerpt};
use crate::finding::KINDS;
use crate::site::Frame;
use crate::{Doubt, Finding, Report, kind_name};

inventory::submit!(Format {
    option: "sarif",
    help: "Write the findings as SARIF, with paths relative to the current directory",
    holds: Holds::Findings,
    start: |file, _| from_report(file, |report, file| {
        crate::json::pretty(&log(report, &std::env::current_dir()?), file)
    }),
});

/// The characters that are escaped in the path of a URI.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ROOT: &str = "%SRCROOT%";

fn log(report: &Report, root: &Path) -> Value {
    let findings = report.findings.iter().chain(&report.warnings);
    let root_path = root.join("").to_string_lossy().into_owned();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "npusan", "version": report.version, "rules": KINDS.map(rule)}},
            "originalUriBaseIds": {ROOT: {"uri": format!("file://{}", escaped(&root_path))}},
            "invocations": [{
                "executionSuccessful": true,
                "toolExecutionNotifications": report.doubts.iter().map(notification).collect::<Value>(),
            }],
            "results": findings.map(|finding| result(finding, root)).collect::<Value>(),
        }],
    })
}

fn rule(kind: FindingKind) -> Value {
    let text = match kind {
        FindingKind::DataRace => "Two unordered accesses to the same bytes, at least one a write",
        FindingKind::MissingRecordStream => "A block is freed while another stream may be using it",
        FindingKind::UseAfterFree => "Memory is used after it has been freed",
        FindingKind::HostBufferRace => "The host uses a pinned buffer while a copy may be pending",
        FindingKind::EventRace => "What a wait or an update reaches depends on timing",
    };
    json!({"id": kind_name(kind), "shortDescription": {"text": text}})
}

fn notification(doubt: &Doubt) -> Value {
    json!({
        "level": if doubt.allowed { "note" } else { "warning" },
        "descriptor": {"id": doubt.kind.name()},
        "message": message(&doubt.line()),
    })
}

fn result(finding: &Finding, root: &Path) -> Value {
    let excerpts = explain::excerpts(finding);
    let lines = || excerpts.iter().filter_map(|excerpt| Some((excerpt, excerpt.site.frame()?)));
    // A code host can show only the project's own lines. Of those, the last at fault is marked.
    let rank = |(excerpt, frame): &(&Excerpt, &Frame)| {
        (relative(frame, root).is_some() && frame.installed_path().is_none(), excerpt.primary)
    };
    let own = lines().max_by_key(rank).map(|(excerpt, frame)| location(excerpt, frame, root));
    let related = lines().zip(1..).map(|((excerpt, frame), id)| {
        let mut location = location(excerpt, frame, root);
        location["id"] = json!(id);
        location
    });
    let Finding { headline, why, fix, .. } = finding;
    let code = fix.edit.as_ref().map(|edit| format!(": {}", edit.code)).unwrap_or_default();
    json!({
        "ruleId": kind_name(finding.kind),
        "level": finding.severity.level(),
        "message": message(&format!("{headline}. Why: {why}. Fix: {}{code}", fix.message)),
        "locations": own.into_iter().collect::<Value>(),
        "relatedLocations": related.collect::<Value>(),
        "partialFingerprints": {"npusanLines/v1": fingerprint(finding)},
        "occurrenceCount": finding.count.max(1),
    })
}

fn location(excerpt: &Excerpt, frame: &Frame, root: &Path) -> Value {
    let artifact = match relative(frame, root) {
        Some(path) => json!({"uri": escaped(path), "uriBaseId": ROOT}),
        None => json!({"uri": format!("file://{}", escaped(&frame.file))}),
    };
    let mut physical = json!({"artifactLocation": artifact});
    if frame.line > 0 {
        physical["region"] = json!({"startLine": frame.line});
    }
    json!({"physicalLocation": physical, "message": message(&excerpt.label)})
}

fn relative<'a>(frame: &'a Frame, root: &Path) -> Option<&'a str> {
    let path = Path::new(&frame.file);
    if path.is_absolute() { path.strip_prefix(root).ok()?.to_str() } else { Some(&frame.file) }
}

/// It holds no line number, so that a finding stays the same one when lines are added above it.
fn fingerprint(finding: &Finding) -> String {
    let at_fault = finding.kind.accesses_at_fault();
    let accesses = finding.accesses.iter().take(at_fault).map(|access| {
        let function = access.site.frame().map_or("", |frame| &frame.function);
        format!("{} in {function}: {}", access.op, access.site.source())
    });
    let mut accesses: Vec<_> = accesses.collect();
    accesses.sort();
    accesses.join("; ")
}

/// In SARIF, square brackets make a link, and braces a placeholder.
fn message(text: &str) -> Value {
    let text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

fn escaped(path: &str) -> String {
    utf8_percent_encode(path, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Program;

    #[test]
    fn a_line_below_the_root_is_relative_and_any_other_is_absolute() {
        let report = Program::new().race(0x1000).report();
        let place = |root| {
            let log = log(&report, Path::new(root));
            log["runs"][0]["results"][0]["locations"][0]["physicalLocation"].clone()
        };
        assert_eq!(
            place("/srv")["artifactLocation"],
            json!({"uri": "app/serve.py", "uriBaseId": ROOT})
        );
        assert_eq!(place("/srv")["region"]["startLine"], 13);
        assert_eq!(place("/sr")["artifactLocation"], json!({"uri": "file:///srv/app/serve.py"}));
    }

    #[test]
    fn the_targets_text_makes_no_link() {
        assert_eq!(message("[a](b) {0}")["text"], r"\[a\](b) {{0}}");
        assert_eq!(escaped("my app/模#.py"), "my%20app/%E6%A8%A1%23.py");
    }
}
