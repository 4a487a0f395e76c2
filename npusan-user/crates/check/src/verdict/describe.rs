//! The facts of a finding, gathered at its first hit.

use npusan_activity::{ProcessId, Span};

use crate::case::{Against, Case};
use crate::clock::{Epoch, Lane};
use crate::finding::{Finding, Place, SyncMistake};
use crate::memory::Blocks;
use crate::order::{Lanes, Missing, Waits};
use crate::shape::intersection;
use crate::usage::{Site, Use};

/// The state of a process at the moment of a hit.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub process: ProcessId,
    pub now: Place,
    pub lanes: &'a Lanes,
    pub waits: &'a Waits,
    pub blocks: &'a Blocks,
}

pub fn describe(case: &Case, scene: Scene) -> Finding {
    let used = &case.used;
    let (overlap, allocations) = match &case.against {
        _ if case.event_race.is_some() => (used.footprint.hull, Vec::new()),
        Against::Use(other) | Against::HostAction(other) => {
            let overlap = shared_hull(used, other);
            let of = |own: &Use| scene.blocks.allocation(overlap.start, own.ended);
            let mut allocations: Vec<_> = [used, other].into_iter().filter_map(of).collect();
            allocations.dedup();
            (overlap, allocations)
        }
        Against::Free { block, .. } | Against::Freed(block) => {
            (intersection(used.footprint.hull, block.span), vec![block.clone()])
        }
    };
    let missing = missing_wait(case, scene.lanes);
    Finding {
        kind: case.kind,
        uncertainty: case.uncertainty,
        count: case.hits.unwrap_or(1),
        processes: vec![scene.process],
        time: scene.now.time,
        accesses: [used].into_iter().chain(case.other()).map(Use::reported).collect(),
        overlap,
        allocations,
        event_race: case.event_race,
        first_is_held: !used.is_captured() && scene.lanes.is_held(used.epoch.lane),
        mistake: record_stream_on_owner(case)
            .or_else(|| scene.waits.mistake(missing.filter(|_| case.event_race.is_none())?)),
        waits: missing.map_or_else(Vec::new, |missing| scene.waits.around(missing)),
    }
}

fn shared_hull(one: &Use, other: &Use) -> Span {
    intersection(one.footprint.described_hull(), other.footprint.described_hull())
}

/// Shows the harm that a missing `record_stream` did, as part of its finding, which blames `site`.
pub fn add_reuse(finding: &mut Finding, site: Site, used: &Use, reuse: &Use, scene: Scene) {
    if finding.accesses.len() > 1 || finding.processes[0] != scene.process {
        return;
    }
    // The reuse may be that of a later hit, and the details must tell one story.
    let overlap = shared_hull(used, reuse);
    let Some(freed) = scene.blocks.allocation(overlap.start, used.ended) else { return };
    if used.source.site() == site {
        finding.accesses[0] = used.reported();
    } else if finding.allocations.first() != Some(&freed) {
        return;
    }
    finding.accesses.push(reuse.reported());
    finding.overlap = overlap;
    finding.allocations = vec![freed];
    finding.allocations.extend(scene.blocks.allocation(overlap.start, reuse.ended));
}

/// The wait that would have made the case right, if any would.
fn missing_wait(case: &Case, lanes: &Lanes) -> Option<Missing> {
    let (waiter, at) = match &case.against {
        Against::Use(other) => (other.source.stream, other.epoch),
        Against::HostAction(other) => (None, Epoch { lane: Lane::HOST, ..other.epoch }),
        Against::Free { block, at } => (block.owner, *at),
        Against::Freed(_) => return None,
    };
    let captured = case.used.is_captured();
    let last = lanes.launches(at.lane);
    let launches =
        [last.latest, last.previous].into_iter().filter(|&seq| !captured && seq < at.seq);
    // Of the host's syncs, only one that follows the work can have been meant for it.
    let last_launch = launches.max().filter(|_| at.lane != Lane::HOST).unwrap_or(at.seq);
    let (recorder, work) = (case.used.source.stream, case.used.epoch.seq);
    Some(Missing { recorder, work, waiter, needed: at.seq, last_launch, captured })
}

fn record_stream_on_owner(case: &Case) -> Option<SyncMistake> {
    let Against::Free { block, .. } = &case.against else { return None };
    let (_, at) = block.record_streams.iter().find(|(stream, _)| *stream == block.owner)?;
    Some(SyncMistake::RecordStreamOnOwner { at: *at })
}
