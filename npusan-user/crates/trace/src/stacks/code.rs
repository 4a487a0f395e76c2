//! The code objects that the probe has sent, and the file, line and function of a frame in one.

use std::sync::Arc;

use npusan_activity::limit;
use npusan_common::stack::{Layout, Prefix, PythonFrame, kind};
use npusan_elf::u64_at;
use rustc_hash::FxHashMap;

use super::interner::BareFrame;
use super::lines::Lines;
use super::python::Python;
use super::versions::OBJECT_TYPE;
use crate::target::Process;

limit!(BYTES = "code objects": 16 << 20, "bytes of a process's Python code objects",
    Detail("A stack ends at code that is new"));
limit!(OBJECT_BYTES = "code object part": 1 << 20, "bytes of a code object's name or line table",
    Detail("The rest is not read, so a line may be wrong"));
const UNKNOWN: &str = "?";

/// By address. The probe sends what is at an address anew before a stack refers to it.
#[derive(Default)]
pub struct Codes {
    by_address: FxHashMap<u64, Code>,
    bytes: usize,
}

struct Code {
    /// The object itself, up to its instructions.
    header: Box<[u8]>,
    name: Arc<str>,
    file: Arc<str>,
    lines: Lines,
}

impl Codes {
    /// Takes a part of a code object from the probe.
    pub fn record(&mut self, python: &Python, process: &Process, prefix: &Prefix, data: &[u8]) {
        // If the probe could not read the object itself, it knew the address of no other part.
        if prefix.detail == 0 {
            return;
        }
        self.store(python, process, prefix, data);
        if prefix.kind == kind::CODE && is_unread(data) {
            self.read(python, process, prefix.subject);
        }
    }

    /// Two threads may send the same code at once, so each part replaces only itself.
    fn store(&mut self, python: &Python, process: &Process, prefix: &Prefix, data: &[u8]) {
        let mut code = self.by_address.remove(&prefix.subject);
        self.bytes -= code.as_ref().map_or(0, Code::bytes);
        if prefix.kind == kind::CODE {
            let is_code =
                u64_at(data, OBJECT_TYPE).is_some_and(|at| python.code_types.contains(&at));
            code = is_code.then(|| Code { header: data.into(), ..code.unwrap_or_else(Code::new) });
        } else if let Some(code) = &mut code {
            code.set_part(python, process, prefix, data);
        }
        if let Some(code) = code.filter(|code| self.bytes + code.bytes() <= BYTES.size) {
            self.bytes += code.bytes();
            self.by_address.insert(prefix.subject, code);
        }
    }

    /// Reads a code object from the process, unless it is known.
    pub fn read(&mut self, python: &Python, process: &Process, subject: u64) {
        let layout = &python.version.layout;
        let mut header = vec![0; layout.code_size.into()];
        if self.by_address.contains_key(&subject) || process.read(subject, &mut header).is_err() {
            return;
        }
        let prefix = Prefix { kind: kind::CODE, subject, ..Prefix::default() };
        self.store(python, process, &prefix, &header);
        for (kind, field) in [
            (kind::NAME, layout.code_name),
            (kind::FILE, layout.code_file),
            (kind::LINES, layout.code_lines),
        ] {
            // A part that comes with no bytes is read from the process.
            let detail = u64_at(&header, field.into()).unwrap_or(0);
            self.store(python, process, &Prefix { kind, detail, ..prefix }, &[]);
        }
    }

    /// It ends at the first frame whose code is not known, since what follows may be anything.
    pub fn places(&self, python: &Python, frames: &[PythonFrame]) -> Vec<BareFrame> {
        let known = frames.iter().map_while(|it| Some((it, self.by_address.get(&it.code)?)));
        let place = |(frame, code): (_, &Code)| {
            let line = code.line(python, frame)?;
            Some(BareFrame {
                file: code.file.clone(),
                function: code.name.clone(),
                line,
                native: false,
            })
        };
        known.filter_map(place).collect()
    }
}

/// The probe cannot read a page that is unmapped for now, or was never touched. It sends zeros.
fn is_unread(sent: &[u8]) -> bool {
    sent.iter().all(|&byte| byte == 0)
}

