//! `--timeline`

use std::io;

use npusan_activity::{Activity, Catalog, ProcessId};
use npusan_observe::timeline::Timeline;

use super::{Bytes, Format, Holds, Writer};
use crate::{Finding, Report, kind_name};

inventory::submit!(Format {
    option: "timeline",
    help: "Write a timeline that opens in Perfetto",
    holds: Holds::Annotations,
    start: |file, _| Ok(Box::new(Timeline::new(file))),
});

impl Writer for Timeline<Bytes> {
    fn activity(&mut self, activity: &Activity, catalog: &Catalog) {
        self.observe(activity, catalog);
    }

    fn finding(&mut self, finding: &Finding, process: ProcessId) -> io::Result<()> {
        let Finding { id, headline, .. } = finding;
        let (noun, kind) = (finding.severity.noun(), kind_name(finding.kind));
        self.mark(finding.first_seen_ns, process, &format!("{noun} {id}, {kind}: {headline}"));
        Ok(())
    }

    fn finish(mut self: Box<Self>, report: &Report) -> io::Result<()> {
        report.steps.iter().for_each(|steps| self.draw_slowest(steps));
        Timeline::finish(*self)
    }
}
