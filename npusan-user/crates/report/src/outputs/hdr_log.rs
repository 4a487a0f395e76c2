//! `--hdr-log`

use std::io;

use npusan_activity::{Activity, Catalog};
use npusan_observe::latency::IntervalLog;

use super::{Bytes, Format, Holds, Writer};
use crate::Report;

inventory::submit!(Format {
    option: "hdr-log",
    help: "Write the latency histograms as an HdrHistogram interval log",
    holds: Holds::Results,
    start: |file, _| Ok(Box::new(IntervalLog::new(file))),
});

impl Writer for IntervalLog<Bytes> {
    fn activity(&mut self, activity: &Activity, catalog: &Catalog) {
        self.observe(activity, catalog);
    }

    fn finish(self: Box<Self>, _: &Report) -> io::Result<()> {
        IntervalLog::finish(*self)
    }
}
