//! The verdict, and the doubts that keep a run with no finding from being called clean.
//!
//! Exit 0 claims proof for the time that was watched, so whatever could have hidden a bug is a doubt.

use std::str::FromStr;

use npusan_activity::{CommandFailure, Kind, Unwatched, UnwatchedCause, limit};
use npusan_check::Blindspot;
use npusan_observe::units::{counted, number};
use serde::{Serialize, Serializer};

use crate::coverage::Coverage;

limit!(NAMED = "causes named in a doubt": 3, "processes, operators or limits",
    Detail("The rest are counted"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Clean,
    Findings,
    /// Nothing was found, but there is a doubt that the user has not allowed.
    Incomplete,
}

impl Verdict {
    pub fn of(findings: usize, doubts: &[Doubt]) -> Self {
        match findings {
            1.. => Self::Findings,
            0 if doubts.iter().all(|doubt| doubt.allowed) => Self::Clean,
            0 => Self::Incomplete,
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Findings => 66,
            Self::Incomplete => 67,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DoubtKind {
    Warning,
    LostRecords,
    CheckOff,
    OpaqueGraph,
    UncheckedLaunch,
    Limit,
    UnwatchedProcess,
    CommandFailed,
}

impl DoubtKind {
    pub const ALL: [Self; 8] = [
        Self::Warning,
        Self::LostRecords,
        Self::CheckOff,
        Self::OpaqueGraph,
        Self::UncheckedLaunch,
        Self::Limit,
        Self::UnwatchedProcess,
        Self::CommandFailed,
    ];

    /// Gives the kind's name in the JSON and in `--allow`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::LostRecords => "lost_records",
            Self::CheckOff => "check_off",
            Self::OpaqueGraph => "opaque_graph",
            Self::UncheckedLaunch => "unchecked_launch",
            Self::Limit => "limit",
            Self::UnwatchedProcess => "unwatched_process",
            Self::CommandFailed => "command_failed",
        }
    }
}

impl FromStr for DoubtKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().replace('-', "_");
        let found = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(&name));
        found.ok_or_else(|| format!("the doubts are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl Serialize for DoubtKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Doubt {
    pub kind: DoubtKind,
    /// How many there were of what `cause` names.
    pub count: u64,
    /// The user named it in `--allow`, so it does not change the verdict.
    pub allowed: bool,
    pub cause: String,
    pub help: String,
    /// The causes in a few words each, for the last line of the summary.
    #[serde(skip)]
    pub briefs: Vec<&'static str>,
}

impl Doubt {
    /// The doubt in one line.
    pub fn line(&self) -> String {
        let Self { kind, cause, help, .. } = self;
        match self.allowed {
            true => format!("{} (allowed): {cause}", kind.name()),
            false => format!("{}: {cause}; {help}", kind.name()),
        }
    }
}

/// One reason for a doubt. The reasons of one kind are joined into one doubt.
struct Reason {
    kind: DoubtKind,
    count: u64,
    brief: &'static str,
    cause: String,
    help: &'static str,
}

/// Gathers the causes of doubt that no checker sees, and remembers which doubts the user allows.
#[derive(Default)]
pub struct Doubts {
    allowed: Vec<DoubtKind>,
    /// The first few, and how many there were in all.
    unwatched: (Vec<Unwatched>, u64),
    command_failure: Option<CommandFailure>,
}

impl Doubts {
    pub fn new(allowed: Vec<DoubtKind>) -> Self {
        Self { allowed, ..Self::default() }
    }

    #[inline]
    pub fn observe(&mut self, kind: &Kind) {
        match kind {
            Kind::Unwatched(process) => {
                let (named, count) = &mut self.unwatched;
                named.extend((!NAMED.is_reached(named.len())).then(|| (**process).clone()));
                *count += 1;
            }
            Kind::CommandFailed(failure) => self.command_failure = Some(*failure),
            _ => {}
        }
    }

    /// `blindspots` are the checker's, and `coverage` gives their details.
    pub fn list(
        &self,
        warnings: usize,
        blindspots: &[(Blindspot, u64)],
        coverage: &Coverage,
    ) -> Vec<Doubt> {
        let mut reasons = Vec::from_iter(warned(warnings as u64));
        reasons.extend(coverage.cut_short.then(cut_short));
        reasons.extend((coverage.latency_only && !coverage.timed).then(untimed));
        // Someone who asks for times alone has asked for no check, so only a loss counts.
        let counts = |spot| !coverage.latency_only || spot == Blindspot::Loss;
        let blindspots = blindspots.iter().filter(|(spot, _)| counts(*spot));
        reasons.extend(blindspots.map(|&(spot, count)| blinded(spot, count, coverage)));
        reasons.extend(self.unwatched().filter(|_| !coverage.latency_only));
        reasons.extend(self.command_failure.map(failed));
        reasons.sort_by_key(|reason| reason.kind);
        reasons.chunk_by(|a, b| a.kind == b.kind).map(|reasons| self.join(reasons)).collect()
    }

    fn join(&self, reasons: &[Reason]) -> Doubt {
        let kind = reasons[0].kind;
        let causes: Vec<_> = reasons.iter().map(|reason| reason.cause.as_str()).collect();
        let mut helps: Vec<_> = reasons.iter().map(|reason| reason.help).collect();
        helps.dedup();
        Doubt {
            kind,
            count: reasons.iter().map(|reason| reason.count).fold(0, u64::saturating_add),
            allowed: self.allowed.contains(&kind),
            cause: causes.join(", and "),
            help: helps.join(", and "),
            briefs: reasons.iter().map(|reason| reason.brief).collect(),
        }
    }

    fn unwatched(&self) -> Option<Reason> {
        let (named, count) = &self.unwatched;
        let describe = |Unwatched { pid, command, cause }: &Unwatched| {
            format!("pid {pid} ({command}) {}", unwatched_words(*cause).0)
        };
        Some(Reason {
            kind: DoubtKind::UnwatchedProcess,
            count: *count,
            brief: "a process was not watched",
            help: unwatched_words(named.first()?.cause).1,
            cause: some_of(named.iter().map(describe), *count as usize),
        })
    }
}

/// What happened to such a process, and what to do about it.
fn unwatched_words(cause: UnwatchedCause) -> (&'static str, &'static str) {
    match cause {
        UnwatchedCause::NotFollowed => {
            ("uses the device below the target and was not watched", "attach with --children")
        }
        UnwatchedCause::OutlivedCommand => (
            "was still running when the command ended",
            "make the command wait for its workers, or attach to them",
        ),
        UnwatchedCause::CannotWatch => {
            ("could not be watched", "`npusan doctor --pid PID` says why")
        }
        UnwatchedCause::Interrupted => ("was not watched to its end", "run npusan again"),
    }
}

fn warned(count: u64) -> Option<Reason> {
    (count > 0).then(|| Reason {
        kind: DoubtKind::Warning,
        count,
        brief: "a conflict could not be proved",
        cause: format!("{} could not be proved", counted(count, "conflict")),
        help: "read the warnings, then add the missing order or suppress them",
    })
}

fn cut_short() -> Reason {
    let brief = "the recording is cut short";
    let (kind, cause) = (DoubtKind::LostRecords, brief.into());
    Reason { kind, count: 1, brief, cause, help: "record again, and let npusan finish" }
}

fn untimed() -> Reason {
    let brief = "nothing was timed";
    let (kind, cause) = (DoubtKind::CheckOff, brief.into());
    Reason { kind, count: 1, brief, cause, help: "watch while the program launches work" }
}

fn failed(failure: CommandFailure) -> Reason {
    let cause = match failure {
        CommandFailure::ExitCode(code) => format!("the command exited with status {code}"),
        CommandFailure::Signal(signal) => format!("the command was killed by signal {signal}"),
    };
    let help = "the work that it did not reach was not checked, so fix it and run again";
    Reason { kind: DoubtKind::CommandFailed, count: 1, brief: "the command failed", cause, help }
}

fn blinded(spot: Blindspot, count: u64, coverage: &Coverage) -> Reason {
    let (kind, brief, help) = blindspot_words(spot);
    let cause = match spot {
        Blindspot::Loss => format!("{} lost", counted(count, "record")),
        Blindspot::OpaqueGraph => {
            format!("npusan could not see inside {}", counted(count, "graph replay"))
        }
        Blindspot::UncheckedLaunch => {
            let names = coverage.unordered_unchecked.iter().cloned();
            let names = some_of(names, coverage.unordered_unchecked.len());
            format!("{} could run beside other work ({names})", counted(count, "unchecked launch"))
        }
        Blindspot::Limit => {
            let names = coverage.dropped.keys().map(|name| format!("`{name}`"));
            let names = some_of(names, coverage.dropped.len());
            format!("{} dropped at the limit on {names}", counted(count, "item"))
        }
        _ => brief.to_owned(),
    };
    Reason { kind, count, brief, cause, help }
}

/// Gives the doubt that a blind spot raises, what happened in brief, and what to do about it.
fn blindspot_words(spot: Blindspot) -> (DoubtKind, &'static str, &'static str) {
    const ASK_DOCTOR: &str = "the coverage above and `npusan doctor --pid PID` say why";
    match spot {
        Blindspot::Loss => (
            DoubtKind::LostRecords,
            "records were lost",
            "raise --buffer-size, or watch fewer processes",
        ),
        Blindspot::RacesOff => (DoubtKind::CheckOff, "the race check could not run", ASK_DOCTOR),
        Blindspot::LifetimesOff => {
            (DoubtKind::CheckOff, "the lifetime check could not run", ASK_DOCTOR)
        }
        Blindspot::PartlyOff => (DoubtKind::CheckOff, "a check ran only in part", ASK_DOCTOR),
        Blindspot::NothingChecked => (
            DoubtKind::CheckOff,
            "no launch was checked",
            "watch the process that launches work, while it does",
        ),
        Blindspot::OpaqueGraph => (
            DoubtKind::OpaqueGraph,
            "graphs ran unseen",
            "start the program with `npusan run`, so that their capture is seen",
        ),
        Blindspot::UncheckedLaunch => (
            DoubtKind::UncheckedLaunch,
            "unchecked work ran beside other work",
            "describe the operators in --operators FILE, or check those lines by hand",
        ),
        Blindspot::Limit => (
            DoubtKind::Limit,
            "a limit was passed",
            "watch for a shorter time, and see the limit in the manual",
        ),
    }
}

/// The first few of `total` names, and how many are left out.
fn some_of(names: impl Iterator<Item = String>, total: usize) -> String {
    let shown: Vec<_> = names.take(NAMED.size).collect();
    match total.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), number(more as u64)),
    }
}

#[cfg(test)]
mod tests;
