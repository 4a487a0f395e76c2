//! The tables that the text and the HTML page share, as rows of plain cells.

mod service;

use std::iter::repeat;

use npusan_observe::units::{bytes, counted, duration, number, runs, times};
use npusan_observe::{latency, values};

pub use self::service::{holders, memory, processes, ranks, steps};
use super::suspects::Suspect;
use super::{Coverage, Finding, ascend, kind_name, suppressions};

pub struct Table {
    pub columns: &'static [(&'static str, Align)],
    pub rows: Vec<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Right,
}

use Align::{Left, Right};

impl Table {
    /// Gives the heading and then the rows, without the columns that are empty throughout.
    pub fn grid(&self) -> Vec<Vec<(&str, Align)>> {
        let is_used = |&index: &usize| self.rows.iter().any(|row| !row[index].is_empty());
        let used: Vec<_> = (0..self.columns.len()).filter(is_used).collect();
        let heading = used.iter().map(|&index| self.columns[index]).collect();
        let rows = self.rows.iter().map(|row| {
            used.iter().map(|&index| (row[index].as_str(), self.columns[index].1)).collect()
        });
        if self.rows.is_empty() { Vec::new() } else { [heading].into_iter().chain(rows).collect() }
    }
}

pub fn findings(findings: &[Finding]) -> Table {
    let mut rows = Vec::new();
    for finding in findings {
        // The conflicts that the same fix cures follow, each marked with a plus.
        let numbers = [finding.id.to_string()].into_iter().chain(repeat("+".to_owned()));
        rows.extend(numbers.zip(finding.conflicts()).map(|(number, conflict)| {
            let (kind, hit) = (kind_name(conflict.kind).to_owned(), times(conflict.count));
            vec![number, kind, hit, conflict.brief(), runs(conflict.pids), runs(conflict.ranks)]
        }));
    }
    let columns = &[
        ("#", Right),
        ("kind", Left),
        ("hit", Right),
        ("accesses", Left),
        ("pids", Left),
        ("ranks", Left),
    ];
    Table { columns, rows }
}

pub fn suppressions(rules: &[suppressions::Outcome]) -> Table {
    let row = |rule: &suppressions::Outcome| {
        let hid = match rule.findings {
            0 => "nothing: unused".to_owned(),
            findings => format!("{}, hit {}", counted(findings, "finding"), times(rule.count)),
        };
        vec![rule.rule.clone(), hid, rule.reason.clone()]
    };
    let columns = &[("rule", Left), ("suppressed", Left), ("reason", Left)];
    Table { columns, rows: rules.iter().map(row).collect() }
}

pub fn unchecked(coverage: &Coverage) -> Table {
    let rows = coverage.unchecked.iter().map(|row| {
        vec![number(row.count), row.kind.to_owned(), row.name.clone(), row.reason.to_owned()]
    });
    let columns =
        &[("launches", Right), ("kind", Left), ("name", Left), ("why not fully checked", Left)];
    Table { columns, rows: rows.collect() }
}

pub const BESIDE_UNSEEN: &str = "where to look: work that ran unordered beside unseen work";

pub fn beside_unseen(coverage: &Coverage) -> Table {
    let rows = coverage.beside_unseen.iter().map(|row| {
        let line = row.line.as_ref().map(|frame| frame.brief()).unwrap_or_default();
        vec![number(row.count), row.op.clone(), line, row.unseen.clone()]
    });
    let columns = &[("times", Right), ("work", Left), ("line", Left), ("beside", Left)];
    Table { columns, rows: rows.collect() }
}

pub fn suspects(pending: &[Suspect]) -> Table {
    let rows = pending.iter().map(|suspect| {
        let graph = suspect.graph.as_ref().map(|node| {
            let replay = node.replay.as_ref().and_then(|site| site.brief());
            let replay = replay.map(|line| format!(", replayed at {line}")).unwrap_or_default();
            format!("node {} of graph {}{replay}", node.node, node.number)
        });
        vec![
            number(suspect.count),
            suspect.op.clone(),
            suspect.stream.name.clone(),
            suspect.site.brief().unwrap_or_default(),
            graph.unwrap_or_default(),
            suspect.annotation.clone().unwrap_or_default(),
            suspect.source().to_owned(),
        ]
    });
    let columns = &[
        ("launches", Right),
        ("operator", Left),
        ("on", Left),
        ("line", Left),
        ("graph", Left),
        ("range", Left),
        ("source", Left),
    ];
    Table { columns, rows: rows.collect() }
}

