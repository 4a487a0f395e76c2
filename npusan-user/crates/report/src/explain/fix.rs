//! The one line that would put a finding right.

use super::variables::{self, call, line};
use super::{Story, block, freed};
use crate::finding::{Access, Action, Edit, Finding, Fix, Slip, Wait};
use crate::site::{Site, Stream};

pub fn suggest(story: Story, finding: &Finding) -> Fix {
    let advisor = Advisor { finding, native: is_native(finding) };
    match story {
        Story::Race(first, second) | Story::Reuse(first, second) => advisor.order(first, second),
        Story::Unrecorded(access) => advisor.record(access),
        Story::UsesFreed(access) => words(match &access.graph {
            Some(node) => format!(
                "keep a reference to the tensor for as long as graph {} is replayed, or capture \
                 the graph again",
                node.number
            ),
            None => "keep the memory until after its last use".to_owned(),
        }),
        Story::FreedWhilePending(access) => {
            let message = format!("wait for {} before the free", access.stream);
            advisor.synchronize(message, &access.stream, freed(finding).unwrap_or(&access.site))
        }
        Story::Refilled(upload) => advisor.guard_upload(upload),
    }
}

/// Whether the program calls CANN itself. Autograd's stacks are native too, but its blocks come
/// from a pool.
fn is_native(finding: &Finding) -> bool {
    let mut frames = finding.accesses.iter().flat_map(|access| &access.site.stack).peekable();
    frames.peek().is_some()
        && frames.all(|frame| frame.native && !frame.file_name().starts_with("libtorch"))
        && finding.allocations.iter().all(|block| block.owner.is_none())
}

fn is_on_current_stream(access: &Access) -> bool {
    !access.collective && access.issued().frame().is_some_and(|frame| !frame.native)
}

/// Whether the statement only records an event, and so can be moved.
fn is_record(statement: &str) -> bool {
    let value = statement.split_once(" = ").map_or(statement, |(_, value)| value);
    call(value, "record").or(call(value, "record_event")).is_some()
}

fn words(message: String) -> Fix {
    Fix { message, edit: None }
}

fn edit(message: String, action: Action, code: String, site: &Site) -> Fix {
    Fix { message, edit: Some(Edit { action, code, at: site.frame().cloned() }) }
}

struct Advisor<'a> {
    finding: &'a Finding,
    native: bool,
}

