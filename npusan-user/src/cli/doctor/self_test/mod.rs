//! `npusan doctor --self-test`: runs planted bugs and their fixes through the installed torch_npu,
//! and checks what npusan says of them.
//!
//! Every step runs npusan as a command, just as a user would. The report holds all that the steps
//! printed and wrote, so that it is the one file to attach to a bug report.

mod child;
mod verdict;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use child::Child;
use nix::sys::signal::Signal;
use npusan_files::user::User;
use npusan_report::safe;
use serde::Serialize;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use verdict::{Account, PROGRAM, PROGRAM_NAME, Round};

use crate::live::notice;

pub const DEFAULT_REPORT: &str = "npusan-self-test.json";
/// The program starts its account of a round with this.
const ACCOUNT: &str = "self-test: ";
const ATTACHED: &str = "npusan: attached";

#[derive(Default, Serialize)]
pub struct SelfTestReport {
    pub passed: bool,
    /// The versions of npusan, the kernel, the device, Python, torch and torch_npu.
    versions: BTreeMap<String, String>,
    steps: Vec<Step>,
}

#[derive(Default, Serialize)]
struct Step {
    name: String,
    /// The step has passed if there are none.
    mistakes: Vec<String>,
    /// How many cases ran, over all queue modes.
    cases: usize,
    /// What npusan wrote with `--json`.
    report: Option<Value>,
    /// What npusan and the program printed.
    log: Vec<String>,
    /// A step that failed keeps its recording, in base64.
    recording: Option<String>,
}

pub fn run(python: &OsStr) -> Result<SelfTestReport> {
    let mut test = SelfTest::new(python)?;
    // There is no use in starting torch if the probes cannot be loaded.
    if test.step("doctor", |test, step| test.doctor(None, step)) {
        test.with_attach();
        for round in [Round::Bugs, Round::Fixes] {
            test.step(&format!("run, {}", round.word()), |test, step| test.with_run(round, step));
        }
    }
    test.report.passed = test.report.steps.iter().all(|step| step.mistakes.is_empty());
    Ok(test.report)
}

struct SelfTest<'a> {
    python: &'a OsStr,
    npusan: PathBuf,
    /// The folder holds the program alone, since Python imports from a program's folder.
    folder: TempDir,
    report: SelfTestReport,
}

impl<'a> SelfTest<'a> {
    fn new(python: &'a OsStr) -> Result<Self> {
        let folder = TempDir::with_prefix("npusan-").context("cannot make a temporary folder")?;
        let program = folder.path().join(PROGRAM_NAME);
        fs::write(&program, PROGRAM)?;
        fs::set_permissions(&program, Permissions::from_mode(0o644))?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let versions = [
            ("npusan", env!("CARGO_PKG_VERSION")),
            ("kernel", kernel.trim()),
            ("architecture", std::env::consts::ARCH),
        ];
        let versions = versions.map(|(name, version)| (name.to_owned(), version.to_owned())).into();
        let report = SelfTestReport { versions, ..SelfTestReport::default() };
        Ok(Self { python, npusan: std::env::current_exe()?, folder, report })
    }

    /// Adds a step to the report, and gives whether it passed.
    fn step(&mut self, name: &str, work: impl FnOnce(&mut Self, &mut Step) -> Result<()>) -> bool {
        notice(format_args!("self-test: {name}"));
        let mut step = Step { name: name.to_owned(), ..Step::default() };
        if let Err(error) = work(self, &mut step) {
            step.mistakes.push(format!("{error:#}"));
        }
        let passed = step.mistakes.is_empty();
        step.recording.take_if(|_| passed);
        self.report.steps.push(step);
        passed
    }

    fn doctor(&self, pid: Option<u32>, step: &mut Step) -> Result<()> {
        let mut command = Command::new(&self.npusan);
        command.args(["doctor", "--json", "-"]).args(pid.map(|pid| format!("--pid={pid}")));
        let exit = collect(&mut Child::start(&mut command)?, step)?;
        let checks = step.report.iter().filter_map(|report| report["checks"].as_array()).flatten();
        let failed = checks.filter(|check| check["status"] == "failed");
        step.mistakes.extend(failed.filter_map(|check| Some(check["detail"].as_str()?.to_owned())));
        ensure!(exit == Some(0) || !step.mistakes.is_empty(), "doctor failed");
        Ok(())
    }

    fn with_run(&mut self, round: Round, step: &mut Step) -> Result<()> {
        let recording = self.new_recording()?;
        let mut command = self.npusan("run", &recording);
        command.arg("--").arg(self.python).arg(self.program()).arg(round.word());
        let mut npusan = Child::start(&mut command)?;
        let account = self.account(&mut npusan);
        let exit = collect(&mut npusan, step);
        judge(round, &account?, exit?, recording, step)
    }

