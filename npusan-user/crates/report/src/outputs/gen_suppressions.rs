//! `--gen-suppressions`

use super::{Format, Holds, from_report};

inventory::submit!(Format {
    option: "gen-suppressions",
    help: "Write the rules that would hide this run's findings",
    holds: Holds::Findings,
    start: |file, _| from_report(file, |report, file| {
        file.write_all(crate::suppressions::generate(&report.findings).as_bytes())
    }),
});
