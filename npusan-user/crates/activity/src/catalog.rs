//! The definitions seen so far, for whoever turns ids back into words.

mod ascend;
mod kernel_names;

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::{
    Activity, Kind, Launch, NameId, ProcessId, ProcessInfo, StackId, StreamId, StreamInfo, Timing,
    limit,
};

/// All of its text comes from the target, so none of it can be trusted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// A Python file, or for a native frame its library.
    pub file: Box<str>,
    /// 0 for a native frame, or where it is not known.
    pub line: u32,
    pub function: Box<str>,
    pub native: bool,
    /// The line's text, if its file could be read.
    pub source: Option<Box<str>>,
}

/// What an operator does in a language model that serves requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Embedding,
    /// The attention of inference, as opposed to that of training.
    CachedAttention,
    Sampling,
}

limit!(ENDED = "ended processes": 4096, "processes that are remembered after their end",
    Detail("An older one's findings lose its PID and its streams' handles"));
limit!(STREAMS = "streams in reports": 1 << 19, "streams of all processes",
    Detail("Further ones have no handle and no device"));

/// An id that was never defined, as in a damaged recording, reads as empty.
#[derive(Default)]
pub struct Catalog {
    names: Vec<Box<str>>,
    stacks: Vec<Box<[Arc<Frame>]>>,
    /// A deep program's stacks differ in few of their frames, so each frame is kept once.
    frames: FxHashSet<Arc<Frame>>,
    processes: FxHashMap<ProcessId, KnownProcess>,
    /// The host of the latest session.
    host: Option<Arc<str>>,
    streams: FxHashMap<(ProcessId, StreamId), StreamInfo>,
    ended: VecDeque<ProcessId>,
}

#[derive(Default)]
struct KnownProcess {
    info: ProcessInfo,
    /// The process states its rank itself, and that counts for more than a communicator's.
    states_rank: bool,
    host: Option<Arc<str>>,
}

impl Catalog {
    pub fn observe(&mut self, activity: &Activity) {
        match &activity.kind {
            Kind::Name { id, text } if id.0 as usize == self.names.len() + 1 => {
                self.names.push(text.clone());
            }
            Kind::Stack { id, frames } if id.0 as usize == self.stacks.len() + 1 => {
                let frames = frames.iter().map(|frame| self.share(frame)).collect();
                self.stacks.push(frames);
            }
            Kind::Session(session) => self.host = Some(session.host.as_str().into()),
            Kind::Process(info) => {
                let known = self.processes.entry(activity.process).or_default();
                (known.states_rank, known.host) = (info.rank.is_some(), self.host.clone());
                known.info =
                    ProcessInfo { rank: info.rank.or(known.info.rank), ..(**info).clone() };
            }
            Kind::Rank(rank) => {
                if let Some(known) = self.processes.get_mut(&activity.process)
                    && !known.states_rank
                {
                    known.info.rank = Some(*rank);
                }
            }
            Kind::Stream { stream, info } => {
                STREAMS.insert(&mut self.streams, (activity.process, *stream), *info);
            }
            Kind::End { .. } => self.note_end(activity.process),
            Kind::Launch(Launch { name, .. }) | Kind::Timing(Timing { name, .. }) => {
                self.name_kernel(*name, activity.stack);
            }
            _ => {}
        }
    }

    /// Gives a kernel that is known only by its handle a better name, at its first launch.
    fn name_kernel(&mut self, id: NameId, stack: StackId) {
        let handle = kernel_names::bare_handle(self.name(id));
        if let Some(name) = handle.and_then(|it| kernel_names::from_stack(self.stack(stack), it)) {
            self.names[id.0 as usize - 1] = name.into();
        }
    }

    fn share(&mut self, frame: &Frame) -> Arc<Frame> {
        self.frames.get(frame).cloned().unwrap_or_else(|| {
            let frame = Arc::new(frame.clone());
            self.frames.insert(frame.clone());
            frame
        })
    }

    /// Forgets the older half at once, since that takes a pass over every stream.
    fn note_end(&mut self, process: ProcessId) {
        self.ended.push_back(process);
        if self.ended.len() >= 2 * ENDED.size {
            for old in self.ended.drain(..ENDED.size) {
                self.processes.remove(&old);
            }
            self.streams.retain(|(process, _), _| self.processes.contains_key(process));
        }
    }

    pub fn name(&self, id: NameId) -> &str {
        self.names.get((id.0 as usize).wrapping_sub(1)).map_or("", |name| name)
    }

    pub fn operation(&self, operator: NameId) -> Option<Operation> {
        let name = self.name(operator);
        ascend::OPERATIONS
            .iter()
            .find(|(part, _)| name.contains(part))
            .map(|(_, operation)| *operation)
    }

