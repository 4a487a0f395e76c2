//! The text of the lines that frames name. Each process's files are read once, in the background.

use std::task::Poll;
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8};
use npusan_activity::{Frame, ProcessId, limit};
use rustc_hash::FxHashMap;

use crate::target::{Process, Task};

limit!(KEPT = "source text": 32 << 20, "bytes of source files",
    Detail("The files are forgotten together, and read again when they are needed"));

limit!(pub LINE_BYTES = "source line length": 300, "bytes of a quoted line",
    Detail("The line is cut"));
/// How long a report waits for the files of one stack.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SourceFiles {
    processes: FxHashMap<ProcessId, Files>,
    bytes: usize,
}

struct Files {
    process: Process,
    /// The text is empty for a file that could not be read.
    texts: FxHashMap<Box<str>, Text>,
    /// At most one read runs for a process, so a file system that hangs strands few threads.
    reading: Option<Reading>,
}

struct Reading {
    task: Task<Vec<(Box<str>, Text)>>,
    deadline: Instant,
}

impl SourceFiles {
    pub fn add(&mut self, id: ProcessId, process: &Process) {
        let new = || Files { process: process.clone(), texts: FxHashMap::default(), reading: None };
        self.processes.entry(id).or_insert_with(new);
    }

    pub fn forget(&mut self, id: ProcessId) {
        self.processes.remove(&id);
    }

    /// Has the frames' files read, and tells whether there is nothing more to wait for.
    pub fn fetch<'a>(&mut self, id: ProcessId, frames: impl Iterator<Item = &'a Frame>) -> bool {
        let Some(files) = self.processes.get_mut(&id) else { return true };
        if let Some(reading) = &files.reading {
            match reading.task.wait(Duration::ZERO) {
                Poll::Pending => return Instant::now() >= reading.deadline,
                Poll::Ready(None) => {
                    files.reading = None;
                    return true;
                }
                Poll::Ready(Some(texts)) => {
                    self.bytes +=
                        texts.iter().map(|(path, it)| path.len() + it.bytes()).sum::<usize>();
                    files.texts.extend(texts);
                    files.reading = None;
                }
            }
        }
        let mut paths: Vec<_> =
            frames.filter(|it| it.line != 0).map(|it| it.file.clone()).collect();
        if paths.iter().all(|path| files.texts.contains_key(path)) {
            return true;
        }
        if KEPT.is_reached(self.bytes) {
            self.processes.values_mut().for_each(|files| files.texts.clear());
            self.bytes = 0;
        }
        paths.sort_unstable();
        paths.dedup();
        self.processes.get_mut(&id).is_none_or(|files| !files.start_reading(paths))
    }

    pub fn line(&self, id: ProcessId, frame: &Frame) -> Option<&str> {
        self.processes.get(&id)?.texts.get(&frame.file)?.line(frame.line)
    }
}

impl Files {
    /// Tells whether the thread that reads them could be started.
    fn start_reading(&mut self, mut paths: Vec<Box<str>>) -> bool {
        paths.retain(|path| !self.texts.contains_key(path));
        let process = self.process.clone();
        let mut bytes = 0;
        let read = move |path: Box<str>| {
            let source = (!KEPT.is_reached(bytes)).then(|| process.source(&path)).flatten();
            let text = Text::new(&source.unwrap_or_default());
            bytes += text.bytes();
            (path, text)
        };
        let task = Task::spawn(move || paths.into_iter().map(read).collect()).ok();
        self.reading = task.map(|task| Reading { task, deadline: Instant::now() + PATIENCE });
        self.reading.is_some()
    }
}

pub struct Text {
    all: String,
    /// Where each line ends.
    ends: Vec<usize>,
}

impl Text {
    /// The file is decoded, and its lines end, as in Python's tokenizer.
    pub fn new(source: &[u8]) -> Self {
        let mut text = Self { all: String::new(), ends: Vec::new() };
        let (source, ..) = declared_encoding(source).unwrap_or(UTF_8).decode(source);
        for line in source.lines().flat_map(|line| line.split('\r')) {
            text.all.push_str(&line[..line.floor_char_boundary(LINE_BYTES.size)]);
            text.ends.push(text.all.len());
        }
        text
    }

    /// Lines count from 1.
    pub fn line(&self, number: u32) -> Option<&str> {
        let index = (number as usize).checked_sub(1)?;
        let end = *self.ends.get(index)?;
        Some(&self.all[index.checked_sub(1).map_or(0, |before| self.ends[before])..end])
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.all.len() + size_of_val(&*self.ends)
    }
}

/// The encoding that a comment in the first two lines names, as PEP 263 describes.
fn declared_encoding(source: &[u8]) -> Option<&'static Encoding> {
    let lines = source.split(|&byte| byte == b'\n').take(2).map(<[u8]>::trim_ascii);
    let mut comments = lines.take_while(|line| line.is_empty() || line.starts_with(b"#"));
    let rest = comments.find_map(|line| {
        let at = line.windows(7).position(|word| word == b"coding:" || word == b"coding=")?;
        Some(line[at + 7..].trim_ascii_start())
    })?;
    let name = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte));
    let name: Vec<u8> = name.map(|&it| if it == b'_' { b'-' } else { it }).collect();
    // Python has a few names for these encodings that the web's standard lacks.
    Encoding::for_label(match &*name.to_ascii_lowercase() {
        b"cp936" | b"ms936" | b"euc-cn" => b"gbk",
        b"cp950" => b"big5",
        b"cp932" => b"shift_jis",
        b"cp949" => b"euc-kr",
        b"latin-1" => b"latin1",
        name => name,
    })
}
