//! The launches that are not yet known to have finished: the suspects of a failed call or a stall.

use std::cmp::Reverse;

use npusan_activity::{StreamId, limit};
use npusan_check::ReportedAccess;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::describe::Describer;
use super::finding::Node;
use super::site::{Site, Stream};

limit!(SUSPECTS = "suspects of a failed call or a stall": 20, "rows of unfinished launches",
    Detail("The rest are only counted"));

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

/// Returns the suspects, and the number of launches that are left out. Those on `own` come first.
pub fn suspects(
    mut pending: Vec<ReportedAccess>,
    own: Option<StreamId>,
    describer: &Describer,
) -> (Vec<Suspect>, u64) {
    pending.sort_by_key(|reported| {
        (reported.stream != own, Reverse((reported.issued().time, reported.at.time)))
    });
    let (mut suspects, mut omitted) = (Vec::<Suspect>::new(), 0);
    let mut positions = FxHashMap::default();
    for reported in &pending {
        let key = (
            reported.op,
            reported.stream,
            describer.definitions.catalog.culprit(reported.at.stack),
        );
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

impl Suspect {
    pub(super) fn source(&self) -> &str {
        self.site.source()
    }
}
