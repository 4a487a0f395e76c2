//! `--gen-suppressions`

use super::{Format, Holds, from_report};

inventory::submit!(Format {
    option: "gen-suppressions",
    help: "Write the rules that would hide this run's findings",
    holds: Holds::Findings,
    start: |file, _| from_report(file, |report, file| {
        // A warning is a doubt, so a clean run needs rules for those too.
        let all = [&report.findings[..], &report.warnings].concat();
        file.write_all(crate::suppressions::generate(&all).as_bytes())
    }),
});
