//! A finding as every format shows it: ids resolved, and put into words.

use npusan_check::FindingKind;
use serde::Serialize;

use super::site::{Process, Site, Stream};

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// Findings count from 1 in the order first seen, and so do warnings.
    pub id: usize,
    #[serde(serialize_with = "serialize_kind")]
    pub kind: FindingKind,
    pub severity: Severity,
    pub headline: String,
    pub count: u64,
    pub first_seen_ns: u64,
    pub pids: Vec<u32>,
    pub ranks: Vec<u32>,
    /// The details below are the first one's.
    pub processes: Vec<Process>,
    pub accesses: Vec<Access>,
    pub overlap: Overlap,
    pub allocations: Vec<Allocation>,
    pub waits: Vec<Wait>,
    pub slip: Option<Slip>,
    pub why: String,
    /// Why a warning cannot be proved.
    pub doubt: Option<&'static str>,
    pub fix: Fix,
}

pub const KINDS: [FindingKind; 4] = [
    FindingKind::DataRace,
    FindingKind::MissingRecordStream,
    FindingKind::UseAfterFree,
    FindingKind::HostBufferRace,
];

pub fn kind_name(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::DataRace => "data_race",
        FindingKind::MissingRecordStream => "missing_record_stream",
        FindingKind::UseAfterFree => "use_after_free",
        FindingKind::HostBufferRace => "host_buffer_race",
    }
}

fn serialize_kind<S: serde::Serializer>(kind: &FindingKind, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(kind_name(*kind))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

impl Severity {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Error => "finding",
            Self::Warning => "warning",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Access {
    pub op: String,
    /// `read`, `write` or `unknown`.
    pub mode: &'static str,
    #[serde(flatten)]
    pub stream: Stream,
    /// For a graph's node, the line that captured it.
    #[serde(flatten)]
    pub site: Site,
    pub dtype: Option<&'static str>,
    pub item_bytes: u8,
    /// In items. `None` if the extent is not known.
    pub shape: Option<Vec<u64>>,
    pub strides: Option<Vec<u64>>,
    pub address: String,
    pub extent: &'static str,
    pub annotation: Option<String>,
    pub graph: Option<Node>,
    /// It runs on a communication stream, not on the one that was current at its line.
    #[serde(skip)]
    pub collective: bool,
}

impl Access {
    /// The line that gave the work to its stream: for a node, the one that replayed its graph.
    pub fn issued(&self) -> &Site {
        self.graph.as_ref().and_then(|node| node.replay.as_ref()).unwrap_or(&self.site)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Node {
    pub number: u32,
    pub node: u32,
    pub replay: Option<Site>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Overlap {
    pub address: String,
    pub bytes: u64,
    pub description: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Allocation {
    pub address: String,
    pub bytes: u64,
    pub owner: Option<Stream>,
    pub allocated: Option<Site>,
    pub freed: Option<Site>,
    pub record_streams: Vec<RecordStream>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RecordStream {
    pub recorded: Option<Stream>,
    #[serde(flatten)]
    pub site: Site,
}

#[derive(Clone, Debug, Serialize)]
pub struct Wait {
    pub recorder: Stream,
    pub recorded: Site,
    pub waiter: Stream,
    pub waited: Site,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Slip {
    WaitsForItself { wait: Wait },
    WaitReversed { wait: Wait },
    RecordedTooEarly { wait: Wait },
    RecordStreamOnOwner { call: Site },
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Fix {
    pub message: String,
    pub edit: Option<Edit>,
}

/// One line to write. What could not be named is in angle brackets, as in `<stream 1>`.
#[derive(Clone, Debug, Serialize)]
pub struct Edit {
    pub action: Action,
    pub code: String,
    /// `None` without a stack.
    pub at: Option<super::site::Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    InsertBefore,
    InsertAfter,
    Replace,
}
