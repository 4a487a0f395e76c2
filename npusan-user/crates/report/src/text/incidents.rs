//! What goes wrong besides findings, told when it happens: a failed call, a stall, a lack of memory.

use npusan_activity::limit;
use npusan_observe::units::counted;

use super::diagnostic::Diagnostic;
use super::page::YELLOW;
use crate::explain::Excerpt;
use crate::site::Site;
use crate::stalls::Thread;
use crate::suspects::Suspect;
use crate::{Failure, OutOfMemory, Stall, tables};

limit!(THREADS = "shown threads": 6, "threads of a stalled process on the terminal",
    Detail("The rest are counted. The JSON and the HTML page have them all"));
limit!(FRAMES = "shown frames": 8, "frames of each stack of a stalled process",
    Detail("The rest are counted"));

pub fn failure(failure: &Failure, color: bool) -> String {
    let headline = ("failed call", failure.headline());
    let mut diagnostic = begin(headline, &failure.site, "the error surfaced here", &[], color);
    diagnostic.note("process", &failure.process.to_string());
    let note = ("suspects", "if the device faulted, these launches were not yet known to be done");
    pending(&mut diagnostic, note, &failure.pending, failure.pending_omitted);
    diagnostic.into_text()
}

pub fn stall(stall: &Stall, in_brief: bool, color: bool) -> String {
    if in_brief {
        let mut diagnostic = Diagnostic::new(color, YELLOW, [].into_iter());
        diagnostic.headline("stall", &stall.brief());
        return diagnostic.into_text();
    }
    let waits = stall.unmet_waits.iter();
    let waits: Vec<_> = waits
        .map(|wait| Excerpt { site: &wait.site, label: wait.label(), primary: true })
        .collect();
    let label = format!("thread {} waits here", stall.site.thread);
    let mut diagnostic = begin(("stall", stall.headline()), &stall.site, &label, &waits, color);
    diagnostic.note("process", &stall.process.to_string());
    let note = ("waits for", "these launches are not yet known to be done");
    pending(&mut diagnostic, note, &stall.pending, stall.pending_omitted);
    if !stall.ranks.is_empty() {
        let alike = || "all that npusan watches stand at the same point".to_owned();
        diagnostic.note("ranks", &stall.odd_ranks().unwrap_or_else(alike));
        diagnostic.table(&tables::ranks(&stall.ranks));
    }
    threads(&mut diagnostic, &stall.threads);
    diagnostic.into_text()
}

pub fn out_of_memory(shortage: &OutOfMemory, color: bool) -> String {
    let headline = ("out of memory", shortage.headline());
    let mut diagnostic = begin(headline, &shortage.site, "asked for here", &[], color);
    diagnostic.note("process", &shortage.process.to_string());
    diagnostic.note("memory", &shortage.balance());
    for (heading, text, holders) in [
        ("holders", "these lines hold the most", &shortage.holders),
        ("delayed", "these blocks are freed, but record_stream delays them", &shortage.delayed),
    ] {
        if !holders.is_empty() {
            diagnostic.note(heading, text);
            diagnostic.table(&tables::holders(holders));
        }
    }
    diagnostic.into_text()
}

/// Writes the headline, the line at `site`, and then the `others`.
fn begin(
    (level, headline): (&str, String),
    site: &Site,
    label: &str,
    others: &[Excerpt],
    color: bool,
) -> Diagnostic {
    let own = Excerpt { site, label: label.to_owned(), primary: true };
    let excerpts = || [&own].into_iter().chain(others);
    let mut diagnostic =
        Diagnostic::new(color, YELLOW, excerpts().filter_map(|it| it.site.frame()));
    diagnostic.headline(level, &headline);
    excerpts().for_each(|excerpt| diagnostic.excerpt(excerpt));
    diagnostic
}

fn pending(diagnostic: &mut Diagnostic, note: (&str, &str), launches: &[Suspect], omitted: u64) {
    if !launches.is_empty() {
        diagnostic.note(note.0, note.1);
        diagnostic.table(&tables::suspects(launches));
    }
    if omitted > 0 {
        diagnostic.detail(&format!("and {}", counted(omitted, "other launch")));
    }
}

/// Those that wait for the device come first. A thread that neither waits nor runs Python is most
/// often one of a pool, and is only counted.
fn threads(diagnostic: &mut Diagnostic, all: &[Thread]) {
    let is_telling = |thread: &&Thread| thread.call.is_some() || !thread.python_stack.is_empty();
    let mut shown: Vec<_> = all.iter().filter(is_telling).collect();
    shown.sort_by_key(|thread| thread.call.is_none());
    shown.truncate(THREADS.size);
    for thread in &shown {
        diagnostic.note("stack", &thread.heading());
        for stack in [&thread.native_stack, &thread.python_stack] {
            stack.iter().take(FRAMES.size).for_each(|frame| diagnostic.detail(&frame.to_string()));
            if let more @ 1.. = stack.len().saturating_sub(FRAMES.size) {
                diagnostic.detail(&format!("and {}", counted(more as u64, "more frame")));
            }
        }
    }
    if let more @ 1.. = all.len() - shown.len() {
        diagnostic.note("threads", &format!("--json and --html list {more} more"));
    }
}
