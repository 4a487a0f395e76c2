//! The clocks of a process: one for each lane, and one for all host threads together.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use npusan_activity::{Limit, StreamId, StreamInfo, limit};
use rustc_hash::FxHashMap;

use crate::clock::{Cause, Clock, Epoch, HiddenOrder, Lane, Seq, UnseenWait, View};
use crate::finding::Place;
use crate::limits::size;

limit!(LANES = "streams": 512, "streams of a process in use at once", Hides("A cut is made"));
limit!(DESCRIBED = "described streams": 1 << 16, "streams of a process that are not destroyed",
    Hides("A cut is made"));
limit!(CONTEXTS = "synced contexts": 64, "contexts of a process",
    Detail("Findings in further ones wait for a sync of their streams"));
/// Frameworks make an event for every wait, so this many marks are kept for reuse.
const SPARE_MARKS: usize = 64;

/// The host's clock as it once was. Of two, the one with the greater `version` covers the other.
pub struct HostClock {
    version: Seq,
    clock: Clock,
}

/// A point in a lane that others can wait for.
pub struct Mark {
    pub at: Epoch,
    pub stream: StreamId,
    pub place: Place,
    /// What happens before it. This is set when its lane reaches it.
    clock: RefCell<Clock>,
    /// What the host knew before it, if work that was issued earlier may be waiting for it.
    host: RefCell<Option<Rc<HostClock>>>,
}

impl Mark {
    pub fn new(at: Epoch, stream: StreamId, place: Place, clock: Clock) -> Self {
        Self { at, stream, place, clock: RefCell::new(clock), host: RefCell::default() }
    }

    pub fn clock(&self) -> Ref<'_, Clock> {
        self.clock.borrow()
    }
}

/// A lane's last two launches. Each is 0 if there has been none.
#[derive(Clone, Copy, Default)]
pub struct Launches {
    pub latest: Seq,
    pub previous: Seq,
}

#[derive(Default)]
struct Timeline {
    stream: StreamId,
    info: StreamInfo,
    clock: Clock,
    /// After a cut, the stream may still be in a capture, a wait or a download from before the cut.
    /// That is ruled out once the host has seen the stream pass this position.
    unknown_until: Seq,
    launches: Launches,
    released: Seq,
    /// Its latest wait for another lane.
    last_wait: Seq,
    destroyed: bool,
    /// Set while the lane has held work: the host's clock for the held work that runs now.
    host_at_issue: Option<Rc<HostClock>>,
    /// The host's hidden order, as it was when last joined into `clock`.
    joined_from_host: HiddenOrder,
}

#[derive(Default)]
pub struct Lanes {
    seq: Seq,
    after_cut: bool,
    described: FxHashMap<StreamId, StreamInfo>,
    timelines: Vec<Timeline>,
    /// By stream and branch. Branch 0 is the stream itself; a replay forks the others.
    by_stream: FxHashMap<(StreamId, u32), Lane>,
    /// What is known to have finished.
    host: Clock,
    /// A copy of `host`, until that changes.
    host_copy: Option<Rc<HostClock>>,
    /// The host's clock when the oldest work that is still held was issued.
    horizon: Option<Rc<HostClock>>,
    /// Covers the work that is known to have run rather than to have been captured.
    eager: Clock,
    /// The contexts that were synced as a whole since the last cut.
    drained: Vec<Option<u64>>,
    spare_marks: Vec<Rc<Mark>>,
}

/// Whether a sync of `context` waits for the stream.
fn includes(context: Option<u64>, stream: StreamInfo) -> bool {
    !stream.unsynced && (context.is_none() || stream.context.is_none() || context == stream.context)
}

impl Lanes {
    /// Only the count of positions and the streams' descriptions outlive a cut.
    pub fn after_cut(mut self) -> Self {
        if self.described.len() > size(&DESCRIBED) {
            self.described.clear();
        }
        Self { seq: self.seq, after_cut: true, described: self.described, ..Self::default() }
    }

