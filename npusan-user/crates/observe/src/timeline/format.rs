//! The Trace Event Format's JSON array, written one event to a line.
//!
//! Readers accept an array with no end, so a file that was cut short still opens. Times are whole
//! microseconds: readers hold them as doubles, in which nanoseconds since the epoch do not fit, and
//! their rounding would make nested slices overlap. Every slice is written whole, since Perfetto
//! misplaces a separate begin or end that shares its microsecond with a whole slice.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use serde_json::json;

const BUFFER_BYTES: usize = 256 * 1024;

pub fn microseconds(ns: u64) -> u64 {
    ns / 1000
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Lane {
    pub pid: u32,
    pub tid: u32,
}

/// Where a slice starts, which is how an arrow names it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    #[serde(flatten)]
    pub lane: Lane,
    pub ts: u64,
}

/// What a viewer shows for the selected slice.
#[derive(Default, Serialize)]
pub struct Details<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub annotation: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tensors: Vec<String>,
    #[serde(flatten, serialize_with = "as_map")]
    pub numbers: &'a [(&'static str, i64)],
    #[serde(skip_serializing_if = "str::is_empty")]
    pub note: &'a str,
}

#[derive(Serialize)]
struct Slice<'a> {
    ph: char,
    cat: &'a str,
    name: &'a str,
    #[serde(flatten)]
    at: Point,
    dur: u64,
    args: &'a Details<'a>,
}

#[derive(Serialize)]
struct ArrowEnd<'a> {
    ph: char,
    cat: &'a str,
    name: &'a str,
    id: u64,
    #[serde(flatten)]
    at: Point,
    /// Binds to the slice around the point, not to the next one.
    bp: char,
}

pub struct Events<W: Write> {
    writer: BufWriter<W>,
    started: bool,
    arrows: u64,
    /// The first failure, after which nothing more is written.
    error: Option<io::Error>,
}

impl<W: Write> Events<W> {
    pub fn new(writer: W) -> Self {
        let writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
        Self { writer, started: false, arrows: 0, error: None }
    }

    pub fn name_process(&mut self, pid: u32, name: &str) {
        self.write(&json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
    }

    pub fn name_lane(&mut self, Lane { pid, tid }: Lane, name: &str) {
        let args = json!({"name": name});
        self.write(
            &json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args}),
        );
    }

    pub fn slice(&mut self, at: Point, dur: u64, cat: &str, name: &str, args: &Details) {
        self.write(&Slice { ph: 'X', cat, name, at, dur, args });
    }

    /// An arrow cannot point back in time, so such a one is left out.
    pub fn arrow(&mut self, name: &str, from: Point, to: Point) {
        if to.ts < from.ts || to == from {
            return;
        }
        self.arrows += 1;
        for (ph, at) in [('s', from), ('f', to)] {
            self.write(&ArrowEnd { ph, cat: name, name, id: self.arrows, at, bp: 'e' });
        }
    }

    pub fn counter(&mut self, pid: u32, ts: u64, name: &str, series: &str, value: i64) {
        self.write(
            &json!({"ph": "C", "name": name, "pid": pid, "ts": ts, "args": {series: value}}),
        );
    }

    /// An instant that belongs to the whole process.
    pub fn marker(&mut self, pid: u32, ts: u64, cat: &str, name: &str) {
        self.write(
            &json!({"ph": "i", "s": "p", "cat": cat, "name": name, "pid": pid, "tid": pid, "ts": ts}),
        );
    }

    pub fn finish(mut self) -> io::Result<()> {
        if let Some(error) = self.error {
            return Err(error);
        }
        self.writer.write_all(if self.started { b"\n]\n" } else { b"[\n]\n" })?;
        self.writer.flush()
    }

    fn write(&mut self, event: &impl Serialize) {
        if self.error.is_some() {
            return;
        }
        let before = if std::mem::replace(&mut self.started, true) { b",\n" } else { b"[\n" };
        let written = self.writer.write_all(before);
        self.error =
            written.and_then(|()| Ok(serde_json::to_writer(&mut self.writer, event)?)).err();
    }
}

fn as_map<S: serde::Serializer>(pairs: &[(&str, i64)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().copied())
}
