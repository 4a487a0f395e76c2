//! Statistics of the tensors that blocking copies bring to the host, and the first NaN or Inf.
//!
//! A copy carries no type, so each takes the type of the last access seen to its source.

mod dump;
mod history;
mod npy;
mod statistics;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::PathBuf;

use dump::Dump;
use history::{History, Provenance, Work, Write};
use npusan_activity::{
    Access, Activity, Catalog, Download, Dtype, Kind, LaunchKind, Mode, NameId, ProcessId, Replay,
    Span, StackId, limit,
};
use rustc_hash::FxHashMap;
use serde::Serialize;
pub use statistics::Statistics;

use super::graphs::Graphs;
use super::line::{Line, Lines};
use super::ranges::Ranges;

limit!(TENSORS = "listed tensors": 10_000, "tensors of `--values`",
    Detail("Later ones are counted and searched for NaN and Inf, but neither listed nor saved"));
limit!(KEYS = "keys of values": 65_536, "annotations and lines whose copies are numbered",
    Detail("The copies of further ones are numbered together"));
limit!(AWAITED = "awaited downloads": 4096, "copies by a process's host callbacks whose data has not come",
    Detail("The oldest loses its type and its writer"));

/// The texts of a summary come from the target.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// Every tensor seen, of which `tensors` lists the first.
    pub count: u64,
    pub tensors: Vec<Tensor>,
    pub first_non_finite: Option<NonFinite>,
    /// This says why the tensors stopped being saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dump_error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Tensor {
    /// The annotation around the copy, or else its line.
    pub key: String,
    /// Numbers the process's copies with this key, from 0.
    pub call: u64,
    pub pid: u32,
    pub time_ns: u64,
    pub line: Option<Line>,
    pub bytes: u64,
    /// Less than `bytes` for a large tensor, whose statistics are then of its start only.
    pub bytes_read: u64,
    pub dtype: Option<&'static str>,
    pub shape: Option<Vec<u64>>,
    #[serde(flatten)]
    pub statistics: Option<Statistics>,
    /// The name of the tensor's file in the dump directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NonFinite {
    pub tensor: Tensor,
    /// The work that last wrote the tensor's first NaN or Inf, if that was seen.
    pub writer: Option<Writer>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Writer {
    pub op: String,
    pub line: Option<Line>,
    pub annotation: Option<String>,
    /// The writer is uncertain if it only may have written, or if unknown work ran after it.
    pub certain: bool,
}

pub struct Values {
    dump: Option<Dump>,
    ranges: Ranges,
    graphs: Graphs,
    lines: Lines,
    processes: FxHashMap<ProcessId, ProcessValues>,
    calls: FxHashMap<(ProcessId, NameId, StackId), u64>,
    count: u64,
    tensors: Vec<Tensor>,
    first_non_finite: Option<(Tensor, Option<Write>)>,
}

#[derive(Default)]
struct ProcessValues {
    history: History,
    /// The source of the host's own latest copy, until its data has come.
    last_copy: Option<Span>,
    awaited: VecDeque<Source>,
}

/// A copy's source as it was at the copy's place in the program, which in a graph is its node's.
struct Source {
    span: Span,
    stack: StackId,
    range: NameId,
    provenance: Provenance,
}

impl Values {
    /// `dump` is a directory to save the tensors in, which is made if it is missing.
    pub fn new(dump: Option<PathBuf>) -> Self {
        Self {
            dump: dump.map(Dump::new),
            ranges: Ranges::default(),
            graphs: Graphs::with_accesses(),
            lines: Lines::default(),
            processes: FxHashMap::default(),
            calls: FxHashMap::default(),
            count: 0,
            tensors: Vec::new(),
            first_non_finite: None,
        }
    }

    /// Says why the tensors cannot be saved. Ask straight after `new`, to fail before attaching.
    pub fn dump_error(&self) -> Option<&str> {
        self.dump.as_ref()?.error()
    }

