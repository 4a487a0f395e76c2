//! Launches and host accesses: from the accesses that they name to uses in an interval.

use npusan_activity::{Access, CallbackRun, Gap, Launch, LaunchKind, Mode, Span, StreamId};

use crate::clock::{Epoch, Lane};
use crate::coverage::Coverage;
use crate::footprint::Footprint;
use crate::graph::OpaqueGraphs;
use crate::host_checks;
use crate::interval::{Handling, Interval, Task};
use crate::memory::Holder;
use crate::part::{NodeAccess, is_callback, writes_host_unseen};
use crate::recent::Recent;
use crate::results::Results;
use crate::shape::overlap;
use crate::unseen_work::Unseen;
use crate::usage::{Source, Use};

/// What is known of the memory that a piece of work writes, besides its blocks.
#[derive(Clone, Copy)]
pub struct Destinations<'a> {
    /// The part of it that lies on the host.
    pub host: &'a [Span],
    pub opaque_graphs: &'a OpaqueGraphs,
}

impl Destinations<'_> {
    fn may_be_input(self, write: &Footprint, interval: &Interval) -> bool {
        write.mode == Mode::Write
            && interval.lanes().is_after_cut()
            && matches!(interval.memory().blocks().holder(write.start), Holder::Unknown)
            && !self.host.iter().any(|span| overlap(*span, write.hull))
            && !self.opaque_graphs.holds(write.start)
    }
}

/// A launch's first conflict is the one described, and work in place is best shown as a write.
fn writes_first(accesses: &[Access]) -> impl Iterator<Item = &Access> {
    let is_write = |access: &&Access| access.mode == Mode::Write;
    accesses.iter().filter(is_write).chain(accesses.iter().filter(move |access| !is_write(access)))
}

/// Whether later work is checked against an access that such a launch makes at `address`.
pub fn is_remembered(kind: LaunchKind, address: u64, interval: &Interval) -> bool {
    match kind {
        // Nothing says when it ends.
        LaunchKind::DetachedCallback => false,
        LaunchKind::Callback => !interval.memory().is_on_heap(address),
        _ => true,
    }
}

/// Counts a launch, and tells what of its work cannot be seen.
fn count(launch: &Launch, checks_races: bool, coverage: &mut Coverage) -> Option<Unseen> {
    let Some(gap) = launch.gap else {
        coverage.count_whole(1, checks_races);
        return None;
    };
    coverage.count_gap((launch.kind, launch.name, gap), 1);
    // An unknown call may order streams or do work on others, so no order makes it harmless.
    if gap == Gap::UnknownCall {
        coverage.count_unordered(launch.name);
        return None;
    }
    Unseen::of(launch.name, gap)
}

/// Issues a launch that runs.
pub fn eager(
    launch: &Launch,
    source: Source,
    destinations: Destinations,
    interval: &mut Interval,
    recent: &mut Recent,
    results: &mut Results,
) {
    let is_sampled = interval.host().uploads().unstage(launch.stream);
    let starts = launch.accesses.iter().map(|access| access.region.start);
    interval.memory().history().shadow().warm(starts);
    let at = begin(launch, source, interval, results);
    destinations.host.iter().for_each(|&to| interval.note_download(at, to));
    let mut shown = None;
    for access in writes_first(&launch.accesses) {
        let Some(footprint) = interval.memory_mut().footprint(access, results.overflows()) else {
            continue;
        };
        shown.get_or_insert_with(|| footprint.clone());
        let handling = Handling {
            remembered: is_remembered(launch.kind, footprint.start, interval),
            may_be_input: destinations.may_be_input(&footprint, interval),
        };
        let new = Use::new(at, footprint, source);
        if is_sampled && access.mode == Mode::Read {
            host_checks::compare_sample(&new, interval, results);
        }
        interval.issue(new, handling, results);
    }
    if launch.kind == LaunchKind::Collective {
        interval.append(at.lane, Task::EndCollective, results);
    }
    recent.push(at, source, shown);
}

/// Counts a launch and gives it to its lane, with any ordering that it brings. Gives its epoch.
#[inline]
fn begin(launch: &Launch, source: Source, interval: &mut Interval, results: &mut Results) -> Epoch {
    let Launch { id, kind, stream, gap, .. } = *launch;
    let unseen = count(launch, interval.checks_races(), &mut results.coverage);
    let lane = interval.lane(stream);
    if is_callback(kind) {
        let run = CallbackRun { launch: id, replay: id };
        interval.queue_callback(run, lane, kind == LaunchKind::Callback);
    } else if kind == LaunchKind::Collective {
        interval.append(lane, Task::BeginCollective, results);
    } else if gap == Some(Gap::UnknownCall) {
        interval.order_unseen(lane);
    }
    let at = interval.append(lane, Task::Launch(source, unseen), results);
    if writes_host_unseen(kind, gap) {
        interval.host().uploads().distrust_until(at);
    }
    at
}

/// The host touches memory at once, waiting for no stream.
pub fn on_host(
    accesses: &[Access],
    source: Source,
    destinations: Destinations,
    interval: &mut Interval,
    results: &mut Results,
) {
    let at = interval.lanes_mut().next_epoch(Lane::HOST);
    interval.begin_host_access(at, source, results);
    for access in accesses {
        let Some(footprint) = interval.memory_mut().footprint(access, results.overflows()) else {
            continue;
        };
        let may_be_input = destinations.may_be_input(&footprint, interval);
        interval.issue(
            Use::new(at, footprint, source),
            Handling { remembered: false, may_be_input },
            results,
        );
    }
}

/// The accesses of a launch that becomes a node. Each comes with the stream that owns its block, if
/// that is one of a graph's pool.
pub fn captured(
    launch: &Launch,
    interval: &mut Interval,
    results: &mut Results,
) -> Vec<(NodeAccess, Option<StreamId>)> {
    interval.host().uploads().unstage(launch.stream);
    let memory = interval.memory_mut();
    let node_access = |access| {
        let footprint = memory.footprint(access, results.overflows())?;
        let block = memory.blocks().pool_block(footprint.start).map(|(_, block)| block);
        let private = block.and_then(|block| block.private);
        Some((NodeAccess { footprint, private }, private.and(block).map(|block| block.owner)))
    };
    writes_first(&launch.accesses).filter_map(node_access).collect()
}