    pub fn is_after_cut(&self) -> bool {
        self.after_cut
    }

    pub fn passed_limit(&self) -> Option<&'static Limit> {
        let tables = [(&LANES, self.timelines.len()), (&DESCRIBED, self.described.len())];
        tables.into_iter().find_map(|(limit, len)| (len > size(limit)).then_some(limit))
    }

    pub fn tick(&mut self) -> Seq {
        self.seq += 1;
        self.seq
    }

    pub fn next_epoch(&mut self, lane: Lane) -> Epoch {
        Epoch { lane, seq: self.tick() }
    }

    pub fn all(&self) -> impl Iterator<Item = Lane> + use<> {
        (0..self.timelines.len() as u32).map(Lane)
    }

    pub fn find(&self, stream: StreamId, branch: u32) -> Option<Lane> {
        self.by_stream.get(&(stream, branch)).copied()
    }

    pub fn open(&mut self, stream: StreamId, branch: u32) -> Lane {
        let vacant = |&lane: &Lane| self.timeline(lane).destroyed && self.is_idle(lane);
        let lane = self.all().find(vacant).unwrap_or_else(|| {
            self.timelines.push(Timeline::default());
            Lane(self.timelines.len() as u32 - 1)
        });
        let info = self.described.get(&stream).copied().unwrap_or_default();
        let timeline = self.timeline_mut(lane);
        let clock = std::mem::take(&mut timeline.clock);
        *timeline = Timeline { stream, info, clock, ..Timeline::default() };
        self.by_stream.insert((stream, branch), lane);
        lane
    }

    pub fn describe(&mut self, stream: StreamId, info: StreamInfo) {
        self.described.insert(stream, info);
        for timeline in self.timelines.iter_mut().filter(|timeline| timeline.stream == stream) {
            timeline.info = info;
        }
    }

    pub fn destroy(&mut self, stream: StreamId) {
        self.described.remove(&stream);
        for (_, lane) in self.by_stream.extract_if(|&(own, _), _| own == stream) {
            self.timelines[lane.index()].destroyed = true;
        }
    }

    fn timeline(&self, lane: Lane) -> &Timeline {
        &self.timelines[lane.index()]
    }

    fn timeline_mut(&mut self, lane: Lane) -> &mut Timeline {
        &mut self.timelines[lane.index()]
    }

    pub fn stream(&self, lane: Lane) -> StreamId {
        self.timeline(lane).stream
    }

    pub fn is_synced_by(&self, lane: Lane, context: Option<u64>) -> bool {
        includes(context, self.timeline(lane).info)
    }

    pub fn host(&self) -> &Clock {
        &self.host
    }

    /// What happens before all work that is still to be checked.
    pub fn finished(&self) -> &Clock {
        self.horizon.as_ref().map_or(&self.host, |then| &then.clock)
    }

    #[inline]
    pub fn view(&self, lane: Lane) -> View<'_> {
        let finished = self.finished();
        match self.timelines.get(lane.index()) {
            Some(Timeline { clock, host_at_issue, released, .. }) => {
                let host = host_at_issue.as_ref().map_or(&self.host, |then| &then.clock);
                View { lane, own: clock, host, finished, released: *released }
            }
            None => View { lane, own: &self.host, host: &self.host, finished, released: Seq::MAX },
        }
    }

    /// The last of the lane's work that is not held.
    fn head(&self, lane: Lane) -> Epoch {
        Epoch { lane, seq: self.timeline(lane).clock.get(lane) }
    }

    pub fn has_reached(&self, epoch: Epoch) -> bool {
        self.view(epoch.lane).own.covers(epoch)
    }

    fn is_idle(&self, lane: Lane) -> bool {
        !self.is_held(lane) && self.finished().covers(self.head(lane))
    }

    /// What may come before the lane's next work, besides what its view covers.
    pub fn hidden_order(&mut self, lane: Lane) -> HiddenOrder {
        let Some(timeline) = self.timelines.get_mut(lane.index()) else {
            return self.host.hidden.clone();
        };
        let host = timeline.host_at_issue.as_ref().map_or(&self.host, |then| &then.clock);
        if !timeline.joined_from_host.is(&host.hidden) {
            timeline.joined_from_host = host.hidden.clone();
            timeline.clock.hidden.join(&host.hidden);
        }
        timeline.clock.hidden.clone()
    }

    /// As `hidden_order`, but slower, since it keeps nothing for the next call.
    pub fn peek_hidden_order(&self, lane: Lane) -> HiddenOrder {
        let view = self.view(lane);
        let mut hidden = view.own.hidden.clone();
        hidden.join(&view.host.hidden);
        hidden
    }

    fn clock_mut(&mut self, lane: Lane) -> &mut Clock {
        if lane == Lane::HOST {
            self.host_copy = None;
            return &mut self.host;
        }
        &mut self.timeline_mut(lane).clock
    }

    pub fn add_unseen_wait(&mut self, at: Epoch, cause: Cause) {
        self.clock_mut(at.lane).hidden.add_wait(UnseenWait { at, cause });
    }

    /// The lane's later work may follow `work` by a path outside the process.
    pub fn add_maybe(&mut self, lane: Lane, work: &Clock) {
        let view = self.view(lane);
        if !work.epochs().all(|epoch| view.covers(epoch)) {
            self.clock_mut(lane).hidden.add_maybe(work);
        }
    }

    pub fn advance(&mut self, at: Epoch) {
        self.timeline_mut(at.lane).clock.advance(at);
    }

    pub fn note_launch(&mut self, at: Epoch) {
        let launches = &mut self.timeline_mut(at.lane).launches;
        *launches = Launches { latest: at.seq, previous: launches.latest };
    }

    /// The lane's latest launch and the one before, or 0 for none.
    pub fn launches(&self, lane: Lane) -> Launches {
        self.timelines.get(lane.index()).map_or(Launches::default(), |timeline| timeline.launches)
    }

    /// The position of the lane's latest wait for another, or 0 for none.
    pub fn last_wait(&self, lane: Lane) -> Seq {
        self.timeline(lane).last_wait
    }

    /// A mark at the lane's next position, which the lane has not reached yet.
    pub fn next_mark(&mut self, lane: Lane, place: Place) -> Rc<Mark> {
        let (at, stream) = (self.next_epoch(lane), self.stream(lane));
        self.unset_mark(at, stream, place)
    }

    fn unset_mark(&mut self, at: Epoch, stream: StreamId, place: Place) -> Rc<Mark> {
        if let Some(mut spare) = self.spare_marks.pop()
            && let Some(mark) = Rc::get_mut(&mut spare)
        {
            (mark.at, mark.stream, mark.place) = (at, stream, place);
            return spare;
        }
        Rc::new(Mark::new(at, stream, place, Clock::default()))
    }

    pub fn recycle(&mut self, mark: Rc<Mark>) {
        if Rc::strong_count(&mark) == 1 && self.spare_marks.len() < SPARE_MARKS {
            self.spare_marks.push(mark);
        }
    }

    /// The lane reaches `mark`. If `awaited`, work that was issued earlier may be waiting for it.
    pub fn release(&mut self, mark: &Mark, awaited: bool) {
        let now = awaited.then(|| self.host_now());
        let timeline = self.timeline_mut(mark.at.lane);
        timeline.released = mark.at.seq;
        mark.clock.borrow_mut().copy_from(&timeline.clock);
        mark.host.replace(timeline.host_at_issue.clone().or(now));
    }

    /// The lane's wait for `mark` ends.
    pub fn acquire(&mut self, lane: Lane, mark: &Mark) {
        self.clock_mut(lane).join(&mark.clock());
        if let Some(timeline) =
            self.timelines.get_mut(lane.index()).filter(|_| mark.at.lane != lane)
        {
            timeline.last_wait = timeline.clock.get(lane);
        }
        if let Some(host) = &*mark.host.borrow()
            && self.is_held(lane)
        {
            self.resume(lane, host);
        }
    }

    /// One mark for the present end of every lane of the context that has no held work.
    pub fn mark_context(&mut self, context: Option<u64>, place: Place) -> Rc<Mark> {
        let mark = self.unset_mark(Epoch { lane: Lane::HOST, seq: 0 }, StreamId::default(), place);
        // With no lane left out, no lane's clock holds more than the lanes' own heads.
        let whole = self.timelines.iter().all(|timeline| includes(context, timeline.info));
        let mut clock = mark.clock.borrow_mut();
        clock.copy_from(&Clock::default());
        for lane in self.all() {
            let head = self.head(lane);
            if !self.is_synced_by(lane, context) || self.is_held(lane) || self.host.covers(head) {
                continue;
            }
            let timeline = self.timeline_mut(lane);
            timeline.released = head.seq;
            if whole {
                clock.advance(head);
                clock.hidden.join(&timeline.clock.hidden);
            } else {
                clock.join(&timeline.clock);
            }
        }
        drop(clock);
        mark.host.replace(None);
        mark
    }

    pub fn note_drained(&mut self, context: Option<u64>) {
        if !self.drained.contains(&context) && !CONTEXTS.is_reached(self.drained.len()) {
            self.drained.push(context);
        }
    }

    /// Notes that the lane's work from `at` on follows something from before the last cut. Returns
    /// false if a sync of its context has shown that all such things are over.
    pub fn inherit_unknown(&mut self, at: Epoch) -> bool {
        let drained = self.drained.iter().any(|&context| self.is_synced_by(at.lane, context));
        if !drained {
            self.timeline_mut(at.lane).unknown_until = at.seq;
        }
        !drained
    }

    /// The point that the host must see the lane pass, if it has not yet, to know that all that the
    /// lane was given before the last cut is over.
    pub fn unknown_until(&self, lane: Lane) -> Option<Epoch> {
        let until = Epoch { lane, seq: self.timeline(lane).unknown_until };
        (!self.host.covers(until)).then_some(until)
    }

    /// The lane did something that a capturing stream cannot do. So it is not capturing, and neither is
    /// any lane that it has waited for.
    pub fn note_not_capturing(&mut self, lane: Lane) {
        if !self.is_known_not_capturing(lane) {
            self.eager.join_seen(&self.timelines[lane.index()].clock);
        }
    }

    /// Whether the lane is known to be in no capture that began before the last cut.
    pub fn is_known_not_capturing(&self, lane: Lane) -> bool {
        self.unknown_until(lane).is_none_or(|until| self.eager.covers(until))
    }

    pub fn host_now(&mut self) -> Rc<HostClock> {
        let copy = || Rc::new(HostClock { version: self.seq, clock: self.host.clone() });
        self.host_copy.get_or_insert_with(copy).clone()
    }

    #[inline]
    pub fn is_held(&self, lane: Lane) -> bool {
        self.timelines.get(lane.index()).is_some_and(|timeline| timeline.host_at_issue.is_some())
    }

    /// The lane has held work, and the host knew `host` before the part of it that runs next.
    pub fn resume(&mut self, lane: Lane, host: &Rc<HostClock>) {
        let then = &mut self.timeline_mut(lane).host_at_issue;
        if then.as_ref().is_none_or(|then| then.version < host.version) {
            *then = Some(host.clone());
        }
    }

    /// The lane has no more held work.
    pub fn catch_up(&mut self, lane: Lane) {
        self.timeline_mut(lane).host_at_issue = None;
    }

    /// Keeps the history that held work needs, given the host's clocks at its issue.
    pub fn set_horizon<'a>(&mut self, issued: impl Iterator<Item = &'a Rc<HostClock>>) {
        self.horizon = issued.min_by_key(|host| host.version).cloned();
    }

    pub fn has_horizon(&self) -> bool {
        self.horizon.is_some()
    }
}
