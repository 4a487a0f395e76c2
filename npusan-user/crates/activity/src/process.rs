//! Who a watched process is, and what cannot be checked in it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessInfo {
    /// As npusan's own PID namespace numbers it.
    pub pid: u32,
    /// As it numbers itself, if that differs.
    pub inner_pid: Option<u32>,
    pub command: String,
    pub container_id: Option<String>,
    pub container_name: Option<String>,
    pub pod_name: Option<String>,
    pub namespace: Option<String>,
    /// Its place in a distributed job, if its environment or its title says.
    pub rank: Option<u32>,
}

impl ProcessInfo {
    /// Its command without directories, as in `python serve.py` or `VLLM::Worker_TP0`.
    pub fn title(&self) -> String {
        let words = self.command.split(' ').filter_map(|word| word.rsplit('/').next());
        words.collect::<Vec<_>>().join(" ")
    }

    pub fn label(&self) -> String {
        process_label(self.pid, &self.title(), self.rank)
    }
}

/// A PID with what is known of it, as in `4101 (VLLM::Worker_TP0, rank 0)`.
pub fn process_label(pid: u32, title: &str, rank: Option<u32>) -> String {
    match (title, rank) {
        ("", None) => pid.to_string(),
        ("", Some(rank)) => format!("{pid} (rank {rank})"),
        (title, None) => format!("{pid} ({title})"),
        (title, Some(rank)) => format!("{pid} ({title}, rank {rank})"),
    }
}

/// Where and how npusan was started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub host: String,
    /// npusan's own command, such as `attach`.
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blindness {
    pub check: Check,
    /// The check does not run at all. Otherwise it runs, and misses what `why` says.
    pub off: bool,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Check {
    /// Unordered accesses. Off, nothing at all is reported for the process.
    Races,
    /// Frees and reuse. Off, memory may change hands unseen.
    Lifetimes,
    Stacks,
    Latency,
}

impl Check {
    pub const ALL: [Self; 4] = [Self::Races, Self::Lifetimes, Self::Stacks, Self::Latency];

    pub fn name(self) -> &'static str {
        match self {
            Self::Races => "races",
            Self::Lifetimes => "lifetimes",
            Self::Stacks => "stacks",
            Self::Latency => "latency",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unwatched {
    pub pid: u32,
    /// What identifies it, as `ProcessInfo::command`.
    pub command: String,
    pub cause: UnwatchedCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum UnwatchedCause {
    /// It is below a target that was attached without its children.
    NotFollowed,
    /// It was still running when the command of `run` ended.
    OutlivedCommand,
    /// npusan could not watch it, or had to stop. A `Blind` activity gives the reason.
    CannotWatch,
    /// npusan was stalled, or was told to leave, before the process ended.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandFailure {
    ExitCode(i32),
    Signal(i32),
}