impl Advisor<'_> {
    fn variable(&self, stream: &Stream, site: &Site) -> Option<&str> {
        variables::stream(self.finding, stream, site.frame()?)
    }

    fn stream(&self, stream: &Stream, site: &Site) -> String {
        self.variable(stream, site).map_or_else(|| format!("<{stream}>"), str::to_owned)
    }

    /// The stream of `access`, as named on the line that issued it.
    fn own_stream(&self, access: &Access) -> String {
        match self.variable(&access.stream, access.issued()) {
            None if is_on_current_stream(access) => "torch.npu.current_stream()".to_owned(),
            _ => self.stream(&access.stream, access.issued()),
        }
    }

    /// Says where to get the stream of (1) from, if `site` has no name for it.
    fn legend(&self, first: &Access, site: &Site) -> String {
        match self.variable(&first.stream, site) {
            None if is_on_current_stream(first) => {
                format!("; <{}> is the one that is current at (1)", first.stream)
            }
            _ => String::new(),
        }
    }

    fn order(&self, first: &Access, second: &Access) -> Fix {
        let site = second.issued();
        if first.collective && !self.native {
            let message = "wait for the collective before (2), with the handle that it returned";
            return edit(
                message.to_owned(),
                Action::InsertBefore,
                "<work>.wait()".to_owned(),
                site,
            );
        }
        if second.stream.is_host() {
            let message =
                format!("wait for {} before (2){}", first.stream, self.legend(first, site));
            return self.synchronize(message, &first.stream, site);
        }
        if let (Some(a), Some(b)) = (&first.graph, &second.graph)
            && a.number == b.number
            && first.issued().time_ns == site.time_ns
        {
            return words(
                "while capturing, make (2)'s stream wait for (1)'s before (2)".to_owned(),
            );
        }
        if let Some(fix) = self.mend_slip(first) {
            return fix;
        }
        // A collective waits for the stream that is current where it is called.
        let (waiter, code_for_waiter) = match second.collective && !self.native {
            true => ("the current stream", "torch.npu.current_stream()".to_owned()),
            false => (second.stream.name.as_str(), self.own_stream(second)),
        };
        let awaited = self.stream(&first.stream, site);
        let code = match self.native {
            true => format!(
                "aclrtRecordEvent(event, {awaited}); aclrtStreamWaitEvent({code_for_waiter}, event);"
            ),
            false => format!("{code_for_waiter}.wait_stream({awaited})"),
        };
        let legend = self.legend(first, site);
        let message = format!("make {waiter} wait for {} before (2){legend}", first.stream);
        edit(message, Action::InsertBefore, code, site)
    }

    /// Changes the line that slipped, if that is enough: it must come after (1).
    fn mend_slip(&self, first: &Access) -> Option<Fix> {
        let in_time = |wait: &Wait| wait.waited.time_ns > first.issued().time_ns;
        match self.finding.slip.as_ref()? {
            Slip::WaitsForItself { wait } if in_time(wait) => {
                let site = &wait.waited;
                let (waiter, _) = call(line(site, site.frame()?), "wait_stream")?;
                let code = format!("{waiter}.wait_stream({})", self.stream(&first.stream, site));
                let legend = self.legend(first, site);
                let message = format!("wait for {} instead{legend}", first.stream);
                Some(edit(message, Action::Replace, code, site))
            }
            Slip::RecordedTooEarly { wait } if in_time(wait) => {
                let at = first.issued().frame()?;
                let code = Some(line(&wait.recorded, at)).filter(|code| is_record(code))?;
                let message = format!(
                    "record the event after (1), rather than at {}",
                    wait.recorded.brief()?
                );
                // With no stream named, `record()` takes the current one, which at (1) is right.
                Some(edit(message, Action::InsertAfter, code.to_owned(), first.issued()))
            }
            _ => None,
        }
    }

    fn record(&self, access: &Access) -> Fix {
        let user = &access.stream;
        if let Some(Slip::RecordStreamOnOwner { call: site }) = &self.finding.slip
            && let Some(at) = site.frame()
            && let Some((tensor, _)) = call(line(site, at), "record_stream")
        {
            let code = format!("{tensor}.record_stream({})", self.stream(user, site));
            return edit(
                format!("name {user}, which uses the tensor"),
                Action::Replace,
                code,
                site,
            );
        }
        let site = access.issued();
        if access.collective {
            let message = "wait for the collective before the tensor is freed".to_owned();
            let site = freed(self.finding).unwrap_or(site);
            return edit(message, Action::InsertBefore, "<work>.wait()".to_owned(), site);
        }
        // Before the use rather than after it: that line may return, or drop the last reference.
        let tensor = block(self.finding).zip(site.frame());
        let tensor = tensor.and_then(|(block, at)| variables::tensor(block, at));
        let code =
            format!("{}.record_stream({})", tensor.unwrap_or("<tensor>"), self.own_stream(access));
        let message = format!("tell the allocator that {user} uses the tensor");
        edit(message, Action::InsertBefore, code, site)
    }

    fn synchronize(&self, message: String, stream: &Stream, site: &Site) -> Fix {
        let stream = self.stream(stream, site);
        let code = match self.native {
            true => format!("aclrtSynchronizeStream({stream});"),
            false => format!("{stream}.synchronize()"),
        };
        edit(message, Action::InsertBefore, code, site)
    }

    fn guard_upload(&self, upload: &Access) -> Fix {
        let stream = self.own_stream(upload);
        let (code, wait) = match self.native {
            true => (
                format!("aclrtRecordEvent(uploaded, {stream});"),
                "aclrtSynchronizeEvent(uploaded)",
            ),
            false => (format!("uploaded = {stream}.record_event()"), "uploaded.synchronize()"),
        };
        let message = format!(
            "record an event after the upload, and call `{wait}` before changing the buffer"
        );
        edit(message, Action::InsertAfter, code, upload.issued())
    }
}
