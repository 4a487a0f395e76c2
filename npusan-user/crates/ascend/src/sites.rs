//! The list of all sites.

use npusan_activity::Needs;

use crate::site::{Lookup, Purpose, Site, Table};
use crate::{cann, torch};

impl Table {
    /// With `can_hold`, as under `run`, a thread can be stopped until a probe is in place.
    pub fn new(needs: Needs, can_hold: bool) -> Self {
        let mut table = Self::empty(needs, can_hold);
        torch::sites(&mut table);
        cann::sites(&mut table);
        // A hit there is at its call's own frame, so the call counts as one whose return was missed.
        table.add(
            Site::export("a jump through a pointer", 0)
                .at(Lookup::Escape)
                .purpose(Purpose::Ordering),
        );
        if can_hold {
            // The dynamic loader calls this, for debuggers, before a new library's code runs.
            let mut loader = Site::export("_dl_debug_state", 0).purpose(Purpose::Loader);
            loader.entry.hold_unless_probed(0.into());
            table.add(loader);
        }
        table
    }
}
