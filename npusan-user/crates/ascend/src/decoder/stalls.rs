//! Finds the threads of one process that have been inside one call for too long.
//!
//! The probes show the calls that began while npusan watched. They do not show an older call, nor a
//! wait for the task queue. So whenever a process falls quiet, the stacks of its threads are read
//! from outside, which gives a snapshot.
//!
//! A thread that is found waiting is stalled if it hits no probe for long enough.

use std::task::Poll;
use std::time::Duration;

use npusan_activity::{Kind, NameId, StackId, Stall, StreamId, ThreadStack};
use npusan_trace::stacks::ThreadSample;
use npusan_trace::target::Jobs;
use rustc_hash::FxHashMap;

use crate::context::Shared;
use crate::output::{Output, Provenance};
use crate::state::ThreadState;
use crate::waits;

/// A process that has launched nothing for this long is quiet, and a call this old is slow.
const QUIET_NS: u64 = 500_000_000;
const BETWEEN_SNAPSHOTS_NS: u64 = 2_000_000_000;
/// A snapshot can miss a thread that polls, so a quiet process is looked at again, ever less often.
const LONGEST_BETWEEN_SNAPSHOTS_NS: u64 = 60_000_000_000;

type Threads = FxHashMap<u32, ThreadState>;

/// Counts that grow while a process works.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub hits: u64,
    pub launches: u64,
}

#[derive(Default)]
pub struct StallWatch {
    sampling: Jobs<Vec<ThreadSample>>,
    /// When the snapshot that is under way began, and how far the process had got by then.
    under_way: Option<(u64, Progress)>,
    /// The latest snapshot that has ended.
    snapshot: Snapshot,
    next_snapshot: u64,
    /// A call may be older than the attach, so a snapshot is needed even if the process is busy.
    needs_first_snapshot: bool,
    /// There has been no cut since the attach, so a thread that has hit no probe has not moved.
    is_whole_since_attach: bool,
    /// The number of launches so far, and when that was last seen to change.
    launches: u64,
    launches_changed_at: Option<u64>,
    waiters: Vec<Waiter>,
}

#[derive(Default)]
struct Snapshot {
    time: u64,
    /// It is `None` after a cut, which may have hidden any progress.
    progress: Option<Progress>,
    samples: Vec<ThreadSample>,
}

struct Waiter {
    thread: u32,
    call: String,
    stream: Option<StreamId>,
    /// The stack that a probe took at the start of the call.
    stack: StackId,
    since: u64,
    began_unseen: bool,
    /// The time of the thread's latest hit when it was found, or 0 if it has had none.
    last_hit: u64,
    announced: bool,
}

impl StallWatch {
    pub fn attached(&mut self) {
        (self.needs_first_snapshot, self.is_whole_since_attach) = (true, true);
    }

    /// A thread may have left its call and entered it again unseen.
    pub fn cut(&mut self, time: u64) {
        self.waiters.retain(|waiter| waiter.announced);
        self.is_whole_since_attach = false;
        (self.under_way, self.snapshot, self.next_snapshot) =
            (None, Snapshot::default(), time + QUIET_NS);
    }

    /// Lets go of the threads that have moved on, and takes a snapshot if one is due.
    pub fn tick(
        &mut self,
        threads: &Threads,
        progress: Progress,
        time: u64,
        shared: &mut Shared,
        out: &mut Output,
    ) {
        if progress.launches != self.launches || self.launches_changed_at.is_none() {
            (self.launches, self.launches_changed_at) = (progress.launches, Some(time));
        }
        self.end_waits(time, out, |waiter| waiter.has_moved(threads.get(&waiter.thread)));
        if let Poll::Ready(Some(samples)) = self.sampling.finish(Duration::ZERO)
            && let Some((began, progress)) = self.under_way.take()
        {
            (self.snapshot.time, self.snapshot.progress) = (began, Some(progress));
            self.update_waiters(samples, threads, out);
        }
        if time >= self.next_snapshot
            && self.wants_snapshot(threads, progress, time)
            && let Some(sampler) = shared.stacks().sampler(out.process())
            && self.sampling.start(move || sampler.sample())
        {
            self.under_way = Some((time, progress));
            (self.next_snapshot, self.needs_first_snapshot) = (time + BETWEEN_SNAPSHOTS_NS, false);
        }
    }

    /// How long the process had launched nothing at `time`.
    fn quiet_ns(&self, time: u64) -> u64 {
        self.launches_changed_at.map_or(0, |changed| time.saturating_sub(changed))
    }

    fn wants_snapshot(&self, threads: &Threads, progress: Progress, time: u64) -> bool {
        let is_old = |since: u64| time.saturating_sub(since) >= QUIET_NS;
        let mut calls = threads.values().filter_map(|thread| thread.calls.blocking());
        let quiet_at_snapshot = self.quiet_ns(self.snapshot.time);
        let repeat_at =
            self.snapshot.time + (quiet_at_snapshot / 2).min(LONGEST_BETWEEN_SNAPSHOTS_NS);
        self.needs_first_snapshot
            || !self.waiters.is_empty()
            || self.quiet_ns(time) >= QUIET_NS
                && (self.snapshot.progress != Some(progress) || time >= repeat_at)
            || calls.any(|call| is_old(call.entered))
    }

