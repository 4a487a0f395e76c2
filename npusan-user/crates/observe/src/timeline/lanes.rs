//! The lanes of one process. Each is named when it is first used.

use std::io::Write;

use npusan_activity::{Catalog, NameId, ProcessId, StreamId, limit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::format::{Events, Lane, Point};

/// Lanes that are not threads are numbered from here, which is above every real thread id.
const FIRST_TID: u32 = 10_000_000;
limit!(LANES = "timeline lanes": 1000, "lanes of a process",
    Detail("Further streams share one lane, and further threads have no name"));
limit!(ANNOTATION_LANES = "annotation lanes": 256, "lanes of a process",
    Detail("A graph's further nodes stay on the lanes of their streams"));

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Track {
    Stream(StreamId),
    NodesOnStream(StreamId),
    NodesInRange(NameId),
    Overflow,
}

/// This lane's number is that of no thread and no track.
pub fn of_slowest_steps(process: ProcessId, pid: u32) -> Lane {
    Lane { pid, tid: FIRST_TID - 1 - process.0 % 2_000_000 }
}

pub struct Lanes {
    process: ProcessId,
    pub pid: u32,
    threads: FxHashSet<u32>,
    /// Each track's lane, and the time from which that is free.
    tracks: FxHashMap<Track, (Lane, u64)>,
}

impl Lanes {
    pub fn new(process: ProcessId, catalog: &Catalog) -> Self {
        let pid = catalog.process(process).map_or(process.0, |info| info.pid);
        Self { process, pid, threads: FxHashSet::default(), tracks: FxHashMap::default() }
    }

    pub fn thread(&mut self, tid: u32, events: &mut Events<impl Write>) -> Lane {
        let lane = Lane { pid: self.pid, tid };
        if !LANES.is_reached(self.threads.len()) && self.threads.insert(tid) {
            events.name_lane(lane, if tid == self.pid { "main thread" } else { "thread" });
        }
        lane
    }

    /// Where a graph's node goes: with its annotation if it has one, or else with its stream.
    pub fn track_of_node(&self, stream: StreamId, range: NameId) -> Track {
        let annotated = Track::NodesInRange(range);
        let fits = ANNOTATION_LANES.has_room_for(&self.tracks, &annotated);
        if range != NameId::NONE && fits { annotated } else { Track::NodesOnStream(stream) }
    }

    /// Takes the track's first free microsecond from `earliest` on, so that what is placed on a
    /// track keeps its order and never overlaps.
    pub fn place(
        &mut self,
        track: Track,
        earliest: u64,
        catalog: &Catalog,
        events: &mut Events<impl Write>,
    ) -> Point {
        let count = self.tracks.len();
        // The last lane is kept for the overflow.
        let fits = !LANES.is_reached(count + 1) || self.tracks.contains_key(&track);
        let track = if fits { track } else { Track::Overflow };
        let (lane, free) = self.tracks.entry(track).or_insert_with(|| {
            // Viewers need thread ids that are unique across processes, and fit in 31 bits.
            let tid = FIRST_TID + self.process.0 % 2_000_000 * LANES.size as u32 + count as u32;
            let lane = Lane { pid: self.pid, tid };
            events.name_lane(lane, &track.name(self.process, catalog));
            (lane, 0)
        });
        let ts = earliest.max(*free);
        *free = ts + 1;
        Point { lane: *lane, ts }
    }
}

impl Track {
    fn name(self, process: ProcessId, catalog: &Catalog) -> String {
        let stream = |id| format!("stream {:#x}", catalog.stream(process, id).handle);
        match self {
            Self::Stream(id) => stream(id),
            Self::NodesOnStream(id) => format!("graph nodes: {}", stream(id)),
            Self::NodesInRange(range) => format!("graph nodes: {}", catalog.name(range)),
            Self::Overflow => "other streams".to_owned(),
        }
    }
}