pub fn latency(rows: &[latency::Row]) -> Table {
    let row = |row: &latency::Row| {
        let mut cells = vec![latency_label(row), number(row.count)];
        cells.extend([row.p50_ns, row.p90_ns, row.p99_ns, row.p999_ns, row.max_ns].map(duration));
        cells.push(if row.bytes > 0 { bytes(row.bytes) } else { String::new() });
        cells.push(duration(row.total_ns));
        cells
    };
    let columns = &[
        ("name", Left),
        ("count", Right),
        ("p50", Right),
        ("p90", Right),
        ("p99", Right),
        ("p99.9", Right),
        ("max", Right),
        ("bytes", Right),
        ("total", Right),
    ];
    Table { columns, rows: rows.iter().map(row).collect() }
}

/// The label is the row's name, followed by whatever the row is broken down by.
pub fn latency_label(row: &latency::Row) -> String {
    let parts = [
        Some(row.name.clone()),
        row.line.as_ref().map(|line| format!("at {line}")),
        row.process.as_ref().map(|process| format!("pid {process}")),
        row.device.map(ascend::device_name),
        row.stream.as_ref().map(|stream| format!("stream {stream}")),
        row.annotation.as_ref().map(|range| format!("in \"{range}\"")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Says what a metric measures.
pub fn metric_title(metric: &str) -> String {
    let meaning = match metric {
        "launch" => "in the call that launches it",
        "queue" => &format!("waiting in {}", ascend::TASK_QUEUE),
        "sync" => "blocked in a sync",
        "replay" => "in the call that replays a graph",
        "collective" => "in the call that starts a collective",
        _ => "in the call",
    };
    format!("{metric}: host time {meaning}")
}

pub fn values(summary: &values::Summary) -> Table {
    let row = |tensor: &values::Tensor| {
        let mut cells = vec![tensor.pid.to_string(), tensor.key.clone(), tensor.call.to_string()];
        cells.push(tensor_type(tensor));
        if let Some(stats) = &tensor.statistics {
            let bounds = [&stats.min, &stats.max].map(|bound| {
                let bound = bound.as_ref()?;
                if bound.is_f64() { bound.as_f64().map(real) } else { Some(bound.to_string()) }
            });
            cells.extend(bounds.map(Option::unwrap_or_default));
            cells.extend([stats.mean.map(real).unwrap_or_default(), real(stats.l2_norm)]);
            cells.extend([stats.nan, stats.inf].map(number));
        }
        cells.resize(10, String::new());
        cells
    };
    let columns = &[
        ("pid", Right),
        ("key", Left),
        ("call", Right),
        ("tensor", Left),
        ("min", Right),
        ("max", Right),
        ("mean", Right),
        ("L2 norm", Right),
        ("NaN", Right),
        ("Inf", Right),
    ];
    Table { columns, rows: summary.tensors.iter().map(row).collect() }
}

fn tensor_type(tensor: &values::Tensor) -> String {
    let whole = match (tensor.dtype, &tensor.shape) {
        (Some(dtype), Some(shape)) => format!("{dtype}{shape:?}"),
        (Some(dtype), None) => format!("{} of {dtype}", bytes(tensor.bytes)),
        (None, _) => bytes(tensor.bytes),
    };
    match tensor.bytes_read < tensor.bytes {
        true => format!("the first {} of {whole}", bytes(tensor.bytes_read)),
        false => whole,
    }
}

fn real(value: f64) -> String {
    match value.abs() {
        0.0 | 1e-3..1e6 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    }
}

pub fn first_non_finite(summary: &values::Summary) -> Option<String> {
    let values::NonFinite { tensor, writer } = summary.first_non_finite.as_ref()?;
    let writer = writer.as_ref().map_or("its last writer was not seen".to_owned(), |writer| {
        let likely = if writer.certain { "" } else { "probably " };
        let at = writer.line.as_ref().map(|line| format!(" at {line}")).unwrap_or_default();
        let range = writer.annotation.as_ref().map(|range| format!(" in range \"{range}\""));
        format!("it was {likely}last written by {}{at}{}", writer.op, range.unwrap_or_default())
    });
    Some(format!(
        "the first tensor with a NaN or Inf is {} (call {} of {}, pid {}); {writer}",
        tensor_type(tensor),
        tensor.call,
        tensor.key,
        tensor.pid
    ))
}
