//! The clocks of a process: one for each lane, and one for all host threads together.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use npusan_activity::{Span, StreamId, StreamInfo};
use rustc_hash::FxHashMap;

use super::Place;
use super::clock::{Clock, Gate, Gates, Lane, Opener, Seq, Stamp, View};
use super::schedule::Op;

pub const MAX_LANES: usize = 512;
const MAX_SPARE_MARKS: usize = 64;
const MAX_SPANS_LOGGED: usize = 256;

/// A point in a lane that others can wait for.
pub struct Mark {
    pub at: Stamp,
    pub stream: StreamId,
    pub place: Place,
    /// What comes before it, once its lane has reached it.
    pub clock: RefCell<Clock>,
}

#[derive(Default)]
pub struct Track {
    pub stream: StreamId,
    pub info: StreamInfo,
    pub clock: Clock,
    /// Work behind a wait whose record is yet to be issued.
    pub held: VecDeque<(Seq, Op)>,
    /// Until the host has seen it pass this point, it may be busy with something from before the
    /// last cut: a capture, a wait, a download.
    pub unknown_until: Seq,
    /// Its latest launch, and the one before.
    pub launches: [Seq; 2],
    destroyed: bool,
    /// The host's gates, when they were last joined into `clock`.
    host_gates: Gates,
    /// The hulls of its uses in shadow memory, whole for those after `logged_after`.
    log: VecDeque<(Seq, Span)>,
    logged_after: Seq,
}

#[derive(Default)]
pub struct Order {
    pub tracks: Vec<Track>,
    /// By stream and branch. Branch 0 is the stream itself; a replay forks the others.
    lanes: FxHashMap<(StreamId, u32), Lane>,
    /// What is known to have finished.
    pub host: Clock,
    /// What comes before some signal that an unseen wait could have been waiting for.
    pub signalled: Clock,
    spare_marks: Vec<Rc<Mark>>,
}

impl Order {
    pub fn lane(&self, stream: StreamId, branch: u32) -> Option<Lane> {
        self.lanes.get(&(stream, branch)).copied()
    }

    pub fn lanes(&self) -> impl Iterator<Item = Lane> + use<> {
        (0..self.tracks.len() as u32).map(Lane)
    }

    pub fn open(&mut self, stream: StreamId, branch: u32, info: StreamInfo) -> Lane {
        let vacant = |&lane: &Lane| self.track(lane).destroyed && self.is_idle(lane);
        let lane = self.lanes().find(vacant).unwrap_or_else(|| {
            self.tracks.push(Track::default());
            Lane(self.tracks.len() as u32 - 1)
        });
        let track = self.track_mut(lane);
        *track =
            Track { stream, info, clock: std::mem::take(&mut track.clock), ..Track::default() };
        self.lanes.insert((stream, branch), lane);
        lane
    }

    pub fn describe(&mut self, stream: StreamId, info: StreamInfo) {
        for track in self.tracks.iter_mut().filter(|track| track.stream == stream) {
            track.info = info;
        }
    }

    pub fn close(&mut self, stream: StreamId) {
        for (_, lane) in self.lanes.extract_if(|&(own, _), _| own == stream) {
            self.tracks[lane.index()].destroyed = true;
        }
    }

    pub fn track(&self, lane: Lane) -> &Track {
        &self.tracks[lane.index()]
    }

    pub fn track_mut(&mut self, lane: Lane) -> &mut Track {
        &mut self.tracks[lane.index()]
    }

    pub fn clock(&self, lane: Lane) -> &Clock {
        self.tracks.get(lane.index()).map_or(&self.host, |track| &track.clock)
    }

    pub fn view(&self, lane: Lane) -> View<'_> {
        View { lane, own: self.clock(lane), host: &self.host }
    }

    /// The last of the lane's work that is not held.
    pub fn head(&self, lane: Lane) -> Stamp {
        Stamp { lane, seq: self.clock(lane).get(lane) }
    }

    pub fn has_reached(&self, stamp: Stamp) -> bool {
        self.clock(stamp.lane).covers(stamp)
    }

    pub fn is_idle(&self, lane: Lane) -> bool {
        self.track(lane).held.is_empty() && self.host.covers(self.head(lane))
    }

    /// Whether all that the lane was given before the last cut is known to be over.
    pub fn is_known(&self, lane: Lane) -> bool {
        self.host.get(lane) >= self.track(lane).unknown_until
    }

    /// The gates before the lane's next work.
    pub fn gates(&mut self, lane: Lane) -> Gates {
        let Some(track) = self.tracks.get_mut(lane.index()) else { return self.host.gates.clone() };
        if !track.host_gates.is(&self.host.gates) {
            track.host_gates = self.host.gates.clone();
            track.clock.gates.join(&self.host.gates);
        }
        track.clock.gates.clone()
    }

    pub fn add_gate(&mut self, at: Stamp, opener: Opener) {
        let track = self.tracks.get_mut(at.lane.index());
        track.map_or(&mut self.host, |track| &mut track.clock).gates.add(Gate { at, opener });
    }

    /// A mark whose clock is yet to be set.
    pub fn mark(&mut self, at: Stamp, stream: StreamId, place: Place) -> Rc<Mark> {
        if let Some(mut spare) = self.spare_marks.pop()
            && let Some(mark) = Rc::get_mut(&mut spare)
        {
            (mark.at, mark.stream, mark.place) = (at, stream, place);
            return spare;
        }
        Rc::new(Mark { at, stream, place, clock: RefCell::default() })
    }

    /// Keeps a mark's memory for the next one: frameworks make an event for every wait.
    pub fn recycle(&mut self, mark: Rc<Mark>) {
        if Rc::strong_count(&mark) == 1 && self.spare_marks.len() < MAX_SPARE_MARKS {
            self.spare_marks.push(mark);
        }
    }

    pub fn log(&mut self, stamp: Stamp, hull: Span) {
        let track = self.track_mut(stamp.lane);
        if track.log.len() == MAX_SPANS_LOGGED
            && let Some((oldest, _)) = track.log.pop_front()
        {
            track.logged_after = oldest.max(track.logged_after);
        }
        track.log.push_back((stamp.seq, hull));
    }

    /// Notes a use that went into shadow memory without being logged.
    pub fn skip_log(&mut self, stamp: Stamp) {
        let track = self.track_mut(stamp.lane);
        track.logged_after = stamp.seq.max(track.logged_after);
    }

    /// The hulls of all uses that are not ordered before `lane`, if the logs hold them all and
    /// they are at most `limit`.
    pub fn unordered_spans(&self, lane: Lane, limit: usize) -> Option<Vec<Span>> {
        let mut spans = Vec::new();
        for (other, track) in self.lanes().zip(&self.tracks) {
            let known = self.view(lane).known(other);
            let unordered = track.log.iter().rev().take_while(|(seq, _)| *seq > known);
            spans.extend(unordered.take(limit + 1).map(|(_, hull)| *hull));
            if known < track.logged_after || spans.len() > limit {
                return None;
            }
        }
        Some(spans)
    }
}
