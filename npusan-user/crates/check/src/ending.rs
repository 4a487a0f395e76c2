//! What is still to be judged when a process exits, or when watching it stops.

use crate::clock::Lane;
use crate::finding::Uncertainty;
use crate::graph::GraphPools;
use crate::interval::{Interval, Lifetimes};
use crate::results::Results;
use crate::verdict::Ending;

/// Applies the `record_stream` rule to the blocks that are still alive. That is a fair demand only
/// of a program that was watched from its start to its exit.
pub fn check_live_blocks(exited: bool, interval: &mut Interval, results: &mut Results) {
    interval.give_up_waits(results);
    let Lifetimes { memory, lanes, .. } = interval.lifetimes();
    let uncertainty = (!exited || lanes.is_after_cut()).then_some(Uncertainty::StillAlive);
    let cases = memory.exposed_live_blocks(lanes, results.overflows());
    interval.report(cases.into_iter().map(|case| case.with_uncertainty(uncertainty)), results);
}

pub fn close(ending: Ending, interval: &mut Interval, pools: &GraphPools, results: &mut Results) {
    interval.give_up_waits(results);
    // A bug that is proved needs no warning about its last hit, so the suspects go first.
    interval.close_suspects(ending, results);
    judge_last_frees(ending, interval, pools, results);
    interval.close_suspects(ending, results);
}

/// The owners of these blocks have done no work since the free. The last turn of a correct loop ends
/// like that, so a free is excused if its owner was seen to wait at the same lines before.
fn judge_last_frees(
    ending: Ending,
    interval: &mut Interval,
    pools: &GraphPools,
    results: &mut Results,
) {
    let Lifetimes { memory, lanes, covered } = interval.lifetimes();
    let mut frees = memory.pending_frees().take_all();
    let owner_lane =
        |owner: Option<_>| owner.and_then(|it| lanes.find(it, 0)).unwrap_or(Lane::HOST);
    frees.retain(|free| {
        let lane = owner_lane(free.block.owner);
        let has_waited =
            lane != Lane::HOST && covered.judge(free, lanes.view(lane).own, &results.lines);
        !has_waited && !free.pool.is_some_and(|pool| pools.contains(pool))
    });
    frees.retain(|free| !covered.excuses_last(free, &results.lines));
    let uncertainty =
        (ending != Ending::Exit || covered.is_full()).then_some(Uncertainty::OwnerIdle);
    let owners: Vec<_> = frees.iter().map(|free| owner_lane(free.block.owner)).collect();
    let judged = frees.into_iter().zip(owners);
    let cases = judged
        .map(|(free, lane)| free.into_case(lanes.next_epoch(lane)).with_uncertainty(uncertainty));
    let cases: Vec<_> = cases.collect();
    interval.report(cases, results);
}
