//! The rows of the live view: rates since the last refresh, in the order that the user chose.

use std::time::Duration;

use npusan_observe::latency::Row;
use npusan_observe::units;
use rustc_hash::FxHashMap;
use unicode_width::UnicodeWidthStr;

pub const HEADINGS: [&str; 12] = [
    "METRIC", "NAME", "CALLS/S", "TIME%", "COUNT", "P50", "P90", "P99", "P99.9", "MAX", "QUEUE",
    "BYTES/S",
];
pub const WIDTHS: [u16; HEADINGS.len()] = [10, 0, 8, 6, 11, 7, 7, 7, 7, 7, 7, 8];
pub type Cells = [String; HEADINGS.len()];
/// The column of names takes whatever width is left.
pub const NAME_COLUMN: usize = 1;
/// The order in which columns give way on a narrow terminal.
const EXPENDABLE: [&str; 7] = ["P90", "P99.9", "BYTES/S", "COUNT", "MAX", "QUEUE", "TIME%"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    /// The share of the last interval spent in the calls
    Time,
    Rate,
    Count,
    P50,
    P99,
    Max,
    Name,
}

impl Sort {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Time => "TIME%",
            Self::Rate => "CALLS/S",
            Self::Count => "COUNT",
            Self::P50 => "P50",
            Self::P99 => "P99",
            Self::Max => "MAX",
            Self::Name => "NAME",
        }
    }
}

/// Tells a row from every other: its metric, and its name with any labels.
pub type Identity = (&'static str, String);

pub struct Entry {
    pub identity: Identity,
    pub row: Row,
    /// The median time that such a call waited in the task queue.
    queue_ns: Option<u64>,
    calls_per_second: f64,
    /// It is above 1 where the calls of several threads overlap.
    share_of_time: f64,
    bytes_per_second: f64,
}

/// Remembers each row's count, time and bytes from one refresh to the next.
#[derive(Default)]
pub struct Rates(FxHashMap<(Identity, Option<String>), [u64; 3]>);

impl Rates {
    pub fn advance(&mut self, rows: Vec<Row>, elapsed: Duration) -> Vec<Entry> {
        let before = std::mem::take(&mut self.0);
        let seconds = elapsed.as_secs_f64().max(f64::EPSILON);
        let (queued, rows): (Vec<_>, _) = rows.into_iter().partition(|row| row.metric == "queue");
        let queued: FxHashMap<_, _> = queued.iter().map(|row| (label(row), row.p50_ns)).collect();
        let entry = |row: Row| {
            let identity = (row.metric, label(&row));
            // Files of one name in two directories have the same label.
            let key = (identity.clone(), row.line.as_ref().map(|line| line.file.clone()));
            let now = [row.count, row.total_ns, row.bytes];
            let then = before.get(&key).copied().unwrap_or_default();
            self.0.insert(key, now);
            let rate = |index: usize| now[index].saturating_sub(then[index]) as f64 / seconds;
            let (calls_per_second, share_of_time, bytes_per_second) =
                (rate(0), rate(1) / 1e9, rate(2));
            let queue_ns = queued.get(&identity.1).copied();
            Entry { identity, row, queue_ns, calls_per_second, share_of_time, bytes_per_second }
        };
        rows.into_iter().map(entry).collect()
    }
}

impl Entry {
    /// Gives one cell for each of [`HEADINGS`].
    pub fn cells(&self) -> Cells {
        let row = &self.row;
        let bytes = (row.bytes > 0).then(|| units::bytes(self.bytes_per_second as u64));
        [
            row.metric.to_owned(),
            self.identity.1.clone(),
            units::number(self.calls_per_second.round() as u64),
            format!("{:.1}", self.share_of_time * 100.0),
            units::number(row.count),
            units::duration(row.p50_ns),
            units::duration(row.p90_ns),
            units::duration(row.p99_ns),
            units::duration(row.p999_ns),
            units::duration(row.max_ns),
            self.queue_ns.map(units::duration).unwrap_or_default(),
            bytes.unwrap_or_default(),
        ]
    }

    fn weight(&self, sort: Sort) -> f64 {
        match sort {
            Sort::Time => self.share_of_time,
            Sort::Rate => self.calls_per_second,
            Sort::Count => self.row.count as f64,
            Sort::P50 => self.row.p50_ns as f64,
            Sort::P99 => self.row.p99_ns as f64,
            Sort::Max => self.row.max_ns as f64,
            Sort::Name => 0.0,
        }
    }
}

/// The entries whose metric or name holds each word of `filter`, the heaviest first.
pub fn arrange<'a>(entries: &'a [Entry], sort: Sort, filter: &str) -> Vec<&'a Entry> {
    let filter = filter.to_lowercase();
    let matches = |entry: &&Entry| {
        let (metric, name) = (entry.identity.0, entry.identity.1.to_lowercase());
        filter.split_whitespace().all(|word| metric.contains(word) || name.contains(word))
    };
    let mut shown: Vec<_> = entries.iter().filter(matches).collect();
    shown.sort_by(|a, b| {
        b.weight(sort).total_cmp(&a.weight(sort)).then_with(|| a.identity.1.cmp(&b.identity.1))
    });
    shown
}

fn label(row: &Row) -> String {
    let labels = [
        row.line.as_ref().map(ToString::to_string),
        row.annotation.as_ref().map(|annotation| format!("[{annotation}]")),
        row.process.as_ref().map(|process| format!("pid {process}")),
        row.device.map(|device| format!("device {device}")),
        row.stream.as_ref().map(|stream| format!("stream {stream}")),
    ];
    labels.into_iter().flatten().fold(row.name.clone(), |name, label| format!("{name} {label}"))
}

/// The indices of the columns that fit `width`, not counting the name's own.
pub fn columns(width: u16, sort: Sort) -> Vec<usize> {
    let mut shown: Vec<_> = (0..HEADINGS.len()).collect();
    for heading in EXPENDABLE.into_iter().filter(|&heading| heading != sort.heading()) {
        if shown.iter().map(|&column| WIDTHS[column] + 1).sum::<u16>() > width {
            shown.retain(|&column| HEADINGS[column] != heading);
        }
    }
    shown
}

/// The table as plain text.
pub fn lines(entries: &[&Entry]) -> Vec<String> {
    let rows: Vec<_> = [HEADINGS.map(String::from)]
        .into_iter()
        .chain(entries.iter().map(|it| it.cells()))
        .collect();
    let name_width = rows.iter().map(|row| row[NAME_COLUMN].width()).max().unwrap_or(0);
    let line = |row: &Cells| {
        let cells = row.iter().zip(WIDTHS.map(usize::from)).enumerate();
        let padded = cells.map(|(column, (cell, width))| match column {
            0 => format!("{cell:width$}"),
            NAME_COLUMN => format!("{cell}{}", " ".repeat(name_width - cell.width())),
            _ => format!("{cell:>width$}"),
        });
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
