//! The text of the lines that frames name, with each file read once.

use std::sync::Arc;

use npusan_activity::ProcessId;
use rustc_hash::FxHashMap;

use crate::target::Process;

/// Over all processes. Past this, the files are forgotten together, and read again when needed.
const MAX_BYTES: usize = 32 << 20;
/// A longer line is cut.
pub const MAX_LINE: usize = 300;

#[derive(Default)]
pub struct Sources {
    /// Empty for a file that could not be read.
    files: FxHashMap<(ProcessId, Arc<str>), Text>,
    bytes: usize,
}

impl Sources {
    pub fn line(
        &mut self,
        (id, process): (ProcessId, &Process),
        file: &Arc<str>,
        line: u32,
    ) -> Option<Box<str>> {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        let text = self.files.entry((id, file.clone())).or_insert_with(|| {
            let text = Text::new(&process.source(file).unwrap_or_default());
            self.bytes +=
                size_of::<Text>() + file.len() + text.all.len() + size_of_val(&*text.ends);
            text
        });
        text.line(line).map(Into::into)
    }
}

pub struct Text {
    all: String,
    /// Where each line ends.
    ends: Vec<usize>,
}

impl Text {
    /// Lines end as Python's tokenizer has them end.
    pub fn new(source: &str) -> Self {
        let mut text = Self { all: String::new(), ends: Vec::new() };
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        for line in source.lines().flat_map(|line| line.split('\r')) {
            text.all.push_str(&line[..line.floor_char_boundary(MAX_LINE)]);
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
}
