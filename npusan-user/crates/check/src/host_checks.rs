//! Checks what the host itself does to pinned memory against an interval's pending work.

use npusan_activity::{Mode, Span, WordChange};

use crate::clock::Lane;
use crate::host::HostAccess;
use crate::interval::{HostScene, Interval};
use crate::memory::Freed;
use crate::results::Results;
use crate::usage::{Source, Use};

/// The host loads or stores a word.
pub fn touch(
    what: (Span, Mode),
    change: WordChange,
    source: Source,
    interval: &mut Interval,
    results: &mut Results,
) {
    let HostScene { host, memory, schedule } = interval.host_scene();
    let access = HostAccess::new(what, source, memory, schedule.lanes_mut(), results.overflows());
    let Some(access) = access else { return };
    let cases = host.touch(access, change, schedule.lanes().host());
    interval.report(cases, results);
}

/// The pinned pool gives the bytes of `last` to a new owner, who may write them at once.
pub fn reuse_pinned(last: &Freed, source: Source, interval: &mut Interval, results: &mut Results) {
    let HostScene { host, memory, schedule } = interval.host_scene();
    let write = (last.allocation.span, Mode::Write);
    let access = HostAccess::new(write, source, memory, schedule.lanes_mut(), results.overflows());
    let Some(access) = access.and_then(|it| it.without(&memory.queried().pinned_pool)) else {
        return;
    };
    memory.note_pinned_reuse(last);
    let cases = host.reuse(access, last);
    interval.report(cases, results);
}

/// Compares the staged sample with those of earlier uploads. `source` is what was sampled.
pub fn compare_sample(source: &Use, interval: &mut Interval, results: &mut Results) {
    let HostScene { host, memory, schedule } = interval.host_scene();
    let hidden_order = schedule.lanes_mut().hidden_order(source.epoch.lane);
    let source = Use { hidden_order, ..source.clone() };
    let (lanes, history) = (schedule.lanes(), memory.history());
    let steady = history.conflicts(&source, lanes.view(Lane::HOST), results.overflows()).is_empty()
        && !schedule.is_holding()
        && lanes.unknown_until(source.epoch.lane).is_none()
        && lanes.host().covers_all(history.shadow().forgotten());
    let cases = host.compare_sample(&source, steady, lanes.host(), results.overflows());
    interval.report(cases, results);
}
