//! The calls that failed, and their likely causes. A device fault surfaces at a later call, far from its cause, so each
//! failed call is listed with the launches that were not yet known to have finished.

use std::cmp::Reverse;

use npusan_activity::{self as activity, Activity, Kind, NameId, StreamId, limit};
use npusan_check::{Place, ReportedAccess};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::describe::{Describer, Glossary};
use super::finding::Node;
use super::site::{Frame, Process, Site, Stream};

limit!(FAILURES = "failed calls": 16, "distinct failed calls",
    Detail("Further ones are only counted. After a fault, the first ones tell the most"));
limit!(SUSPECTS = "suspects of a failed call": 20, "rows of unfinished launches",
    Detail("The rest are only counted"));
limit!(PIDS = "processes of a failed call": 256, "PIDs", Detail("Further ones are not listed"));

/// The same error from the same call and line. Its details are those of the first time.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub call: String,
    pub code: i64,
    pub meaning: Option<String>,
    pub count: u64,
    pub pids: Vec<u32>,
    pub process: Process,
    /// The stream that the call was about.
    pub on: Option<Stream>,
    #[serde(flatten)]
    pub site: Site,
    /// The launches on the call's own stream come first, and then the latest.
    pub pending: Vec<Suspect>,
    /// Launches past the cap on `pending`.
    pub pending_omitted: u64,
}

/// The unfinished launches of one operator, from one line, on one stream.
#[derive(Clone, Debug, Serialize)]
pub struct Suspect {
    pub op: String,
    pub count: u64,
    #[serde(flatten)]
    pub stream: Stream,
    #[serde(flatten)]
    pub site: Site,
    pub annotation: Option<String>,
    pub graph: Option<Node>,
}

#[derive(Default)]
pub struct Failures {
    seen: Vec<(Key, Failure)>,
    omitted: u64,
}

type Key = (NameId, i64, Option<activity::Frame>);

impl Failures {
    /// Gives the failure, if `activity` is one and is the first of its kind.
    pub fn observe(
        &mut self,
        activity: &Activity,
        glossary: &Glossary,
        pending: impl FnOnce() -> Vec<ReportedAccess>,
    ) -> Option<&Failure> {
        let Kind::Failure { call, code, meaning, stream } = activity.kind else { return None };
        let Activity { time, process, thread, stack, .. } = *activity;
        let key = (call, code, glossary.catalog.culprit(stack).cloned());
        let who = Process::new(process, &glossary.catalog);
        if let Some((_, failure)) = self.seen.iter_mut().find(|(known, _)| *known == key) {
            failure.count += 1;
            if let Err(at) = failure.pids.binary_search(&who.pid)
                && !PIDS.is_reached(failure.pids.len())
            {
                failure.pids.insert(at, who.pid);
            }
            return None;
        }
        if FAILURES.is_reached(self.seen.len()) {
            self.omitted += 1;
            return None;
        }
        let describer = Describer { glossary, process };
        let (pending, pending_omitted) = suspects(pending(), stream, &describer);
        let failure = Failure {
            call: describer.operator(call),
            code,
            meaning: describer.name(meaning),
            count: 1,
            pids: vec![who.pid],
            process: who,
            on: stream.map(|id| describer.stream(Some(id))),
            site: describer.site(Place { time, thread, stack }),
            pending,
            pending_omitted,
        };
        Some(&self.seen.push_mut((key, failure)).1)
    }

    pub fn list(&self) -> Vec<Failure> {
        self.seen.iter().map(|(_, failure)| failure.clone()).collect()
    }

    pub fn omitted(&self) -> u64 {
        self.omitted
    }
}

/// Returns the suspects, and the number of launches that are left out.
fn suspects(
    mut pending: Vec<ReportedAccess>,
    failed: Option<StreamId>,
    describer: &Describer,
) -> (Vec<Suspect>, u64) {
    let issued = |reported: &ReportedAccess| {
        reported.node.and_then(|node| node.replay).unwrap_or(reported.at).time
    };
    pending.sort_by_key(|reported| {
        (reported.stream != failed, Reverse((issued(reported), reported.at.time)))
    });
    let (mut suspects, mut omitted) = (Vec::<Suspect>::new(), 0);
    let mut positions = FxHashMap::default();
    for reported in &pending {
        let key =
            (reported.op, reported.stream, describer.glossary.catalog.culprit(reported.at.stack));
        if let Some(&position) = positions.get(&key) {
            let suspect: &mut Suspect = &mut suspects[position];
            suspect.count += 1;
        } else if SUSPECTS.is_reached(suspects.len()) {
            omitted += 1;
        } else {
            positions.insert(key, suspects.len());
            suspects.push(Suspect {
                op: describer.operator(reported.op),
                count: 1,
                stream: describer.stream(reported.stream),
                site: describer.site(reported.at),
                annotation: describer.name(reported.range),
                graph: reported.node.map(|node| describer.node(node)),
            });
        }
    }
    (suspects, omitted)
}

impl Failure {
    pub(super) fn headline(&self) -> String {
        let on = self.on.as_ref().map(|stream| format!(" on {stream}")).unwrap_or_default();
        let meaning = self.meaning.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
        format!("{}{on} failed with error {}{meaning}", self.call, self.code)
    }
}

impl Suspect {
    pub(super) fn source(&self) -> &str {
        self.site.frame().and_then(|frame: &Frame| frame.source.as_deref()).unwrap_or_default()
    }
}
