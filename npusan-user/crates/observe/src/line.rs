//! The one line of a stack that a user would name, and a way to group stacks by it.

use std::fmt;

use npusan_activity::{Catalog, StackId, limit};
use rustc_hash::FxHashMap;
use serde::Serialize;

limit!(STACKS = "grouped lines": 65_536, "lines by which timings or values are grouped",
    Detail("The stacks of further lines are listed apart"));

/// The text of a line comes from the target.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Line {
    pub file: String,
    /// The number is 0 for a native frame.
    pub line: u32,
    pub function: String,
}

impl Line {
    pub fn of(stack: StackId, catalog: &Catalog) -> Option<Self> {
        let frame = catalog.culprit(stack)?;
        let (file, function) = (frame.file.to_string(), frame.function.to_string());
        Some(Self { file, line: frame.line, function })
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&brief(&self.file, self.line, &self.function))
    }
}

/// Names a frame briefly enough for a table: `serve.py:41`, or a native frame's function.
pub fn brief(file: &str, line: u32, function: &str) -> String {
    let file = file.rsplit('/').next().unwrap_or_default();
    match line {
        0 if function.is_empty() => file.to_owned(),
        0 => function.to_owned(),
        line => format!("{file}:{line}"),
    }
}

/// Maps all the stacks that pass through one line to the first of them.
#[derive(Default)]
pub struct Lines {
    by_stack: FxHashMap<StackId, StackId>,
    by_line: FxHashMap<Line, StackId>,
}

impl Lines {
    pub fn representative(&mut self, stack: StackId, catalog: &Catalog) -> StackId {
        if let Some(&known) = self.by_stack.get(&stack) {
            return known;
        }
        let first = match Line::of(stack, catalog) {
            None => StackId::NONE,
            Some(line) if STACKS.has_room_for(&self.by_line, &line) => {
                *self.by_line.entry(line).or_insert(stack)
            }
            Some(_) => stack,
        };
        STACKS.clear_if_full(&mut self.by_stack);
        self.by_stack.insert(stack, first);
        first
    }
}
