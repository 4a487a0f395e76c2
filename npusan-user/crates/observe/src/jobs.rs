//! Which processes are ranks of the same job.

use npusan_activity::{Catalog, ProcessId};
use rustc_hash::FxHashSet;

/// Those of `all` that share a job with `member`, by rank. If no rank comes twice, all are one job.
/// Otherwise each container is a job of its own, unless its ranks come twice too.
pub fn peers(member: ProcessId, all: &[ProcessId], catalog: &Catalog) -> Vec<ProcessId> {
    let rank = |id| catalog.process(id)?.rank;
    let place = |id| (catalog.host(id), catalog.process(id).map(|info| &info.container_id));
    let is_one_job = |ids: &[ProcessId]| {
        let mut ranks = FxHashSet::default();
        ids.contains(&member) && ids.iter().all(|&id| ranks.insert(rank(id)))
    };
    let mut peers: Vec<_> = all.iter().copied().filter(|&id| rank(id).is_some()).collect();
    if !is_one_job(&peers) {
        peers.retain(|&id| place(id) == place(member));
    }
    peers.sort_by_key(|&id| rank(id));
    if is_one_job(&peers) { peers } else { Vec::new() }
}