    /// Whether a call of the communication library involves only two ranks.
    pub fn is_point_to_point(&self, call: NameId) -> bool {
        ascend::POINT_TO_POINT.iter().any(|part| self.name(call).contains(part))
    }

    /// Innermost first.
    pub fn stack(&self, id: StackId) -> impl Iterator<Item = &Frame> {
        let frames = self.stacks.get((id.0 as usize).wrapping_sub(1));
        frames.into_iter().flatten().map(Arc::as_ref)
    }

    pub fn process(&self, id: ProcessId) -> Option<&ProcessInfo> {
        self.processes.get(&id).map(|known| &known.info)
    }

    /// Every process that is remembered, in the order in which watching began.
    pub fn processes(&self) -> Vec<ProcessId> {
        let mut ids: Vec<_> = self.processes.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    pub fn host(&self, id: ProcessId) -> Option<&str> {
        self.processes.get(&id)?.host.as_deref()
    }

    pub fn stream(&self, process: ProcessId, id: StreamId) -> StreamInfo {
        self.streams.get(&(process, id)).copied().unwrap_or_default()
    }

    /// The frame that a user would call "the line": the innermost outside installed libraries.
    pub fn culprit(&self, id: StackId) -> Option<&Frame> {
        let first = |wanted: fn(&Frame) -> bool| self.stack(id).find(|frame| wanted(frame));
        // A Python stack can start with the C++ function that its innermost line called.
        first(|frame| !frame.native && !frame.is_library())
            .or_else(|| first(|frame| !frame.is_library()))
            // On autograd's thread every frame is a library's, but one names the node being run.
            .or_else(|| first(|frame| frame.native && frame.function.contains("Backward")))
            .or_else(|| self.stack(id).next())
    }
}

impl Frame {
    /// Whether it is the framework's, the runtime's or the language's own. Other installed
    /// packages, such as vLLM, are where stream bugs are made, so they count as the user's.
    pub fn is_library(&self) -> bool {
        // These packages only wrap functions, as PyTorch has them do to its deprecated ones.
        const WRAPPERS: &[&str] = &["typing_extensions.py", "decorator.py", "wrapt/"];
        // The host reads and writes its pinned buffers through this.
        const ARRAYS: &[&str] = &["numpy/"];
        const PYTEST: &[&str] = &["pytest/", "_pytest/", "pluggy/"];
        const SYSTEM: &[&str] = &[
            "libpython",
            "python",
            "libffi",
            "_ctypes",
            "libstdc++",
            "libc.so",
            "libc-",
            "libpthread",
            "?",
        ];
        let starts_with_any = |text: &str, lists: &[&[&str]]| {
            lists.iter().copied().flatten().any(|start| text.starts_with(start))
        };
        if self.native {
            let name = self.file.rsplit('/').next().unwrap_or_default();
            return starts_with_any(name, &[ascend::LIBRARIES, SYSTEM]);
        }
        match self.file.rsplit_once("-packages/") {
            Some((_, inside)) => {
                starts_with_any(inside, &[ascend::PACKAGES, WRAPPERS, ARRAYS, PYTEST])
            }
            None => ["<frozen ", "/lib/python3.", "/lib64/python3."]
                .iter()
                .any(|part| self.file.contains(part)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decorator_is_not_the_users_code() {
        let is_library = |inside: &str| {
            let (file, function) = (format!("/venv/site-packages/{inside}").into(), "f".into());
            Frame { file, line: 1, function, source: None, native: false }.is_library()
        };
        assert!(is_library("typing_extensions.py") && is_library("torch/nn/functional.py"));
        assert!(is_library("numpy/_core/fromnumeric.py"));
        assert!(!is_library("vllm/decorator.py") && !is_library("torchvision/ops.py"));
    }

    #[test]
    fn only_the_oldest_ended_processes_are_forgotten() {
        let mut catalog = Catalog::default();
        let info = StreamInfo { handle: 7, ..StreamInfo::default() };
        let last = 2 * ENDED.size as u32 + 1;
        for id in 1..=last {
            let stream = Kind::Stream { stream: StreamId(0), info };
            let end = (id > 1).then_some(Kind::End { exited: true });
            for kind in [Kind::Process(Box::default()), stream].into_iter().chain(end) {
                let (process, stack) = (ProcessId(id), StackId::NONE);
                catalog.observe(&Activity { time: 0, process, thread: 0, stack, kind });
            }
        }
        let handle = |id| catalog.stream(ProcessId(id), StreamId(0)).handle;
        assert_eq!([handle(1), handle(2), handle(last)], [7, 0, 7]);
        assert_eq!(catalog.processes.len(), ENDED.size + 1);
    }
}
