//! Suggests the one line that would put a finding right.
//!
//! The line uses a name of the program's only where `variables` is sure of it. Anything else is a
//! placeholder in angle brackets, and the message says what each placeholder stands for.

use super::python::{self, call, statement};
use super::variables::{self, TensorName, line};
use super::{Story, block, freed, streams};
use crate::ascend::{self, Api};
use crate::finding::{Access, Action, Edit, Finding, Fix, SyncMistake, Wait, WaitPlace};
use crate::site::{Frame, Site, Stream};

pub fn suggest(story: Story, finding: &Finding) -> Fix {
    let mut advisor = Advisor { finding, api: api(finding), legend: Vec::new() };
    match story {
        Story::Race(first, second) | Story::Reuse(first, second) => advisor.order(first, second),
        Story::Unrecorded(access) => advisor.record(access),
        Story::UsesFreed(access) => keep_alive(access, finding),
        Story::FreedWhilePending(access) => {
            let message = format!("wait for {} before the free", access.stream);
            advisor.synchronize(message, access, freed(finding).unwrap_or(&access.site))
        }
        Story::Refilled(upload) => advisor.guard_upload(upload),
        Story::Touched(copy, touch) if finding.wait_place == WaitPlace::AfterFirst => {
            advisor.wait_after(copy, touch)
        }
        Story::Touched(copy, touch) => {
            advisor.synchronize(format!("wait for {} before (2)", copy.stream), copy, &touch.site)
        }
        Story::Recycled(copy) => {
            let message = format!("keep the pinned tensor until {} has done (1)", copy.stream);
            match freed(finding) {
                Some(site) => advisor.synchronize(format!("{message}, or wait for it"), copy, site),
                None => words(message),
            }
        }
        Story::Overtakes(_, first, second) if first.graph.is_some() && !finding.first_is_held => {
            advisor.synchronize(
                "wait for the last replay before (2)".to_owned(),
                first,
                second.issued(),
            )
        }
        // The next replay is already waiting for (2), so a wait before (2) would never end.
        Story::Overtakes(_, first, _) if first.graph.is_some() => {
            let message = "wait for the last replay before the next one is issued".to_owned();
            let stream = advisor.own_stream(first);
            let code = advisor.api.synchronize_stream(&stream);
            advisor.edit(message, Action::InsertBefore, code, first.issued().frame())
        }
        Story::Overtakes(_, first, second) => {
            words(format!("make {} wait for {} between (1) and (2)", second.stream, first.stream))
        }
    }
}

fn keep_alive(access: &Access, finding: &Finding) -> Fix {
    let advice = match &access.graph {
        Some(node) => format!(
            "keep a reference to the tensor for as long as graph {} is replayed, or capture the \
             graph again",
            node.number
        ),
        None => "keep the memory until after its last use".to_owned(),
    };
    words(in_native_code(finding).map_or(advice.clone(), |place| format!("{place}: {advice}")))
}

/// Says where the fix belongs, if the tensor is one that a library's C++ code holds and frees.
fn in_native_code(finding: &Finding) -> Option<String> {
    let (freed, allocated) = (freed(finding)?, block(finding)?.allocated.as_ref());
    // A tensor that another Python line made is within the reach of a fix in Python.
    let is_its_own = allocated.is_none_or(|site| site.frame() == freed.frame());
    let frame = freed.native_callee().filter(|_| is_its_own)?;
    let (function, library) = (&frame.function, frame.file_name());
    Some(format!("the tensor is freed by C++ code, so the fix belongs in {function} of {library}"))
}

/// Tells whether the program calls the runtime itself. Autograd's stacks are native too, but its
/// blocks come from a pool.
fn api(finding: &Finding) -> Api {
    let mut frames = finding.accesses.iter().flat_map(|access| &access.site.stack).peekable();
    let is_native = frames.peek().is_some()
        && frames
            .all(|frame| frame.native && !frame.file_name().starts_with(ascend::FRAMEWORK_LIBRARY))
        && finding.allocations.iter().all(|block| block.owner.is_none());
    if is_native { Api::Runtime } else { Api::Framework }
}

/// Whether the statement only records an event, and so can be moved.
fn is_record(statement: &str) -> bool {
    let value = statement.split_once(" = ").map_or(statement, |(_, value)| value);
    call(value, "record").or(call(value, "record_event")).is_some()
}

/// Whether a line that is put after the frame's statement runs straight after it.
fn can_be_followed(frame: &Frame) -> bool {
    let line = statement(frame.source.as_deref().unwrap_or_default());
    let leaves = line.starts_with("return ") || line.ends_with(':');
    !leaves && !frame.function.ends_with("<lambda>")
}

fn words(message: String) -> Fix {
    Fix { message, ..Fix::default() }
}

struct Advisor<'a> {
    finding: &'a Finding,
    api: Api,
    /// A clause for each placeholder that has been used.
    legend: Vec<String>,
}

