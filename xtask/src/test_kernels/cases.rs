//! What each case of tests/kernels/init must give.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell;

pub struct Case {
    pub name: &'static str,
    bug: Option<Bug>,
}

#[derive(Clone, Copy)]
struct Bug {
    kind: &'static str,
    operator: &'static str,
    processes: usize,
    /// The program in tests/kernels whose line marked `AT_FAULT` the finding must name.
    source: Option<&'static str>,
}

const AT_FAULT: &str = "# the use at fault";
const RACE: Bug =
    Bug { kind: "data_race", operator: "aclnnInplaceAdds", processes: 1, source: None };
const EARLY_READ: Bug = Bug { kind: "host_buffer_race", operator: "aclrtMemcpyAsync", ..RACE };
const SAMPLER: Bug = Bug {
    kind: "missing_record_stream",
    operator: "aclnnInplaceDiv",
    processes: 1,
    source: Some("sampler.py"),
};

pub const ACL: &[Case] = &[
    Case { name: "acl_run_bug", bug: Some(RACE) },
    Case { name: "acl_run_fixed", bug: None },
    Case { name: "acl_attach_bug", bug: Some(RACE) },
    Case { name: "acl_attach_fixed", bug: None },
    Case { name: "acl_watched_bug", bug: Some(EARLY_READ) },
    Case { name: "acl_watched_fixed", bug: None },
];
pub const WORKERS: &[Case] =
    &[Case { name: "acl_16_workers", bug: Some(Bug { processes: 16, ..RACE }) }];
pub const TORCH: &[Case] = &[
    Case { name: "torch_run_bug", bug: Some(SAMPLER) },
    Case { name: "torch_run_fixed", bug: None },
    Case { name: "torch_attach_bug", bug: Some(SAMPLER) },
];

impl Case {
    /// Says what was right in the guest's `console`, or fails with what was wrong.
    pub fn judge(&self, console: &str) -> Result<String> {
        let result = self.line(console, "@case").context("the guest never finished it")?;
        let (status, report) = result.split_once(' ').unwrap_or((result, ""));
        let expected = if self.bug.is_some() { "66" } else { "0" };
        ensure!(status == expected, "exit code {status}, not {expected}");
        let report: Value = serde_json::from_str(report).context("the report is not JSON")?;
        let coverage = &report["coverage"];
        ensure!(coverage["checked"].as_u64() > Some(0), "no launch was checked");
        ensure!(coverage["lost_records"] == 0, "records were lost");
        let is_watched = coverage["host_buffers"]["watched"].as_u64() > Some(0);
        ensure!(is_watched || !self.name.contains("watched"), "no buffer had a watchpoint");
        let found = match (self.bug, list(&report["findings"])) {
            (None, []) => "clean".to_owned(),
            (Some(bug), [finding]) => bug.judge(finding)?,
            (_, findings) => anyhow::bail!("{} findings", findings.len()),
        };
        let (checked, launches) = (&coverage["checked"], &coverage["launches"]);
        let ending = self.ending(console).unwrap_or_default();
        Ok(format!("ok: {found}; {checked} of {launches} launches checked{ending}"))
    }

    /// How long `attach` took to report and to detach.
    fn ending(&self, console: &str) -> Option<String> {
        let (reported, exited) = self.line(console, "@time")?.split_once(' ')?;
        let seconds = |hundredths: &str| hundredths.parse::<f64>().ok().map(|it| it / 100.0);
        let (reported, exited) = (seconds(reported)?, seconds(exited)?);
        Some(format!("; report {reported:.1} s and exit {exited:.1} s after SIGTERM"))
    }

    fn line<'a>(&self, console: &'a str, mark: &str) -> Option<&'a str> {
        let start = format!("{mark} {} ", self.name);
        console.lines().find_map(|line| Some(line.split_once(&start)?.1))
    }
}

impl Bug {
    fn judge(self, finding: &Value) -> Result<String> {
        let Self { kind, operator, processes, source } = self;
        ensure!(finding["kind"] == kind, "found {}, not {kind}", finding["kind"]);
        let pids = list(&finding["pids"]).len();
        ensure!(pids == processes, "found in {pids} processes, not {processes}");
        let access = list(&finding["accesses"]).iter().find(|access| access["op"] == operator);
        let access = access.with_context(|| format!("{operator} is not named"))?;
        let Some(source) = source else { return Ok(format!("{kind} in {operator}")) };

        let text = fs::read_to_string(shell::root().join("tests/kernels").join(source))?;
        let line = 1 + text.lines().position(|line| line.ends_with(AT_FAULT)).context("no mark")?;
        let frame = &access["stack"][0];
        let right = frame["file"] == format!("/cases/{source}") && frame["line"] == line;
        ensure!(right, "the innermost frame is {frame}, not {source}:{line}");
        Ok(format!("{kind} in {operator} at {source}:{line}"))
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