impl Code {
    fn new() -> Self {
        let (name, file) = (UNKNOWN.into(), UNKNOWN.into());
        Self { header: Box::default(), name, file, lines: Lines::default() }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.header.len()
            + self.name.len()
            + self.file.len()
            + self.lines.bytes()
    }

    fn set_part(&mut self, python: &Python, process: &Process, prefix: &Prefix, sent: &[u8]) {
        let version = &python.version;
        let unread = is_unread(sent);
        let in_file = python.image(prefix.detail).filter(|_| unread);
        let in_memory = (unread && in_file.is_none())
            .then(|| self.read_late(&version.layout, process, prefix))
            .flatten();
        let object = in_file.or(in_memory.as_deref()).unwrap_or(sent);
        let text = || string(&version.layout, object).as_deref().unwrap_or(UNKNOWN).into();
        match prefix.kind {
            kind::NAME => self.name = text(),
            kind::FILE => self.file = text(),
            _ => {
                let first_line = self.number(version.code_first_line);
                let decode = |table| Lines::decode(version.minor, first_line, table);
                self.lines =
                    bytes(object).filter(|_| is_read(object)).map(decode).unwrap_or_default();
            }
        }
    }

    /// Reads a part from the process, if the code that it belongs to is still there.
    fn read_late(&self, layout: &Layout, process: &Process, prefix: &Prefix) -> Option<Vec<u8>> {
        let read = |address, size: u64| {
            let mut bytes = vec![0; size.min(OBJECT_BYTES.size as u64) as usize];
            process.read(address, &mut bytes).ok().map(|()| bytes)
        };
        let head = read(prefix.detail, Layout::STRING_STATE as u64 + 1)?;
        let (start, width) = match prefix.kind {
            kind::LINES => (Layout::BYTES_DATA as u64, 1),
            _ => layout.characters(head[Layout::STRING_STATE]),
        };
        let size = u64_at(&head, Layout::OBJECT_LENGTH)?.checked_mul(width)?.checked_add(start)?;
        let object = read(prefix.detail, size)?;
        let now = read(prefix.subject, self.header.len() as u64)?;
        let same = |at: u16| u64_at(&now, at.into()) == u64_at(&self.header, at.into());
        let alive = u64_at(&now, 0)? != 0;
        let fields = [OBJECT_TYPE as u16, layout.code_name, layout.code_file, layout.code_lines];
        (alive && fields.into_iter().all(same)).then_some(object)
    }

    /// None for a frame that has not begun, which Python's own tracebacks leave out too.
    fn line(&self, python: &Python, frame: &PythonFrame) -> Option<u32> {
        let (version, position) = (&python.version, frame.position as i32);
        let offset = match version.code_first_traceable {
            None if position < 0 => return Some(self.number(version.code_first_line)),
            None if version.minor == 9 => position,
            None => position.saturating_mul(2),
            Some(first) => {
                let instructions = frame.code.wrapping_add(version.layout.code_size.into());
                let offset = position.wrapping_sub(instructions as i32);
                (i64::from(offset) >= 2 * i64::from(self.number(first))).then_some(offset)?
            }
        };
        Some(self.lines.at(offset as u32))
    }

    fn number(&self, at: u16) -> u32 {
        let bytes = self.header.get(at.into()..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes))
    }
}

/// A live object has a reference count.
fn is_read(object: &[u8]) -> bool {
    u64_at(object, 0).is_some_and(|count| count != 0)
}

/// As much of a `bytes` object's data as is there.
fn bytes(object: &[u8]) -> Option<&[u8]> {
    let data = object.get(Layout::BYTES_DATA..)?;
    Some(data.get(..u64_at(object, Layout::OBJECT_LENGTH)? as usize).unwrap_or(data))
}

/// A `str` whose characters follow it, as they do in all but instances of subclasses.
fn string(layout: &Layout, object: &[u8]) -> Option<String> {
    const COMPACT: u8 = 1 << 5;
    let state = *object.get(Layout::STRING_STATE)?;
    let (start, width) = layout.characters(state);
    if state & COMPACT == 0 || ![1, 2, 4].contains(&width) {
        return None;
    }
    let size = u64_at(object, Layout::OBJECT_LENGTH)?.checked_mul(width)?;
    let characters = object.get(start as usize..)?.get(..size as usize)?.chunks(width as usize);
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
    let character = |number| char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
    Some(characters.map(number).map(character).collect())
}