impl<'a> Advisor<'a> {
    fn order(&mut self, first: &Access, second: &Access) -> Fix {
        let site = second.issued();
        if self.finding.wait_place == WaitPlace::AfterFirst {
            return self.wait_after(first, second);
        }
        if first.is_collective() && self.api == Api::Framework {
            return self.wait_for_collective("wait for the collective before (2)", site);
        }
        if second.stream.is_host() {
            return self.synchronize(format!("wait for {} before (2)", first.stream), first, site);
        }
        if let (Some(a), Some(b)) = (&first.graph, &second.graph)
            && a.number == b.number
            && first.issued().time_ns == site.time_ns
        {
            return words(
                "while capturing, make (2)'s stream wait for (1)'s before (2)".to_owned(),
            );
        }
        if let Some(fix) = self.mend_mistake(first) {
            return fix;
        }
        let awaited = self.stream_elsewhere(first, site);
        // A collective waits for the stream that is current where it is called.
        let (waiter, code_for_waiter) = match second.is_collective() && self.api == Api::Framework {
            true => ("the current stream", ascend::current_stream(None)),
            false => (second.stream.name.as_str(), self.own_stream(second)),
        };
        let code = self.api.wait_stream(&code_for_waiter, &awaited);
        let message = format!("make {waiter} wait for {} before (2)", first.stream);
        self.edit(message, Action::InsertBefore, code, site.frame())
    }

    /// The one place that is known to precede every access that conflicts with `first`.
    fn wait_after(&mut self, first: &Access, second: &Access) -> Fix {
        let (site, waiter) = (first.issued(), &second.stream);
        let message = format!(
            "make {waiter} wait for {} after (1), or at a later line that runs before each of the \
             conflicting accesses",
            first.stream
        );
        let Some(frame) = site.frame().filter(|frame| can_be_followed(frame)) else {
            return words(message);
        };
        let awaited = self.own_stream(first);
        let code = match waiter.is_host() {
            true => self.api.synchronize_stream(&awaited),
            false => self.api.wait_stream(&self.stream_elsewhere(second, site), &awaited),
        };
        self.edit(message, Action::InsertAfter, code, Some(frame))
    }

    /// Corrects the program's own wait, if that comes after all the work that it has to cover.
    fn mend_mistake(&mut self, first: &Access) -> Option<Fix> {
        let last = self.last_to_cover()?.issued();
        let in_time = |wait: &Wait| wait.waited.time_ns > last.time_ns;
        match self.finding.mistake.as_ref()? {
            SyncMistake::WaitsForItself { wait } if in_time(wait) => {
                let site = &wait.waited;
                let (waiter, _) = call(line(site, site), "wait_stream")?;
                let code = format!("{waiter}.wait_stream({})", self.stream_elsewhere(first, site));
                let message = format!("wait for {} instead", first.stream);
                Some(self.edit(message, Action::Replace, code, site.frame()))
            }
            SyncMistake::RecordedTooEarly { wait } if in_time(wait) => {
                let code = Some(line(&wait.recorded, last)).filter(|code| is_record(code))?;
                // With no stream named, `record()` takes the current one.
                let takes_current = code.ends_with(".record()") || code.contains("current_stream(");
                let frame = last.frame().filter(|frame| can_be_followed(frame))?;
                let message = format!(
                    "record the event after all the work that it has to cover, rather than at {}",
                    wait.recorded.brief()?
                );
                (!takes_current || streams::is_current(self.last_to_cover()?))
                    .then(|| self.edit(message, Action::InsertAfter, code.to_owned(), Some(frame)))
            }
            _ => None,
        }
    }

