//! One finding on the page.

use std::fmt::{self, Formatter};

use npusan_observe::units::{counted, times};

use super::{Text, picture};
use crate::explain::{self, Excerpt};
use crate::finding::{Action, Conflict, Fix};
use crate::site::{Frame, Site};
use crate::{Finding, Severity, kind_name};

pub fn article(f: &mut Formatter, finding: &Finding) -> fmt::Result {
    let Finding { id, severity, .. } = finding;
    let class = if *severity == Severity::Error { "error" } else { "warning" };
    let (noun, kind) = (severity.noun(), kind_name(finding.kind));
    writeln!(f, r#"<article class="{class}" id="{noun}-{id}">"#)?;
    writeln!(f, "<h3><span>{kind}</span> {}</h3>", Text(&finding.headline))?;
    writeln!(f, r#"<p class="meta">{noun} {id}, hit {}</p>"#, times(finding.count))?;
    picture::draw(f, finding)?;
    for Excerpt { site, label, primary } in explain::excerpts(finding) {
        excerpt(f, site, &label, primary)?;
    }
    writeln!(f, "<dl>")?;
    for (heading, note) in explain::notes(finding) {
        writeln!(f, "<dt>{heading}</dt><dd>{}</dd>", Text(note))?;
    }
    writeln!(f, "</dl>")?;
    fix(f, &finding.fix)?;
    finding.conflicts().skip(1).try_for_each(|other| related(f, other))?;
    writeln!(f, "</article>")
}

fn related(f: &mut Formatter, conflict: Conflict) -> fmt::Result {
    let (kind, headline) = (kind_name(conflict.kind), Text(conflict.headline));
    let hit = times(conflict.count);
    writeln!(f, "<details><summary>The same fix cures a {kind}, hit {hit}: {headline}</summary>")?;
    for (access, number) in conflict.accesses.iter().zip(1..) {
        excerpt(f, &access.site, &explain::label(access, number), true)?;
    }
    writeln!(f, "</details>")
}

pub fn excerpt(f: &mut Formatter, site: &Site, label: &str, primary: bool) -> fmt::Result {
    let class = if primary { "excerpt primary" } else { "excerpt" };
    writeln!(f, r#"<div class="{class}"><p class="label">{}</p>"#, Text(label))?;
    if let Some(frame) = site.frame() {
        source(f, frame, "")?;
        let frames = counted(site.stack.len() as u64, "frame");
        writeln!(f, "<details><summary>{} ({frames})</summary><ol>", Text(frame))?;
        for frame in &site.stack {
            let class = if frame.library { r#" class="library""# } else { "" };
            let source = Text(frame.source.as_deref().unwrap_or_default());
            writeln!(f, "<li{class}>{} <code>{source}</code></li>", Text(frame))?;
        }
        writeln!(f, "</ol></details>")?;
    }
    writeln!(f, "</div>")
}

fn source(f: &mut Formatter, frame: &Frame, class: &str) -> fmt::Result {
    let Some(source) = &frame.source else { return Ok(()) };
    writeln!(f, r#"<pre class="{class}"><b>{}</b>{}</pre>"#, frame.line, Text(source))
}

fn fix(f: &mut Formatter, fix: &Fix) -> fmt::Result {
    writeln!(f, r#"<div class="excerpt fix"><p class="label">fix: {}</p>"#, Text(&fix.message))?;
    if let Some(edit) = &fix.edit {
        let old = |f: &mut Formatter, class| edit.at.iter().try_for_each(|at| source(f, at, class));
        let (side, leads) = match edit.action {
            Action::InsertBefore => ("before", true),
            Action::InsertAfter => ("after", false),
            Action::Replace => ("instead of", false),
        };
        if !leads {
            old(f, if edit.action == Action::Replace { "removed" } else { "" })?;
        }
        writeln!(f, r#"<pre class="added"><b>+</b>{}</pre>"#, Text(&edit.code))?;
        if leads {
            old(f, "")?;
        }
        if let Some(at) = &edit.at {
            writeln!(f, r#"<p class="meta">{side} {}</p>"#, Text(at))?;
        }
    }
    writeln!(f, "</div>")
}
