//! `--html`

use super::{Format, Holds, from_report};

inventory::submit!(Format {
    option: "html",
    help: "Write the report as one self-contained web page",
    holds: Holds::Results,
    start: |file, _| from_report(file, |report, file| {
        file.write_all(crate::html::page(report).as_bytes())
    }),
});
