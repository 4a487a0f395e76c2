//! `--record`

use std::io;
use std::time::{Duration, Instant};

use npusan_activity::recording::{self, Contents};
use npusan_activity::{Activity, Kind, Needs};

use super::{Bytes, Format, Holds, Writer};
use crate::Report;

/// At most this much of a recording is lost to a crash.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

inventory::submit!(Format {
    option: "record",
    help: "Record all that is seen, for `npusan replay`",
    holds: Holds::Recording,
    start,
});

struct Recorder {
    recording: recording::Writer<Bytes>,
    /// Tensor data is kept only when an option asks for values, even if a replay's input has some.
    keeps_data: bool,
    flushed_at: Instant,
}

fn start(file: Bytes, needs: Needs) -> io::Result<Box<dyn Writer>> {
    let recording = recording::Writer::new(file, Contents { latency_only: !needs.checks })?;
    Ok(Box::new(Recorder { recording, keeps_data: needs.downloads, flushed_at: Instant::now() }))
}

impl Writer for Recorder {
    fn raw_activity(&mut self, activity: &Activity) -> io::Result<()> {
        match activity.kind {
            Kind::Download(_) if !self.keeps_data => Ok(()),
            _ => self.recording.write(activity),
        }
    }

    fn tick(&mut self) -> io::Result<()> {
        if self.flushed_at.elapsed() < FLUSH_INTERVAL {
            return Ok(());
        }
        self.flushed_at = Instant::now();
        self.recording.flush()
    }

    fn finish(self: Box<Self>, _: &Report) -> io::Result<()> {
        self.recording.finish()
    }
}