    /// Waits until the tensors have been saved, so that the summary can tell of any failure.
    pub fn settle(&mut self) {
        self.dump.iter_mut().for_each(Dump::settle);
    }

    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let Activity { process: id, stack, .. } = *activity;
        self.ranges.observe(activity);
        let range = self.ranges.innermost(activity);
        self.graphs.observe(activity, range);
        let process = self.processes.entry(id).or_default();
        match &activity.kind {
            Kind::Alloc(block) => process.history.forget(block.span),
            Kind::Launch(launch) if !self.graphs.is_capturing(id, launch.stream) => {
                let (name, gap) = (launch.name, launch.gap);
                let work = Work { name, stack, range, accesses: &launch.accesses, gap };
                process.run(work, launch.kind);
            }
            Kind::HostAccess { name, accesses } => {
                process.last_copy = reads(accesses).next();
                process.history.apply(Work { name: *name, stack, range, accesses, gap: None });
            }
            Kind::Replay(replay) => process.replay(replay, &self.graphs, id),
            Kind::Download(download) => {
                let source = process.source(download.source, stack, range);
                self.download(activity, download, source, catalog);
            }
            // Any block may have been freed and allocated again during the cut.
            Kind::Cut(_) => *process = ProcessValues::default(),
            Kind::End { .. } => {
                self.processes.remove(&id);
                self.calls.retain(|&(process, ..), _| process != id);
            }
            _ => {}
        }
    }

    pub fn summary(&self, catalog: &Catalog) -> Summary {
        let writer = |write: Write| Writer {
            op: catalog.name(write.name).to_owned(),
            line: Line::of(write.stack, catalog),
            annotation: (write.range != NameId::NONE).then(|| catalog.name(write.range).to_owned()),
            certain: write.certain,
        };
        let non_finite = |(tensor, write): (Tensor, Option<Write>)| NonFinite {
            tensor,
            writer: write.map(writer),
        };
        Summary {
            count: self.count,
            tensors: self.tensors.clone(),
            first_non_finite: self.first_non_finite.clone().map(non_finite),
            dump_error: self.dump_error().map(str::to_owned),
        }
    }

    fn download(&mut self, activity: &Activity, copy: &Download, from: Source, catalog: &Catalog) {
        self.count += 1;
        let listed = !TENSORS.is_reached(self.tensors.len());
        if !listed && self.first_non_finite.is_some() {
            return;
        }
        let layout = from.provenance.layout.clone();
        let dtype = layout.as_ref().map_or(Dtype::Unknown, |(dtype, _)| *dtype);
        let statistics = Statistics::of(dtype, &copy.data);
        let bad_item = statistics.as_ref().and_then(|statistics| statistics.first_non_finite);
        let bad_item = bad_item.filter(|_| self.first_non_finite.is_none());
        let call = self.next_call(activity.process, &from, catalog);
        if !listed && bad_item.is_none() {
            return;
        }
        let line = Line::of(from.stack, catalog);
        let mut tensor = Tensor {
            key: key(catalog.name(from.range), line.as_ref()),
            call,
            pid: catalog.process(activity.process).map_or(0, |process| process.pid),
            time_ns: activity.time,
            line,
            bytes: copy.source.len,
            bytes_read: copy.data.len() as u64,
            dtype: dtype.name(),
            shape: layout.map(|(_, shape)| shape),
            statistics,
            file: None,
        };
        if let Some(dump) = &mut self.dump {
            tensor.file = dump.save(self.count, &tensor, dtype, &copy.data);
        }
        if let Some(item) = bad_item {
            let offset = item * u64::from(dtype.size().unwrap_or(1));
            let writer = from.provenance.writer(copy.source.start.saturating_add(offset));
            self.first_non_finite = Some((tensor.clone(), writer));
        }
        if listed {
            self.tensors.push(tensor);
        }
    }

    fn next_call(&mut self, process: ProcessId, source: &Source, catalog: &Catalog) -> u64 {
        let mut key = match source.range {
            NameId::NONE => {
                (process, NameId::NONE, self.lines.representative(source.stack, catalog))
            }
            range => (process, range, StackId::NONE),
        };
        if !KEYS.has_room_for(&self.calls, &key) {
            key = (process, NameId::NONE, StackId::NONE);
        }
        let calls = self.calls.entry(key).or_default();
        std::mem::replace(calls, *calls + 1)
    }
}

impl ProcessValues {
    fn run(&mut self, work: Work, kind: LaunchKind) {
        if matches!(kind, LaunchKind::Callback | LaunchKind::DetachedCallback) {
            for span in reads(work.accesses) {
                self.last_copy = None;
                let provenance = self.history.provenance(span);
                let Work { stack, range, .. } = work;
                AWAITED.push_back(&mut self.awaited, Source { span, stack, range, provenance });
            }
        }
        self.history.apply(work);
    }

    fn replay(&mut self, replay: &Replay, graphs: &Graphs, id: ProcessId) {
        let Some(graph) = graphs.get(id, replay.graph) else {
            return self.history.apply_unseen();
        };
        let copies: FxHashMap<_, _> = replay.callbacks.iter().map(|(id, all)| (id, all)).collect();
        for node in &graph.nodes {
            let accesses = copies.get(&node.launch).map_or(&node.accesses[..], |all| &all[..]);
            let (name, stack, range, gap) = (node.name, node.stack, node.range, node.gap);
            self.run(Work { name, stack, range, accesses, gap }, node.kind);
        }
    }

    fn source(&mut self, span: Span, stack: StackId, range: NameId) -> Source {
        if self.last_copy.take() == Some(span) {
            return Source { span, stack, range, provenance: self.history.provenance(span) };
        }
        let index = self.awaited.iter().position(|source| source.span == span);
        // The copy's place in the program is not known, so the last access seen may be later.
        let unplaced = Source { span, stack, range, provenance: Provenance::default() };
        index.and_then(|index| self.awaited.remove(index)).unwrap_or(unplaced)
    }
}

/// A copy is known by the annotation around it, or else by its line.
fn key(annotation: &str, line: Option<&Line>) -> String {
    match annotation {
        "" => line.map_or("(no line)".to_owned(), Line::to_string),
        _ => annotation.to_owned(),
    }
}

fn reads(accesses: &[Access]) -> impl Iterator<Item = Span> {
    accesses.iter().filter(|access| access.mode == Mode::Read).map(|access| access.region.hull())
}
