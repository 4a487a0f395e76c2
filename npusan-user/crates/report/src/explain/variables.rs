//! Reads the program's own names for its streams and tensors off its source lines.
//!
//! A wrong name in a fix is worse than none. So a name counts only if its line is one plain
//! statement of a known form, in the same function as the line to be fixed.

use crate::finding::{Allocation, Finding, Slip};
use crate::site::{Frame, Site, Stream};

/// What the code around `at` calls `stream`.
pub fn stream<'a>(finding: &'a Finding, stream: &Stream, at: &Frame) -> Option<&'a str> {
    let slipped = finding.slip.iter().filter_map(|slip| match slip {
        Slip::WaitsForItself { wait }
        | Slip::WaitReversed { wait }
        | Slip::RecordedTooEarly { wait } => Some(wait),
        Slip::RecordStreamOnOwner { .. } => None,
    });
    let mut names: Vec<(&str, &Stream)> = Vec::new();
    for wait in finding.waits.iter().chain(slipped) {
        let (waited, recorded) = (line(&wait.waited, at), line(&wait.recorded, at));
        if let Some((waiter, recorder)) = call(waited, "wait_stream") {
            names.extend([(waiter, &wait.waiter), (recorder, &wait.recorder)]);
        }
        names.extend(call(waited, "wait_event").map(|(waiter, _)| (waiter, &wait.waiter)));
        names.extend(call(recorded, "record").map(|(_, on)| (on, &wait.recorder)));
        let made = assignment(recorded).map_or(recorded, |(_, value)| value);
        names.extend(call(made, "record_event").map(|(on, _)| (on, &wait.recorder)));
    }
    for recorded in finding.allocations.iter().flat_map(|block| &block.record_streams) {
        let name = call(line(&recorded.site, at), "record_stream").map(|(_, name)| name);
        names.extend(name.zip(recorded.recorded.as_ref()));
    }
    // A loop's variable stands for several streams, and so for none.
    let means_only_it = |name| names.iter().all(|&(other, its)| other != name || its == stream);
    names.iter().map(|&(name, _)| name).find(|&name| is_name(name) && means_only_it(name))
}

/// What the line `at`, which uses `block`, calls its tensor.
pub fn tensor<'a>(block: &'a Allocation, at: &Frame) -> Option<&'a str> {
    let usage = statement(at.source.as_deref()?);
    // These take a list, which has no `record_stream`.
    if ["cat(", "concat", "stack(", "_foreach", "all_gather("].iter().any(|f| usage.contains(f)) {
        return None;
    }
    let recorded = block.record_streams.iter().filter_map(|recorded| {
        call(line(&recorded.site, at), "record_stream").map(|(tensor, _)| tensor)
    });
    let deleted = block.freed.iter().filter_map(|site| line(site, at).strip_prefix("del "));
    // The tensor may come from a helper, so any frame of its allocation may have named it.
    let allocated = block.allocated.iter().flat_map(|site| &site.stack);
    let assigned = allocated.filter(|frame| frame.shares_scope(at) && frame.line != at.line);
    let assigned = assigned
        .filter_map(|frame| assignment(statement(frame.source.as_deref()?)))
        .filter(|(_, value)| !value.starts_with(['[', '(', '{']))
        .map(|(name, _)| name);
    let mut names = recorded.chain(deleted.map(str::trim)).chain(assigned);
    names.find(|name| is_name(name) && mentions(usage, name))
}

/// The statement at `site`, if that is in the same function as `at`; else nothing.
pub fn line<'a>(site: &'a Site, at: &Frame) -> &'a str {
    let frame = site.frame().filter(|frame| frame.shares_scope(at));
    statement(frame.and_then(|frame| frame.source.as_deref()).unwrap_or_default())
}

fn statement(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// The receiver and the argument, if the whole statement is `receiver.method(argument)`.
pub fn call<'a>(statement: &'a str, method: &str) -> Option<(&'a str, &'a str)> {
    let (receiver, argument) = statement.strip_suffix(')')?.split_once(&format!(".{method}("))?;
    let is_expression = !receiver.contains([' ', '=', ';']) && is_balanced(receiver);
    (is_expression && is_balanced(argument)).then(|| (receiver, argument.trim()))
}

fn is_balanced(text: &str) -> bool {
    let depth = text.chars().try_fold(0u32, |depth, c| match c {
        '(' | '[' => Some(depth + 1),
        ')' | ']' => depth.checked_sub(1),
        _ => Some(depth),
    });
    depth == Some(0)
}

/// The name and the value of `name = value`. A keyword argument on its own line is not one.
fn assignment(statement: &str) -> Option<(&str, &str)> {
    statement.split_once(" = ").filter(|(name, value)| is_name(name) && !value.ends_with(','))
}

/// `noise`, `self.copy_stream`
fn is_name(text: &str) -> bool {
    text.split('.').all(|part| {
        part.starts_with(|c: char| c.is_alphabetic() || c == '_') && part.chars().all(is_word)
    })
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether the statement uses `name` itself or calls a method of it. If it takes an item or a
/// field, `name` may be a container.
fn mentions(statement: &str, name: &str) -> bool {
    statement.match_indices(name).any(|(start, _)| {
        let (before, after) = (&statement[..start], &statement[start + name.len()..]);
        let is_whole = match after.strip_prefix('.') {
            Some(member) => member.trim_start_matches(is_word).starts_with('('),
            None => !after.starts_with(|c| is_word(c) || "[(=".contains(c)),
        };
        is_whole && !before.ends_with(|c| is_word(c) || c == '.')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_statement_is_a_call() {
        let wait = |line| call(statement(line), "wait_stream");
        assert_eq!(wait("self.s.wait_stream(main)  # why"), Some(("self.s", "main")));
        assert_eq!(
            wait("npu.current_stream().wait_stream(s)"),
            Some(("npu.current_stream()", "s"))
        );
        assert_eq!(wait("if ready: a.wait_stream(b)"), None);
        assert_eq!(wait("a.wait_stream(b); c.wait_stream(d)"), None);
        assert_eq!(wait("a.wait_stream("), None);
    }

    #[test]
    fn a_container_or_a_longer_name_is_no_mention() {
        for line in ["x + 1", "y.add_(x)", "x.add_(1)", "f(out=x)"] {
            assert!(mentions(line, "x"), "{line}");
        }
        for line in ["x[0] + 1", "x.values + 1", "max + xs", "self.x + 1", "f(x=1)", "x(1)"] {
            assert!(!mentions(line, "x"), "{line}");
        }
    }
}
