//! `--json`

use super::{Format, Holds, from_report};

inventory::submit!(Format {
    option: "json",
    help: "Write the report as JSON; `-` is standard output",
    holds: Holds::Results,
    start: |file, _| from_report(file, crate::json::pretty),
});
