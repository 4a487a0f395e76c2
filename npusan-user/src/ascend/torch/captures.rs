//! What `NPUGraph::capture_begin` does before the capture begins.
//!
//! It fills the random generator's seed and offset on the capture's stream, and nothing waits for
//! that before a replay fills them again. The program can neither see those tensors nor order the
//! fills, whose values no replay uses. So they touch nothing here.

use crate::ascend::site::{Place, Site, Table};

/// Its parameters differ between versions.
const CAPTURE_BEGIN: &str = "_ZN7c10_npu8NPUGraph13capture_beginE";
const REPLAY: &str = "_ZN7c10_npu8NPUGraph6replayEv";

pub fn sites(table: &mut Table) {
    let begin = Site::export(CAPTURE_BEGIN, 0).at(Place::Prefixed { beside: REPLAY });
    table.check(begin.on_entry(|cx, _| cx.thread.prepares_capture = true));
}
