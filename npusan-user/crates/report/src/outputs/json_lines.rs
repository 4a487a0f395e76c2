//! `--json-lines`

use std::io;

use npusan_activity::ProcessId;

use super::{Bytes, Format, Holds, Writer};
use crate::{Finding, Report, json};

inventory::submit!(Format {
    option: "json-lines",
    help: "Write each finding and warning as a line of JSON, when it is first seen",
    holds: Holds::Results,
    start: |file, _| Ok(Box::new(Lines(file))),
});

struct Lines(Bytes);

impl Writer for Lines {
    fn finding(&mut self, finding: &Finding, _: ProcessId) -> io::Result<()> {
        json::line(finding, &mut self.0)
    }

    fn tick(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn finish(mut self: Box<Self>, _: &Report) -> io::Result<()> {
        self.0.flush()
    }
}
