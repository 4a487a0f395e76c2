//! Which streams put their work into a graph or a model, instead of running it.

use npusan_activity::{EventId, GraphId, StreamId};

use super::HandleMap;

/// How far a process has got with its graphs.
#[derive(Clone, Copy, Default)]
pub struct GraphProgress {
    pub capturing: bool,
    pub captures: u64,
    pub replays: u64,
}

#[derive(Default)]
pub struct Graphs {
    open: Vec<OpenCapture>,
    captures: u64,
    replays: u64,
}

/// A capture is named by its origin, the stream on which it began.
struct OpenCapture {
    origin: StreamId,
    /// The events that were last recorded in it.
    events: HandleMap<EventId, ()>,
    /// The streams that joined by waiting for one of those.
    forks: Vec<StreamId>,
    /// The streams that joined by a call of their own.
    added: Vec<StreamId>,
}

impl OpenCapture {
    fn has(&self, stream: StreamId) -> bool {
        self.origin == stream || self.forks.contains(&stream) || self.added.contains(&stream)
    }
}

impl Graphs {
    pub fn capturing(&self) -> bool {
        !self.open.is_empty()
    }

    /// The origin of the capture that `stream` is in.
    pub fn capture_of(&self, stream: StreamId) -> Option<StreamId> {
        self.open.iter().find(|capture| capture.has(stream)).map(|capture| capture.origin)
    }

    pub fn is_captured(&self, stream: StreamId) -> bool {
        self.capture_of(stream).is_some()
    }

    /// The origin of the capture, if exactly one is under way.
    pub fn only_capture(&self) -> Option<StreamId> {
        if let [capture] = &self.open[..] { Some(capture.origin) } else { None }
    }

    pub fn forget_captures(&mut self) {
        self.open.clear();
    }

    pub fn begin_capture(&mut self, origin: StreamId) {
        self.end_capture(origin);
        let (events, forks, added) = Default::default();
        self.open.push(OpenCapture { origin, events, forks, added });
        self.captures += 1;
    }

    /// Gives the streams that were added to the capture.
    pub fn end_capture(&mut self, origin: StreamId) -> Vec<StreamId> {
        let ended = self.open.extract_if(.., |capture| capture.origin == origin);
        ended.flat_map(|capture| capture.added).collect()
    }

    /// Adds `stream` to a capture, and tells whether it is new there.
    pub fn add_stream(&mut self, origin: StreamId, stream: StreamId) -> bool {
        let lacks_it = |it: &&mut OpenCapture| it.origin == origin && !it.added.contains(&stream);
        let capture = self.open.iter_mut().find(lacks_it).filter(|_| stream != origin);
        capture.map(|capture| capture.added.push(stream)).is_some()
    }

    /// An ordinary event is recorded. Flags and notifies join no capture.
    pub fn note_record(&mut self, event: EventId, stream: StreamId) {
        for capture in &mut self.open {
            match capture.has(stream) {
                true => capture.events.insert(event, ()),
                false => _ = capture.events.remove(&event),
            }
        }
    }

    pub fn note_wait(&mut self, event: EventId, stream: StreamId) {
        if !self.is_captured(stream)
            && let Some(capture) = self.open.iter_mut().find(|it| it.events.contains(&event))
        {
            capture.forks.push(stream);
        }
    }

    pub fn count_replay(&mut self) {
        self.replays += 1;
    }

    pub fn progress(&self) -> GraphProgress {
        GraphProgress {
            capturing: self.capturing(),
            captures: self.captures,
            replays: self.replays,
        }
    }
}

/// The streams that are bound to a model that is being built, each with that model.
#[derive(Default)]
pub struct BoundStreams(Vec<(GraphId, StreamId)>);

impl BoundStreams {
    pub fn bind(&mut self, model: GraphId, stream: StreamId) {
        self.0.retain(|(_, known)| *known != stream);
        self.0.push((model, stream));
    }

    /// Gives the streams that were bound to `model`.
    pub fn end_model(&mut self, model: GraphId) -> Vec<StreamId> {
        self.0.extract_if(.., |(own, _)| *own == model).map(|(_, stream)| stream).collect()
    }

    pub fn contains(&self, stream: StreamId) -> bool {
        self.0.iter().any(|(_, bound)| *bound == stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_in_the_capture_whose_event_it_has_waited_for() {
        let [first, second, fork, outside] = [0, 1, 2, 3].map(StreamId);
        let (mut graphs, event) = (Graphs::default(), EventId(7));
        graphs.begin_capture(first);
        graphs.begin_capture(second);
        graphs.note_record(event, second);
        graphs.note_wait(event, fork);
        graphs.note_record(event, outside);
        graphs.note_wait(event, outside);
        assert_eq!([fork, outside].map(|it| graphs.capture_of(it)), [Some(second), None]);
        graphs.end_capture(second);
        assert_eq!([first, fork].map(|it| graphs.capture_of(it)), [Some(first), None]);
    }
}