    /// The latest of the group's first accesses. `None` if they are not all of one step, so that
    /// their order is not known.
    fn last_to_cover(&self) -> Option<&'a Access> {
        let first = self.finding.accesses.first()?;
        self.finding.related.iter().try_fold(first, |last, other| {
            let (work, second) = (other.accesses.first()?, self.finding.accesses.get(1)?);
            let (at, limit) = (work.issued(), second.issued());
            let is_alike = work.stream == first.stream && at.thread == first.issued().thread;
            (is_alike && at.time_ns < limit.time_ns)
                .then_some(if at.time_ns > last.issued().time_ns { work } else { last })
        })
    }

    fn record(&mut self, access: &Access) -> Fix {
        let (user, site) = (&access.stream, access.issued());
        if let Some(SyncMistake::RecordStreamOnOwner { call: wrong }) = &self.finding.mistake
            && let Some((tensor, _)) = call(line(wrong, wrong), "record_stream")
        {
            // The stream may have a name only by the time that it is used.
            let is_named = |site| variables::stream(self.finding, user, site).is_some();
            let (action, at) = match !is_named(wrong) && is_named(site) && wrong.shares_scope(site)
            {
                true => (Action::InsertBefore, site),
                false => (Action::Replace, wrong),
            };
            let code = format!("{tensor}.record_stream({})", self.stream_elsewhere(access, at));
            return self.edit(
                format!("name {user}, which uses the tensor"),
                action,
                code,
                at.frame(),
            );
        }
        // An owner that waits for itself was meant to wait for this use, which would be enough.
        if matches!(self.finding.mistake, Some(SyncMistake::WaitsForItself { .. }))
            && let Some(fix) = self.mend_mistake(access)
        {
            return fix;
        }
        if access.is_collective() {
            let site = freed(self.finding).unwrap_or(site);
            return self
                .wait_for_collective("wait for the collective before the tensor is freed", site);
        }
        if let Some(place) = in_native_code(self.finding) {
            return words(format!("{place}: call record_stream on it there, with {user}"));
        }
        // The call goes before the use, since that line may return or drop the last reference.
        let code = format!("{}.record_stream({})", self.tensor(site), self.own_stream(access));
        let message = format!("tell the allocator that {user} uses the tensor");
        self.edit(message, Action::InsertBefore, code, site.frame())
    }

    fn wait_for_collective(&mut self, message: &str, site: &Site) -> Fix {
        self.legend.push("<work> is the handle that it returned".to_owned());
        let code = "<work>.wait()".to_owned();
        self.edit(message.to_owned(), Action::InsertBefore, code, site.frame())
    }

    fn synchronize(&mut self, message: String, access: &Access, site: &Site) -> Fix {
        let stream = self.stream_elsewhere(access, site);
        let code = self.api.synchronize_stream(&stream);
        self.edit(message, Action::InsertBefore, code, site.frame())
    }

    fn guard_upload(&mut self, upload: &'a Access) -> Fix {
        let wait = self.api.synchronize_event("uploaded");
        let message = format!(
            "record an event after the step's last upload, and call `{wait}` before changing any \
             buffer that it uploaded"
        );
        let Some(last) = self.last_to_cover() else { return words(message) };
        let site = last.issued();
        // After a helper that returns its upload, the event is recorded by the caller.
        let mut outwards = site.stack.iter().skip(site.culprit.unwrap_or(0));
        let frame = outwards.find(|frame| !frame.library && can_be_followed(frame));
        let frame = frame.or(site.frame());
        let stream = match frame == site.frame() {
            true => self.own_stream(last),
            false => self.placeholder(upload),
        };
        let code = self.api.record_event("uploaded", &stream);
        self.edit(message, Action::InsertAfter, code, frame)
    }

    /// The stream of `access`, as code for the line that issued it.
    fn own_stream(&mut self, access: &Access) -> String {
        let is_named = variables::stream(self.finding, &access.stream, access.issued()).is_some();
        if is_named || !streams::is_current(access) {
            return self.stream_elsewhere(access, access.issued());
        }
        // Each device has a current stream of its own.
        let mut devices = self.finding.accesses.iter().filter_map(|other| other.stream.device);
        ascend::current_stream(access.stream.device.filter(|&own| devices.any(|it| it != own)))
    }

    /// The stream of `access`, as code for a line at which another stream may be current.
    fn stream_elsewhere(&mut self, access: &Access, site: &Site) -> String {
        match variables::stream(self.finding, &access.stream, site) {
            Some(name) => name.to_owned(),
            None => self.placeholder(access),
        }
    }

    fn placeholder(&mut self, access: &Access) -> String {
        let stream: &Stream = &access.stream;
        let is_first = self.finding.accesses.first().is_some_and(|first| first.stream == *stream);
        let label = if is_first { "(1)" } else { "(2)" };
        let meaning = match &access.graph {
            Some(node) if node.replay.is_some() => {
                let at = access.issued().brief().map(|line| format!(" at {line}"));
                format!("the one that replays graph {}{}", node.number, at.unwrap_or_default())
            }
            _ if streams::is_current(access) => format!("the one that is current at {label}"),
            _ => format!("the one that {label} is given to"),
        };
        self.legend.push(format!("<{stream}> is {meaning}"));
        format!("<{stream}>")
    }

    /// The block's tensor, as code for the line that uses it.
    fn tensor(&mut self, site: &Site) -> String {
        let block = block(self.finding);
        let hint = match block.and_then(|block| variables::tensor(block, site)) {
            Some(TensorName::Certain(name)) => return name.to_owned(),
            Some(TensorName::Possible(name)) => format!(", perhaps `{name}` or a part of it"),
            None => String::new(),
        };
        let allocated = block.and_then(|block| block.allocated.as_ref()?.brief());
        let origin =
            allocated.map_or("that (1) uses".to_owned(), |at| format!("allocated at {at}"));
        self.legend.push(format!("<tensor> is the one {origin}{hint}"));
        "<tensor>".to_owned()
    }

    fn edit(&mut self, message: String, action: Action, code: String, at: Option<&Frame>) -> Fix {
        let mut clauses = vec![message];
        clauses.append(&mut self.legend);
        let source = at.and_then(|frame| frame.source.as_deref());
        if source.is_some_and(|source| python::is_fragment(statement(source))) {
            let side = if action == Action::InsertAfter { "after" } else { "before" };
            clauses.push(format!("the new line goes {side} the whole statement"));
        }
        let edit = Some(Edit { action, code, at: at.cloned() });
        Fix { message: clauses.join("; "), edit, revised: false }
    }
}
