//! Finds the program's own names for its streams and tensors in its source lines.
//!
//! A wrong name in a fix is worse than none. So a name counts only if its line is one plain
//! statement of a known form, in the function that is to be fixed and under the same callers.

use super::python::{self, assignment, call, is_name, mentions, statement};
use crate::ascend;
use crate::finding::{Access, Allocation, Finding, SyncMistake};
use crate::site::{Site, Stream};

/// Gives the name that the code around `at` has for `stream`.
pub fn stream<'a>(finding: &'a Finding, stream: &Stream, at: &Site) -> Option<&'a str> {
    let mistaken = finding.mistake.iter().filter_map(|mistake| match mistake {
        SyncMistake::WaitsForItself { wait }
        | SyncMistake::WaitReversed { wait }
        | SyncMistake::RecordedTooEarly { wait } => Some(wait),
        SyncMistake::RecordStreamOnOwner { .. } => None,
    });
    let mut names: Vec<(&str, &Stream)> = Vec::new();
    for wait in finding.waits.iter().chain(mistaken) {
        let (waited, recorded) = (line_above(&wait.waited, at), line_above(&wait.recorded, at));
        if let Some((waiter, recorder)) = call(waited, "wait_stream") {
            names.extend([(waiter, &wait.waiter), (recorder, &wait.recorder)]);
        }
        names.extend(call(waited, "wait_event").map(|(waiter, _)| (waiter, &wait.waiter)));
        names.extend(call(recorded, "record").map(|(_, on)| (on, &wait.recorder)));
        let made = assignment(recorded).map_or(recorded, |(_, value)| value);
        names.extend(call(made, "record_event").map(|(on, _)| (on, &wait.recorder)));
    }
    for recorded in finding.allocations.iter().flat_map(|block| &block.record_streams) {
        let name = call(line_above(&recorded.site, at), "record_stream").map(|(_, name)| name);
        names.extend(name.zip(recorded.recorded.as_ref()));
    }
    names.extend(finding.accesses.iter().filter_map(|access| stream_argument(access, at)));
    // A loop's variable stands for several streams, and so for none.
    let means_only_it = |name| names.iter().all(|&(other, its)| other != name || its == stream);
    names.iter().map(|&(name, _)| name).find(|&name| is_name(name) && means_only_it(name))
}

/// The `side` of a line that passes `side.npu_stream` to the runtime.
fn stream_argument<'a>(access: &'a Access, at: &Site) -> Option<(&'a str, &'a Stream)> {
    let name = python::sole_owner_of(line_above(&access.site, at), ascend::HANDLE_ATTRIBUTE)?;
    (access.graph.is_none() && !access.is_collective()).then_some((name, &access.stream))
}

/// A variable that holds a block.
pub enum TensorName<'a> {
    /// The variable is the tensor itself.
    Certain(&'a str),
    /// The variable may as well be a tuple, a list or an object that holds the tensor.
    Possible(&'a str),
}

/// Gives the name that the line `at`, which uses `block`, has for its tensor.
pub fn tensor<'a>(block: &'a Allocation, at: &Site) -> Option<TensorName<'a>> {
    let here = at.frame()?;
    let usage = statement(here.source.as_deref()?);
    let usage = assignment(usage).map_or(usage, |(_, value)| value);
    let is_used = |name: &&str| is_name(name) && mentions(usage, name);
    let recorded = block.record_streams.iter().filter_map(|recorded| {
        call(line_above(&recorded.site, at), "record_stream").map(|(tensor, _)| tensor)
    });
    let made = (block.allocated.iter())
        .filter(|site| site.frame() != Some(here))
        .filter_map(|site| assignment(line_above(site, at)))
        .filter_map(|(name, value)| python::is_one_tensor(value).then_some(name));
    if let Some(name) = recorded.chain(made).find(is_used) {
        return Some(TensorName::Certain(name));
    }
    let deleted = block.freed.iter().filter_map(|site| line(site, at).strip_prefix("del "));
    // The tensor may come from a helper, so any frame of its allocation may have named it.
    let returned = (block.allocated.iter().flat_map(|site| &site.stack))
        .filter(|frame| frame.shares_scope(here) && frame.line != here.line)
        .filter_map(|frame| assignment(statement(frame.source.as_deref()?)))
        .map(|(name, _)| name);
    deleted.map(str::trim).chain(returned).find(is_used).map(TensorName::Possible)
}

/// The statement at `site`, or nothing if its variables may not be those of `at`.
pub fn line<'a>(site: &'a Site, at: &Site) -> &'a str {
    let frame = site.frame().filter(|_| site.shares_scope(at));
    statement(frame.and_then(|frame| frame.source.as_deref()).unwrap_or_default())
}

/// Does what `line` does, unless `site` lies below `at`, where its variables may have no value yet.
fn line_above<'a>(site: &'a Site, at: &Site) -> &'a str {
    let number = |site: &Site| site.frame().map(|frame| frame.line);
    if number(site) <= number(at) { line(site, at) } else { "" }
}
