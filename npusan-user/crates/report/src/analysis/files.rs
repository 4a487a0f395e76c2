//! The output files while a run lasts. One that fails is closed, and the others carry on.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use npusan_activity::recording::{self, Contents};
use npusan_activity::{Activity, Catalog, ProcessId};
use npusan_observe::latency::IntervalLog;
use npusan_observe::timeline::Timeline;

use crate::{Finding, Report, html, json, kind_name, suppressions};

/// At most this much of a recording is lost to a crash.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

type Bytes = Box<dyn Write + Send>;

pub struct Output<W = Bytes> {
    /// For messages: a path, or "standard output".
    pub name: String,
    pub writer: W,
}

#[derive(Default)]
pub struct Destinations {
    pub json: Option<Output>,
    pub json_lines: Option<Output>,
    pub html: Option<Output>,
    pub timeline: Option<Output>,
    pub record: Option<Output>,
    pub gen_suppressions: Option<Output>,
    pub hdr_log: Option<Output>,
}

pub struct Files {
    json: Option<Output>,
    json_lines: Option<Output>,
    html: Option<Output>,
    timeline: Option<Output<Timeline<Bytes>>>,
    record: Option<Output<recording::Writer<Bytes>>>,
    gen_suppressions: Option<Output>,
    hdr_log: Option<Output<IntervalLog<Bytes>>>,
    flushed_at: Instant,
    troubles: Troubles,
}

#[derive(Default)]
struct Troubles {
    errors: Vec<String>,
    told: usize,
    lost_a_reader: bool,
}

impl Files {
    pub fn new(to: Destinations, latency_only: bool) -> Result<Self> {
        let start_recording = |Output { name, writer }| {
            let writer = recording::Writer::new(writer, Contents { latency_only })
                .with_context(|| format!("cannot write {name}"))?;
            anyhow::Ok(Output { name, writer })
        };
        Ok(Self {
            json: to.json,
            json_lines: to.json_lines,
            html: to.html,
            timeline: to.timeline.map(|output| output.wrapped(Timeline::new)),
            record: to.record.map(start_recording).transpose()?,
            gen_suppressions: to.gen_suppressions,
            hdr_log: to.hdr_log.map(|output| output.wrapped(IntervalLog::new)),
            flushed_at: Instant::now(),
            troubles: Troubles::default(),
        })
    }

    #[inline]
    pub fn record(&mut self, activity: &Activity) {
        self.troubles.attempt(&mut self.record, |recorder| recorder.write(activity));
    }

    #[inline]
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog) {
        if let Some(timeline) = &mut self.timeline {
            timeline.writer.observe(activity, catalog);
        }
        if let Some(log) = &mut self.hdr_log {
            log.writer.observe(activity, catalog);
        }
    }

    pub fn finding(&mut self, finding: &Finding, process: ProcessId) {
        self.troubles.attempt(&mut self.json_lines, |lines| json::line(finding, lines));
        if let Some(timeline) = &mut self.timeline {
            let Finding { id, headline, .. } = finding;
            let (noun, kind) = (finding.severity.noun(), kind_name(finding.kind));
            let text = format!("{noun} {id}, {kind}: {headline}");
            timeline.writer.mark(finding.first_seen_ns, process, &text);
        }
    }

    /// Gives the errors that are new since the last tick.
    pub fn tick(&mut self) -> &[String] {
        if self.flushed_at.elapsed() >= FLUSH_INTERVAL {
            self.flushed_at = Instant::now();
            self.troubles.attempt(&mut self.record, recording::Writer::flush);
        }
        let Troubles { errors, told, .. } = &mut self.troubles;
        &errors[std::mem::replace(told, errors.len())..]
    }

    pub fn lost_a_reader(&self) -> bool {
        self.troubles.lost_a_reader
    }

    pub fn any_open(&self) -> bool {
        [&self.json, &self.json_lines, &self.html, &self.gen_suppressions]
            .iter()
            .any(|o| o.is_some())
            || self.timeline.is_some()
            || self.record.is_some()
            || self.hdr_log.is_some()
    }

    /// Gives every error of the whole run.
    pub fn finish(self, report: &Report) -> Vec<String> {
        let mut troubles = self.troubles;
        troubles.close(self.json, |mut to| json::report(report, &mut to));
        troubles.close(self.record, recording::Writer::finish);
        troubles.close(self.html, |mut to| to.write_all(html::page(report).as_bytes()));
        troubles.close(self.gen_suppressions, |mut to| {
            to.write_all(suppressions::generate(&report.findings).as_bytes())
        });
        troubles.close(self.timeline, Timeline::finish);
        troubles.close(self.hdr_log, IntervalLog::finish);
        troubles.errors
    }
}

impl<W> Output<W> {
    fn wrapped<T>(self, wrap: impl FnOnce(W) -> T) -> Output<T> {
        Output { name: self.name, writer: wrap(self.writer) }
    }
}

impl Troubles {
    #[inline]
    fn attempt<W>(
        &mut self,
        slot: &mut Option<Output<W>>,
        write: impl FnOnce(&mut W) -> io::Result<()>,
    ) {
        if let Some(output) = slot
            && let Err(error) = write(&mut output.writer)
        {
            self.close(slot.take(), |_| Err(error));
        }
    }

    fn close<W>(&mut self, slot: Option<Output<W>>, finish: impl FnOnce(W) -> io::Result<()>) {
        let Some(Output { name, writer }) = slot else { return };
        match finish(writer) {
            Ok(()) => {}
            // A reader that has had enough, such as `head`, is no failure of npusan's.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.lost_a_reader = true,
            Err(error) => self.errors.push(format!("cannot write {name}: {error}")),
        }
    }
}
