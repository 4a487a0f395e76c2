//! Which streams put their work into a graph or a model, instead of running it.

use npusan_activity::{GraphId, StreamId};

/// How far a process has got with its graphs.
#[derive(Clone, Copy, Default)]
pub struct GraphProgress {
    pub capturing: bool,
    pub captures: u64,
    pub replays: u64,
}

#[derive(Default)]
pub struct Graphs {
    /// The streams on which a capture began.
    capturing: Vec<StreamId>,
    captures: u64,
    replays: u64,
}

impl Graphs {
    pub fn capturing(&self) -> bool {
        !self.capturing.is_empty()
    }

    pub fn is_captured(&self, stream: StreamId) -> bool {
        self.capturing.contains(&stream)
    }

    /// The stream on which the capture began, if exactly one is under way.
    pub fn only_capture(&self) -> Option<StreamId> {
        if let [stream] = self.capturing[..] { Some(stream) } else { None }
    }

    pub fn forget_captures(&mut self) {
        self.capturing.clear();
    }

    pub fn begin_capture(&mut self, stream: StreamId) {
        self.end_capture(stream);
        self.capturing.push(stream);
        self.captures += 1;
    }

    pub fn end_capture(&mut self, stream: StreamId) {
        self.capturing.retain(|capturing| *capturing != stream);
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

/// The streams that joined a model or a capture by a call of their own, and not through an event.
#[derive(Default)]
pub struct Building {
    /// The streams that are bound to a model that is being built.
    bound: Vec<(GraphId, StreamId)>,
    /// The streams that were added to a capture, each after the stream on which that began.
    added: Vec<(StreamId, StreamId)>,
}

impl Building {
    pub fn bind(&mut self, model: GraphId, stream: StreamId) {
        self.bound.retain(|(_, known)| *known != stream);
        self.bound.push((model, stream));
    }

    /// Gives the streams that were bound to `model`.
    pub fn end_model(&mut self, model: GraphId) -> Vec<StreamId> {
        self.bound.extract_if(.., |(own, _)| *own == model).map(|(_, stream)| stream).collect()
    }

    /// Adds `stream` to the capture that began on `first`, and tells whether it is new there.
    pub fn add(&mut self, first: StreamId, stream: StreamId) -> bool {
        let is_new = stream != first && !self.added.contains(&(first, stream));
        self.added.extend(is_new.then_some((first, stream)));
        is_new
    }

    /// Gives the streams that were added to the capture that began on `first`.
    pub fn end_capture(&mut self, first: StreamId) -> Vec<StreamId> {
        self.added.extract_if(.., |(own, _)| *own == first).map(|(_, stream)| stream).collect()
    }

    pub fn is_bound(&self, stream: StreamId) -> bool {
        self.bound.iter().any(|(_, bound)| *bound == stream)
    }
}
