//! The calls that failed, and their likely causes. A device fault surfaces at a later call, far from
//! its cause, so each failed call is listed with the launches not yet known to have finished.

use npusan_activity::{self as activity, Activity, Kind, NameId, limit};
use npusan_check::{Place, ReportedAccess};
use serde::Serialize;

use super::describe::{Definitions, Describer};
use super::site::{Process, Site, Stream};
use super::suspects::{Suspect, suspects};

limit!(FAILURES = "failed calls": 16, "distinct failed calls",
    Detail("Further ones are only counted. After a fault, the first ones tell the most"));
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
        definitions: &Definitions,
        pending: impl FnOnce() -> Vec<ReportedAccess>,
    ) -> Option<&Failure> {
        let Kind::Failure { call, code, meaning, stream } = activity.kind else { return None };
        let Activity { time, process, thread, stack, .. } = *activity;
        let key = (call, code, definitions.catalog.culprit(stack).cloned());
        let who = Process::new(process, &definitions.catalog);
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
        let describer = Describer { definitions, process };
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

impl Failure {
    pub(super) fn headline(&self) -> String {
        let on = self.on.as_ref().map(|stream| format!(" on {stream}")).unwrap_or_default();
        let meaning = self.meaning.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
        format!("{}{on} failed with error {}{meaning}", self.call, self.code)
    }
}