    fn update_waiters(&mut self, samples: Vec<ThreadSample>, threads: &Threads, out: &mut Output) {
        let time = self.snapshot.time;
        let waiter = |sample: &ThreadSample| Waiter::of(sample, threads.get(&sample.thread), time);
        let mut found: Vec<_> = samples.iter().filter_map(waiter).collect();
        // A thread that is running has no native stack, but stands still if its Python stack does.
        let earlier = std::mem::take(&mut self.snapshot.samples);
        let may_still_wait = |thread| {
            let [before, now] =
                [&earlier, &samples].map(|all| all.iter().find(|it| it.thread == thread));
            found.iter().any(|new| new.thread == thread)
                || before
                    .zip(now)
                    .is_some_and(|(old, new)| new.native.is_empty() && old.python == new.python)
        };
        self.end_waits(time, out, |old| !may_still_wait(old.thread));
        found.retain(|new| self.waiters.iter().all(|old| old.thread != new.thread));
        self.waiters.extend(found);
        self.snapshot.samples = samples;
    }

    fn end_waits(&mut self, time: u64, out: &mut Output, has_ended: impl Fn(&Waiter) -> bool) {
        for waiter in self.waiters.extract_if(.., |it| has_ended(it)).filter(|it| it.announced) {
            out.announce(
                Provenance { thread: waiter.thread, ..Provenance::at(time) },
                Kind::StallEnd,
            );
        }
    }

    pub fn has_new_stall(&self, threshold: StallThreshold) -> bool {
        let threshold = self.own_threshold(threshold);
        self.waiters.iter().any(|waiter| waiter.is_new_stall(threshold))
    }

    fn own_threshold(&self, threshold: StallThreshold) -> StallThreshold {
        StallThreshold {
            is_final_check: threshold.is_final_check && self.is_whole_since_attach,
            ..threshold
        }
    }

    /// Whether the process has launched nothing since the latest snapshot.
    fn is_snapshot_current(&self) -> bool {
        self.snapshot.progress.is_some_and(|it| it.launches == self.launches)
    }

    /// Whether the process has fallen quiet, and the snapshot that will show where has yet to end.
    pub fn awaits_snapshot(&self, time: u64) -> bool {
        self.quiet_ns(time) >= QUIET_NS && !self.is_snapshot_current()
    }

    /// Announces the stacks of the latest snapshot, unless the process has gone on to other work.
    pub fn announce_threads(&self, shared: &mut Shared, out: &mut Output) {
        let is_current = self.is_snapshot_current();
        for sample in
            self.snapshot.samples.iter().filter(|_| is_current || !self.waiters.is_empty())
        {
            let from = Provenance { thread: sample.thread, ..Provenance::at(self.snapshot.time) };
            let name = shared.label(sample.name.as_bytes(), from, out);
            let waiter = self.waiters.iter().find(|waiter| waiter.thread == sample.thread);
            let call =
                waiter.map_or(NameId::NONE, |it| shared.label(it.call.as_bytes(), from, out));
            for (native, frames) in [(false, &sample.python), (true, &sample.native)] {
                let stack = shared.sampled_stack(frames, from, out);
                let kind = Kind::ThreadStack(ThreadStack { name, native, call });
                out.announce(Provenance { stack, ..from }, kind);
            }
        }
    }

    pub fn announce_stalls(
        &mut self,
        threshold: StallThreshold,
        shared: &mut Shared,
        out: &mut Output,
    ) {
        let threshold = self.own_threshold(threshold);
        for waiter in self.waiters.iter_mut().filter(|waiter| waiter.is_new_stall(threshold)) {
            let Waiter { thread, stream, began_unseen, mut stack, .. } = *waiter;
            let from = Provenance { thread, ..Provenance::at(threshold.time) };
            let sample = self.snapshot.samples.iter().find(|sample| sample.thread == thread);
            for frames in sample.into_iter().flat_map(|sample| [&sample.python, &sample.native]) {
                if stack == StackId::NONE {
                    stack = shared.sampled_stack(frames, from, out);
                }
            }
            let call = shared.label(waiter.call.as_bytes(), from, out);
            let waited_ns = threshold.time.saturating_sub(waiter.since);
            let stall = Stall { call, stream, waited_ns, began_unseen };
            out.announce(Provenance { stack, ..from }, Kind::Stall(stall));
            waiter.announced = true;
        }
    }
}

/// Which waits count as stalls at one moment.
#[derive(Clone, Copy)]
pub struct StallThreshold {
    pub time: u64,
    pub stall_ns: u64,
    /// Watching ends now, so a thread that has waited all the while counts however short that was.
    pub is_final_check: bool,
}

impl Waiter {
    /// `time` is that of the sample.
    fn of(sample: &ThreadSample, state: Option<&ThreadState>, time: u64) -> Option<Self> {
        let (thread, last_hit) = (sample.thread, state.map_or(0, |state| state.last_hit));
        let unseen = |call: &str| Self {
            thread,
            call: waits::plain_name(call).to_owned(),
            stream: None,
            stack: StackId::NONE,
            since: time,
            began_unseen: true,
            last_hit,
            announced: false,
        };
        let Some((state, open)) = state.and_then(|it| Some((it, it.calls.blocking()?))) else {
            return waits::call_of(sample).filter(|_| last_hit < time).map(unseen);
        };
        Some(Self {
            stream: open.timed.stream,
            stack: state.task.as_ref().map_or(open.stack, |task| task.provenance.stack),
            since: open.entered,
            began_unseen: false,
            ..unseen(waits::call_of(sample).unwrap_or(open.name))
        })
    }

    fn has_moved(&self, state: Option<&ThreadState>) -> bool {
        state.is_some_and(|state| {
            let is_same_call = state.calls.blocking().is_some_and(|it| it.entered <= self.since);
            state.last_hit > self.last_hit && !is_same_call
        })
    }

    fn is_new_stall(
        &self,
        StallThreshold { time, stall_ns, is_final_check }: StallThreshold,
    ) -> bool {
        let enough = if is_final_check && self.last_hit == 0 { QUIET_NS } else { stall_ns };
        !self.announced && time.saturating_sub(self.since) >= enough.min(stall_ns)
    }
}
