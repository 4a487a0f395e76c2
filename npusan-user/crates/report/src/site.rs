//! Where something happened: the process, the stream and the line.

use std::fmt;

pub use npusan_activity::process_label as label;
use npusan_activity::{self as activity, Catalog, ProcessId, StackId, StreamId};
use npusan_check::Place;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Site {
    pub time_ns: u64,
    pub thread: u32,
    /// The innermost frame comes first.
    pub stack: Vec<Frame>,
    /// The index of the frame that a user would call "the line".
    pub culprit: Option<usize>,
}

impl Site {
    pub fn new(place: Place, catalog: &Catalog) -> Self {
        let frames = || catalog.stack(place.stack);
        let culprit = catalog.culprit(place.stack);
        Self {
            time_ns: place.time,
            thread: place.thread,
            stack: frames().map(Frame::new).collect(),
            culprit: frames().position(|frame| Some(frame) == culprit),
        }
    }

    pub fn of_stack(stack: StackId, catalog: &Catalog) -> Self {
        Self::new(Place { stack, ..Place::default() }, catalog)
    }

    /// The text of the user's line, or nothing.
    pub fn source(&self) -> &str {
        self.frame().and_then(|frame| frame.source.as_deref()).unwrap_or_default()
    }

    pub fn frame(&self) -> Option<&Frame> {
        self.stack.get(self.culprit?)
    }

    /// The frames between the user's line and the runtime.
    pub fn inner_frames(&self) -> &[Frame] {
        &self.stack[..self.culprit.unwrap_or(0)]
    }

    /// The C++ function of a library that the user's Python line was in, if the stack shows one.
    pub fn native_callee(&self) -> Option<&Frame> {
        self.inner_frames().iter().find(|frame| frame.native && !frame.library)
    }

    /// Whether both lines are in one function and have the same callers, so that a variable is
    /// likely to mean the same at both.
    pub fn shares_scope(&self, other: &Self) -> bool {
        let (own, others) = (self.inner_frames().len(), other.inner_frames().len());
        match (self.stack[own..].split_first(), other.stack[others..].split_first()) {
            // A deep stack is cut short, by as many frames as it has inner ones.
            (Some((frame, callers)), Some((its_frame, its_callers))) => {
                frame.shares_scope(its_frame)
                    && callers.iter().zip(its_callers).all(|(a, b)| a == b)
            }
            _ => false,
        }
    }

    /// `serve.py:41`, for a sentence or a table.
    pub fn brief(&self) -> Option<String> {
        self.frame().map(Frame::brief)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub function: String,
    pub source: Option<String>,
    pub native: bool,
    pub library: bool,
}

impl Frame {
    pub fn new(frame: &activity::Frame) -> Self {
        Self {
            file: frame.file.to_string(),
            line: frame.line,
            function: frame.function.to_string(),
            source: frame.source.as_deref().filter(|line| !line.is_empty()).map(str::to_owned),
            native: frame.native,
            library: frame.is_library(),
        }
    }

    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// Gives the file's path below `site-packages`, which is the same on every machine.
    pub fn installed_path(&self) -> Option<&str> {
        self.file.rsplit_once("-packages/").map(|(_, inside)| inside)
    }

    pub fn brief(&self) -> String {
        npusan_observe::line::brief(&self.file, self.line, &self.function)
    }

    /// Whether a variable of one can be named in the other.
    pub fn shares_scope(&self, other: &Self) -> bool {
        self.file == other.file && self.function == other.function
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.file)?;
        if self.line != 0 {
            write!(f, ":{}", self.line)?;
        }
        if !self.function.is_empty() {
            write!(f, " in {}", self.function)?;
        }
        Ok(())
    }
}

/// A stream, or the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Stream {
    /// The runtime's handle, in hex. `None` is the host.
    #[serde(rename = "stream")]
    pub handle: Option<String>,
    /// Streams are numbered in the order first seen, so a program's names hold from run to run.
    #[serde(rename = "stream_name")]
    pub name: String,
    pub device: Option<u16>,
}

impl Stream {
    pub fn new(process: ProcessId, stream: Option<StreamId>, catalog: &Catalog) -> Self {
        let Some(id) = stream else { return Self::host() };
        let info = catalog.stream(process, id);
        let handle = Some(format!("{:#x}", info.handle));
        Self { handle, name: format!("stream {}", id.0), device: info.device }
    }

    pub fn host() -> Self {
        Self { handle: None, name: "the host".to_owned(), device: None }
    }

    pub fn is_host(&self) -> bool {
        self.handle.is_none()
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Process {
    pub pid: u32,
    pub inner_pid: Option<u32>,
    pub title: String,
    pub rank: Option<u32>,
    pub host: Option<String>,
    pub command: String,
    pub container_id: Option<String>,
    pub container_name: Option<String>,
    pub pod_name: Option<String>,
    pub namespace: Option<String>,
}

impl Process {
    pub fn new(id: ProcessId, catalog: &Catalog) -> Self {
        let info = catalog.process(id).cloned().unwrap_or_default();
        Self {
            pid: info.pid,
            inner_pid: info.inner_pid,
            title: info.title(),
            rank: info.rank,
            host: catalog.host(id).map(str::to_owned),
            command: info.command,
            container_id: info.container_id,
            container_name: info.container_name,
            pod_name: info.pod_name,
            namespace: info.namespace,
        }
    }

    pub fn label(&self) -> String {
        label(self.pid, &self.title, self.rank)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "pid {}", self.pid)?;
        if let Some(inner) = self.inner_pid {
            write!(f, " (inner pid {inner})")?;
        }
        if !self.title.is_empty() {
            write!(f, ", {}", self.title)?;
        }
        if let Some(rank) = self.rank {
            write!(f, ", rank {rank}")?;
        }
        match (&self.container_name, &self.container_id) {
            (Some(name), Some(id)) => write!(f, ", container {name} ({id:.12})")?,
            (Some(name), None) => write!(f, ", container {name}")?,
            (None, Some(id)) => write!(f, ", container {id:.12}")?,
            (None, None) => {}
        }
        match (&self.namespace, &self.pod_name) {
            (Some(namespace), Some(pod)) => write!(f, ", pod {namespace}/{pod}"),
            (None, Some(pod)) => write!(f, ", pod {pod}"),
            (_, None) => Ok(()),
        }
    }
}

pub fn sorted_set(numbers: impl IntoIterator<Item = u32>) -> Vec<u32> {
    numbers.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
