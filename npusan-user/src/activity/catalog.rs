//! The definitions seen so far, for whoever turns ids back into words.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Activity, Kind, NameId, ProcessId, ProcessInfo, StackId, StreamId, StreamInfo};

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

/// An id that was never defined, as in a damaged recording, reads as empty.
#[derive(Default)]
pub struct Catalog {
    names: Vec<Box<str>>,
    stacks: Vec<Box<[Frame]>>,
    processes: FxHashMap<ProcessId, ProcessInfo>,
    streams: FxHashMap<(ProcessId, StreamId), StreamInfo>,
}

impl Catalog {
    pub fn observe(&mut self, activity: &Activity) {
        match &activity.kind {
            Kind::Name { id, text } if id.0 as usize == self.names.len() + 1 => {
                self.names.push(text.clone());
            }
            Kind::Stack { id, frames } if id.0 as usize == self.stacks.len() + 1 => {
                self.stacks.push(frames.clone());
            }
            Kind::Process(info) => {
                self.processes.insert(activity.process, (**info).clone());
            }
            Kind::Stream { stream, info } => {
                self.streams.insert((activity.process, *stream), *info);
            }
            _ => {}
        }
    }

    pub fn name(&self, id: NameId) -> &str {
        self.names.get((id.0 as usize).wrapping_sub(1)).map_or("", |name| name)
    }

    /// Innermost first.
    pub fn stack(&self, id: StackId) -> &[Frame] {
        self.stacks.get((id.0 as usize).wrapping_sub(1)).map_or(&[], |frames| frames)
    }

    pub fn process(&self, id: ProcessId) -> Option<&ProcessInfo> {
        self.processes.get(&id)
    }

    pub fn stream(&self, process: ProcessId, id: StreamId) -> StreamInfo {
        self.streams.get(&(process, id)).copied().unwrap_or_default()
    }

    /// The frame that a user would call "the line": the innermost outside installed libraries.
    pub fn culprit(&self, id: StackId) -> Option<&Frame> {
        let frames = self.stack(id);
        frames.iter().find(|frame| !frame.is_library()).or(frames.first())
    }
}

impl Frame {
    /// Whether it is PyTorch's or Python's own. Other installed packages, such as vLLM, are where
    /// stream bugs are made, so they count as the user's.
    pub fn is_library(&self) -> bool {
        const FRAMEWORK: [&str; 2] = ["torch/", "torch_npu/"];
        let installed = self.file.rsplit_once("-packages/");
        self.native
            || self.file.starts_with("<frozen ")
            || match installed {
                Some((_, inside)) => FRAMEWORK.iter().any(|package| inside.starts_with(package)),
                None => {
                    self.file.contains("/lib/python3.") || self.file.contains("/lib64/python3.")
                }
            }
    }
}
