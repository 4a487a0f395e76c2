//! A finding as every format shows it: ids resolved, and put into words.

use npusan_activity::LaunchKind;
use npusan_check::{EventRace, FindingKind};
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
    /// The details below are those of one hit in the first of these.
    pub processes: Vec<Process>,
    pub accesses: Vec<Access>,
    pub overlap: Overlap,
    pub allocations: Vec<Allocation>,
    pub waits: Vec<Wait>,
    #[serde(rename = "slip")]
    pub mistake: Option<SyncMistake>,
    pub why: String,
    /// Why a warning cannot be proved.
    #[serde(rename = "doubt")]
    pub uncertainty: Option<&'static str>,
    pub fix: Fix,
    /// The tests that were running when it, or a related conflict, was hit.
    pub tests: Vec<String>,
    /// The other conflicts that `fix` cures. The fields above describe the first conflict alone.
    pub related: Vec<Related>,
    #[serde(skip)]
    pub(crate) wait_place: WaitPlace,
    #[serde(skip)]
    pub(crate) event_race: Option<EventRace>,
    #[serde(skip)]
    pub(crate) first_is_held: bool,
}

/// Where a missing wait has to go, so that it cures the related conflicts too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WaitPlace {
    #[default]
    BeforeSecond,
    AfterFirst,
}

/// A conflict that the fix of another one cures. Its fields mean what those of a `Finding` do.
#[derive(Clone, Debug, Serialize)]
pub struct Related {
    #[serde(serialize_with = "serialize_kind")]
    pub kind: FindingKind,
    pub headline: String,
    pub count: u64,
    pub first_seen_ns: u64,
    pub pids: Vec<u32>,
    pub ranks: Vec<u32>,
    pub accesses: Vec<Access>,
    pub overlap: Overlap,
    pub allocations: Vec<Allocation>,
}

/// What a finding's own conflict and its related ones have in common.
#[derive(Clone, Copy)]
pub struct Conflict<'a> {
    pub kind: FindingKind,
    pub headline: &'a str,
    pub count: u64,
    pub pids: &'a [u32],
    pub ranks: &'a [u32],
    pub accesses: &'a [Access],
}

impl Finding {
    /// Gives the finding's own conflict, and then the related ones.
    pub fn conflicts(&self) -> impl Iterator<Item = Conflict<'_>> {
        let Self { kind, headline, count, pids, ranks, accesses, .. } = self;
        let own = Conflict { kind: *kind, headline, count: *count, pids, ranks, accesses };
        let related = self.related.iter().map(|related| {
            let Related { kind, headline, count, pids, ranks, accesses, .. } = related;
            Conflict { kind: *kind, headline, count: *count, pids, ranks, accesses }
        });
        [own].into_iter().chain(related)
    }

    /// Lists `other` as a conflict that this finding's fix cures.
    pub(crate) fn absorb(&mut self, other: Self) {
        self.add_tests(other.tests);
        self.related.push(Related {
            kind: other.kind,
            headline: other.headline,
            count: other.count,
            first_seen_ns: other.first_seen_ns,
            pids: other.pids,
            ranks: other.ranks,
            accesses: other.accesses,
            overlap: other.overlap,
            allocations: other.allocations,
        });
    }

    pub(crate) fn add_tests(&mut self, tests: impl IntoIterator<Item = String>) {
        for test in tests {
            if !self.tests.contains(&test) {
                self.tests.push(test);
            }
        }
    }
}

impl Conflict<'_> {
    /// Names both accesses, as in `aclnnAdd at serve.py:11, then aclnnMul at serve.py:13`
    pub fn brief(&self) -> String {
        let accesses = self.accesses.iter().map(|access| match access.site.brief() {
            Some(line) => format!("{} at {line}", access.op),
            None => access.op.clone(),
        });
        accesses.collect::<Vec<_>>().join(", then ")
    }
}

pub const KINDS: [FindingKind; 5] = [
    FindingKind::DataRace,
    FindingKind::MissingRecordStream,
    FindingKind::UseAfterFree,
    FindingKind::HostBufferRace,
    FindingKind::EventRace,
];

pub fn kind_name(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::DataRace => "data_race",
        FindingKind::MissingRecordStream => "missing_record_stream",
        FindingKind::UseAfterFree => "use_after_free",
        FindingKind::HostBufferRace => "host_buffer_race",
        FindingKind::EventRace => "event_race",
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
    /// Gives the name that the JSON report has for it.
    pub fn level(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Error => "finding",
            Self::Warning => "warning",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Read,
    Write,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Exact,
    Indexed,
    Unknown,
    ToEnd,
}

#[derive(Clone, Debug, Serialize)]
pub struct Access {
    pub op: String,
    pub mode: Mode,
    #[serde(flatten)]
    pub stream: Stream,
    /// For a graph's node, this is the line that captured it.
    #[serde(flatten)]
    pub site: Site,
    pub dtype: Option<&'static str>,
    pub item_bytes: u8,
    /// The shape is in items. There is none if the extent is not known.
    pub shape: Option<Vec<u64>>,
    pub strides: Option<Vec<u64>>,
    pub address: String,
    pub extent: Extent,
    pub annotation: Option<String>,
    pub graph: Option<Node>,
    /// An access by the host has no launch.
    #[serde(skip)]
    pub launch: Option<LaunchKind>,
    /// The access is a step of an event race, and touches no tensor.
    #[serde(skip)]
    pub is_step: bool,
}

impl Access {
    /// A collective runs on a communication stream, not on the one that is current at its line.
    pub fn is_collective(&self) -> bool {
        self.launch == Some(LaunchKind::Collective)
    }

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
pub enum SyncMistake {
    WaitsForItself { wait: Wait },
    WaitReversed { wait: Wait },
    RecordedTooEarly { wait: Wait },
    RecordStreamOnOwner { call: Site },
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Fix {
    pub message: String,
    pub edit: Option<Edit>,
    /// Related conflicts have changed it from the fix of the first conflict alone.
    #[serde(skip)]
    pub revised: bool,
}

/// One line to write, beside the statement that `at` is in. What could not be named is in angle
/// brackets, as in `<stream 1>`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Edit {
    pub action: Action,
    pub code: String,
    /// There is no line to edit if the stack was not taken.
    pub at: Option<super::site::Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    InsertBefore,
    InsertAfter,
    Replace,
}

impl Action {
    /// Says where the new line goes, in relation to the old one.
    pub fn side(self) -> &'static str {
        match self {
            Self::InsertBefore => "before",
            Self::InsertAfter => "after",
            Self::Replace => "instead of",
        }
    }
}
