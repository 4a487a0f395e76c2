//! The parts of a JSON report that are compared. Those that an older report lacks are empty.

use anyhow::{Context, Result, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::{DoubtKind, Report, SCHEMA};

#[derive(Deserialize)]
pub struct Input {
    pub(super) findings: Vec<Finding>,
    #[serde(default)]
    pub(super) warnings: Vec<Finding>,
    doubts: Option<Vec<Doubt>>,
    #[serde(default)]
    coverage: Coverage,
    #[serde(default)]
    pub(super) latency: Vec<Latency>,
    #[serde(default)]
    pub(super) steps: Vec<Step>,
    /// It is `None` in a report that is too old to say.
    pub(super) memory: Option<Vec<Memory>>,
}

/// It is written out again as it was read.
pub(super) struct Finding {
    whole: Value,
    /// Its own conflict comes first, and then the related ones.
    pub conflicts: Vec<Conflict>,
}

#[derive(Deserialize)]
pub(super) struct Conflict {
    pub kind: String,
    #[serde(default)]
    pub count: u64,
    pub accesses: Vec<Access>,
}

#[derive(Deserialize)]
pub(super) struct Access {
    pub op: String,
    #[serde(flatten)]
    pub site: Site,
}

#[derive(Deserialize)]
pub(super) struct Site {
    stack: Vec<Frame>,
    culprit: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct Frame {
    file: String,
    pub line: u32,
    pub function: String,
    pub source: Option<String>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Doubt {
    pub kind: String,
    #[serde(default)]
    pub cause: String,
    #[serde(default)]
    pub allowed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Coverage {
    latency_only: bool,
    lost_records: u64,
    incomplete: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Latency {
    pub name: String,
    pub metric: String,
    pub count: u64,
    pub p50_ns: u64,
    pub p90_ns: Option<u64>,
    pub annotation: Option<String>,
    pub device: Option<u16>,
    pub line: Option<Frame>,
}

#[derive(Deserialize)]
pub(super) struct Step {
    #[serde(default)]
    pub name: String,
    pub rank: Option<u32>,
    pub count: u64,
    pub p10_ns: Option<u64>,
    pub p50_ns: u64,
    pub p90_ns: Option<u64>,
    pub launches: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct Memory {
    pub peak_bytes: u64,
    #[serde(flatten)]
    pub site: Site,
}

impl Input {
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let cannot = "it is neither a recording nor a report that --json wrote";
        let value: Value = serde_json::from_str(&text).context(cannot)?;
        let schema = value["schema"].as_u64().context(cannot)?;
        ensure!(schema <= SCHEMA.into(), "its schema is {schema}, which needs a newer npusan");
        Self::deserialize(value).context(cannot)
    }

    pub fn from_report(report: &Report) -> Result<Self> {
        Ok(Self::deserialize(serde_json::to_value(report)?)?)
    }

    pub(super) fn is_latency_only(&self) -> bool {
        self.coverage.latency_only
    }

    /// A run that checked nothing cannot show that a finding is gone, so here that is a doubt too.
    /// Schema 1 does not require `doubts`. A report without it has its reasons in the coverage.
    pub(super) fn doubts(&self) -> Vec<Doubt> {
        let doubt =
            |kind: DoubtKind, cause| Doubt { kind: kind.name().into(), cause, allowed: false };
        let Coverage { latency_only, lost_records, incomplete } = &self.coverage;
        let mut doubts = self.doubts.clone().unwrap_or_else(|| {
            let kind = if *lost_records > 0 { DoubtKind::LostRecords } else { DoubtKind::CheckOff };
            incomplete.iter().map(|cause| doubt(kind, cause.clone())).collect()
        });
        doubts
            .extend(latency_only.then(|| doubt(DoubtKind::CheckOff, "it only timed calls".into())));
        doubts
    }
}

impl Site {
    /// The line that a user would name.
    pub fn frame(&self) -> Option<&Frame> {
        self.stack.get(self.culprit.unwrap_or(0))
    }
}

impl Frame {
    /// Directories differ from one checkout to the next.
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    pub fn brief(&self) -> String {
        npusan_observe::line::brief(&self.file, self.line, &self.function)
    }
}

impl<'de> Deserialize<'de> for Finding {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let whole = Value::deserialize(from)?;
        let related = whole["related"].as_array().into_iter().flatten();
        let conflicts = [&whole].into_iter().chain(related).map(Conflict::deserialize);
        Ok(Self { conflicts: conflicts.collect::<Result<_, _>>().map_err(Error::custom)?, whole })
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.whole.serialize(to)
    }
}