    /// One warm process is attached to again and again, as a service would be.
    fn with_attach(&mut self) {
        let mut started = None;
        self.step("the program alone", |test, step| {
            let mut target = Child::start_as_user(Command::new(test.python).arg(test.program()))?;
            let account = test.account(&mut target);
            step.log = target.log().to_vec();
            let account = account?;
            (step.cases, step.mistakes) = (account.cases_run(), account.errors());
            started = Some((target, account.workers.first().map(|worker| worker.pid)));
            Ok(())
        });
        let Some((mut target, worker)) = started else { return };
        self.step("doctor --pid", |test, step| test.doctor(worker, step));
        for round in [Round::Bugs, Round::Fixes] {
            self.step(&format!("attach, {}", round.word()), |test, step| {
                let recording = test.new_recording()?;
                let mut npusan = test.attach(&target, &recording)?;
                let account = test.round(&mut target, round, step);
                npusan.signal(Signal::SIGTERM)?;
                let exit = collect(&mut npusan, step);
                judge(round, &account?, exit?, recording, step)
            });
        }
        self.step("the program outlives a killed npusan", |test, step| {
            let recording = test.new_recording()?;
            let mut npusan = test.attach(&target, &recording)?;
            npusan.signal(Signal::SIGKILL)?;
            npusan.finish()?;
            let account = test.round(&mut target, Round::Fixes, step)?;
            (step.cases, step.mistakes) = (account.cases_run(), account.errors());
            let (status, _) = target.finish()?;
            ensure!(status.success(), "the program ended with {status}");
            Ok(())
        });
    }

    fn attach(&self, target: &Child, recording: &NamedTempFile) -> Result<Child> {
        let mut command = self.npusan("attach", recording);
        let mut npusan =
            Child::start(command.args(["--children", "--pid"]).arg(target.pid().to_string()))?;
        npusan.expect(ATTACHED).context("npusan did not attach")?;
        Ok(npusan)
    }

    fn round(&mut self, target: &mut Child, round: Round, step: &mut Step) -> Result<Account> {
        let account = target.tell(round.word()).and_then(|()| self.account(target));
        step.log = target.log().to_vec();
        account
    }

    /// Waits until the program has run a round.
    fn account(&mut self, child: &mut Child) -> Result<Account> {
        let line = child.expect(ACCOUNT).with_context(|| {
            let python = self.python.to_string_lossy();
            format!("`{python}` could not run the program (--python names another)")
        })?;
        let account: Account = serde_json::from_str(&line)?;
        let device = account.workers.first().map(|one| ("device".to_owned(), one.device.clone()));
        self.report.versions.extend(account.versions.clone().into_iter().chain(device));
        Ok(account)
    }

    fn npusan(&self, word: &str, recording: &NamedTempFile) -> Command {
        let mut command = Command::new(&self.npusan);
        command.args([word, "--json", "-", "--record"]).arg(recording.path());
        command
    }

    fn program(&self) -> PathBuf {
        self.folder.path().join(PROGRAM_NAME)
    }

    /// npusan writes with the invoking user's rights, so the file has to be that user's.
    fn new_recording(&self) -> Result<NamedTempFile> {
        let file = NamedTempFile::with_suffix_in(".npusan", &self.folder)?;
        std::os::unix::fs::fchown(&file, Some(User::invoking().uid()), None)?;
        Ok(file)
    }
}

/// Waits for npusan to end, keeps what it printed, and gives its exit code.
fn collect(npusan: &mut Child, step: &mut Step) -> Result<Option<i32>> {
    let ending = npusan.finish();
    step.log.extend_from_slice(npusan.log());
    let (status, output) = ending?;
    let last_words = || npusan.log().last().cloned().unwrap_or_default();
    let report = serde_json::from_str(&output).ok();
    step.report =
        Some(report.with_context(|| format!("npusan wrote no report: {}", last_words()))?);
    Ok(status.code())
}

fn judge(
    round: Round,
    account: &Account,
    exit: Option<i32>,
    mut recording: NamedTempFile,
    step: &mut Step,
) -> Result<()> {
    let mut bytes = Vec::new();
    recording.read_to_end(&mut bytes)?;
    step.recording = Some(base64::engine::general_purpose::STANDARD.encode(bytes));
    let report = serde_json::from_value(step.report.clone().unwrap_or_default())?;
    step.cases = account.cases_run();
    step.mistakes = verdict::mistakes(round, account, &report, exit);
    Ok(())
}

impl Display for SelfTestReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let versions = self.versions.iter().map(|(name, version)| format!("{name} {version}"));
        writeln!(out, "{}", safe::text(&versions.collect::<Vec<_>>().join(", ")))?;
        for Step { name, mistakes, cases, .. } in &self.steps {
            let status = if mistakes.is_empty() { "ok" } else { "FAILED" };
            let cases = if *cases > 0 { format!(": {cases} cases") } else { String::new() };
            writeln!(out, "{status:8}{name}{cases}")?;
            mistakes.iter().try_for_each(|one| writeln!(out, "{:10}{}", "", safe::text(one)))?;
        }
        writeln!(out, "the self-test {}", if self.passed { "passed" } else { "FAILED" })
    }
}
