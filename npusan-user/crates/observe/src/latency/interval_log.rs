//! Timings as an HdrHistogram interval log: one histogram a second for each metric and name.
//!
//! Intervals follow the activities' own times, so a replay writes what the live run wrote.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{
    IntervalLogWriterBuilder, IntervalLogWriterError, Tag,
};
use npusan_activity::{Activity, Catalog, Kind, Metric, NameId, limit};

use super::{OTHER, histogram, metric_name, record};

const INTERVAL: Duration = Duration::from_secs(1);
limit!(TAGS = "interval log tags": 512, "tags in one second of `--hdr-log`",
    Detail("Further timings share their metric's tag `(other)`"));
limit!(TAG_NAME = "name in an interval log tag": 128, "characters", Detail("The rest is cut off"));
const NS_PER_MS: f64 = 1e6;

pub struct IntervalLog<W: Write> {
    writer: W,
    serializer: V2DeflateSerializer,
    /// The first interval's start, in seconds since the epoch, once the header is written.
    base: Option<u64>,
    /// The open interval's start.
    second: u64,
    open: BTreeMap<(Metric, Option<NameId>), (String, Histogram<u32>)>,
    /// The first failure, after which nothing more is written.
    error: Option<io::Error>,
}

impl<W: Write> IntervalLog<W> {
    pub fn new(writer: W) -> Self {
        let serializer = V2DeflateSerializer::new();
        Self { writer, serializer, base: None, second: 0, open: BTreeMap::new(), error: None }
    }

    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        let Kind::Timing(timing) = &activity.kind else { return };
        // A timing belongs to the second in which it ended; one that comes late, to the open one.
        let ended = Duration::from_nanos(activity.time.saturating_add(timing.duration_ns));
        if ended.as_secs() > self.second {
            self.close_interval();
            self.second = ended.as_secs();
        }
        let fits = TAGS.has_room_for(&self.open, &(timing.metric, Some(timing.name)));
        let name = fits.then_some(timing.name);
        let (_, histogram) = self.open.entry((timing.metric, name)).or_insert_with(|| {
            (tag(timing.metric, name.map_or(OTHER, |name| catalog.name(name))), histogram())
        });
        record(histogram, timing.duration_ns);
    }

    /// Writes the last interval, and reports the first failure of any write.
    pub fn finish(mut self) -> io::Result<()> {
        self.close_interval();
        self.error.map_or(Ok(()), Err)
    }

    fn close_interval(&mut self) {
        if self.error.is_none() && !self.open.is_empty() {
            self.error = self.write_interval().err();
        }
        self.open.clear();
    }

    fn write_interval(&mut self) -> io::Result<()> {
        let base = match self.base {
            Some(base) => base,
            None => self.write_header()?,
        };
        let start = Duration::from_secs(self.second - base);
        let mut text = Vec::new();
        let mut log = IntervalLogWriterBuilder::new()
            .with_max_value_divisor(NS_PER_MS)
            .begin_log_with(&mut text, &mut self.serializer)?;
        for (tag, histogram) in self.open.values() {
            log.write_histogram(histogram, start, INTERVAL, Tag::new(tag)).map_err(plain_error)?;
        }
        // The library repeats its comment on the divisor each time that it starts to write.
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        for line in lines.filter(|line| !line.starts_with(b"#")) {
            self.writer.write_all(line)?;
        }
        self.writer.flush()
    }

    fn write_header(&mut self) -> io::Result<u64> {
        let start = UNIX_EPOCH + Duration::from_secs(self.second);
        IntervalLogWriterBuilder::new()
            .add_comment("npusan: host time in nanoseconds, tagged METRIC:NAME")
            .with_start_time(start)
            .with_base_time(start)
            .with_max_value_divisor(NS_PER_MS)
            .begin_log_with(&mut self.writer, &mut self.serializer)?;
        Ok(*self.base.insert(self.second))
    }
}

/// The format allows neither commas nor white space in a tag.
fn tag(metric: Metric, name: &str) -> String {
    let allowed = |c: char| if c.is_ascii_graphic() && c != ',' { c } else { '_' };
    let name: String = name.chars().take(TAG_NAME.size).map(allowed).collect();
    format!("{}:{name}", metric_name(metric))
}

fn plain_error(error: IntervalLogWriterError<impl std::fmt::Display>) -> io::Error {
    match error {
        IntervalLogWriterError::IoError(error) => error,
        IntervalLogWriterError::SerializeError(error) => io::Error::other(error.to_string()),
    }
}
