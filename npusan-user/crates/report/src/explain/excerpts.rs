//! Which lines a finding shows, with what labels, and the notes under them.

use std::fmt::Write;

use npusan_observe::units::{counted, runs};

use super::Story;
use crate::ascend;
use crate::finding::{Access, Allocation, Extent, Finding, Mode, SyncMistake};
use crate::site::Site;

pub struct Excerpt<'a> {
    pub site: &'a Site,
    pub label: String,
    /// Whether the line is at fault rather than background. If so, its callers are shown too.
    pub primary: bool,
}

/// The lines to show, in the order in which they ran.
pub fn excerpts(finding: &Finding) -> Vec<Excerpt<'_>> {
    let mut shown = Vec::new();
    let is_race = Story::of(finding).is_some_and(Story::is_race);
    for (access, number) in finding.accesses.iter().zip(1..) {
        shown.push(primary(&access.site, label(access, number)));
        // A graph's record or reset is known only by its replay, which is then the line itself.
        if let Some(node) =
            access.graph.as_ref().filter(|_| access.issued().time_ns != access.site.time_ns)
        {
            let label = format!("graph {} is replayed here, and runs ({number})", node.number);
            shown.extend(node.replay.as_ref().map(|site| primary(site, label)));
        }
    }
    if !is_race {
        for (index, block) in finding.allocations.iter().enumerate() {
            lifetime(block, index > 0, finding.mistake.as_ref(), &mut shown);
        }
    }
    shown.extend(finding.mistake.iter().flat_map(mistake));
    // Clocks of different threads may disagree with program order, which (1) and (2) must keep.
    if finding.accesses.is_sorted_by_key(|access| access.issued().time_ns) {
        shown.sort_by_key(|excerpt| excerpt.site.time_ns);
    }
    shown
}

fn primary(site: &Site, label: String) -> Excerpt<'_> {
    Excerpt { site, label, primary: true }
}

fn background(site: &Site, label: String) -> Excerpt<'_> {
    Excerpt { site, label, primary: false }
}

pub fn label(access: &Access, number: u32) -> String {
    let Access { op, stream, mode, .. } = access;
    if access.is_step {
        return format!("({number}) {}", super::actor(access));
    }
    let mode = match mode {
        Mode::Read => "read",
        Mode::Write => "write",
        Mode::Unknown => "use",
    };
    let mut label = format!("({number}) {mode} of {} by {op} on {stream}", operand(access));
    if let Some(node) = &access.graph {
        _ = write!(label, ", captured as node {} of graph {}", node.node, node.number);
    }
    if let Some(range) = &access.annotation {
        _ = write!(label, ", in range \"{range}\"");
    }
    label
}

/// `float32[4, 64]`, or what is known of it.
fn operand(access: &Access) -> String {
    let whole = match (&access.shape, access.dtype) {
        (None, _) if access.extent == Extent::ToEnd => return "the rest of a block".to_owned(),
        (None, _) => return "an unknown part of a block".to_owned(),
        (Some(shape), Some(dtype)) => format!("{dtype}{shape:?}"),
        (Some(shape), None) => {
            let item = access.item_bytes.into();
            counted(shape.iter().copied().fold(item, u64::saturating_mul), "byte")
        }
    };
    if access.extent == Extent::Indexed { format!("part of {whole}") } else { whole }
}

fn lifetime<'a>(
    block: &'a Allocation,
    is_reuse: bool,
    mistake: Option<&SyncMistake>,
    shown: &mut Vec<Excerpt<'a>>,
) {
    if let Some(site) = &block.allocated {
        let again = if is_reuse { " again" } else { "" };
        let on = block.owner.as_ref().map(|owner| format!(" on {owner}")).unwrap_or_default();
        shown.push(background(site, format!("allocated{again}{on}")));
    }
    if is_reuse {
        return;
    }
    for call in &block.record_streams {
        let is_the_mistake = matches!(mistake, Some(SyncMistake::RecordStreamOnOwner { .. }))
            && call.recorded.is_some()
            && call.recorded == block.owner;
        if !is_the_mistake {
            let stream = call.recorded.as_ref().map_or("another stream", |stream| &stream.name);
            shown.push(background(&call.site, format!("record_stream names {stream}")));
        }
    }
    shown.extend(block.freed.as_ref().map(|site| primary(site, "freed here".to_owned())));
}

fn mistake(mistake: &SyncMistake) -> Vec<Excerpt<'_>> {
    let (site, label) = match mistake {
        SyncMistake::WaitsForItself { wait } => {
            (&wait.waited, format!("{} waits for itself", wait.waiter))
        }
        SyncMistake::WaitReversed { wait } => {
            let label = format!("{} waits for {}: the wrong way round", wait.waiter, wait.recorder);
            (&wait.waited, label)
        }
        SyncMistake::RecordedTooEarly { wait } if wait.recorded.frame() == wait.waited.frame() => {
            let label =
                format!("{} waits for {} too early, before (1)", wait.waiter, wait.recorder);
            (&wait.waited, label)
        }
        SyncMistake::RecordedTooEarly { wait } => {
            let recorded = format!("the event is recorded on {} before (1)", wait.recorder);
            let waited = format!("{} waits for that event, which does not cover (1)", wait.waiter);
            return vec![background(&wait.recorded, recorded), background(&wait.waited, waited)];
        }
        SyncMistake::RecordStreamOnOwner { call } => {
            (call, "record_stream names the stream that already owns the block".to_owned())
        }
    };
    vec![background(site, label)]
}

/// The notes under the excerpts, each as a heading and its text.
pub fn notes(finding: &Finding) -> Vec<(&'static str, String)> {
    let mut notes = vec![("why", finding.why.clone())];
    notes.extend(finding.uncertainty.map(|why| ("unproved", why.to_owned())));
    notes.push(("memory", finding.overlap.description.clone()));
    if Story::of(finding).is_some_and(Story::is_race) {
        let allocated = super::block(finding).and_then(|block| block.allocated.as_ref()?.frame());
        notes.extend(allocated.map(|frame| ("allocated", frame.to_string())));
    }
    notes.extend(streams(finding).map(|streams| ("streams", streams)));
    notes.extend(tests(finding).map(|tests| ("test", tests)));
    notes.extend(finding.processes.first().map(|process| ("process", process.to_string())));
    if finding.processes.len() > 1 {
        let mut all = format!("pids {}", runs(&finding.pids));
        if !finding.ranks.is_empty() {
            _ = write!(all, "; ranks {}", runs(&finding.ranks));
        }
        notes.push(("seen in", all));
    }
    notes
}

fn tests(finding: &Finding) -> Option<String> {
    let (first, others) = finding.tests.split_first()?;
    Some(match others.len() {
        0 => first.clone(),
        count => format!("{first}, and {}", counted(count as u64, "other test")),
    })
}

fn streams(finding: &Finding) -> Option<String> {
    let owners = finding.allocations.iter().filter_map(|block| block.owner.as_ref());
    let mut streams: Vec<_> = finding.accesses.iter().map(|a| &a.stream).chain(owners).collect();
    streams.sort_by_key(|stream| (stream.name.len(), &stream.name));
    streams.dedup();
    let named = streams.iter().filter_map(|stream| {
        let device = stream
            .device
            .map(|device| format!(" on {}", ascend::device_name(device)))
            .unwrap_or_default();
        Some(format!("{stream} is {}{device}", stream.handle.as_ref()?))
    });
    Some(named.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}
